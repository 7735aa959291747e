//! The journal while it runs: failed writes and checkpoints, a full disk, and its bound on space.

use std::path::Path;
use std::time::Duration;

use libc::{EIO, ENOSPC};

use super::rig::{
    Rig, SMALL_JOURNAL, append, is_on_journal, is_on_segment, journal_files, journal_rigs,
    segment_file, send,
};
use crate::format::names::{FORMAT_FILE, JOURNAL_DIR, SegmentFile};
use crate::format::text_file;
use crate::format::version::FormatVersion;
use crate::io::Op;
use crate::io::sim::Fault;
use crate::simulation::world::DATA_DIR;
use crate::{Engine, Error, Partition, ProblemKind};

const SECOND: Duration = Duration::from_secs(1);

/// Two partitions whose newest records are in the journal alone, and how many each has.
fn two_members(rig: &Rig) -> (Engine, [(Partition, u64); 2]) {
    let (engine, first) = rig.open();
    let members =
        [first.topic().partition(1).unwrap(), first].map(|it| (it.clone(), rig.start_journal(&it)));
    let [second, first] = members;
    (engine, [first, second])
}

fn journal_len(rig: &Rig) -> u64 {
    journal_files(rig).iter().map(|path| rig.machine().contents(path).unwrap().len() as u64).sum()
}

fn format_version(rig: &Rig) -> FormatVersion {
    let bytes = rig.machine().contents(&Path::new(DATA_DIR).join(FORMAT_FILE)).unwrap();
    text_file::version(&bytes).unwrap()
}

#[test]
fn a_quiet_partition_pins_no_file_and_the_journal_keeps_to_its_size() {
    for rig in journal_rigs(0..5, 2) {
        let (_engine, [(_, quiet), (busy, next)]) = two_members(&rig);
        for n in next..next + 300 {
            rig.run(append(&busy, n..n + 1)).unwrap();
            assert!(journal_len(&rig) <= SMALL_JOURNAL);
        }
        assert_eq!(rig.survivors(), quiet);
    }
}

#[test]
fn a_failed_frame_fences_only_its_partitions_and_the_journal_goes_on_in_another_file() {
    for rig in journal_rigs(0..20, 2) {
        let (engine, [(failing, acknowledged), (other, next)]) = two_members(&rig);
        rig.run(rig.sleep(SECOND / 10));
        rig.once(Fault::Fail(EIO), |op| op.is_sync() && is_on_journal(op));
        for ack in send(&mut failing.producer(), acknowledged..acknowledged + 3) {
            assert!(matches!(rig.run(ack), Err(Error::OutcomeUnknown { .. })));
        }
        assert!(matches!(rig.run(append(&failing, 0..1)), Err(Error::Fenced { .. })));
        assert!(rig.numbers(&failing).into_iter().eq(0..acknowledged));

        rig.run(append(&other, next..next + 100)).unwrap();
        rig.start_journal(&other);
        assert!(matches!(rig.run(engine.close()), Err(Error::Fenced { .. })));
        assert!([acknowledged, acknowledged + 3].contains(&rig.survivors()));
    }
}

#[test]
fn after_a_failed_sync_of_a_segment_its_only_good_copy_is_kept_through_reuse_and_a_close() {
    for (loses_power, rig) in journal_rigs(0..20, 2).enumerate().map(|(n, rig)| (n % 4 < 2, rig)) {
        let (engine, [(failing, acknowledged), (other, next)]) = two_members(&rig);
        rig.once(Fault::Fail(EIO), |op| op.is_sync() && is_on_segment(op));
        rig.run(append(&other, next..next + 200)).unwrap();
        rig.start_journal(&other);
        assert_eq!(failing.health().problems[0].kind, ProblemKind::Fenced);
        assert!(journal_len(&rig) <= 2 * SMALL_JOURNAL);
        assert!(rig.run(engine.close()).is_err());
        assert_eq!(format_version(&rig), FormatVersion::V2);
        if !loses_power {
            // The pages that the sync lost are still cached, and look like good records.
            rig.run(rig.open().0.close()).unwrap();
        }
        assert_eq!(rig.survivors(), acknowledged);
    }
}

#[test]
fn records_that_their_segment_has_no_room_for_are_served_and_kept_until_it_has() {
    for (crashes, rig) in journal_rigs(0..6, 1).enumerate().map(|(n, rig)| (n % 4 < 2, rig)) {
        let (engine, partition) = rig.open();
        let next = rig.start_journal(&partition);
        rig.plan(|op| {
            (matches!(op, Op::Write { .. }) && is_on_segment(op)).then_some(Fault::Fail(ENOSPC))
        });
        rig.run(rig.sleep(5 * SECOND));
        assert_eq!(partition.health().problems[0].kind, ProblemKind::OutOfSpace);
        assert!(matches!(rig.run(append(&partition, 900..901)), Err(Error::Io { .. })));
        assert!(rig.numbers(&partition).into_iter().eq(0..next));
        if !crashes {
            rig.heal();
            rig.run(rig.sleep(2 * SECOND));
            assert!(partition.health().is_ok());
            rig.run(engine.close()).unwrap();
            assert_eq!(journal_files(&rig).len(), 0);
        }
        assert_eq!(rig.survivors(), next);
    }
}

