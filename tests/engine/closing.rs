//! What closing, or dropping the last handle, waits for and leaves behind.

use std::thread;

use uringlog::{AckLevel, Error, Record, Seek, TopicConfig, Wait};

use crate::support::entry::{Entry, append, contents, numbered, reader, replay, send};
use crate::support::site::{close, on_every_setup};
use crate::support::waiting::eventually;

#[test]
fn close_stores_everything_admitted_and_leaves_nothing_to_recover() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default().segment_bytes(10_000));
        let mut producer = partition.producer().ack_level(AckLevel::Written);
        let acks = Vec::from_iter(numbered(0..1000).iter().map(|it| send(&mut producer, it)));
        close(&engine);
        for (offset, ack) in (0..).zip(acks) {
            assert_eq!(ack.wait().unwrap().offset, offset);
        }

        let (engine, partition) = site.reopen_log();
        assert!(engine.report().recovery.is_empty(), "{:?}", engine.report());
        assert_eq!(replay(&partition), numbered(0..1000));
    });
}

#[test]
fn the_engine_lives_until_its_last_handle_is_dropped_and_then_closes() {
    on_every_setup(|site| {
        let mut producer = site.open_log(TopicConfig::default()).1.producer();
        for entry in numbered(0..100) {
            send(&mut producer, &entry);
        }
        drop(producer);
        assert_eq!(site.segments()[0].batches().last().unwrap().offsets.end, 100);
        assert_eq!(replay(&site.reopen_log().1), numbered(0..100));
    });
}

#[test]
fn a_closed_engine_refuses_work_and_closes_again_without_complaint() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        let mut producer = partition.producer();
        close(&engine);

        let record = Record::new("late");
        let refusals = [
            partition.append(record).wait().err(),
            producer.send(record).wait().err(),
            producer.try_send(record).err(),
            engine.create_topic("late", TopicConfig::default()).wait().err(),
        ];
        for refusal in refusals {
            assert!(matches!(refusal, Some(Error::Closed)), "{refusal:?}");
        }
        close(&engine);
        assert_eq!(site.reopen_log().1.offsets().unwrap(), 0..0);
    });
}

#[test]
fn an_append_that_races_with_close_is_either_stored_or_refused() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        let append_until_closed = || {
            let mut stored = 0;
            loop {
                match partition.append(Record::new("racing")).wait() {
                    Ok(_) => stored += 1,
                    Err(Error::Closed) => return stored,
                    Err(other) => panic!("{other}"),
                }
            }
        };
        let stored = thread::scope(|scope| {
            let writers = [(); 3].map(|()| scope.spawn(append_until_closed));
            eventually("appends are under way", || partition.offsets().unwrap().end > 20);
            close(&engine);
            writers.map(|writer| writer.join().unwrap()).iter().sum()
        });
        assert_eq!(site.reopen_log().1.offsets().unwrap(), 0..stored);
    });
}

#[test]
fn a_batch_outlives_its_engine() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        append(&partition, &Entry::numbered(0));
        let batch = reader(&partition, Seek::Earliest).next().wait().unwrap();
        drop((engine, partition));
        assert_eq!(contents(&batch.unwrap()), [(0, Entry::numbered(0))]);
    });
}
