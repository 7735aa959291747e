//! Backing up an engine while it is in use.

use std::path::Path;

use futures_channel::mpsc;
use futures_lite::future::zip;
use futures_util::StreamExt;

use super::Engine;
use crate::config::BackupConfig;
use crate::error::{Error, Operation, Result};
use crate::tools::{self, BackupReport};

/// How far a [backup](Engine::backup) has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupProgress {
    /// The bytes that have been copied, or were in the backup already.
    pub done_bytes: u64,
    /// The bytes in all.
    pub total_bytes: u64,
}

impl Engine {
    /// Copies the directory to `to`, while appends go on, so that `to` opens as a sound data directory.
    /// It works on a read-only engine too, beside a writer in another process.
    ///
    /// The copy holds all that was acknowledged before the call, no commit past an end, and no half of
    /// an [atomic append](Self::append_atomic). Every batch that is copied is checked. `to` must be empty,
    /// absent, or an earlier backup of this directory, and then only what is new is copied. Records and
    /// topics that have been deleted since go from the backup too. Background retention and compaction
    /// wait meanwhile, unless the disk or a partition is full.
    ///
    /// `progress` is called now and then, as this future is polled.
    ///
    /// ```
    /// # use uringlog::{BackupConfig, Engine, EngineConfig, Wait};
    /// # let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    /// # let (engine, to) = (Engine::open(dir.path(), EngineConfig::default())?, other.path());
    /// let report = engine.backup(to, BackupConfig::default(), |_| ()).wait()?;
    /// println!("{} of {} bytes were new", report.copied_bytes, report.bytes);
    /// # Ok::<(), uringlog::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Backup`] if `to` holds something else, is in use, or is inside or around the data
    /// directory; if the engine is [`acknowledged_only`](crate::EngineConfig::acknowledged_only); or if a
    /// read-only engine's topics differ from the directory's by now. Otherwise as for [`Reader::next`](crate::Reader::next). Whatever
    /// stops it, a crash included, `to` holds the last backup or the new one, and the next call keeps
    /// the segments that have been copied.
    ///
    /// # Cancellation
    /// If the future is dropped, it stops within moments.
    pub async fn backup(
        &self,
        to: impl AsRef<Path>,
        config: BackupConfig,
        mut progress: impl FnMut(BackupProgress),
    ) -> Result<BackupReport> {
        let (to, core) = (to.as_ref(), self.core().clone());
        let to = std::path::absolute(to).map_err(|cause| Error::io(Operation::Open, to, cause))?;
        core.control.process.check()?;
        let (sender, mut reports) = mpsc::channel(0);
        let copied = self.core().maintenance.thread.run(async move |disk| {
            tools::backup(&disk, &core, &to, config.bytes_per_second, sender).await
        });
        let report = async {
            while let Some((done_bytes, total_bytes)) = reports.next().await {
                progress(BackupProgress { done_bytes, total_bytes });
            }
        };
        zip(copied, report).await.0
    }
}
