//! A partition's disk handle fences the partition, whatever its caller does with a failed sync.

use std::sync::Arc;
use std::time::Duration;

use libc::EIO;

use super::rig::{Rig, log_dir, rigs};
use crate::Error;
use crate::io::sim::Fault;
use crate::io::{Disk, Op, OpenMode};
use crate::partition::store::Health;

/// Runs `work` with a partition's own handle, while the first sync is made to fail.
fn after_failed_sync(rig: &Rig, work: impl AsyncFnOnce(&Disk) + Send + 'static) -> Arc<Health> {
    rig.fill(1);
    let health = Health::new(&log_dir().into());
    let guarded = Arc::clone(&health);
    rig.once(Fault::Fail(EIO), Op::is_sync);
    let process = rig.launch(&rig.config, 1);
    let ran = process.0.on_control_shard(async move |disk, _| {
        work(&guarded.guard(disk)).await;
        disk.sleep(Duration::from_secs(1)).await;
        Ok(())
    });
    rig.run(ran).unwrap();
    health
}

#[test]
fn a_failed_sync_that_is_ignored_still_fences_and_no_later_sync_reports_success() {
    for rig in rigs(0..2) {
        let health = after_failed_sync(&rig, async |disk| {
            let _ignored = disk.sync_dir(&log_dir()).await;
            assert!(disk.sync_dir(&log_dir()).await.unwrap_err().is_failed_sync());
        });
        assert!(matches!(health.check_writable(), Err(Error::Fenced { .. })));
        assert!(health.is_readable());
    }
}

#[test]
fn a_failed_sync_that_nobody_waits_for_still_fences() {
    for rig in rigs(0..2) {
        let health = after_failed_sync(&rig, async |disk| {
            let file = disk.open(&log_dir().join("uringlog.mark"), OpenMode::Read).await.unwrap();
            drop(disk.start_sync(&file));
        });
        assert!(health.is_fenced());
    }
}

#[test]
fn a_failed_sync_of_a_scratch_file_fences_nothing() {
    for rig in rigs(0..2) {
        let health = after_failed_sync(&rig, async |disk| {
            let created =
                disk.for_scratch_file().replace_file(&log_dir().join("x.y"), vec![1]).await;
            assert!(created.unwrap_err().is_failed_sync());
        });
        assert!(health.is_writable());
    }
}
