//! Far more partitions and segments than an ordinary user has descriptors or address space.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use uringlog::{Backend, Engine, EngineConfig, Partition, Seek, TopicConfig, Wait, WriteMode};

use crate::rig::limits::{confine, own_figure};
use crate::rig::setups::{DEFAULT_SETUP, label, on_each_with_children, open_exactly, run_child};
use crate::support::child::tell_parent;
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

/// Gives each thread a malloc arena of its own, as glibc does on a host with 64 CPUs.
#[allow(unsafe_code, reason = "only libc sets the number of arenas")]
fn allocate_as_on_a_large_host() {
    // SAFETY: the call takes two numbers, and locks what it changes.
    #[cfg(target_env = "gnu")]
    assert_eq!(unsafe { libc::mallopt(libc::M_ARENA_MAX, 8 * 64) }, 1);
}

#[test]
#[ignore = "slow"]
fn ten_thousand_written_partitions_fit_in_4_gb_of_address_space_on_a_large_host() {
    const LIMIT: u64 = 4_000_000_000;
    let child = |site: &Site| {
        allocate_as_on_a_large_host();
        setrlimit(Resource::As, Rlimit { current: Some(LIMIT), maximum: Some(LIMIT) }).unwrap();
        // Four shards are a large host's default. No partition may go idle and free its indexes.
        let shards = if site.write_mode == WriteMode::Direct { 4 } else { 8 };
        let config = EngineConfig::default().shards(shards).quiet_after(Duration::from_secs(3600));
        let engine = open_exactly(site, config.backend(site.backend).write_mode(site.write_mode));
        let config = TopicConfig::default().partitions(10_000).retention(None);
        let partitions = topic(&engine, config).partitions();
        let send = |it: &Partition| send_batch(&mut it.producer(), &[entry(it, 0)]);
        for ack in Vec::from_iter(partitions.iter().map(send)) {
            ack.wait().unwrap();
        }
        assert!(partitions.iter().all(|it| fetch(it, 0) == Some(entry(it, 0))));
        tell_parent(&(own_figure("status", "VmPeak") * 1024).to_string());
        // Closing would only add the time of 10,000 sets of syncs.
        std::mem::forget(engine);
    };
    let parent = |site: &Site| {
        let peak: u64 = run_child(site)[0].parse().unwrap();
        println!("{}: at most {} MiB of address space", label(site), peak >> 20);
        assert!(peak < LIMIT / 4 * 3, "too little is left for the host: {peak}");
    };
    let setups = [
        (Backend::Uring, WriteMode::Direct),
        (Backend::Syscall, WriteMode::Direct),
        (Backend::Uring, WriteMode::Buffered),
    ];
    on_each_with_children(&setups, parent, child);
}
