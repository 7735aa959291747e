//! Dropping a future or a ticket at any point is safe.

use futures_util::FutureExt;
use uringlog::{Seek, TopicConfig, Wait};

use crate::support::entry::{Entry, append, append_each, contents, numbered, reader, replay};
use crate::support::entry::{send, with_records};
use crate::support::site::{TOPIC, close, on_every_setup, topic};
use crate::support::waiting::eventually;

#[test]
fn records_are_stored_though_their_acks_and_producer_are_dropped() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default());
        let mut producer = partition.producer();
        for entry in numbered(0..100) {
            drop(send(&mut producer, &entry));
        }
        drop(producer);
        eventually("all are acknowledged", || partition.offsets().unwrap().end == 100);
        assert_eq!(replay(&partition), numbered(0..100));
    });
}

#[test]
fn an_append_dropped_midway_lands_whole_or_not_at_all() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default());
        let batch = numbered(0..3);
        for _ in 0..50 {
            with_records(&batch, |it| drop(partition.append_batch(it).now_or_never()));
        }
        append(&partition, &Entry::numbered(9));

        let mut stored = replay(&partition);
        assert_eq!(stored.pop(), Some(Entry::numbered(9)));
        assert!(stored.chunks(3).all(|group| group == batch));
    });
}

#[test]
fn reads_dropped_midway_lose_and_repeat_nothing() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default().segment_bytes(1000));
        append_each(&partition, &numbered(0..100));
        close(&engine);

        // After a reopen, the first read of each segment has to wait for the shard.
        let (_engine, partition) = site.reopen_log();
        let mut reader = reader(&partition, Seek::Earliest);
        let mut read = Vec::new();
        while read.len() < 100 {
            let hasty = reader.next_or_wait().now_or_never();
            let batch = hasty.unwrap_or_else(|| reader.next_or_wait().wait());
            read.extend(contents(&batch.unwrap()));
        }
        assert_eq!(read, Vec::from_iter((0..).zip(numbered(0..100))));

        assert!(reader.next_or_wait().now_or_never().is_none());
        append(&partition, &Entry::numbered(100));
        let batch = reader.next_or_wait().wait().unwrap();
        assert_eq!(contents(&batch), [(100, Entry::numbered(100))]);
    });
}

#[test]
fn a_topic_whose_creation_was_dropped_can_be_asked_for_again() {
    on_every_setup(|site| {
        let engine = site.open();
        let config = TopicConfig::default().partitions(3);
        drop(engine.create_topic(TOPIC, config.clone()).now_or_never());
        let last = topic(&engine, config).partition(2).unwrap();
        assert_eq!(append(&last, &Entry::numbered(0)).offset, 0);
    });
}

#[test]
fn a_dropped_close_can_be_awaited_again() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        send(&mut partition.producer(), &Entry::numbered(0));
        drop(engine.close().now_or_never());
        close(&engine);
        assert_eq!(replay(&site.reopen_log().1), numbered(0..1));
    });
}
