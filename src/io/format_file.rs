//! `uringlog.format`, which gives the newest format version of any file in a data directory.
//!
//! The version rises, durably, before the first file of a newer version is written. So an older
//! release opens the directory for as long as it can read all of it, and otherwise refuses it unchanged.

use std::path::{Path, PathBuf};

use super::Disk;
use crate::error::{Error, Result};
use crate::format::names::FORMAT_FILE;
use crate::format::text_file;
use crate::format::version::{FormatVersion, Unreadable};
use crate::sync::FairMutex;

pub(crate) struct FormatFile {
    dir: PathBuf,
    /// The version that the file is known to hold durably.
    version: FairMutex<Option<FormatVersion>>,
}

impl FormatFile {
    /// `None` if the file is absent or damaged. Fails if a newer release wrote the directory.
    pub async fn read(disk: &Disk, dir: &Path) -> Result<Option<FormatVersion>> {
        let path = dir.join(FORMAT_FILE);
        match disk.read_file(&path, text_file::MAX_LEN).await?.as_deref().map(text_file::version) {
            Some(Err(Unreadable::NewerVersion(version))) => Err(Error::newer_format(path, version)),
            found => Ok(found.and_then(Result::ok)),
        }
    }

    pub fn new(dir: &Path, durable: Option<FormatVersion>) -> Self {
        Self { dir: dir.into(), version: FairMutex::new(durable) }
    }

    /// Call this before writing anything that needs format `needed`.
    pub async fn require(&self, disk: &Disk, needed: FormatVersion) -> Result<()> {
        self.change(disk, needed, |held| held < Some(needed)).await
    }

    /// Call this once every file that needs more than format `needed` is durably gone.
    pub async fn lower_to(&self, disk: &Disk, needed: FormatVersion) -> Result<()> {
        self.change(disk, needed, |held| held.is_none_or(|held| held > needed)).await
    }

    async fn change(
        &self,
        disk: &Disk,
        to: FormatVersion,
        is_due: impl FnOnce(Option<FormatVersion>) -> bool,
    ) -> Result<()> {
        let mut version = self.version.lock().await;
        if is_due(*version) {
            // After a failure the file may hold either version, so the next call writes it again.
            *version = None;
            disk.replace_file(&self.dir.join(FORMAT_FILE), text_file::encode(to, [])).await?;
            disk.sync_dir(&self.dir).await?;
            *version = Some(to);
        }
        Ok(())
    }
}
