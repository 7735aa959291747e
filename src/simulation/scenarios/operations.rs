//! Restores, restarts, and a disk that fills: what health says, and that nothing is left half done.

use std::path::Path;
use std::time::Duration;

use super::rig::{Rig, append, file_names, is_data_sync, is_on_segment, keys, log_dir, rigs};
use crate::format::mark::Mark;
use crate::format::names::{MARK_FILE, RESERVE_FILE, SegmentFile};
use crate::io::Op;
use crate::io::sim::Fault;
use crate::simulation::world::DATA_DIR;
use crate::{CleanupPolicy, Commit, Engine, Health, Partition, ProblemKind, Record};

const SECOND: Duration = Duration::from_secs(1);
const FULL: Fault = Fault::Fail(libc::ENOSPC);

fn kinds(health: Health) -> Vec<ProblemKind> {
    health.problems.iter().map(|problem| problem.kind).collect()
}

fn commit(rig: &Rig, engine: &Engine, partition: &Partition, offset: u64) {
    let commit = Commit::new(partition.topic().name(), 0, offset);
    rig.run(engine.group("g").unwrap().commit(&[commit])).unwrap();
}

fn epoch(rig: &Rig) -> u64 {
    let bytes = rig.machine().contents(&log_dir().join(MARK_FILE)).unwrap();
    Mark::decode_file(&bytes).unwrap().identity.epochs.current
}

/// Leaves a log of 10 records, and a commit at 25 that was made on a later copy.
fn restore_an_older_copy(rig: &Rig) {
    rig.fill(10);
    let paths = || Vec::from_iter(file_names(rig, &log_dir()).iter().map(|it| log_dir().join(it)));
    let copy = Vec::from_iter(paths().into_iter().map(|it| (rig.machine().contents(&it), it)));
    let (engine, partition) = rig.open();
    rig.run(append(&partition, 10..25)).unwrap();
    commit(rig, &engine, &partition, 25);
    rig.run(engine.close()).unwrap();
    paths().iter().for_each(|path| rig.machine().tamper(path, None));
    copy.into_iter().for_each(|(contents, path)| rig.machine().tamper(&path, contents));
}

fn assert_group_misses_nothing(rig: &Rig) {
    let (engine, partition) = rig.open();
    let end = partition.offsets().unwrap().end;
    rig.run(append(&partition, end..40)).unwrap();
    assert_eq!(rig.run(engine.group("g").unwrap().committed()).unwrap()[0].offset, 10);
}

#[test]
fn after_a_restore_no_power_cut_lets_a_group_skip_the_records_appended_since() {
    for operations in 0..150 {
        for rig in rigs(operations..operations + 1) {
            restore_an_older_copy(&rig);
            rig.run_for(operations, async {
                let (_engine, partition) = rig.start().await.unwrap();
                append(&partition, 10..40).await.unwrap();
            });
            rig.cut_power();
            assert_group_misses_nothing(&rig);
        }
    }
}

#[test]
fn after_a_restore_the_epoch_guards_a_commit_that_cannot_be_rewritten() {
    for rig in rigs(0..3) {
        restore_an_older_copy(&rig);
        let is_commit = |op: &Op| matches!(op, Op::Write { file, .. } if file.path().to_string_lossy().contains("offsets"));
        rig.plan(move |op| is_commit(op).then_some(FULL));
        let (engine, partition) = rig.open();
        assert_eq!(engine.report().recovery.len(), 2, "{:?}", engine.report().recovery);
        rig.run(append(&partition, 10..30)).unwrap();
        rig.cut_power();
        rig.heal();
        assert!(epoch(&rig) >= 1);
        assert_group_misses_nothing(&rig);
    }
}

