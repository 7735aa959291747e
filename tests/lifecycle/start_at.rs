//! Emptying a log so that it starts above its end.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::thread;

use uringlog::{BackupConfig, Engine, Error, Record, Seek, TopicConfig, Wait};

use crate::assert_fails;
use crate::kit::{
    assert_sound, commit_at, compacted, keyed, maintain, offsets_read, read_all, small,
};
use crate::support::entry::{Entry, append, append_each, drain, first_offset, numbered, reader};
use crate::support::site::{TOPIC, append_into_journal, close, on_every_setup};
use crate::support::waiting::{Bell, eventually};

#[test]
fn the_log_is_emptied_and_goes_on_at_the_offset_given() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        let mut producer = partition.producer();
        for (start, count) in [(7, 25), (33, 0), (1 << 40, 3)] {
            partition.start_at(start).wait().unwrap();
            assert_eq!(
                (partition.offsets().unwrap(), partition.synced_end()),
                (start..start, start)
            );
            assert_eq!((site.base_offsets(), partition.size().wait().unwrap()), (vec![start], 0));
            for offset in start..start + count {
                let ack = producer.send(Record::new(&[0; 30])).wait().unwrap();
                assert_eq!(ack.wait().unwrap().offset, offset);
            }
        }
        close(&engine);
        assert_sound(site);
        let (_engine, partition) = site.reopen_log();
        assert_eq!(offsets_read(&partition), Vec::from_iter((1 << 40..).take(3)));
        assert_eq!(first_offset(&partition, Seek::Timestamp(0)), Some(1 << 40));
        assert_eq!(partition.epoch(), 0);
    });
}

#[test]
fn an_offset_within_the_log_keeps_the_records_from_there_on() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..15));
        for offset in [12, 3] {
            partition.start_at(offset).wait().unwrap();
            assert_eq!(offsets_read(&partition), [12, 13, 14]);
        }
    });
}

#[test]
fn no_offset_is_given_out_beyond_kafkas_largest() {
    on_every_setup(|site| {
        let ((engine, partition), limit) = (site.open_log(small()), i64::MAX as u64);
        append_each(&partition, &numbered(0..2));
        for offset in [limit + 1, u64::MAX] {
            assert_fails!(partition.start_at(offset).wait(), Error::OffsetOutOfRange { .. });
        }
        assert_eq!(offsets_read(&partition), [0, 1]);
        partition.start_at(limit - 1).wait().unwrap();
        assert_eq!(append(&partition, &Entry::numbered(0)).offset, limit - 1);
        assert!(partition.append(Record::new("one too many")).wait().is_err());
        partition.start_at(limit).wait().unwrap();
        close(&engine);
        assert_eq!(site.reopen_log().1.offsets().unwrap(), limit..limit);
    });
}

#[test]
fn a_reader_or_group_below_the_new_start_is_told_or_skips_as_it_chose() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..5));
        let group = engine.group("g").unwrap();
        group.commit(&[commit_at(&partition, 5)]).wait().unwrap();
        let mut strict = reader(&partition, Seek::Latest);
        let mut skipping = reader(&partition, Seek::Offset(2)).skip_deleted(true);
        let (bell, mut waiting) = (Arc::<Bell>::default(), pin!(strict.next_or_wait()));
        assert!(bell.poll(waiting.as_mut()).is_pending());

        partition.start_at(90).wait().unwrap();
        assert!(bell.rang());
        let Poll::Ready(outcome) = bell.poll(waiting) else { panic!("it still waits") };
        assert_fails!(outcome, Error::OffsetOutOfRange { offset: 5, valid, .. } if *valid == (90..90));
        append(&partition, &Entry::numbered(90));
        assert_eq!(drain(&mut skipping), [(90, Entry::numbered(90))]);
        assert_eq!(group.lag().wait().unwrap()[0].behind(), 1);
    });
}

#[test]
fn other_processes_and_backups_follow_it() {
    on_every_setup(|site| {
        let ((engine, partition), copy) =
            (site.open_log(TopicConfig::default()), site.beside("copy"));
        let end = append_into_journal(&partition, 5, Entry::numbered);
        let back_up = || engine.backup(&copy.dir, BackupConfig::default(), |_| ()).wait().unwrap();
        back_up();
        let followers = [false, true].map(|acknowledged_only| {
            let config = site.config().acknowledged_only(acknowledged_only);
            let engine = Engine::open_read_only(&site.dir, config).unwrap();
            let partition = engine.topic(TOPIC).unwrap().partition(0).unwrap();
            eventually("it has them all", || offsets_read(&partition).len() as u64 == end);
            (reader(&partition, Seek::Latest).skip_deleted(true), engine)
        });
        partition.start_at(5000).wait().unwrap();
        append(&partition, &Entry::numbered(1));
        for (mut reader, _engine) in followers {
            let batch = reader.next_or_wait().wait().unwrap();
            assert_eq!(Vec::from_iter(batch.records().map(|it| it.offset())), [5000]);
        }
        back_up();
        assert_sound(&copy);
        assert_eq!(read_all(&copy.reopen_log().1), [(5000, Entry::numbered(1))]);
    });
}

#[test]
fn a_compacted_log_is_compacted_afterwards() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(compacted());
        for start in [0, 1 << 33] {
            partition.start_at(start).wait().unwrap();
            append_each(&partition, &Vec::from_iter((0..25).map(|n| keyed(n, n % 2))));
            maintain(&partition);
            assert_eq!(offsets_read(&partition), [start + 23, start + 24]);
        }
    });
}

#[test]
fn an_append_that_races_with_it_is_where_its_acknowledgement_says_or_fails() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        let stored = thread::scope(|scope| {
            let store = |n| match Entry::numbered(n).with_record(|it| partition.append(it).wait()) {
                Err(Error::Truncated { .. }) => None,
                other => Some((other.unwrap().offset, Entry::numbered(n))),
            };
            let writer = scope.spawn(move || Vec::from_iter((0..200).filter_map(store)));
            for _ in 0..10 {
                partition.start_at(partition.offsets().unwrap().end + 2).wait().unwrap();
            }
            writer.join().unwrap()
        });
        assert!(stored.is_sorted_by(|a, b| a.0 < b.0));
        close(&engine);
        let (_engine, partition) = site.reopen_log();
        let start = partition.offsets().unwrap().start;
        assert_eq!(read_all(&partition), stored[stored.partition_point(|(at, _)| *at < start)..]);
    });
}
