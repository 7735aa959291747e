//! `uringlog.journal`, the directory that holds every shard's files.
//!
//! It alone needs format 2. It exists only from a journal's first need until a clean close, and the
//! data directory's version rises and falls with it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::Result;
use crate::format::names::JOURNAL_DIR;
use crate::format::version::FormatVersion;
use crate::io::{Disk, FormatFile, if_found};
use crate::sync::FairMutex;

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
        self.format.require(disk, FormatVersion::V2).await?;
        disk.make_dir(&self.path).await?;
        disk.sync_dir(&self.data_dir).await
    }

    pub(super) async fn leave(&self, disk: &Disk) -> Result<()> {
        let mut users = self.users.lock().await;
        *users -= 1;
        if *users == 0 { self.remove_if_empty(disk).await } else { Ok(()) }
    }

    /// Only while no journal is using it.
    pub(super) async fn remove_if_empty(&self, disk: &Disk) -> Result<()> {
        match if_found(disk.list(&self.path).await)? {
            Some(entries) if !entries.is_empty() => return disk.sync_dir(&self.path).await,
            Some(_) => {
                disk.remove_tree(&self.path).await?;
                disk.sync_dir(&self.data_dir).await?;
            }
            None => {}
        }
        self.format.lower_to(disk, FormatVersion::V1).await
    }
}
