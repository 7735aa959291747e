//! Copies a data directory beside its writer.
//!
//! A *cut* fixes an end for every log. Each is then copied up to its end, under temporary names, keeping
//! what the last backup has. One [plan](BackupPlan) then puts it all in place. If a truncation or a
//! compaction spoils the cut, it starts again with another, and keeps what it has copied.

mod cut;
mod destination;
mod meter;
mod partition;
mod segment;

use std::path::Path;

use self::cut::Cut;
use self::destination::Destination;
use self::meter::{Meter, Progress};
use crate::error::{Error, Result};
use crate::io::{Disk, Role};
use crate::runtime::Core;
use crate::topics::BackupPlan;

const MOST_CUTS: u32 = 20;

/// What a backup holds, and what it took.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupReport {
    /// The partitions, counting those of the engine's own topics.
    pub partitions: u64,
    /// The bytes of the batches in the backup.
    pub bytes: u64,
    /// The bytes of batches that were copied, and not kept from an earlier backup.
    pub copied_bytes: u64,
}

/// A writable engine always has the current topics, so it is never the engine that is out of date.
fn kept_changing(to: &Path, what: &str, is_read_only: bool) -> Error {
    let reason = format!("{what} while the backup was being made; run it again");
    Error::Backup { path: to.into(), reason, needs_reopening: is_read_only }
}

/// It breaks off once nobody listens to `progress`.
pub(crate) async fn backup(
    disk: &Disk,
    core: &Core,
    to: &Path,
    bytes_per_second: Option<u64>,
    progress: Progress,
) -> Result<BackupReport> {
    let source = &core.topics.dir.path;
    if to.starts_with(source) || source.starts_with(to) {
        return Err(Error::backup(to, "neither it nor the data directory may be inside the other"));
    }
    if core.shards[0].subscriptions.is_some() {
        return Err(Error::backup(to, "back up from an engine that is not acknowledged_only"));
    }
    let destination = Destination::claim(disk, to, &core.topics.catalog).await?;
    core.topics.check_all_found(|name| destination.has_copy(name))?;
    // Without it, background maintenance only makes for more cuts.
    let _copying = disk.take_role(source, Role::Copying).await;
    let mut meter = Meter::new(disk, &core.maintenance.thread, bytes_per_second, progress);
    for tried in 0..MOST_CUTS {
        if tried > 0 {
            // One slow truncation could otherwise spoil every cut.
            disk.sleep(partition::pause_after(tried - 1)).await;
        }
        let cut = Cut::take(disk, core, to).await?;
        if let Some((mut plan, bytes)) = copy_logs(disk, &cut, &destination, &mut meter).await? {
            plan.0.extend(destination.stage_own_files(disk, &cut).await?);
            plan.commit(disk, to).await?;
            let partitions = cut.ends.len() as u64;
            return Ok(BackupReport { partitions, bytes, copied_bytes: meter.copied() });
        }
    }
    let is_read_only = core.topics.dir.is_read_only;
    Err(kept_changing(to, "records kept being truncated or compacted", is_read_only))
}

/// Gives the steps that put the copies in place, and their size. `None` if the cut is spoilt.
async fn copy_logs(
    disk: &Disk,
    cut: &Cut,
    to: &Destination<'_>,
    meter: &mut Meter<'_>,
) -> Result<Option<(BackupPlan, u64)>> {
    let mut total = 0;
    for end in &cut.ends {
        // Copying the log says what is wrong with it.
        total += end.log.store.size(disk).await.unwrap_or(0);
    }
    meter.restart(total);
    let (mut plan, mut bytes) = (BackupPlan::default(), 0);
    for end in &cut.ends {
        let Some((steps, len)) = partition::copy(disk, end, to, meter).await? else {
            return Ok(None);
        };
        plan.0.extend(steps);
        bytes += len;
    }
    meter.finish(bytes);
    Ok(Some((plan, bytes)))
}