#[test]
fn after_a_restore_the_epoch_guards_a_commit_that_cannot_be_read() {
    for rig in rigs(0..3) {
        restore_an_older_copy(&rig);
        let is_of_commits = |op: &Op| op.describe().1.to_string_lossy().contains("offsets-0/");
        rig.plan(move |op| is_of_commits(op).then_some(Fault::Fail(libc::EACCES)));
        let (_engine, partition) = rig.open();
        rig.run(append(&partition, 10..30)).unwrap();
        rig.cut_power();
        rig.heal();
        assert_group_misses_nothing(&rig);
    }
}

#[test]
fn a_reserve_that_found_no_room_is_filled_once_there_is_some() {
    for rig in rigs(0..2) {
        let reserve = || rig.machine().contents(&Path::new(DATA_DIR).join(RESERVE_FILE)).unwrap();
        rig.plan(|op| matches!(op, Op::Allocate { .. }).then_some(FULL));
        let _open = rig.open();
        assert_eq!(reserve().len(), 0);
        rig.heal();
        rig.run(rig.sleep(31 * SECOND));
        assert_eq!(reserve().len(), 1 << 20);
    }
}

#[test]
fn the_epoch_rises_with_a_truncation_or_a_torn_tail_and_not_with_a_restart() {
    for rig in rigs(0..2) {
        rig.fill(5);
        let (engine, partition) = rig.open();
        assert_eq!(epoch(&rig), 0);
        rig.run(partition.truncate_from(3)).unwrap();
        rig.run(engine.close()).unwrap();
        assert_eq!(epoch(&rig), 1);

        let path = super::rig::segment_file(SegmentFile::Log, 0);
        let torn = [rig.machine().contents(&path).unwrap(), vec![7; 100]].concat();
        rig.machine().tamper(&path, Some(torn));
        for _ in 0..2 {
            rig.run(rig.open().0.close()).unwrap();
            assert_eq!(epoch(&rig), 2);
        }
    }
}

#[test]
fn health_says_that_the_disk_is_full_and_recovers_with_no_append() {
    for rig in rigs(0..3) {
        let (engine, partition) = rig.open();
        rig.run(append(&partition, 0..3)).unwrap();
        assert!(engine.health().is_ok());
        rig.plan(|op| matches!(op, Op::Write { .. }).then_some(FULL));
        for _ in 0..2 {
            assert!(rig.run(append(&partition, 3..4)).is_err());
        }
        rig.run(rig.sleep(5 * SECOND));
        assert_eq!(kinds(partition.health()), [ProblemKind::OutOfSpace]);
        let (health, stats) = (engine.health(), engine.stats());
        assert!(!health.takes_appends() && health.problems[0].to_string().contains("free some"));
        assert_eq!((stats.failed_records, stats.unhealthy_partitions), (2, 1));

        rig.heal();
        rig.run(rig.sleep(2 * SECOND));
        assert!(engine.health().is_ok(), "{:?}", engine.health());

        rig.once(Fault::Fail(libc::EMFILE), |op| {
            matches!(op, Op::Open { .. }) && is_on_segment(op)
        });
        assert!(rig.run(append(&partition, 3..4)).is_err());
        assert_eq!(kinds(partition.health()), [ProblemKind::WritesFailing]);
        rig.run(append(&partition, 3..4)).unwrap();
        assert!(partition.health().is_ok());
    }
}

