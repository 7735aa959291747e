//! What a backup that failed leaves unsynced, and the next one finds in the page cache.

use std::path::Path;
use std::time::Duration;

use futures_lite::future::or;
use libc::{EIO, ENOSPC};

use super::rig::{HOUR, Rig, append, file_names, rigs};
use crate::format::names::UNFINISHED_FILE;
use crate::io::sim::Fault;
use crate::io::{Op, OpenMode};
use crate::simulation::world::BACKUP_DIR;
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
