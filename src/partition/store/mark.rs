//! A partition's durable mark: how far the log is known to have been synced, and where it starts.
//!
//! The mark trails the syncs and never leads them. It moves back only in a truncation. With the
//! summaries, it gives recovery the durable point, below which a bad batch is damage and not a torn write.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::format::extent::LogPoint;
use crate::format::identity::{Epochs, Identity};
use crate::format::mark::Mark;
use crate::format::names::MARK_FILE;
use crate::format::version::Unreadable;
use crate::io::{Disk, OpenMode, if_found};
use crate::sync::{FairMutex, unpoisoned};

pub(crate) struct MarkFile {
    dir: Arc<Path>,
    /// The mark, and whether the file durably holds it. If not, the next write goes to both slots.
    mark: Mutex<(Mark, bool)>,
    /// Whether the identity has changed since the file was written.
    identity_is_unstored: AtomicBool,
    /// The epochs after the latest truncation, which readers hear of before the file is written.
    announced: Mutex<Epochs>,
    writing: FairMutex<()>,
}

/// What a partition's mark file holds.
#[derive(Clone, Copy)]
pub(crate) enum StoredMark {
    Absent,
    Damaged,
    /// The [slots disagree](Mark::slots_agree), and this mark may be only in the page cache. Both
    /// slots are written before any append, since journal entries count only with their epoch in the mark.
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
            Ok(mark) if Mark::slots_agree(&bytes) => Ok(Self::Sound(mark)),
            Ok(mark) => Ok(Self::Doubtful(mark)),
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
            identity_is_unstored: AtomicBool::new(false),
            announced: Mutex::default(),
            writing: FairMutex::default(),
        }
    }

    pub fn get(&self) -> Mark {
        unpoisoned(self.mark.lock()).0
    }

    /// Unlike the mark's own, these include a truncation that is committed and still being applied.
    pub fn epochs(&self) -> Epochs {
        let announced = *unpoisoned(self.announced.lock());
        std::cmp::max_by_key(announced, self.get().identity.epochs, |epochs| epochs.current)
    }

    pub fn announce_truncation(&self, end: LogPoint) {
        let mut mark = self.get();
        mark.truncate(end, mark.segment_created);
        *unpoisoned(self.announced.lock()) = mark.identity.epochs;
    }

    pub fn is_stored(&self) -> bool {
        unpoisoned(self.mark.lock()).1
    }

    /// For a follower, which never writes the file.
    pub fn follow(&self, mark: Mark) {
        unpoisoned(self.mark.lock()).0 = mark;
    }

    /// Only while the engine is being opened. `store_identity` must succeed before the next append.
    pub fn change_identity(&self, change: impl FnOnce(&mut Identity)) {
        change(&mut unpoisoned(self.mark.lock()).0.identity);
        self.identity_is_unstored.store(true, Ordering::Release);
    }

    /// A log that has had no mark is left alone, since its first mark must follow its first trim.
    pub async fn store_identity(&self, disk: &Disk) -> Result<()> {
        if self.get().sequence > 0 && self.identity_is_unstored.swap(false, Ordering::AcqRel) {
            let stored = self.amend(disk, |_| ()).await;
            stored.inspect_err(|_| self.identity_is_unstored.store(true, Ordering::Release))?;
        }
        Ok(())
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
        self.write(disk, |mark| *mark = Mark { durable, segment_created, ..*mark }).await
    }

    /// For a change that must not be undone if one slot is lost, so the change goes to both slots.
    pub async fn amend(&self, disk: &Disk, change: impl FnOnce(&mut Mark)) -> Result<()> {
        let _writing = self.writing.lock().await;
        self.write(disk, change).await?;
        self.write(disk, |_| ()).await
    }

    async fn write(&self, disk: &Disk, change: impl FnOnce(&mut Mark)) -> Result<()> {
        let (old, is_stored) = *unpoisoned(self.mark.lock());
        let mut mark = old;
        change(&mut mark);
        mark.sequence += 1;
        let path = self.dir.join(MARK_FILE);
        // The slot that may be only cached is synced before the other is touched. Writing in place needs
        // no space, so retention can still start on a full disk.
        let overwrite_slots = async |file| {
            for mark in (!is_stored).then_some(old).into_iter().chain([mark]) {
                disk.write_bytes(&file, mark.slot_position(), mark.encode_slot()).await?;
                disk.sync(&file).await?;
            }
            Ok(())
        };
        let (is_first, mode) = (!is_stored && old.sequence == 0, OpenMode::Write { direct: false });
        if is_first || if_found(disk.with_file(&path, mode, overwrite_slots).await)?.is_none() {
            disk.replace_file(&path, mark.encode_file()).await?;
            disk.sync_dir(&self.dir).await?;
        }
        let mut held = unpoisoned(self.mark.lock());
        // `change_identity` does not wait for a write, such as that of a roll by the timer.
        if held.0.identity != old.identity {
            mark.identity = held.0.identity;
        }
        *held = (mark, true);
        Ok(())
    }
}
