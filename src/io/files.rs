//! Whole files: copied, created and replaced so that a crash leaves no half of one.

use std::ops::Range;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;

use super::{Disk, File, OpenMode, if_found};
use crate::error::{Error, Result};
use crate::format::names;
use crate::units::FilePosition;

const COPY_LEN: u64 = 256 * 1024;

impl Disk {
    /// Writes `range` of `source` at `position` in `target`, and gives the position after.
    pub async fn copy(
        &self,
        source: &File,
        range: Range<FilePosition>,
        target: &File,
        position: FilePosition,
    ) -> Result<FilePosition> {
        let len = range.end - range.start;
        for copied in (0..len).step_by(COPY_LEN as usize) {
            let from = range.start + copied;
            let bytes = self.read(source, from..range.end.min(from + COPY_LEN), Vec::new()).await?;
            self.write_bytes(target, position + copied, bytes).await?;
        }
        Ok(position + len)
    }

    /// Creates a file, has `fill` write it, and syncs it. The caller syncs the directory.
    pub async fn create_file(
        &self,
        path: &Path,
        fill: impl AsyncFnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        let fill_and_sync = async |file| {
            let filled = async {
                fill(&file).await?;
                self.sync(&file).await
            }
            .await;
            if filled.is_err() {
                // Half a file only takes up room, which XFS frees at once only if the file is shortened.
                let _ = self.truncate(&file, FilePosition::ZERO).await;
                let _ = self.remove(path).await;
            }
            filled
        };
        self.with_file(path, OpenMode::Create { direct: false }, fill_and_sync).await
    }

    /// Gives `path` new contents, whole or not at all. The caller syncs the directory.
    pub async fn replace_file_with(
        &self,
        path: &Path,
        fill: impl AsyncFnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        self.prepare_replacement(path, fill).await?;
        self.rename(&names::temporary(path), path).await
    }

    /// Writes and syncs the temporary file of `path`.
    pub async fn prepare_replacement(
        &self,
        path: &Path,
        fill: impl AsyncFnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        let temporary = names::temporary(path);
        self.remove(&temporary).await?;
        self.create_file(&temporary, fill).await
    }

    pub async fn replace_file(&self, path: &Path, bytes: Vec<u8>) -> Result<()> {
        self.replace_files(vec![(path.into(), bytes)]).await
    }

    /// Writes and syncs the temporary files concurrently, so that they can share a flush of the disk,
    /// and then renames them in order.
    pub async fn replace_files(&self, files: Vec<(PathBuf, Vec<u8>)>) -> Result<()> {
        let prepare = async |(path, bytes): (PathBuf, _)| {
            let fill = async |file: &_| self.write_bytes(file, FilePosition::ZERO, bytes).await;
            self.prepare_replacement(&path, fill).await.map(|()| path)
        };
        let mut prepared = join_all(files.into_iter().map(prepare)).await;
        // A failed sync must not hide behind a lesser failure.
        prepared.sort_by_key(|result| !result.as_ref().is_err_and(Error::is_failed_sync));
        for path in prepared {
            let path = path?;
            self.rename(&names::temporary(&path), &path).await?;
        }
        Ok(())
    }

    /// Empties a file, since XFS frees a removed file's blocks only later, and a shortened file's at once.
    pub async fn free_blocks_of(&self, path: &Path) -> Result<()> {
        let empty = async |file| self.truncate(&file, FilePosition::ZERO).await;
        self.with_file(path, OpenMode::Write { direct: false }, empty).await
    }

    /// The first of `name(0)`, `name(1)` and so on that does not exist.
    pub async fn unused_name(&self, name: impl Fn(u32) -> PathBuf) -> Result<PathBuf> {
        let mut number = 0;
        while if_found(self.stat(&name(number)).await)?.is_some() {
            number += 1;
        }
        Ok(name(number))
    }
}
