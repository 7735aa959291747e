//! One shard's journal files: creating them, giving them out again, and removing them.
//!
//! Files start small, and grow only when none is free. Files that a failed partition pins are passed
//! over, and as many again may be made in their place.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::directory::JournalDir;
use super::head::Head;
use super::pins::FileUse;
use super::shared::Limits;
use crate::error::{Error, Operation, Result};
use crate::format::journal::{FIRST_FRAME, FileHeader};
use crate::format::names;
use crate::io::{BLOCK_LEN, Buffer, DISPLACED, Disk, File, OpenMode};
use crate::units::FilePosition;

const FIRST_FILE_LEN: u64 = 1 << 20;
const GROWTH: u64 = 4;
/// Zeros are written in pieces, and in small ones beside commits, which queue behind each piece.
const PIECE_LEN: u64 = 1 << 20;
const PIECE_LEN_BESIDE_COMMITS: u64 = 64 << 10;
/// How long the ring does without more space once it has failed to get some.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub(super) struct Ring {
    dir: Arc<JournalDir>,
    limits: Limits,
    direct: bool,
    /// In the order in which they were last given out.
    files: Vec<RingFile>,
    file_len: u64,
    last_salt: u64,
    grows_from: Duration,
    last_failure: Option<Error>,
    has_entered: bool,
}

struct RingFile {
    path: PathBuf,
    /// Every block below this has been written and synced. It is zero for a file that may not exist.
    end: FilePosition,
    usage: Arc<FileUse>,
}

/// Where the next file comes from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Free(usize),
    New,
}

impl Ring {
    pub fn new(dir: Arc<JournalDir>, limits: Limits, direct: bool) -> Self {
        Self {
            dir,
            limits,
            direct,
            files: Vec::new(),
            file_len: FIRST_FILE_LEN.min(limits.largest_file),
            last_salt: 0,
            grows_from: Duration::ZERO,
            last_failure: None,
            has_entered: false,
        }
    }

    fn usable(&self) -> impl Iterator<Item = &RingFile> {
        self.files.iter().filter(|file| !file.usage.is_stuck() && !file.usage.is_faulty())
    }

    pub fn source(&self, now: Duration) -> Option<Source> {
        let free = self.usable().find(|file| file.usage.is_free());
        let free = free.and_then(|free| self.files.iter().position(|it| it.path == free.path));
        let pinned = self.files.iter().filter(|file| !file.usage.is_free()).count();
        let may_add = self.usable().count() < Limits::FILES
            && pinned < 2 * Limits::FILES
            && now >= self.grows_from;
        free.map(Source::Free).or(may_add.then_some(Source::New))
    }

    /// For when `source` has none, and none can be freed.
    pub fn why_no_file(&self) -> Error {
        self.last_failure.clone().unwrap_or_else(|| {
            let cause = std::io::Error::other("partitions that have failed hold all its files");
            Error::io(Operation::Create, &self.dir.path, cause)
        })
    }

    /// Whether checkpoints would free a file. `in_use` says that the newest file is the head.
    pub fn can_be_freed(&self, in_use: bool) -> bool {
        let head = self.files.last().filter(|_| in_use).map(|file| &file.path);
        self.usable().any(|file| Some(&file.path) != head)
    }

    /// Gives `None` after a failure, which `source` then takes into account. `has_file` says whether
    /// commits can go on meanwhile.
    pub async fn prepare(
        &mut self,
        disk: &Disk,
        source: Source,
        has_file: impl Fn() -> bool,
    ) -> Option<Head> {
        let _span = tracing::debug_span!("journal_file");
        let now = disk.host().now();
        let mut file = match source {
            Source::Free(at) => self.files.remove(at),
            Source::New => {
                if self.usable().next().is_some() {
                    self.file_len = self.limits.largest_file.min(GROWTH * self.file_len);
                }
                let path = names::journal_file(&self.dir.path, disk.host().random()[0]);
                RingFile { path, end: FilePosition::ZERO, usage: Arc::default() }
            }
        };
        let end = if now < self.grows_from { file.end } else { FilePosition(self.file_len) };
        self.remove_free(disk, |file| file.usage.is_faulty()).await;
        let prepared = self.start_use(disk, &mut file, end, has_file).await;
        if let Err(error) = &prepared {
            tracing::warn!(%error, "cannot prepare a journal file");
            file.usage.set_faulty();
            self.last_failure = Some(error.clone());
            self.grows_from = now + PAUSE_AFTER_FAILURE;
        }
        self.files.push(file);
        if prepared.is_err() {
            self.remove_free(disk, |file| file.usage.is_faulty()).await;
        }
        prepared.ok()
    }

