//! When each acknowledgement level syncs, as the statistics count it.

use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use uringlog::{AckLevel, Engine, Partition, Producer, Seek, TopicConfig, Wait};

use crate::support::entry::{Entry, append, numbered, reader, replay, send};
use crate::support::site::{Site, TOPIC, append_into_journal, on_every_setup};
use crate::support::waiting::{HOUR, eventually};

/// A log with a producer that asks only for `Written`.
struct Unsynced {
    engine: Engine,
    partition: Partition,
    producer: Producer,
}

impl Unsynced {
    fn open(site: &Site, config: TopicConfig) -> Unsynced {
        let (engine, partition) = site.open_log(config);
        Unsynced { producer: partition.producer().ack_level(AckLevel::Written), engine, partition }
    }

    fn write(&mut self, numbers: Range<u64>) {
        for entry in numbered(numbers) {
            send(&mut self.producer, &entry).wait().unwrap();
        }
    }

    fn syncs(&self) -> u64 {
        self.engine.stats().syncs
    }
}

fn no_timed_flush() -> TopicConfig {
    TopicConfig::default().flush_interval(HOUR)
}

#[test]
fn by_default_every_acknowledgement_follows_a_sync() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(no_timed_flush());
        for entry in numbered(0..20) {
            let before = engine.stats().syncs;
            send(&mut partition.producer(), &entry).wait().unwrap();
            assert!(engine.stats().syncs > before);
        }
    });
}

#[test]
fn written_records_are_acknowledged_and_readable_without_a_sync() {
    on_every_setup(|site| {
        let mut log = Unsynced::open(site, no_timed_flush());
        log.write(0..20);
        assert_eq!(replay(&log.partition), numbered(0..20));
        assert_eq!(log.syncs(), 0);
    });
}

#[test]
fn every_kind_of_flush_and_a_synced_append_sync_what_was_only_written() {
    let barriers: [fn(&mut Unsynced); 4] = [
        |log| log.producer.flush().wait().unwrap(),
        |log| log.partition.flush().wait().unwrap(),
        |log| log.engine.topic(TOPIC).unwrap().flush().wait().unwrap(),
        |log| _ = append(&log.partition, &Entry::numbered(0)),
    ];
    on_every_setup(move |site| {
        let mut log = Unsynced::open(site, no_timed_flush());
        for (kind, barrier) in barriers.iter().enumerate() {
            log.write(0..3);
            let before = log.syncs();
            barrier(&mut log);
            assert!(log.syncs() > before, "barrier {kind}");
        }
    });
}

#[test]
fn flush_waits_for_appends_still_in_flight() {
    on_every_setup(|site| {
        let mut log = Unsynced::open(site, no_timed_flush());
        let acks = Vec::from_iter(numbered(0..500).iter().map(|it| send(&mut log.producer, it)));
        log.partition.flush().wait().unwrap();
        assert!(acks.iter().all(|ack| ack.is_finished()));
        assert_eq!(log.partition.offsets().unwrap(), 0..500);
    });
}

#[test]
fn flush_ms_syncs_written_records_unasked() {
    on_every_setup(|site| {
        let config = TopicConfig::default().flush_interval(Duration::from_millis(20));
        let mut log = Unsynced::open(site, config);
        for round in 0..3 {
            let before = log.syncs();
            log.write(round..round + 1);
            eventually("the timer syncs", || log.syncs() > before);
        }
    });
}

#[test]
fn flush_messages_syncs_once_that_many_records_are_unsynced() {
    on_every_setup(|site| {
        let mut log = Unsynced::open(site, no_timed_flush().flush_messages(10));
        for round in 0..3 {
            log.write(0..9);
            assert_eq!(log.syncs(), round);
            log.write(9..10);
            eventually("the tenth record syncs", || log.syncs() > round);
        }
    });
}

/// A waker that reads the synced end. The shard runs it in the step that acknowledges a record.
struct SyncedEndAtWake(Partition, OnceLock<u64>);

impl Wake for SyncedEndAtWake {
    fn wake(self: Arc<Self>) {
        self.1.get_or_init(|| self.0.synced_end());
    }
}

#[test]
fn a_synced_append_is_below_the_synced_end_as_soon_as_it_is_acknowledged() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default());
        let check = |size| {
            let seen = Arc::new(SyncedEndAtWake(partition.clone(), OnceLock::new()));
            let (mut tailing, waker) =
                (reader(&partition, Seek::Latest), Waker::from(seen.clone()));
            let mut next = pin!(tailing.next_or_wait());
            assert!(next.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            let offset = append(&partition, &Entry::numbered(0).sized(size)).offset;
            eventually("the reader is woken", || seen.1.get().is_some());
            assert_eq!(seen.1.get(), Some(&(offset + 1)), "{size} bytes");
        };
        check(900_000);
        append_into_journal(&partition, 0, Entry::numbered);
        check(100);
    });
}
