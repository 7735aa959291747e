//! Makes the files end, durably, where the log does.
//!
//! Nothing is appended until this has succeeded: a batch left behind the end could otherwise line
//! up with later appends and come back. It can be interrupted and applied again.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::format::names::{self, SPARE_FILE, SegmentFile};
use crate::io::{Disk, File, OpenMode};
use crate::partition::RecoveryEvent;

#[derive(Default)]
pub(in crate::partition) struct Cut {
    /// Segments past the end of the log, in order.
    pub remove: Vec<Excess>,
    pub trim: Vec<Excess>,
}

/// The part of a segment's file that is not in the log.
pub(in crate::partition) struct Excess {
    pub segment: u64,
    /// It starts at `keep.start`. These bytes are set aside first; any after them are zeros, or
    /// known to be worthless.
    pub keep: Range<u64>,
}

impl Excess {
    pub fn worthless(segment: u64, position: u64) -> Self {
        Self { segment, keep: position..position }
    }

    async fn set_aside(
        &mut self,
        disk: &Disk,
        dir: &Path,
        events: &mut Vec<RecoveryEvent>,
    ) -> Result<()> {
        if self.keep.is_empty() {
            return Ok(());
        }
        let (path, Range { start, end }) =
            (SegmentFile::Log.path(dir, self.segment), self.keep.clone());
        let source = disk.open(&path, OpenMode::Write { direct: false }).await?;
        // On a full disk, the preallocated zeros may be all the room there is for the copy.
        disk.truncate(&source, end).await?;
        let kept_in = keep_aside(disk, dir, &source, self.segment, start..end).await?;
        self.keep = start..start;
        events.push(RecoveryEvent::TornTailCut {
            path,
            position: start,
            bytes: end - start,
            kept_in,
        });
        Ok(())
    }
}

/// Copies part of a segment, durably, to a new file of its own.
pub(in crate::partition) async fn keep_aside(
    disk: &Disk,
    dir: &Path,
    source: &File,
    segment: u64,
    range: Range<u64>,
) -> Result<PathBuf> {
    let path = disk.unused_name(|copy| names::cut_file(dir, segment, range.start, copy)).await?;
    disk.create_file(&path, async |target| disk.copy(source, range, target, 0).await.map(drop))
        .await?;
    disk.sync_dir(dir).await.map(|()| path)
}

impl Cut {
    pub async fn apply(
        &mut self,
        disk: &Disk,
        dir: &Path,
        events: &mut Vec<RecoveryEvent>,
    ) -> Result<()> {
        // Recovery never reads the spare, so its removal need not be durable.
        disk.remove(&dir.join(SPARE_FILE)).await?;

        for excess in self.remove.iter_mut().rev() {
            excess.set_aside(disk, dir, events).await?;
            for kind in SegmentFile::ALL.into_iter().rev() {
                disk.remove(&kind.path(dir, excess.segment)).await?;
            }
        }
        if !self.remove.is_empty() {
            disk.sync_dir(dir).await?;
        }

        for excess in &mut self.trim {
            excess.set_aside(disk, dir, events).await?;
            let trim = async |file| {
                disk.truncate(&file, excess.keep.start).await?;
                disk.sync(&file).await
            };
            let path = SegmentFile::Log.path(dir, excess.segment);
            disk.with_file(&path, OpenMode::Write { direct: false }, trim).await?;
        }
        Ok(())
    }
}
