//! Compaction under power cuts, faults and other callers.

use std::cell::Cell;
use std::time::Duration;

use super::rig::{HOUR, Rig, cut_at_each_step, keys, rigs, segment_count, segment_file, value};
use crate::format::names::SegmentFile;
use crate::io::Op;
use crate::io::sim::Fault;
use crate::{AckLevel, CleanupPolicy, Engine, Partition, Record};

#[test]
fn a_cut_at_any_step_of_merging_three_segments_neither_loses_nor_revives_a_key() {
    let neighbour = Cell::new(None);
    let prepare = |rig: &mut Rig| {
        rig.topic = rig
            .topic
            .clone()
            .segment_bytes(900)
            .cleanup_policy(CleanupPolicy::Compact)
            .tombstone_retention(HOUR);
        let (engine, partition) = rig.open();
        for key in [1, 2, 2, 3, 0, 4, 5] {
            let tombstone = Record::null().key(&[1]).timestamp(1);
            let (value, key) = (value(0), [key]);
            rig.run(partition.append(if key == [0] {
                tombstone
            } else {
                Record::new(&value).key(&key)
            }))
            .unwrap();
        }
        rig.run(partition.append(Record::new(&[7; 800]).key(&[6]))).unwrap();
        rig.run(partition.topic().reconfigure(rig.topic.clone().segment_bytes(2600))).unwrap();
        rig.run(engine.close()).unwrap();
        assert_eq!(segment_count(rig), 4);
        neighbour.set(rig.machine().contents(&segment_file(SegmentFile::Log, 7)));
    };
    cut_at_each_step(
        prepare,
        async |_, log| log.maintain().await.unwrap(),
        |rig, finished| {
            let (_engine, partition) = rig.open();
            let before = [
                (1, true),
                (2, true),
                (2, true),
                (3, true),
                (1, false),
                (4, true),
                (5, true),
                (6, true),
            ];
            let found = keys(rig, &partition);
            assert!(found == before[2..] || (found == before && !finished), "{found:?}");
            assert_eq!(
                rig.machine().contents(&segment_file(SegmentFile::Log, 7)),
                neighbour.take()
            );

            // The delay counts from the first pass, and not from the tombstone's timestamp.
            for (wait, left) in [(Duration::ZERO, 6), (HOUR - HOUR / 60, 6), (HOUR / 30, 5)] {
                rig.run(rig.sleep(wait));
                rig.run(partition.maintain()).unwrap();
                assert_eq!(keys(rig, &partition).len(), left);
            }
            assert!(keys(rig, &partition).iter().all(|&(key, _)| key != 1));
        },
    );
}

#[test]
fn a_record_that_is_not_durable_supersedes_nothing() {
    for mut rig in rigs(0..10) {
        rig.topic = rig.topic.cleanup_policy(CleanupPolicy::Compact).flush_interval(HOUR);
        rig.config = rig.config.quiet_after(HOUR);
        let (engine, partition) = rig.open();
        for key in 0..11 {
            rig.run(partition.append(Record::new(&value(0)).key(&[key]))).unwrap();
        }
        let mut producer = partition.producer().ack_level(AckLevel::Written);
        rig.run(producer.try_send(Record::null().key(&[0])).unwrap()).unwrap();
        rig.run(rig.sleep(HOUR / 60));
        assert_eq!(engine.stats().compactions, 1);
        rig.cut_power();
        assert_eq!(keys(&rig, &rig.open().1)[0], (0, true));
    }
}

/// From 15 seconds on, its cleaner takes 40 to read ten segments twice.
fn slow_cleaner(key: fn(u8) -> u8) -> (Rig, Engine, Partition) {
    let mut rig = rigs(0..1).next().unwrap();
    rig.topic = rig.topic.cleanup_policy(CleanupPolicy::Compact);
    rig.config = rig.config.cleaner_bytes_per_second(2000);
    let (engine, partition) = rig.open();
    for n in 0..101 {
        rig.run(partition.append(Record::new(&value(0)).key(&[key(n)]))).unwrap();
    }
    (rig, engine, partition)
}

#[test]
fn background_compaction_keeps_to_its_rate_and_gives_way_to_a_close() {
    let (rig, engine, _) = slow_cleaner(|n| n);
    rig.run(rig.sleep(Duration::from_secs(50)));
    assert_eq!(engine.stats().compactions, 0);
    let before = rig.machine().now;
    rig.run(engine.close()).unwrap();
    assert!(rig.machine().now - before < Duration::from_millis(200));
    let (engine, _) = rig.open();
    rig.run(rig.sleep(Duration::from_secs(60)));
    assert_eq!(engine.stats().compactions, 1);
}

#[test]
fn regular_callers_do_not_starve_compaction() {
    let (rig, engine, partition) = slow_cleaner(|n| n);
    for _ in 0..8 {
        rig.run(rig.sleep(Duration::from_secs(7)));
        rig.run(partition.truncate_before(0)).unwrap();
    }
    assert_eq!(engine.stats().compactions, 1);
}

#[test]
fn a_pass_stops_when_its_topic_is_no_longer_compacted() {
    let (rig, _engine, partition) = slow_cleaner(|_| 0);
    rig.run(rig.sleep(Duration::from_secs(20)));
    rig.run(partition.topic().reconfigure(rig.topic.clone().cleanup_policy(CleanupPolicy::Delete)))
        .unwrap();
    rig.run(rig.sleep(HOUR));
    assert_eq!(keys(&rig, &partition).len(), 101);
}

#[test]
fn compaction_never_relies_on_a_mark_that_is_only_cached() {
    for (operations, mut rig) in (10..90).cycle().zip(rigs(0..200)) {
        // An append that joins the journal would wait out the mark's sync.
        rig.config = rig.config.journal_bytes(0);
        rig.topic = rig.topic.cleanup_policy(CleanupPolicy::Compact);
        let (engine, partition) = rig.open();
        let append = |key| rig.run(partition.append(Record::new(&value(0)).key(&[key]))).unwrap();
        // Without the first batch, the old mark's position is inside another.
        rig.run(partition.append(Record::new("short").key(&[0]))).unwrap();
        (0..5).for_each(|key| assert!(append(key).count == 1));
        rig.run(rig.sleep(Duration::from_secs(1)));
        let is_mark = |op: &Op| op.describe().1.ends_with("uringlog.mark");
        rig.plan(move |op| {
            (is_mark(op) && matches!(op, Op::SyncData { .. })).then_some(Fault::Delay(HOUR))
        });
        (5..11).for_each(|key| assert!(append(key).count == 1));
        assert_eq!(engine.stats().rolls, 1);
        rig.run(rig.sleep(Duration::from_secs(1)));
        assert!(rig.machine().now < HOUR, "the mark has been synced");
        rig.kill();
        rig.heal();

        let _reopened = rig.open();
        rig.run(rig.sleep(Duration::from_secs(14)));
        rig.run_for(operations, rig.sleep(Duration::from_secs(5)));
        rig.cut_power();
        assert!(
            keys(&rig, &rig.open().1).ends_with(&Vec::from_iter((0..11).map(|key| (key, true))))
        );
    }
}
