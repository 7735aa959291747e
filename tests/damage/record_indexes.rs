//! Record indexes that are wrong, or whose segments are. The log is the truth, so none of it may show.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use uringlog::{Engine, EngineConfig, Error, Partition, Record, TopicConfig, Wait};

use crate::stage::{Snapshot, noise, set_len, write_at};
use crate::support::disk::segment_file;

const RECORDS: u64 = 1_000;
const BATCH: usize = 100;

fn value(offset: u64) -> Vec<u8> {
    offset.to_be_bytes().repeat(100)
}

fn open(dir: &Path) -> (Engine, Partition) {
    let engine = Engine::open(dir, EngineConfig::default()).unwrap();
    let topic = engine.topic_or_create("events", TopicConfig::default().retention(None)).wait();
    let partition = topic.unwrap().partition(0).unwrap();
    (engine, partition)
}

fn index_file(dir: &Path) -> PathBuf {
    segment_file(&dir.join("events-0"), 0, "recordindex")
}

fn assert_right(partition: &Partition, offsets: impl Iterator<Item = u64>) {
    for offset in offsets {
        let record = partition.fetch(offset).wait().unwrap().unwrap();
        assert_eq!((record.timestamp(), record.value()), (offset as i64, Some(&value(offset)[..])));
    }
}

/// Fetches every record again and again, until the index has been written and `is_done` with it.
fn fetch_until(dir: &Path, partition: &Partition, is_done: impl Fn(&[u8]) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !fs::read(index_file(dir)).is_ok_and(|bytes| is_done(&bytes)) {
        assert_right(partition, 0..RECORDS);
        assert!(Instant::now() < deadline, "the index is not written");
    }
    assert_right(partition, 0..RECORDS);
}

fn indexed_log() -> tempfile::TempDir {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (engine, partition) = open(dir.path());
    let values = Vec::from_iter((0..RECORDS).map(value));
    let records = values.iter().zip(0..).map(|(value, n)| Record::new(value).timestamp(n));
    for batch in Vec::from_iter(records).chunks(BATCH) {
        partition.append_batch(batch).wait().unwrap();
    }
    engine.close().wait().unwrap();
    let (engine, partition) = open(dir.path());
    fetch_until(dir.path(), &partition, |bytes| bytes.starts_with(b"ULRI"));
    engine.close().wait().unwrap();
    dir
}

#[test]
fn whatever_is_wrong_with_the_file_every_fetch_is_right_and_the_file_is_made_anew() {
    let dir = indexed_log();
    let (intact, path) = (Snapshot::of(dir.path()), index_file(dir.path()));
    let (sound, len) = (intact.file(&path), intact.file(&path).len());
    let faults: [&dyn Fn(); 7] = [
        &|| fs::remove_file(&path).unwrap(),
        &|| set_len(&path, 0),
        &|| set_len(&path, len as u64 / 2),
        &|| write_at(&path, 0, &noise(len)),
        &|| write_at(&path, 40, &[0xff]),
        &|| write_at(&path, 4096, &[0; 4096]),
        &|| write_at(&path, len as u64 - 5, &[0xff]),
    ];
    for fault in faults {
        intact.restore();
        fault();
        assert!(uringlog::verify(dir.path(), EngineConfig::default()).unwrap().is_sound());
        fetch_until(dir.path(), &open(dir.path()).1, |bytes| bytes == sound);
    }
}

#[test]
fn entries_that_change_while_they_are_mapped_change_no_answer() {
    let dir = indexed_log();
    let (path, (_engine, partition)) = (index_file(dir.path()), open(dir.path()));
    let sound = fs::read(&path).unwrap();
    assert_right(&partition, (0..RECORDS).cycle().take(5_000));
    write_at(&path, 1_000, &noise(5_000));
    fetch_until(dir.path(), &partition, |bytes| bytes == sound);
}

#[test]
fn a_damaged_record_is_reported_and_repair_takes_the_index_away() {
    let dir = indexed_log();
    let log = segment_file(&dir.path().join("events-0"), 0, "log");
    let wanted = value(450);
    let at = fs::read(&log).unwrap().windows(wanted.len()).position(|it| it == wanted).unwrap();
    write_at(&log, at as u64, &[0xff]);
    let (engine, partition) = open(dir.path());
    for _ in 0..3 {
        assert_right(&partition, (0..400).chain(500..RECORDS));
        assert!(matches!(partition.fetch(450).wait(), Err(Error::Corrupt { .. })));
    }
    engine.close().wait().unwrap();

    uringlog::repair(dir.path(), EngineConfig::default()).unwrap();
    assert!(!index_file(dir.path()).exists());
    let (_engine, partition) = open(dir.path());
    assert_right(&partition, (0..400).chain(500..RECORDS));
    assert!((400..500).all(|offset| partition.fetch(offset).wait().unwrap().is_none()));
}
