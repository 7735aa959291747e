//! A partition's durable mark: how far the log is known to have been synced.
//!
//! It trails the syncs and never leads them. Recovery cuts a bad batch above it as a torn write,
//! and reports one below it as damage.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use crate::error::Result;
use crate::format::checkpoint::Mark;
use crate::format::extent::LogPoint;
use crate::format::names::MARK_FILE;
use crate::io::{Disk, OpenMode, if_found};

/// Only one `advance` runs at a time.
pub(super) struct MarkFile {
    dir: Arc<Path>,
    mark: Cell<Mark>,
    /// Whether the file holds `mark`, which is otherwise only what its first write starts from.
    is_stored: Cell<bool>,
}

impl MarkFile {
    pub fn new(dir: &Arc<Path>, mark: Mark, is_stored: bool) -> Self {
        Self { dir: Arc::clone(dir), mark: Cell::new(mark), is_stored: Cell::new(is_stored) }
    }

    pub fn durable(&self) -> LogPoint {
        self.mark.get().durable
    }

    pub async fn advance(
        &self,
        disk: &Disk,
        durable: LogPoint,
        segment_created: i64,
    ) -> Result<()> {
        let old = self.mark.get();
        if self.is_stored.get() && old.durable == durable {
            return Ok(());
        }
        let new = Mark { sequence: old.sequence + 1, durable, segment_created, ..old };
        let path = self.dir.join(MARK_FILE);
        let overwrite_slot = async |file| {
            disk.write_bytes(&file, new.slot_position() as u64, new.encode_slot()).await?;
            disk.sync(&file).await
        };
        let mode = OpenMode::Write { direct: false };
        if !self.is_stored.get()
            || if_found(disk.with_file(&path, mode, overwrite_slot).await)?.is_none()
        {
            disk.replace_file(&path, new.encode_file()).await?;
            disk.sync_dir(&self.dir).await?;
        }
        self.mark.set(new);
        self.is_stored.set(true);
        Ok(())
    }
}
