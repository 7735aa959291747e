//! Retention under power cuts, faults and a moving clock.

use std::time::Duration;

use libc::{EIO, ENOSPC};

use super::rig::{
    HOUR, Rig, append, cut_at_each_step, file_names, keys, log_dir, rigs, segment_count,
    segment_file, value,
};
use crate::format::names::SegmentFile;
use crate::format::summary::Summary;
use crate::io::sim::Fault;
use crate::io::{Op, OpenMode};
use crate::units::FilePosition;
use crate::{CleanupPolicy, Error, Record};

#[test]
fn offsets_go_on_after_a_cut_at_any_step_of_expiring_everything() {
    let prepare = |rig: &mut Rig| {
        rig.config = rig.config.clone().background_maintenance(false);
        rig.topic = rig.topic.clone().retention(Some(HOUR));
        rig.fill(25);
        rig.run(rig.sleep(2 * HOUR));
    };
    cut_at_each_step(
        prepare,
        async |_, log| log.maintain().await.unwrap(),
        |rig, finished| {
            let (_engine, partition) = rig.open();
            let start = partition.offsets().unwrap().start;
            assert!([0, 20, 25].contains(&start) && (start == 25 || !finished), "{start}");
            assert_eq!(rig.numbers(&partition), Vec::from_iter(start..25));
            rig.run(partition.maintain()).unwrap();
            assert!(
                file_names(rig, &log_dir()).iter().all(|name| **name >= *"00000000000000000025")
            );
            assert_eq!(rig.run(partition.append(Record::new("x"))).unwrap().offset, 25);
        },
    );
}

#[test]
fn retention_works_on_a_full_disk_and_compaction_fails_harmlessly() {
    for mut rig in rigs(0..3) {
        rig.topic = rig.topic.cleanup_policy(CleanupPolicy::CompactAndDelete).retention(Some(HOUR));
        let (engine, partition) = rig.open();
        let append = || rig.run(partition.append(Record::new(&value(0)).key("k")));
        (0..25).for_each(|n| assert_eq!(append().unwrap().offset, n));
        rig.plan(|op| {
            let needs_room = match op {
                Op::Write { file, .. } => !file.path().ends_with("uringlog.mark"),
                _ => matches!(
                    op,
                    Op::Allocate { .. } | Op::Open { mode: OpenMode::Create { .. }, .. }
                ),
            };
            needs_room.then_some(Fault::Fail(ENOSPC))
        });
        assert!(matches!(append(), Err(Error::Io { .. })));
        rig.run(rig.sleep(HOUR / 2));
        assert!(matches!(partition.maintenance_error(), Some(Error::Io { .. })));
        assert_eq!(keys(&rig, &partition).len(), 25);
        rig.run(rig.sleep(HOUR));
        assert_eq!((engine.stats().segments_deleted, segment_count(&rig)), (2, 1));
        rig.heal();
        assert_eq!(append().unwrap().offset, 25);
        rig.run(partition.maintain()).unwrap();
        assert!(partition.maintenance_error().is_none());
    }
}

#[test]
fn a_future_or_missing_timestamp_ages_from_its_arrival_and_an_ancient_one_at_once() {
    let now = rigs(0..1).next().unwrap().machine().wall_clock();
    for (timestamp, lasts) in
        [(now * 1000, true), (i64::MAX, true), (-1, true), (now / 1000, false)]
    {
        for mut rig in rigs(0..1) {
            rig.topic = rig.topic.retention(Some(HOUR));
            let (_engine, partition) = rig.open();
            for _ in 0..15 {
                rig.run(partition.append(Record::new(&value(0)).timestamp(timestamp))).unwrap();
            }
            rig.run(rig.sleep(HOUR - HOUR / 60));
            assert_eq!(partition.offsets().unwrap().start, if lasts { 0 } else { 15 });
            rig.run(rig.sleep(HOUR / 6));
            assert_eq!(partition.offsets().unwrap(), 15..15);
        }
    }
}

#[test]
fn size_retention_counts_in_64_bits() {
    let mut rig = rigs(0..1).next().unwrap();
    rig.topic = rig.topic.retention_bytes(Some(5 << 30));
    rig.fill(75);
    // Retention goes by the summaries, so they can stand in for seven large segments.
    for base in (0..70).step_by(10) {
        let path = segment_file(SegmentFile::Summary, base);
        let mut summary = Summary::decode(&rig.machine().contents(&path).unwrap()).unwrap();
        summary.extent.end.position = FilePosition(1 << 30);
        rig.machine().tamper(&path, Some(summary.encode()));
    }
    let (_engine, partition) = rig.open();
    rig.run(partition.maintain()).unwrap();
    assert_eq!(partition.offsets().unwrap(), 20..75);
}

#[test]
fn a_failed_sync_in_retention_fences_the_partition_and_fails_the_close() {
    for rig in rigs(0..3) {
        let (engine, partition) = rig.open();
        rig.run(append(&partition, 0..25)).unwrap();
        rig.run(rig.sleep(Duration::from_secs(1)));
        rig.once(Fault::Fail(EIO), |op| matches!(op, Op::SyncDir { .. }));
        assert!(matches!(rig.run(partition.truncate_before(10)), Err(Error::Fenced { .. })));
        assert!(matches!(rig.run(append(&partition, 25..26)), Err(Error::Fenced { .. })));
        assert!(matches!(rig.run(engine.close()), Err(Error::Fenced { .. })));
    }
}
