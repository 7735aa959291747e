//! A partition's durable mark: how far the log is known to have been synced, and where it starts.
//!
//! The mark trails the syncs and never leads them. It moves back only in a truncation. With the
//! summaries, it gives recovery the durable point, below which a bad batch is damage and not a torn write.

use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::format::extent::LogPoint;
use crate::format::mark::Mark;
use crate::format::names::MARK_FILE;
use crate::format::version::Unreadable;
use crate::io::{Disk, OpenMode, if_found};
use crate::sync::{FairMutex, unpoisoned};

pub(crate) struct MarkFile {
    dir: Arc<Path>,
    /// The mark, and whether the file holds it. If not, the next write makes the file anew.
    mark: Mutex<(Mark, bool)>,
    writing: FairMutex<()>,
}

/// What a partition's mark file holds.
#[derive(Clone, Copy)]
pub(crate) enum StoredMark {
    Absent,
    Damaged,
    /// The process died between the two slot writes of `amend`, so the newer slot may be only in the
    /// page cache. The file is then written anew.
    Doubtful(Mark),
    Sound(Mark),
}

impl StoredMark {
    pub async fn read(disk: &Disk, dir: &Path) -> Result<Self> {
        let path = dir.join(MARK_FILE);
        let Some(bytes) = disk.read_file(&path, Mark::FILE_LEN).await? else {
            return Ok(Self::Absent);
        };
        match Mark::decode_file(&bytes) {
            Ok(mark) if Mark::is_half_amended(&bytes) => Ok(Self::Doubtful(mark)),
            Ok(mark) => Ok(Self::Sound(mark)),
            Err(Unreadable::NewerVersion(version)) => Err(Error::newer_format(path, version)),
            Err(Unreadable::Damaged) => Ok(Self::Damaged),
        }
    }

    pub fn get(self) -> Option<Mark> {
        if let Self::Doubtful(mark) | Self::Sound(mark) = self { Some(mark) } else { None }
    }
}

impl MarkFile {
    pub fn new(dir: &Arc<Path>, mark: Mark, is_stored: bool) -> Self {
        Self {
            dir: Arc::clone(dir),
            mark: Mutex::new((mark, is_stored)),
            writing: FairMutex::default(),
        }
    }

    pub fn get(&self) -> Mark {
        unpoisoned(self.mark.lock()).0
    }

    pub fn is_stored(&self) -> bool {
        unpoisoned(self.mark.lock()).1
    }

    pub async fn advance(
        &self,
        disk: &Disk,
        durable: LogPoint,
        segment_created: i64,
    ) -> Result<()> {
        let _writing = self.writing.lock().await;
        let old = self.get();
        if self.is_stored() && old.durable == durable {
            return Ok(());
        }
        debug_assert!(old.durable <= durable, "the mark does not move back");
        self.write(disk, Mark { durable, segment_created, ..old }).await
    }

    /// For a change that must not be undone if one slot is lost, so the change goes to both slots.
    pub async fn amend(&self, disk: &Disk, change: impl FnOnce(&mut Mark)) -> Result<()> {
        let _writing = self.writing.lock().await;
        let mut mark = self.get();
        change(&mut mark);
        self.write(disk, mark).await?;
        self.write(disk, self.get()).await
    }

    async fn write(&self, disk: &Disk, mut mark: Mark) -> Result<()> {
        mark.sequence += 1;
        let path = self.dir.join(MARK_FILE);
        let overwrite_slot = async |file| {
            disk.write_bytes(&file, mark.slot_position(), mark.encode_slot()).await?;
            disk.sync(&file).await
        };
        let mode = OpenMode::Write { direct: false };
        if !self.is_stored()
            || if_found(disk.with_file(&path, mode, overwrite_slot).await)?.is_none()
        {
            disk.replace_file(&path, mark.encode_file()).await?;
            disk.sync_dir(&self.dir).await?;
        }
        *unpoisoned(self.mark.lock()) = (mark, true);
        Ok(())
    }
}