#[test]
fn a_fenced_partition_that_is_deleted_pins_nothing() {
    for rig in journal_rigs(0..3, 1) {
        let (engine, partition) = rig.open();
        rig.start_journal(&partition);
        rig.once(Fault::Fail(EIO), |op| op.is_sync() && is_on_segment(op));
        rig.run(rig.sleep(SECOND));
        assert!(!partition.health().takes_appends());
        rig.run(engine.delete_topic("events")).and_then(|()| rig.run(engine.close())).unwrap();
        assert_eq!(format_version(&rig), FormatVersion::V1);
    }
}

#[test]
fn no_append_is_acknowledged_beyond_the_space_that_its_segment_has_reserved() {
    for rig in journal_rigs(0..3, 1) {
        let (_engine, partition) = rig.open();
        let first = rig.start_journal(&partition);
        let path = segment_file(SegmentFile::Log, 0);
        let room = rig.machine().contents(&path).unwrap().len();
        rig.plan(move |op| {
            let grows = match op {
                Op::Allocate { .. } => true,
                Op::Write { position, range, .. } => *position as usize + range.len() > room,
                _ => false,
            };
            (grows && is_on_segment(op)).then_some(Fault::Fail(ENOSPC))
        });
        let stored = (first..).find(|&n| rig.run(append(&partition, n..n + 1)).is_err()).unwrap();
        assert!(stored > first + 40, "{stored}");
        rig.run(partition.truncate_from(stored - 1)).unwrap();
        assert_eq!(rig.survivors(), stored - 1);
    }
}

#[test]
fn without_room_for_a_journal_appends_go_on_and_it_is_made_later() {
    for rig in journal_rigs(0..3, 1) {
        rig.plan(|op| {
            (matches!(op, Op::Write { .. }) && is_on_journal(op)).then_some(Fault::Fail(ENOSPC))
        });
        let (_engine, partition) = rig.open();
        rig.run(append(&partition, 0..100)).unwrap();
        assert!(rig.machine().failed_operations < 3, "it does not keep trying");
        rig.heal();
        rig.run(rig.sleep(11 * SECOND));
        let next = rig.start_journal(&partition);
        assert_eq!(rig.survivors(), next);
    }
}

#[test]
fn the_directory_has_format_2_for_as_long_as_it_has_a_journal_whenever_the_power_is_cut() {
    let mut versions = Vec::new();
    for operations in 0..200 {
        for rig in journal_rigs(operations..operations + 1, 1) {
            let (engine, partition) = rig.open();
            let closed = rig.run_for(operations, async {
                append(&partition, 0..25).await.unwrap();
                engine.close().await.unwrap();
            });
            rig.cut_power();
            let version = format_version(&rig);
            assert!(journal_files(&rig).is_empty() || version == FormatVersion::V2);
            assert!(closed.is_none() || version == FormatVersion::V1);
            versions.push((version, closed.is_some()));
        }
    }
    assert!(
        versions.contains(&(FormatVersion::V2, false))
            && versions.contains(&(FormatVersion::V1, true))
    );
}

#[test]
fn a_journal_that_is_removed_from_outside_is_replaced_within_about_a_second() {
    for mut rig in journal_rigs(0..5, 1) {
        rig.config = rig.config.journal_bytes(4 << 20);
        let (_engine, partition) = rig.open();
        let first = rig.start_journal(&partition);
        journal_files(&rig).iter().for_each(|path| rig.machine().tamper(path, None));
        for n in first..first + 25 {
            rig.run(append(&partition, n..n + 1)).unwrap();
            rig.run(rig.sleep(SECOND / 20));
        }
        rig.run(append(&partition, first + 25..first + 26)).unwrap();
        assert_eq!(rig.survivors(), first + 26);
    }
}

#[test]
fn small_appends_need_no_descriptor_for_each_partition() {
    for mut rig in journal_rigs(0..1, 60) {
        rig.config = rig.config.max_open_files(32).journal_bytes(1 << 20);
        let (_engine, first) = rig.open();
        let partitions = first.topic().partitions();
        let next = Vec::from_iter(partitions.iter().map(|it| rig.start_journal(it)));
        let sent =
            partitions.iter().zip(&next).flat_map(|(it, &n)| send(&mut it.producer(), n..n + 1));
        Vec::from_iter(sent).into_iter().for_each(|ack| _ = rig.run(ack).unwrap());
        assert!(rig.machine().most_descriptors <= 32);
        assert_eq!(rig.survivors(), next[0] + 1);
    }
}

#[test]
fn a_removed_file_never_comes_back_to_put_a_doubtful_record_over_an_acknowledged_one() {
    for rig in journal_rigs(0..30, 1) {
        let (engine, partition) = rig.open();
        let next = rig.start_journal(&partition);
        // After a checkpoint, the partition pins no file.
        rig.run(rig.sleep(SECOND));
        rig.plan(|op| {
            let syncs_names =
                matches!(op, Op::SyncDir { .. }) && op.describe().1.ends_with(JOURNAL_DIR);
            (syncs_names || is_on_journal(op) && op.is_sync()).then_some(Fault::Fail(EIO))
        });
        rig.run(append(&partition, next..next + 1)).unwrap_err();
        rig.run(engine.close()).unwrap_err();
        assert!(journal_files(&rig).is_empty());
        rig.kill();

        let (_engine, partition) = rig.run(rig.start()).unwrap_or_else(|_| {
            rig.kill();
            rig.heal();
            rig.open()
        });
        rig.run(append(&partition, 1000..1001)).unwrap();
        rig.cut_power();
        rig.heal();
        assert_eq!(rig.numbers(&rig.open().1).last(), Some(&1000));
    }
}
