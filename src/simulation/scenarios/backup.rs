//! What a backup that failed leaves unsynced, and the next one finds in the page cache.

use std::time::Duration;

use futures_lite::future::or;
use libc::EIO;

use super::rig::{HOUR, Rig, append, rigs};
use crate::format::names::UNFINISHED_FILE;
use crate::io::Op;
use crate::io::sim::Fault;
use crate::{BackupConfig, BackupReport, Engine, Result};

const BACKUP_DIR: &str = "/var/lib/backup";

async fn back_up(engine: &Engine) -> Result<BackupReport> {
    engine.backup(BACKUP_DIR, BackupConfig::default(), |_| ()).await
}

/// The numbers of the records that the backup has after a power cut. It must need no recovery.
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
        let is_summary = |op: &Op| op.describe().1.extension().is_some_and(|it| it == "su~");
        rig.plan(move |op| (is_summary(op) && op.is_sync()).then_some(Fault::Delay(HOUR)));
        rig.run(or(async { drop(back_up(&engine).await) }, rig.sleep(Duration::from_secs(60))));
        rig.kill();
        rig.heal();
        assert_eq!(rig.run(back_up(&rig.open().0)).unwrap().copied_bytes, 0);
        rig.cut_power();
        assert_eq!(rig.run(back_up(&rig.open().0)).unwrap().copied_bytes, 0);
        assert_eq!(restored(&rig), [0, 1, 2]);
    }
}
