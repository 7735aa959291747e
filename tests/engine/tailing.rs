//! Readers that wait at the end of a partition.

use std::pin::pin;
use std::sync::Arc;
use std::thread;

use uringlog::{Error, Seek, TopicConfig, Wait};

use crate::support::entry::{Entry, append, append_each, contents, numbered, reader, send};
use crate::support::site::{close, on_every_setup};
use crate::support::waiting::{Bell, eventually};

#[test]
fn a_waiting_reader_sleeps_until_an_append_wakes_it() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default());
        let mut reader = reader(&partition, Seek::Latest);
        let mut waiting = pin!(reader.next_or_wait());
        let bell = Arc::new(Bell::default());
        assert!(bell.poll(waiting.as_mut()).is_pending());
        assert!(!bell.rang());

        append(&partition, &Entry::numbered(0));
        eventually("the reader is woken", || bell.rang());
        assert_eq!(contents(&waiting.wait().unwrap()), [(0, Entry::numbered(0))]);
    });
}

#[test]
fn every_tailing_reader_gets_every_record_once_across_rolls() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default().segment_bytes(6000));
        let entries = numbered(0..2000);
        let follow = || {
            let mut reader = reader(&partition, Seek::Earliest);
            let mut read = Vec::new();
            while read.len() < entries.len() {
                read.extend(contents(&reader.next_or_wait().wait().unwrap()));
            }
            assert_eq!(read, Vec::from_iter((0..).zip(entries.clone())));
        };
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(follow);
            }
            let mut producer = partition.producer();
            for burst in entries.chunks(17) {
                let acks = Vec::from_iter(burst.iter().map(|entry| send(&mut producer, entry)));
                acks.into_iter().last().unwrap().wait().unwrap();
            }
        });
    });
}

#[test]
fn a_reader_sees_a_record_only_once_it_is_acknowledged() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default());
        let mut reader = reader(&partition, Seek::Earliest);
        let mut producer = partition.producer();
        for entry in numbered(0..100) {
            let ack = send(&mut producer, &entry);
            // Asks again and again, to look between the write and its sync.
            while reader.next().wait().unwrap().is_none() {
                thread::yield_now();
            }
            assert!(ack.is_finished());
        }
    });
}

#[test]
fn close_wakes_a_waiting_reader_with_an_error() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        let mut reader = reader(&partition, Seek::Latest);
        let mut waiting = pin!(reader.next_or_wait());
        let bell = Arc::new(Bell::default());
        assert!(bell.poll(waiting.as_mut()).is_pending());

        close(&engine);
        eventually("the reader is woken", || bell.rang());
        assert!(matches!(waiting.wait(), Err(Error::Closed)));
    });
}

#[test]
fn a_reader_that_is_behind_at_close_gets_right_records_and_then_an_error() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default().segment_bytes(1000));
        append_each(&partition, &numbered(0..50));
        let mut reader = reader(&partition, Seek::Earliest);
        close(&engine);

        for offset in 0.. {
            match reader.next_or_wait().wait() {
                Ok(batch) => assert_eq!(contents(&batch), [(offset, Entry::numbered(offset))]),
                Err(Error::Closed) => break,
                Err(other) => panic!("{other}"),
            }
        }
    });
}

#[test]
fn with_no_write_mode_set_a_reader_that_joins_a_bulk_load_gets_every_record() {
    const BATCHES: u64 = 800;
    on_every_setup(|site| {
        if site.write_mode == uringlog::WriteMode::Buffered {
            return;
        }
        let (engine, partition) =
            site.open_log_with(site.config_without_write_mode(), TopicConfig::default());
        // Its odd length leaves a part-filled block wherever the mode changes.
        let value = |offset: u64| offset.to_be_bytes().repeat(12_501);
        let read_all = |partition: &uringlog::Partition| {
            let mut reader = partition.reader(Seek::Earliest).wait().unwrap();
            while reader.position() < BATCHES {
                let batch = reader.next_or_wait().wait().unwrap();
                assert!(batch.records().all(|it| it.value() == Some(&value(it.offset())[..])));
            }
        };
        std::thread::scope(|scope| {
            let mut producer = partition.producer();
            for offset in 0..BATCHES {
                drop(producer.send(uringlog::Record::new(&value(offset))).wait().unwrap());
                if offset == BATCHES / 2 {
                    scope.spawn(|| read_all(&partition));
                }
            }
            producer.flush().wait().unwrap();
        });
        engine.close().wait().unwrap();
        read_all(&site.open_log(TopicConfig::default()).1);
    });
}
