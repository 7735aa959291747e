//! The data directory as a whole: its lock, and its format version.
//!
//! `uringlog.format` gives the newest version of any file in the directory. It rises, durably,
//! before the first file of a newer version is written, and never otherwise. So an older release
//! opens the directory for as long as it can read all of it, and after that refuses it unchanged.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::format::names::{FORMAT_FILE, LOCK_FILE};
use crate::format::text_file;
use crate::format::version::{FormatVersion, Unreadable};
use crate::io::{CachedReads, Disk, File, LockOutcome, OpenMode};
use crate::sync::FairMutex;

/// How long to wait for the kernel to finish the writes of a killed process.
const LINGER_LIMIT: Duration = Duration::from_secs(60);
const LINGER_POLL: Duration = Duration::from_millis(5);

pub(crate) struct DataDir {
    pub path: PathBuf,
    pub is_read_only: bool,
    /// The version that the format file is known to hold durably.
    version: FairMutex<Option<FormatVersion>>,
}

/// Creates the directory if need be, and takes its lock.
pub(crate) async fn claim(disk: &Disk, dir: &Path) -> Result<File> {
    // Before anything changes, so that a newer release's directory is left as it is.
    read_format_version(disk, dir).await?;
    let mut missing = Vec::new();
    for ancestor in dir.ancestors() {
        match disk.stat(ancestor).await {
            Err(error) if error.is_io(ErrorKind::NotFound) => missing.push(ancestor),
            _ => break,
        }
    }
    for ancestor in missing.into_iter().rev() {
        disk.make_dir(ancestor).await?;
    }
    let give_up_at = disk.host().now() + LINGER_LIMIT;
    loop {
        match disk.lock(&dir.join(LOCK_FILE)).await? {
            LockOutcome::Held(lock) => return Ok(lock),
            LockOutcome::Lingering if disk.host().now() < give_up_at => {
                disk.sleep(LINGER_POLL).await
            }
            LockOutcome::Lingering | LockOutcome::Busy => {
                return Err(Error::Locked { path: dir.into() });
            }
        }
    }
}

/// `None` if the format file is absent or damaged. Fails if a newer release wrote the directory.
pub(crate) async fn read_format_version(disk: &Disk, dir: &Path) -> Result<Option<FormatVersion>> {
    let path = dir.join(FORMAT_FILE);
    match disk.read_file(&path, text_file::MAX_LEN).await?.as_deref().map(text_file::version) {
        Some(Err(Unreadable::NewerVersion(version))) => Err(Error::newer_format(path, version)),
        found => Ok(found.and_then(Result::ok)),
    }
}

impl DataDir {
    pub fn read_only(path: PathBuf) -> Self {
        Self { path, is_read_only: true, version: FairMutex::default() }
    }

    /// Makes a claimed directory, and the names in it, durable.
    pub async fn establish(disk: &Disk, path: PathBuf) -> Result<Self> {
        let found = read_format_version(disk, &path).await?;
        match found {
            // A killed process may have left names that it never synced, the format file's too.
            Some(_) => disk.sync_dir(&path).await?,
            None => sync_ancestors(disk, &path).await?,
        }
        let dir = Self { path, is_read_only: false, version: FairMutex::new(found) };
        dir.require_version(disk, FormatVersion::V1).await.map(|()| dir)
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.is_read_only { Err(Error::ReadOnly) } else { Ok(()) }
    }

    /// Call this before writing anything that needs format `needed`.
    pub async fn require_version(&self, disk: &Disk, needed: FormatVersion) -> Result<()> {
        let mut version = self.version.lock().await;
        if *version < Some(needed) {
            disk.replace_file(&self.path.join(FORMAT_FILE), text_file::encode(needed, [])).await?;
            disk.sync_dir(&self.path).await?;
            *version = Some(needed);
        }
        Ok(())
    }

    pub async fn supports_direct_writes(&self, disk: &Disk) -> Result<bool> {
        match disk.open(&self.path.join(FORMAT_FILE), OpenMode::Write { direct: true }).await {
            Err(error) if error.is_io(ErrorKind::InvalidInput) => Ok(false),
            opened => opened.map(|_| true),
        }
    }

    /// With no format file to try, as in a broker's directory, cached reads are taken to work.
    pub async fn adapt_cached_reads(&self, disk: &Disk) -> CachedReads {
        let opened = disk.open(&self.path.join(FORMAT_FILE), OpenMode::Read).await;
        opened.map_or(CachedReads::Checked, |file| disk.host().adapt_cached_reads(&file))
    }
}

/// Any ancestor may be new, even if an earlier attempt made it. The format file is written after
/// this, and so is proof that it was done.
async fn sync_ancestors(disk: &Disk, dir: &Path) -> Result<()> {
    let unsyncable =
        [ErrorKind::PermissionDenied, ErrorKind::InvalidInput, ErrorKind::ReadOnlyFilesystem];
    for ancestor in dir.ancestors().skip(1) {
        match disk.sync_dir(ancestor).await {
            Err(error) if unsyncable.iter().any(|&kind| error.is_io(kind)) => {}
            other => other?,
        }
    }
    Ok(())
}
