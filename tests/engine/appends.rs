//! Order, atomicity and group commit.

use std::thread;

use uringlog::{Ack, Seek, TopicConfig, Wait};

use crate::support::disk::Segment;
use crate::support::encode::encode_batch;
use crate::support::entry::{Entry, append, fetch, numbered, reader, replay, send, send_batch};
use crate::support::site::{close, on_every_setup};

const WRITERS: u64 = 8;

/// Runs `write` on several threads at once, each with its own number.
fn from_many_threads(write: impl Fn(u64) + Sync) {
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let write = &write;
            scope.spawn(move || write(writer));
        }
    });
}

#[test]
fn pipelined_appends_are_stored_and_acknowledged_in_order_across_rolls() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default().segment_bytes(20_000));
        let entries = numbered(0..3000);
        let mut producer = partition.producer();
        let mut acks = Vec::from_iter(entries.iter().map(|entry| send(&mut producer, entry)));

        assert_eq!(acks.pop().unwrap().wait().unwrap().offset, 2999);
        assert!(acks.iter().all(Ack::is_finished));
        for (offset, ack) in (0..).zip(acks) {
            assert_eq!(ack.wait().unwrap().offset, offset);
        }
        assert_eq!(replay(&partition), entries);
    });
}

#[test]
fn pipelined_appends_share_syncs_even_when_they_are_not_merged() {
    on_every_setup(|site| {
        let unmerged = site.config().merge_bytes(0);
        let (engine, partition) = site.open_log_with(unmerged, TopicConfig::default());
        let mut producer = partition.producer();
        for entry in numbered(0..2000) {
            send(&mut producer, &entry);
        }
        close(&engine);

        assert!(engine.stats().syncs < 2000, "{:?}", engine.stats());
        assert_eq!(site.segments()[0].batches().len(), 2000);
    });
}

#[test]
fn appends_from_many_threads_share_syncs_and_each_learns_its_own_offset() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        from_many_threads(|writer| {
            for entry in numbered(writer * 50..(writer + 1) * 50) {
                let at = append(&partition, &entry);
                assert_eq!(fetch(&partition, at.offset), Some(entry));
            }
        });
        assert_eq!(partition.offsets().unwrap(), 0..WRITERS * 50);
        assert!(engine.stats().syncs < WRITERS * 50, "{:?}", engine.stats());
    });
}

#[test]
fn single_records_merge_into_batches_of_bounded_size() {
    on_every_setup(|site| {
        let merging = site.config().merge_bytes(1000);
        let (engine, partition) = site.open_log_with(merging, TopicConfig::default());
        let mut producer = partition.producer();
        for entry in numbered(0..2000) {
            send(&mut producer, &entry);
        }
        close(&engine);

        let segments = site.segments();
        let batches = Vec::from_iter(segments.iter().flat_map(Segment::batches));
        assert_eq!(batches.last().unwrap().offsets.end, 2000);
        assert!(batches.len() < 2000);
        assert!(batches.iter().all(|batch| batch.bytes.len() <= 1000));
    });
}

#[test]
fn a_batch_is_never_split_or_merged_among_other_writers_and_rolls() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default().segment_bytes(5000));
        from_many_threads(|writer| {
            let mut producer = partition.producer();
            let entries = numbered(writer * 100..(writer + 1) * 100);
            let mut sent = Vec::new();
            for group in entries.chunks(5) {
                send(&mut producer, &group[0]);
                sent.push((send_batch(&mut producer, &group[1..]), &group[1..]));
            }
            for (ack, group) in sent {
                let at = ack.wait().unwrap();
                let mut reader = reader(&partition, Seek::Offset(at.offset));
                let batch = reader.next_encoded().wait().unwrap().unwrap();
                assert_eq!(batch, encode_batch(at.offset, group));
            }
        });
        assert_eq!(partition.offsets().unwrap(), 0..WRITERS * 100);
    });
}

#[test]
fn records_of_every_size_around_a_block_and_up_to_the_limit_read_back() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        let sizes = [4026, 0, 1, 4025, 4027, 8192, 16_384, 70_000, 1_000_000, 3];
        let entries = sizes.map(|bytes| Entry::numbered(bytes as u64).sized(bytes));
        for entry in &entries {
            append(&partition, entry);
        }
        assert!(replay(&partition) == entries);
        close(&engine);
        assert!(replay(&site.reopen_log().1) == entries);
    });
}