#[test]
fn health_names_a_fence_failing_maintenance_a_deletion_and_a_close() {
    for rig in rigs(0..2) {
        let (engine, partition) = rig.open();
        rig.run(append(&partition, 0..25)).unwrap();
        rig.run(partition.topic().alter(|it| Ok(it.retention_bytes(Some(0))))).unwrap();
        rig.once(Fault::Fail(libc::EIO), |op| matches!(op, Op::Unlink { path } if path.extension().is_some_and(|it| it == "log")));
        assert!(rig.run(partition.maintain()).is_err());
        assert_eq!(kinds(engine.health()), [ProblemKind::MaintenanceFailing]);
        assert!(engine.health().takes_appends());

        rig.once(Fault::Fail(libc::EIO), is_data_sync);
        for _ in 0..2 {
            assert!(rig.run(append(&partition, 25..26)).is_err());
        }
        assert_eq!(kinds(engine.health()), [ProblemKind::Fenced]);
        assert_eq!(engine.stats().failed_records, 2);

        let other = rig.run(engine.create_topic("other", rig.topic.clone())).unwrap();
        rig.run(engine.delete_topic("other")).unwrap();
        assert_eq!(kinds(other.partition(0).unwrap().health()), [ProblemKind::Deleted]);
        let _fenced = rig.run(engine.close());
        assert_eq!(kinds(engine.health()), [ProblemKind::Closed]);
        let read_only = rig.run(rig.launch(&rig.config, 1).open_read_only()).unwrap();
        assert_eq!(kinds(read_only.health()), [ProblemKind::ReadOnly]);
    }
}

#[test]
fn a_creation_that_runs_out_of_space_leaves_no_directory() {
    for rig in rigs(0..4) {
        let (engine, _) = rig.open();
        rig.run(rig.sleep(SECOND));
        let before = file_names(&rig, Path::new(DATA_DIR));
        let mut room = rig.machine().rng.u32(1..40);
        rig.plan(move |op| {
            let takes_room = matches!(op, Op::MakeDir { .. });
            room = room.saturating_sub(takes_room.into());
            (room == 0 && (takes_room || matches!(op, Op::Write { .. }))).then_some(FULL)
        });
        assert!(rig.run(engine.create_topic("wide", rig.topic.clone().partitions(39))).is_err());
        assert_eq!(file_names(&rig, Path::new(DATA_DIR)), before);
    }
}

#[test]
fn a_topic_that_there_is_no_room_to_delete_stays_in_use() {
    for rig in rigs(0..2) {
        let (engine, partition) = rig.open();
        rig.plan(|op| matches!(op, Op::Rename { .. }).then_some(FULL));
        assert!(rig.run(engine.delete_topic(partition.topic().name())).is_err());
        rig.run(append(&partition, 0..3)).unwrap();
        assert_eq!(rig.numbers(&partition), [0, 1, 2]);
    }
}

/// Runs a process for ten seconds at a time, which is less than either interval of maintenance.
fn restart_often(rig: &Rig, times: u32) -> (Engine, Partition) {
    for _ in 0..times {
        let _running = rig.open();
        rig.run(rig.sleep(10 * SECOND));
        rig.kill();
    }
    rig.open()
}

#[test]
fn retention_runs_in_a_service_that_is_always_restarted_before_its_first_check() {
    for mut rig in rigs(0..2) {
        rig.topic = rig.topic.clone().retention(Some(60 * SECOND));
        rig.fill(25);
        assert_eq!(restart_often(&rig, 32).1.offsets().unwrap(), 25..25);
    }
}

#[test]
fn a_tombstone_on_an_idle_topic_goes_after_a_restart_and_the_next_restart_compacts_nothing() {
    for mut rig in rigs(0..2) {
        let topic = rig.topic.clone().cleanup_policy(CleanupPolicy::Compact);
        rig.topic = topic.set("delete.retention.ms", "60000").unwrap();
        let (engine, partition) = rig.open();
        let records =
            [Record::new("old").key(&[1]), Record::new("kept").key(&[2]), Record::null().key(&[1])];
        rig.run(partition.append_batch(&records)).unwrap();
        rig.run(partition.maintain()).unwrap();
        assert_eq!(keys(&rig, &partition), [(2, true), (1, false)]);
        rig.run(engine.close()).unwrap();

        let (engine, partition) = restart_often(&rig, 8);
        assert_eq!(keys(&rig, &partition), [(2, true)]);
        rig.run(rig.sleep(60 * SECOND));
        assert_eq!(engine.stats().compactions, 0);
    }
}
