//! When a segment gets a record index, what that saves, and that no state of it changes an answer.

use std::ops::Range;
use std::time::Duration;

use super::rig::{Rig, back_up, file_names, log_dir, rigs, segment_file, value};
use crate::format::names::SegmentFile;
use crate::format::record_index::IndexHeader;
use crate::io::Op;
use crate::io::sim::Fault;
use crate::{CleanupPolicy, Engine, Error, Mapping, Partition, Record};

const BATCH: u64 = 20;
/// The least that reading one record's batch takes.
const BATCH_BYTES: u64 = BATCH * 320;

fn cached_rigs() -> impl Iterator<Item = Rig> {
    rigs(0..2).map(|mut rig| {
        rig.config.least_overread = 0;
        rig.topic = rig.topic.segment_bytes(1 << 20).retention(None);
        rig.machine().cache_hit_chance = 1.0;
        rig
    })
}

/// Every batch has the same bytes but for its header, so only the header tells one from another.
fn append_batches(rig: &Rig, partition: &Partition, timestamps: impl IntoIterator<Item = i64>) {
    let values = Vec::from_iter((0..BATCH).map(value));
    for timestamp in timestamps {
        let records = values.iter().map(|value| Record::new(value).key(value).timestamp(timestamp));
        rig.run(partition.append_batch(&Vec::from_iter(records))).unwrap();
    }
}

/// The timestamp of each record, whose value is checked.
fn fetch(rig: &Rig, partition: &Partition, offsets: Range<u64>) -> Vec<Option<i64>> {
    let fetch_one = |offset| {
        let record = rig.run(partition.fetch(offset)).unwrap()?;
        assert_eq!((record.offset(), record.value()), (offset, Some(&value(offset % BATCH)[..])));
        Some(record.timestamp())
    };
    // Backwards, since a span that holds a header would show a stale index up before it could mislead.
    Vec::from_iter(offsets.rev().map(fetch_one)).into_iter().rev().collect()
}

/// Fetches until the index has had its chance, and gives the bytes that a fetch of offset 5 then reads.
fn settle(rig: &Rig, partition: &Partition) -> u64 {
    for _ in 0..4 {
        fetch(rig, partition, 0..BATCH);
        rig.run(rig.sleep(Duration::from_secs(1)));
    }
    let before = rig.machine().bytes_read;
    fetch(rig, partition, 5..6);
    rig.machine().bytes_read - before
}

fn by_batch(timestamps: impl IntoIterator<Item = i64>) -> Vec<Option<i64>> {
    timestamps.into_iter().flat_map(|timestamp| [Some(timestamp); BATCH as usize]).collect()
}

fn index_file(rig: &Rig) -> Option<Vec<u8>> {
    rig.machine().contents(&segment_file(SegmentFile::RecordIndex, 0))
}

fn reopen_with(rig: &Rig, engine: &Engine, index: Option<Vec<u8>>) -> (Engine, Partition) {
    rig.run(engine.close()).unwrap();
    rig.machine().tamper(&segment_file(SegmentFile::RecordIndex, 0), index);
    rig.open()
}

/// A log of ten batches, with its record index.
fn indexed(rig: &Rig) -> (Engine, Partition) {
    let (engine, partition) = rig.open();
    append_batches(rig, &partition, 0..10);
    rig.run(engine.close()).unwrap();
    let (engine, partition) = rig.open();
    assert!(settle(rig, &partition) < 1000);
    (engine, partition)
}

#[test]
fn only_point_reads_make_an_index_and_the_next_engine_uses_it_as_it_is() {
    for rig in cached_rigs() {
        let (engine, partition) = rig.open();
        append_batches(&rig, &partition, 0..10);
        assert_eq!(rig.numbers(&partition).len(), 200);
        rig.run(engine.close()).unwrap();
        assert_eq!(index_file(&rig), None);

        let (engine, partition) = rig.open();
        assert!(settle(&rig, &partition) < 1000);
        assert_eq!(fetch(&rig, &partition, 0..200), by_batch(0..10));
        rig.run(engine.close()).unwrap();

        rig.plan(|op| {
            let is_index = op.describe().1.extension().is_some_and(|it| it == "recordindex");
            assert!(!is_index || !matches!(op, Op::Write { .. } | Op::SyncData { .. }));
            None
        });
        assert!(settle(&rig, &rig.open().1) < 1000);
    }
}

#[test]
fn the_index_follows_a_segment_that_is_being_written() {
    for rig in cached_rigs() {
        let (_engine, partition) = rig.open();
        let mut indexed_to = 0;
        for round in 0..3 {
            append_batches(&rig, &partition, 20 * round..20 * round + 20);
            let end = partition.offsets().unwrap().end;
            assert_eq!(fetch(&rig, &partition, 0..end), by_batch(0..20 * round + 20));
            settle(&rig, &partition);
            let header = IndexHeader::decode(&index_file(&rig).unwrap()).unwrap();
            assert!(std::mem::replace(&mut indexed_to, header.end.offset.get()) < indexed_to);
        }
    }
}

#[test]
fn with_mapping_off_or_a_cold_segment_nothing_is_indexed() {
    for (mapping, cache_hit_chance) in [(Mapping::Off, 1.0), (Mapping::Indexes, 0.0)] {
        for mut rig in cached_rigs() {
            let (engine, partition) = rig.open();
            append_batches(&rig, &partition, 0..10);
            rig.run(engine.close()).unwrap();
            rig.config = rig.config.mapping(mapping);
            rig.machine().cache_hit_chance = cache_hit_chance;
            assert!(settle(&rig, &rig.open().1) >= BATCH_BYTES);
            assert_eq!(index_file(&rig), None);
        }
    }
}

