//! The data directory as a whole: its lock, and its format version.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::discovery::FoundTopics;
use crate::error::{Error, Result};
use crate::format::names::{FORMAT_FILE, LOCK_FILE};
use crate::io::{CachedReads, Disk, File, FormatFile, LockOutcome, OpenMode};

/// How long to wait for the kernel to finish the writes of a killed process.
const LINGER_LIMIT: Duration = Duration::from_secs(60);
const LINGER_POLL: Duration = Duration::from_millis(5);

pub(crate) struct DataDir {
    pub path: PathBuf,
    pub is_read_only: bool,
    pub format: Arc<FormatFile>,
}

/// Creates the directory if need be, and takes its lock.
pub(crate) async fn claim(disk: &Disk, dir: &Path) -> Result<File> {
    // Before anything changes, so that a newer release's directory is left as it is.
    FormatFile::read(disk, dir).await?;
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

impl DataDir {
    pub fn read_only(path: PathBuf) -> Self {
        Self { format: Arc::new(FormatFile::new(&path, None)), path, is_read_only: true }
    }

    /// Makes a claimed directory, and the names in it, durable.
    pub async fn establish(disk: &Disk, path: PathBuf, topics: &FoundTopics) -> Result<Self> {
        let found = FormatFile::read(disk, &path).await?;
        match found {
            // A killed process may have left names that it never synced, the format file's too.
            Some(_) => disk.sync_dir(&path).await?,
            None => sync_ancestors(disk, &path).await?,
        }
        let format = Arc::new(FormatFile::new(&path, found));
        format.require(disk, topics.format_version()).await?;
        Ok(Self { path, is_read_only: false, format })
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.is_read_only { Err(Error::ReadOnly) } else { Ok(()) }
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
pub(crate) async fn sync_ancestors(disk: &Disk, dir: &Path) -> Result<()> {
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