    async fn start_use(
        &mut self,
        disk: &Disk,
        it: &mut RingFile,
        end: FilePosition,
        has_file: impl Fn() -> bool,
    ) -> Result<Head> {
        let (is_new, direct) = (it.end == FilePosition::ZERO, self.direct);
        if is_new {
            self.dir.enter(disk, !std::mem::replace(&mut self.has_entered, true)).await?;
        }
        let mode = if is_new { OpenMode::Create { direct } } else { OpenMode::Write { direct } };
        let file = disk.open(&it.path, mode).await?;
        if it.end < end {
            write_zeros(disk, &file, it.end..end, has_file).await?;
            it.end = end;
        }
        let salt = disk.host().random().into_iter().fold(0, |salt, half| salt ^ half);
        let header = FileHeader { salt, previous_salt: self.last_salt, end: it.end };
        let mut buffer = allocate(&file, self.limits.largest_frame + 2 * BLOCK_LEN)?;
        header.encode(&mut buffer);
        let len = FIRST_FRAME.index();
        let buffer = disk.write(&file, FilePosition::ZERO, buffer, len, BLOCK_LEN, direct).await?;
        if !direct {
            disk.sync(&file).await?;
        }
        if is_new {
            disk.sync_dir(&self.dir.path).await?;
        }
        self.last_salt = salt;
        Ok(Head::new(file, header, &it.usage, buffer))
    }

    /// Writes to a removed file succeed. Says whether a pinned file has been removed since the last look.
    pub async fn find_removed(&self, disk: &Disk) -> bool {
        let mut has_found = false;
        for file in self.usable().filter(|file| !file.usage.is_free()) {
            let is_gone =
                |error: &Error| error.is_io(ErrorKind::NotFound) || error.is_io(DISPLACED);
            if let Some(error) = disk.stat(&file.path).await.err().filter(is_gone) {
                tracing::error!(%error, "a journal file has been removed");
                file.usage.set_faulty();
                has_found = true;
            }
        }
        has_found
    }

    /// A file that cannot be removed does no harm, since replay passes over its entries.
    async fn remove_free(&mut self, disk: &Disk, is_unwanted: impl Fn(&RingFile) -> bool) {
        let unwanted = self.files.extract_if(.., |file| file.usage.is_free() && is_unwanted(file));
        for file in Vec::from_iter(unwanted) {
            if let Err(error) = disk.remove(&file.path).await {
                tracing::warn!(%error, "a journal file remains until the engine is next opened");
            }
        }
    }

    /// Removes every file that nothing pins.
    pub async fn close(mut self, disk: &Disk) {
        self.remove_free(disk, |_| true).await;
        if self.has_entered
            && let Err(error) = self.dir.leave(disk).await
        {
            tracing::warn!(%error, "the journal's directory remains until the engine is next opened");
        }
    }
}

fn allocate(file: &File, len: usize) -> Result<Buffer> {
    Buffer::aligned(len).map_err(|cause| Error::io(Operation::Allocate, file.path(), cause))
}

async fn write_zeros(
    disk: &Disk,
    file: &File,
    Range { mut start, end }: Range<FilePosition>,
    is_beside_commits: impl Fn() -> bool,
) -> Result<()> {
    let mut zeros = allocate(file, PIECE_LEN.min(end - start) as usize)?;
    while start < end {
        let piece = if is_beside_commits() { PIECE_LEN_BESIDE_COMMITS } else { PIECE_LEN };
        let len = piece.min(end - start);
        zeros = disk.write(file, start, zeros, len as usize, BLOCK_LEN, false).await?;
        start += len;
    }
    disk.sync(file).await
}
