//! Many segments, few descriptors, and the edge of 32 bits.

use std::time::Duration;

use super::rig::{Rig, append, log_dir, rigs, segment_file, send};
use crate::format::names::SegmentFile;
use crate::{Mapping, Record, Seek};

/// The files opened and the bytes read by opening the engine.
fn cost_of_opening(rig: &Rig) -> (u64, u64) {
    let totals = || {
        let machine = rig.machine();
        (machine.files_opened, machine.bytes_read)
    };
    rig.kill();
    let before = totals();
    drop(rig.open());
    (totals().0 - before.0, totals().1 - before.1)
}

#[test]
fn ten_thousand_segments_stay_within_few_descriptors_and_cost_nothing_to_open() {
    let mut rig = rigs(0..1).next().unwrap();
    rig.config = rig.config.max_open_files(64).mapping(Mapping::All).merge_bytes(0);
    rig.topic = rig.topic.segment_bytes(800).index_interval_bytes(0);
    rig.fill(4);
    let with_two = cost_of_opening(&rig);
    rig.kill();

    let (engine, partition) = rig.open();
    rig.run(send(&mut partition.producer(), 4..20_000).pop().unwrap()).unwrap();
    assert_eq!(engine.stats().rolls, 9_998);
    assert!(rig.numbers(&partition).into_iter().eq(0..20_000));
    rig.machine().map_failure_chance = 1.0;
    assert_eq!(rig.run(partition.reader(Seek::Timestamp(i64::MAX))).unwrap().position(), 20_000);
    assert_eq!(rig.numbers(&partition).len(), 20_000);
    let (descriptors, mappings) = {
        let machine = rig.machine();
        (machine.most_descriptors, machine.most_mappings)
    };
    assert!(descriptors <= 64 && (1..=64).contains(&mappings), "{descriptors}, {mappings}");

    rig.run(engine.close()).unwrap();
    assert_eq!(cost_of_opening(&rig), with_two);

    rig.kill();
    rig.run(append(&rig.open().1, 20_000..20_010)).unwrap();
    let (files, bytes) = cost_of_opening(&rig);
    assert!(files < 3 * with_two.0 && bytes < 3 * with_two.1, "{files}, {bytes}");

    // Nor does retention hold up opening, with half of them to go.
    rig.kill();
    let (engine, partition) = rig.open();
    rig.run(partition.topic().reconfigure(rig.topic.clone().retention_bytes(Some(3_900_000))))
        .unwrap();
    rig.run(engine.close()).unwrap();
    assert!(cost_of_opening(&rig).0 <= with_two.0);
    rig.kill();
    let (engine, _) = rig.open();
    rig.run(rig.sleep(Duration::from_secs(200)));
    assert!((4_900..5_100).contains(&engine.stats().segments_deleted));
}

#[test]
fn after_a_kill_neither_opening_nor_appending_reads_the_whole_active_segment() {
    let mut rig = rigs(0..1).next().unwrap();
    rig.topic = rig.topic.segment_bytes(1 << 30);
    let (_engine, partition) = rig.open();
    let large = vec![1; 1_000_000];
    for _ in 0..100 {
        rig.run(partition.append(Record::new(&large))).unwrap();
        rig.run(rig.sleep(Duration::from_millis(100)));
    }
    assert!(cost_of_opening(&rig).1 < 10_000_000);

    rig.kill();
    let (_engine, partition) = rig.open();
    let before = rig.machine().bytes_read;
    assert_eq!(rig.run(partition.append(Record::new("x"))).unwrap().offset, 100);
    assert!(rig.machine().bytes_read - before < 40_000_000);
}

#[test]
fn a_quiet_partition_gives_everything_back_and_then_does_nothing() {
    for rig in rigs(0..3) {
        let (engine, partition) = rig.open();
        rig.run(append(&partition, 0..28)).unwrap();
        assert!(engine.stats().memory_used > 0 && engine.stats().index_memory > 0);
        rig.run(rig.sleep(Duration::from_secs(31)));
        assert_eq!((engine.stats().memory_used, engine.stats().index_memory), (0, 0));
        assert_eq!(rig.machine().descriptors(), 0);
        assert!(
            !rig.machine()
                .list(&log_dir())
                .unwrap()
                .iter()
                .any(|entry| entry.name.contains("spare"))
        );

        let operations = rig.machine().operations;
        rig.run(rig.sleep(Duration::from_secs(3600)));
        assert_eq!(rig.machine().operations, operations);
    }
}

#[test]
fn a_read_only_consumer_pays_for_one_idle_partition_a_batch_however_many_there_are() {
    let operations_beside = |idle: u32| {
        let mut rig = rigs(0..1).next().unwrap();
        rig.topic = rig.topic.partitions(idle + 1).segment_bytes(1 << 20);
        rig.fill(50);
        rig.kill();
        let engine = rig.run(rig.launch(&rig.config, 1).open_read_only()).unwrap();
        let mut consumer = rig.run(engine.consumer(&["events"], Default::default())).unwrap();
        let mut poll =
            |batches| (0..batches).for_each(|_| drop(rig.run(consumer.poll()).unwrap().unwrap()));
        poll(2);
        let before = rig.machine().operations;
        poll(40);
        rig.machine().operations - before
    };
    let (few, many) = (operations_beside(10), operations_beside(100));
    assert!(many <= few + few / 2, "{few}, {many}");
}

#[test]
#[ignore = "needs 7 GiB of memory"]
fn the_largest_segment_rolls_before_a_position_overflows() {
    let mut rig = rigs(0..1).next().unwrap();
    rig.topic = rig.topic.segment_bytes(i32::MAX as u64);
    let (engine, partition) = rig.open();
    let append = |len| rig.run(partition.append(Record::new(&vec![1; len]))).unwrap().offset;
    let (large, framing) = (1_000_000, 72);
    while engine.stats().bytes + 3 * large as u64 / 2 <= i32::MAX as u64 {
        append(large);
    }
    append((i32::MAX as usize - engine.stats().bytes as usize) / 2);
    let exact_fit = append(i32::MAX as usize - engine.stats().bytes as usize - framing);
    assert_eq!((engine.stats().bytes, engine.stats().rolls), (i32::MAX as u64, 0));
    let first_of_next = append(1);
    rig.run(engine.close()).unwrap();
    assert!(rig.machine().contents(&segment_file(SegmentFile::Log, first_of_next)).is_some());

    let (_engine, partition) = rig.open();
    for offset in [exact_fit - 1, exact_fit, first_of_next] {
        assert_eq!(rig.run(partition.fetch(offset)).unwrap().unwrap().offset(), offset);
    }
}
