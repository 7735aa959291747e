//! Makes the files end, durably, where the log does.
//!
//! Nothing is appended until the trim has succeeded: a batch left behind the end could otherwise
//! line up with later appends and come back.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::format::extent::LogPoint;
use crate::format::names::{self, SPARE_FILE, SegmentFile};
use crate::io::{Disk, File, OpenMode};
use crate::partition::events::RecoveryEvent;
use crate::units::{FilePosition, Offset};

#[derive(Default)]
pub(crate) struct Trim {
    /// Segments past the end of the log, in order.
    pub remove: Vec<Excess>,
    pub shorten: Vec<Excess>,
}

/// The part of a segment's file that is not in the log.
pub(crate) struct Excess {
    pub segment: Offset,
    /// The excess starts with these bytes, which are first copied to a `.cut` file. Any bytes after
    /// them are zeros, or known to be worthless.
    pub torn: Range<FilePosition>,
}

impl Excess {
    /// Drops the bytes from `position` on, and keeps no `.cut` copy.
    pub fn discard_from(segment: Offset, position: FilePosition) -> Self {
        Self { segment, torn: position..position }
    }

    async fn set_aside(
        &mut self,
        disk: &Disk,
        dir: &Path,
        events: &mut Vec<RecoveryEvent>,
    ) -> Result<()> {
        if self.torn.is_empty() {
            return Ok(());
        }
        let (path, Range { start, end }) =
            (SegmentFile::Log.path(dir, self.segment), self.torn.clone());
        let source = disk.open(&path, OpenMode::Write { direct: false }).await?;
        // On a full disk, the preallocated zeros may be all the room there is for the copy.
        disk.truncate(&source, end).await?;
        let kept_in = copy_to_cut_file(disk, dir, &source, self.segment, start..end).await?;
        self.torn = start..start;
        let (position, bytes) = (start.get(), end - start);
        events.push(RecoveryEvent::TornTailCut { path, position, bytes, kept_in });
        Ok(())
    }
}

/// Copies part of a segment, durably, to a new file of its own.
pub(crate) async fn copy_to_cut_file(
    disk: &Disk,
    dir: &Path,
    source: &File,
    segment: Offset,
    range: Range<FilePosition>,
) -> Result<PathBuf> {
    let path = disk.unused_name(|copy| names::cut_file(dir, segment, range.start, copy)).await?;
    let fill =
        async |target: &_| disk.copy(source, range, target, FilePosition::ZERO).await.map(drop);
    disk.create_file(&path, fill).await?;
    disk.sync_dir(dir).await.map(|()| path)
}

impl Trim {
    /// For a segment that has nothing worth keeping after `end`.
    pub fn back_to(end: LogPoint) -> Self {
        Self { remove: Vec::new(), shorten: vec![Excess::discard_from(end.segment, end.position)] }
    }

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

        for excess in &mut self.shorten {
            excess.set_aside(disk, dir, events).await?;
            let shorten = async |file| {
                disk.truncate(&file, excess.torn.start).await?;
                disk.sync(&file).await
            };
            let path = SegmentFile::Log.path(dir, excess.segment);
            disk.with_file(&path, OpenMode::Write { direct: false }, shorten).await?;
        }
        Ok(())
    }
}
