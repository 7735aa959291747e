//! Reads and stores the journal's last [`Loss`].
//!
//! Replay removes what shows a loss, and every partition then needs a new epoch. The loss is stored
//! first, so that a crash between the two cannot hide it.

use std::path::Path;

use crate::error::{Error, Result};
use crate::format::loss::Loss;
use crate::format::names::LOSS_FILE;
use crate::format::text_file;
use crate::format::version::Unreadable;
use crate::io::Disk;

impl Loss {
    /// A loss that is found now. Its time is later than that of `last`, even if the clock has gone back.
    pub(super) fn after(last: Option<Self>, disk: &Disk) -> Self {
        let earliest = last.map_or(i64::MIN, |it| it.found.saturating_add(1));
        Self { found: disk.host().wall_clock().max(earliest), epochs_raised: false }
    }

    /// A damaged file counts as a new loss, since it no longer says which loss it was for.
    pub(crate) async fn read(disk: &Disk, data_dir: &Path) -> Result<Option<Self>> {
        let stored = Self::read_stored(disk, data_dir).await?;
        Ok(stored.unwrap_or_else(|_| Some(Self::after(None, disk))))
    }

    pub(crate) async fn is_damaged(disk: &Disk, data_dir: &Path) -> Result<bool> {
        Ok(Self::read_stored(disk, data_dir).await?.is_err())
    }

    async fn read_stored(disk: &Disk, data_dir: &Path) -> Result<Result<Option<Self>, Unreadable>> {
        let path = data_dir.join(LOSS_FILE);
        let bytes = disk.read_file(&path, text_file::MAX_LEN).await?;
        match bytes.as_deref().map(Self::decode).transpose() {
            Err(Unreadable::NewerVersion(version)) => Err(Error::newer_format(path, version)),
            stored => Ok(stored),
        }
    }

    pub(crate) async fn store(self, disk: &Disk, data_dir: &Path) -> Result<()> {
        disk.replace_file(&data_dir.join(LOSS_FILE), self.encode()).await?;
        disk.sync_dir(data_dir).await
    }
}
