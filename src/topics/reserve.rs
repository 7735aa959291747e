//! A little disk space that is kept back, so that the calls which free space work on a full disk.

use std::path::PathBuf;

use super::catalog::Catalog;
use crate::error::Result;
use crate::io::{Disk, OpenMode};
use crate::sync::FairMutex;
use crate::units::FilePosition;

/// Enough for XFS, which wants room for its worst case before it creates even an empty file.
const RESERVE_LEN: FilePosition = FilePosition(1 << 20);

pub(super) struct Reserve {
    path: PathBuf,
    in_use: FairMutex<()>,
}

impl Reserve {
    pub fn new(path: PathBuf) -> Self {
        Self { path, in_use: FairMutex::default() }
    }

    /// Takes the space, or as much of it as there is. Nothing depends on that, so it cannot fail.
    pub async fn fill(&self, disk: &Disk) {
        let allocate =
            async |file| disk.allocate(&file, FilePosition::ZERO..RESERVE_LEN).await.1.map(drop);
        let mode = match disk.stat(&self.path).await {
            Ok(_) => OpenMode::Write { direct: false },
            Err(_) => OpenMode::Create { direct: false },
        };
        if let Err(error) = disk.with_file(&self.path, mode, allocate).await {
            tracing::debug!(%error, "the reserve is not full");
        }
    }

    /// Runs `work`. If that lacks space, gives the reserve back to the file system and runs it again.
    pub async fn lend_to<T>(
        &self,
        disk: &Disk,
        catalog: &Catalog,
        work: impl AsyncFn() -> Result<T>,
    ) -> Result<T> {
        let lack = match work().await {
            Err(error) if error.is_out_of_space() && !error.is_failed_sync() => error,
            done => return done,
        };
        let _in_use = self.in_use.lock().await;
        // Appends that are being retried would otherwise take the space first.
        let partitions = catalog.partitions();
        partitions.iter().for_each(|it| it.log.health().hold_appends_back(true));
        // XFS frees a removed file's blocks only later, and a shortened file's at once.
        let release = async |file| disk.truncate(&file, FilePosition::ZERO).await;
        let outcome =
            match disk.with_file(&self.path, OpenMode::Write { direct: false }, release).await {
                Ok(()) => work().await,
                Err(_) => Err(lack),
            };
        self.fill(disk).await;
        partitions.iter().for_each(|it| it.log.health().hold_appends_back(false));
        outcome
    }
}