#[test]
fn a_damaged_index_changes_no_answer_and_is_made_anew() {
    let rig = cached_rigs().next().unwrap();
    let (mut engine, _) = indexed(&rig);
    let sound = index_file(&rig).unwrap();
    for at in (0..sound.len()).step_by(37) {
        let mut flipped = sound.clone();
        flipped[at] ^= 0x10;
        for damaged in [flipped, sound[..at].to_vec()] {
            let partition;
            (engine, partition) = reopen_with(&rig, &engine, Some(damaged));
            assert!(settle(&rig, &partition) < 1000);
            assert_eq!(fetch(&rig, &partition, 0..200), by_batch(0..10));
            assert_eq!(index_file(&rig).as_ref(), Some(&sound));
        }
    }
}

#[test]
fn an_index_from_before_a_truncation_is_not_used_though_only_one_header_differs() {
    for rig in cached_rigs() {
        let (engine, partition) = indexed(&rig);
        let stale = index_file(&rig);
        rig.run(partition.truncate_from(BATCH)).unwrap();
        assert_eq!(index_file(&rig), None);
        let timestamps = [0, 77, 2, 3, 4, 5, 6, 7, 8, 9];
        append_batches(&rig, &partition, timestamps[1..].iter().copied());
        assert_eq!(fetch(&rig, &partition, 0..200), by_batch(timestamps));

        let (_engine, partition) = reopen_with(&rig, &engine, stale);
        assert!(settle(&rig, &partition) < 1000);
        assert_eq!(fetch(&rig, &partition, 0..200), by_batch(timestamps));
    }
}

#[test]
fn an_index_from_another_copy_of_the_log_is_not_used_though_no_epoch_tells_them_apart() {
    for rig in cached_rigs() {
        rig.fill(0);
        let restore = back_up(&rig);
        rig.run(indexed(&rig).0.close()).unwrap();
        let stale = index_file(&rig);
        restore();
        let (engine, partition) = rig.open();
        append_batches(&rig, &partition, 50..60);

        let (_engine, partition) = reopen_with(&rig, &engine, stale);
        for _ in 0..3 {
            assert_eq!(fetch(&rig, &partition, 110..120), [Some(55); 10]);
            rig.run(rig.sleep(Duration::from_secs(1)));
        }
    }
}

#[test]
fn an_index_from_before_a_compaction_is_not_used_though_the_same_bytes_are_where_it_says() {
    for mut rig in cached_rigs() {
        rig.topic = rig.topic.cleanup_policy(CleanupPolicy::Compact);
        rig.config = rig.config.background_maintenance(false);
        let (engine, partition) = indexed(&rig);
        let stale = index_file(&rig);
        rig.run(partition.maintain()).unwrap();
        assert_eq!(index_file(&rig), None);
        let (_engine, partition) = reopen_with(&rig, &engine, stale);
        for _ in 0..3 {
            assert_eq!(fetch(&rig, &partition, 0..200), [vec![None; 180], by_batch([9])].concat());
            rig.run(rig.sleep(Duration::from_secs(1)));
        }
    }
}

#[test]
fn damage_to_a_record_that_is_indexed_is_reported() {
    for rig in cached_rigs() {
        let (engine, _) = indexed(&rig);
        rig.run(engine.close()).unwrap();
        let path = segment_file(SegmentFile::Log, 0);
        let mut log = rig.machine().contents(&path).unwrap();
        let (wanted, third_batch) = (value(7), 2 * log.len() / 10);
        let at = log[third_batch..].windows(wanted.len()).position(|it| it == wanted).unwrap();
        log[third_batch + at] ^= 1;
        rig.machine().tamper(&path, Some(log));
        let (_engine, partition) = rig.open();
        for _ in 0..2 {
            assert!(settle(&rig, &partition) < 1000);
            assert!(matches!(rig.run(partition.fetch(47)), Err(Error::Corrupt { .. })));
        }
    }
}

#[test]
fn a_failure_of_any_operation_on_the_index_is_not_seen_and_does_not_last() {
    for failing in 0..12 {
        for rig in cached_rigs() {
            let (engine, partition) = rig.open();
            append_batches(&rig, &partition, 0..10);
            rig.run(engine.close()).unwrap();
            let (engine, partition) = rig.open();
            let mut numbers = 0..;
            rig.plan(move |op| {
                let is_index = op.describe().1.extension().is_some_and(|it| it == "recordindex");
                (is_index && numbers.next() == Some(failing)).then_some(Fault::Fail(libc::EIO))
            });
            assert!(settle(&rig, &partition) < 1000);
            assert_eq!(fetch(&rig, &partition, 0..200), by_batch(0..10));
            assert!(engine.health().problems.is_empty());
        }
    }
}

#[test]
fn the_index_goes_with_its_segment() {
    for rig in cached_rigs() {
        let (_engine, partition) = indexed(&rig);
        rig.run(partition.truncate_before(200)).unwrap();
        assert!(!file_names(&rig, &log_dir()).iter().any(|name| name.ends_with("recordindex")));
        assert!(matches!(rig.run(partition.fetch(5)), Err(Error::OffsetOutOfRange { .. })));
    }
}
