//! A little disk space that is kept back, so that the calls which free space work on a full disk.

use std::path::PathBuf;

use super::catalog::Catalog;
use crate::error::{Error, Result};
use crate::io::{Disk, OpenMode};
use crate::sync::FairMutex;
use crate::units::FilePosition;

/// Enough for XFS, which wants room for its worst case before it creates even an empty file.
const RESERVE_LEN: FilePosition = FilePosition(1 << 20);
/// XFS allocates none of a range that does not all fit, so a nearly full disk is asked for pieces.
const PIECE_LEN: u64 = 64 << 10;

pub(super) struct Reserve {
    path: PathBuf,
    /// Locked while the reserve is lent or being filled.
    is_full: FairMutex<bool>,
}

impl Reserve {
    pub fn new(path: PathBuf) -> Self {
        Self { path, is_full: FairMutex::default() }
    }

    /// Takes whatever of the space the reserve lacks, as far as there is any.
    pub async fn fill(&self, disk: &Disk) {
        let mut is_full = self.is_full.lock().await;
        *is_full = *is_full || self.allocate(disk).await;
    }

    async fn allocate(&self, disk: &Disk) -> bool {
        let allocate = async |file| {
            let whole = disk.allocate(&file, FilePosition::ZERO..RESERVE_LEN).await.1;
            if !whole.as_ref().is_err_and(Error::is_out_of_space) {
                return whole.map(drop);
            }
            for start in (0..RESERVE_LEN.get()).step_by(PIECE_LEN as usize).map(FilePosition) {
                disk.allocate(&file, start..start + PIECE_LEN).await.1?;
            }
            Ok(())
        };
        let mode = match disk.stat(&self.path).await {
            Ok(_) => OpenMode::Write { direct: false },
            Err(_) => OpenMode::Create { direct: false },
        };
        let allocated = disk.with_file(&self.path, mode, allocate).await;
        allocated.inspect_err(|error| tracing::debug!(%error, "the reserve is not full")).is_ok()
    }

    /// Runs `work`. If that lacks space, gives the reserve back to the file system and runs it again.
    pub async fn lend_to<T>(
        &self,
        disk: &Disk,
        catalog: &Catalog,
        work: impl AsyncFn() -> Result<T>,
    ) -> Result<T> {
        let lack = match work().await {
            Err(error) if error.is_cured_by_space() => error,
            done => {
                self.fill(disk).await;
                return done;
            }
        };
        let mut is_full = self.is_full.lock().await;
        // Appends that are being retried would otherwise take the space first. The work itself may
        // need to store commits.
        let logs = catalog.logs_but_offsets();
        logs.iter().for_each(|log| log.health().hold_appends_back(true));
        let outcome = match disk.free_blocks_of(&self.path).await {
            Ok(()) => work().await,
            Err(_) => Err(lack),
        };
        *is_full = self.allocate(disk).await;
        logs.iter().for_each(|log| log.health().hold_appends_back(false));
        outcome
    }
}
