//! `uringlog.journal`, the directory that holds every shard's files.
//!
//! Its files need format 2. It exists only from a journal's first need until a clean close. The format
//! file says so from when it is there until just before it goes, so its loss shows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::contents::Damage;
use crate::error::Result;
use crate::format::names::JOURNAL_DIR;
use crate::io::{Disk, FormatFile, if_found};
use crate::sync::FairMutex;
use crate::units::FilePosition;

pub(crate) struct JournalDir {
    pub(super) data_dir: PathBuf,
    pub(super) path: PathBuf,
    format: Arc<FormatFile>,
    /// The journals that may create files here.
    users: FairMutex<usize>,
}

impl JournalDir {
    pub fn new(data_dir: &Path, format: &Arc<FormatFile>) -> Arc<Self> {
        Arc::new(Self {
            data_dir: data_dir.into(),
            path: data_dir.join(JOURNAL_DIR),
            format: Arc::clone(format),
            users: FairMutex::default(),
        })
    }

    /// Even if this fails, `leave` must follow.
    pub(super) async fn enter(&self, disk: &Disk, is_new_user: bool) -> Result<()> {
        let mut users = self.users.lock().await;
        *users += usize::from(is_new_user);
        disk.make_dir(&self.path).await?;
        disk.sync_dir(&self.data_dir).await?;
        self.format.set_has_journal(disk, true).await
    }

    pub(super) async fn leave(&self, disk: &Disk) -> Result<()> {
        let mut users = self.users.lock().await;
        *users -= 1;
        if *users == 0 { self.remove_if_empty(disk).await } else { Ok(()) }
    }

    /// Only while no journal is using it.
    pub(super) async fn remove_if_empty(&self, disk: &Disk) -> Result<()> {
        let Some(entries) = if_found(disk.list(&self.path).await)? else {
            return self.format.set_has_journal(disk, false).await;
        };
        disk.sync_dir(&self.path).await?;
        if !entries.is_empty() {
            return self.format.set_has_journal(disk, true).await;
        }
        self.format.set_has_journal(disk, false).await?;
        disk.remove_tree(&self.path).await?;
        disk.sync_dir(&self.data_dir).await
    }
}

/// Damage, if the directory has been removed from outside.
pub(super) async fn find_loss(disk: &Disk, data_dir: &Path) -> Result<Option<Damage>> {
    let path = data_dir.join(JOURNAL_DIR);
    // Twice, since a live writer may close between the two looks.
    for _ in 0..2 {
        let is_expected = FormatFile::read(disk, data_dir).await?.is_some_and(|it| it.has_journal);
        if !is_expected || if_found(disk.stat(&path).await)?.is_some() {
            return Ok(None);
        }
    }
    Ok(Some(Damage { path, position: FilePosition::ZERO }))
}
