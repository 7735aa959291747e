//! Far more partitions and segments than an ordinary user has descriptors.

use std::time::Duration;

use uringlog::{Engine, EngineConfig, Partition, Seek, TopicConfig, Wait};

use crate::rig::limits::confine;
use crate::rig::setups::{DEFAULT_SETUP, on_each_with_children, open_exactly, run_child};
use crate::support::disk::base_offsets;
use crate::support::entry::{Entry, contents, fetch, first_offset, reader, send_batch};
use crate::support::site::{Site, TOPIC, close, topic};

const PARTITIONS: u32 = 2000;
const SEGMENTS_EACH: u64 = 10;
/// Two batches, so that each segment has an index entry.
const RECORDS_PER_SEGMENT: u64 = 2;
const RECORDS_EACH: u64 = SEGMENTS_EACH * RECORDS_PER_SEGMENT;

fn entry(partition: &Partition, offset: u64) -> Entry {
    Entry::numbered(u64::from(partition.index()) * RECORDS_EACH + offset)
}

/// Retention passes over every partition meanwhile, however fast the machine is.
fn open(site: &Site) -> Engine {
    open_exactly(site, EngineConfig::default().retention_check_interval(Duration::from_secs(1)))
}

fn write(site: &Site) {
    let engine = open(site);
    let config = TopicConfig::default()
        .partitions(PARTITIONS)
        .retention(None)
        .segment_bytes(RECORDS_PER_SEGMENT * Entry::BATCH_BYTES)
        .index_interval_bytes(0);
    let partitions = topic(&engine, config).partitions();
    let mut producers = Vec::from_iter(partitions.iter().map(Partition::producer));
    // In two waves, so that every partition wants its files at once, and again after giving way.
    for wave in [0..RECORDS_EACH / 2, RECORDS_EACH / 2..RECORDS_EACH] {
        let mut acks = Vec::new();
        for offset in wave {
            for (partition, producer) in partitions.iter().zip(&mut producers) {
                acks.push((offset, send_batch(producer, &[entry(partition, offset)])));
            }
        }
        for (offset, ack) in acks {
            assert_eq!(ack.wait().unwrap().offset, offset);
        }
    }
    close(&engine);
}

fn read(site: &Site) {
    let engine = open(site);
    assert!(engine.report().recovery.is_empty(), "{:?}", engine.report().recovery);
    let partitions = engine.topic(TOPIC).unwrap().partitions();
    let segments: usize = partitions.iter().map(|it| base_offsets(it.path()).len()).sum();
    assert_eq!((partitions.len(), segments), (2000, 20_000));

    // All in step, so that every partition has a reader part of the way through it.
    let mut readers = Vec::from_iter(partitions.iter().map(|it| reader(it, Seek::Earliest)));
    for offset in 0..=RECORDS_EACH {
        for (partition, reader) in partitions.iter().zip(&mut readers) {
            let expected =
                (offset < RECORDS_EACH).then(|| vec![(offset, entry(partition, offset))]);
            assert_eq!(reader.next().wait().unwrap().as_ref().map(contents), expected);
        }
    }
    for partition in &partitions {
        let offset = u64::from(partition.index()) % RECORDS_EACH;
        let entry = entry(partition, offset);
        assert_eq!(first_offset(partition, Seek::Timestamp(entry.timestamp)), Some(offset));
        assert_eq!(fetch(partition, offset), Some(entry));
    }
    close(&engine);
}

#[test]
#[ignore = "slow"]
fn an_ordinary_user_writes_reopens_and_reads_2000_partitions_of_20000_segments() {
    let child = |site: &Site| {
        let site = confine(site);
        write(&site);
        read(&site);
    };
    on_each_with_children(&DEFAULT_SETUP, |site| drop(run_child(site)), child);
}
