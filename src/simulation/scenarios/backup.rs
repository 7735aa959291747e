//! What a backup that failed leaves unsynced, and the next one finds in the page cache.

use std::path::Path;
use std::time::Duration;

use futures_lite::future::or;
use libc::{EIO, ENOSPC};

use super::rig::{HOUR, Rig, append, file_names, log_dir, rigs};
use crate::format::names::{self, UNFINISHED_FILE};
use crate::io::sim::Fault;
use crate::io::{Op, OpenMode};
use crate::simulation::world::{BACKUP_DIR, DATA_DIR};
use crate::{BackupConfig, BackupReport, Engine, Result};

async fn back_up(engine: &Engine) -> Result<BackupReport> {
    engine.backup(BACKUP_DIR, BackupConfig::default(), |_| ()).await
}

fn is_staged(op: &Op, extension: &str) -> bool {
    op.describe().1.extension().is_some_and(|it| it == extension)
}

/// The numbers of the records that the backup has after a power cut, which must call for no recovery.
fn restored(rig: &Rig) -> Vec<u64> {
    rig.cut_power();
    let engine = rig.run(rig.launch_in(BACKUP_DIR, &rig.config, 1).open()).unwrap();
    assert!(engine.report().recovery.is_empty(), "{:?}", engine.report().recovery);
    rig.numbers(&engine.topic("events").unwrap().partition(0).unwrap())
}

#[test]
fn a_plan_that_was_carried_out_never_comes_back_to_the_next_backups_files() {
    for (operations, rig) in (0..).zip(rigs(0..75)) {
        rig.fill(3);
        let ((engine, partition), mut is_removed) = (rig.open(), false);
        rig.plan(move |op| {
            is_removed |= matches!(op, Op::Unlink { path } if path.ends_with(UNFINISHED_FILE));
            (is_removed && matches!(op, Op::SyncDir { .. })).then_some(Fault::Fail(EIO))
        });
        rig.run(back_up(&engine)).unwrap_err();
        rig.heal();
        rig.run(append(&partition, 3..5)).unwrap();
        rig.run_for(operations, back_up(&engine));
        assert!(restored(&rig).starts_with(&[0, 1, 2]));
    }
}

#[test]
fn a_resumed_backup_keeps_no_summary_that_is_only_cached() {
    for rig in rigs(0..5) {
        rig.fill(3);
        let engine = rig.open().0;
        rig.plan(|op| (is_staged(op, "su~") && op.is_sync()).then_some(Fault::Delay(HOUR)));
        rig.run(or(async { drop(back_up(&engine).await) }, rig.sleep(Duration::from_secs(60))));
        rig.kill();
        rig.heal();
        assert_eq!(rig.run(back_up(&rig.open().0)).unwrap().copied_bytes, 0);
        rig.cut_power();
        assert_eq!(rig.run(back_up(&rig.open().0)).unwrap().copied_bytes, 0);
        assert_eq!(restored(&rig), [0, 1, 2]);
    }
}

#[test]
fn a_removed_summary_never_comes_back_to_vouch_for_a_partly_written_segment() {
    for rig in rigs(0..20) {
        rig.fill(3);
        let engine = rig.open().0;
        // The first backup stages the whole segment. The second removes its summary, and syncs nothing.
        rig.plan(|op| op.describe().1.ends_with("uringlog.ba~").then_some(Fault::Fail(ENOSPC)));
        rig.run(back_up(&engine)).unwrap_err();
        rig.plan(|op| {
            let creates = matches!(op, Op::Open { mode: OpenMode::Create { .. }, .. });
            (creates && is_staged(op, "su~")).then_some(Fault::Fail(ENOSPC))
        });
        rig.run(back_up(&engine)).unwrap_err();
        rig.plan(|op| (is_staged(op, "lo~") && op.is_sync()).then_some(Fault::Delay(HOUR)));
        rig.run(or(async { drop(back_up(&engine).await) }, rig.sleep(Duration::from_secs(60))));
        rig.cut_power();
        let names = file_names(&rig, &Path::new(BACKUP_DIR).join("events-0"));
        assert!(!names.iter().any(|name| name.ends_with(".su~")), "{names:?}");
        rig.heal();
        rig.run(back_up(&rig.open().0)).unwrap();
        assert_eq!(restored(&rig), [0, 1, 2]);
    }
}

/// A link to a disk that is not mounted is no directory, like the files here.
#[test]
fn a_partition_that_could_not_be_listed_or_reached_stops_a_backup_and_keeps_its_copy() {
    for (rig, is_directory) in rigs(0..2).zip([true, false]) {
        rig.fill(3);
        rig.machine().tamper(&Path::new(DATA_DIR).join("notes-1"), Some(Vec::new()));
        let engine = rig.open().0;
        rig.run(engine.create_topic("other", rig.topic.clone())).unwrap();
        for _ in 0..2 {
            rig.run(back_up(&engine)).unwrap();
        }
        rig.run(engine.close()).unwrap();
        rig.machine().tamper(&names::topic_file(Path::new(DATA_DIR), "events"), None);
        if is_directory {
            let is_listing = |op: &Op| matches!(op, Op::List { path } if **path == log_dir());
            rig.once(Fault::Fail(EIO), is_listing);
        } else {
            rig.machine().tamper(&log_dir(), None);
            rig.machine().tamper(&log_dir(), Some(Vec::new()));
        }
        let engine = rig.run(rig.launch(&rig.config, 1).open()).unwrap();
        let error = rig.run(back_up(&engine)).unwrap_err();
        assert!(error.to_string().contains("events-0"), "{error}");
        assert_eq!(restored(&rig), [0, 1, 2]);
    }
}

#[test]
fn no_failed_operation_lets_a_backup_replace_one_that_was_appended_to() {
    for failing in 0.. {
        let rig = rigs(0..1).next().unwrap();
        rig.fill(3);
        rig.run(back_up(&rig.open().0)).unwrap();
        rig.kill();
        let copy = rig.run(rig.launch_in(BACKUP_DIR, &rig.config, 1).open()).unwrap();
        rig.run(append(&copy.topic("events").unwrap().partition(0).unwrap(), 100..101)).unwrap();
        rig.run(copy.close()).unwrap();

        let ((engine, partition), mut count) = (rig.open(), 0..);
        rig.run(append(&partition, 3..6)).unwrap();
        rig.plan(move |op| {
            let fails = op.describe().1.starts_with(BACKUP_DIR) && count.next() == Some(failing);
            fails.then_some(Fault::Fail(EIO))
        });
        rig.run(back_up(&engine)).unwrap_err();
        rig.heal();
        assert_eq!(restored(&rig), [0, 1, 2, 100]);
        if rig.machine().failed_operations == 0 {
            return assert!(failing > 10);
        }
    }
}
