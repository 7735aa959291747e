//! The operations that a driver runs, and the contract of each.
//!
//! An operation owns its buffer and file until it completes, so a caller may give up at any time.

use std::any::Any;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Buffer;
use crate::error::{Error, Operation};
use crate::units::FilePosition;

/// The kind of error which says that a file or directory of the engine's has been removed or
/// replaced from outside.
pub(crate) const DISPLACED: io::ErrorKind = io::ErrorKind::StaleNetworkFileHandle;

/// An open file or directory. It closes when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct File {
    handle: Arc<dyn Any + Send + Sync>,
    path: Arc<Path>,
    pub(super) reads_whole_blocks: bool,
}

impl File {
    pub fn new(handle: impl Any + Send + Sync, path: &Path) -> Self {
        Self { handle: Arc::new(handle), path: path.into(), reads_whole_blocks: false }
    }

    /// The back end's own handle, as given to `new`.
    pub fn handle<Handle: Any>(&self) -> io::Result<&Handle> {
        self.handle.downcast_ref().ok_or_else(|| io::Error::from_raw_os_error(libc::EBADF))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_read_directly(&self) -> bool {
        self.reads_whole_blocks
    }

    /// The same file, going by another name in errors.
    pub fn known_as(self, path: &Path) -> Self {
        Self { path: path.into(), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpenMode {
    Read,
    /// For reading, with the kernel's read-ahead off.
    ReadRandom,
    /// For reading past the page cache, where the file system can. Only `Disk::read` may read it.
    ReadDirect,
    /// An existing file. Fails with `InvalidInput` if it cannot be written directly in blocks.
    Write {
        direct: bool,
    },
    /// A file that must not exist yet.
    Create {
        direct: bool,
    },
    Directory,
}

#[derive(Clone, Debug)]
pub(crate) enum Advice {
    /// Start reading this range into the page cache.
    Prefetch(Range<FilePosition>),
    /// Start writing this range's dirty pages to the disk. It makes nothing durable.
    WriteBack(Range<FilePosition>),
    /// Drop this range's clean pages from the page cache, only to free memory.
    Uncache(Range<FilePosition>),
    /// Drop the file's clean pages from the page cache.
    Evict,
}

/// What a process lets others know by holding a lock on one byte. The kernel ends it with the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// On the lock file, where `Op::Lock` takes it, and on the file of acknowledged ends.
    Writing = 0,
    /// On the data directory: it wants the acknowledged ends.
    Following = 1,
    /// On the data directory: it is making a backup.
    Copying = 2,
}

pub(crate) enum Op {
    Open {
        path: PathBuf,
        mode: OpenMode,
    },
    /// Appends up to `len` bytes to `buffer`, and counts them. Zero is the end of the file.
    Read {
        file: File,
        position: u64,
        len: usize,
        buffer: Vec<u8>,
    },
    /// Counts bytes from `position` that are known to be zeros without reading them: perhaps none,
    /// and perhaps more than the file has.
    CountHole {
        file: File,
        position: u64,
    },
    /// Writes some of `buffer[range]`, and counts it.
    Write {
        file: File,
        position: u64,
        buffer: Buffer,
        range: Range<usize>,
        /// Makes what it wrote durable before it completes, and nothing else in the file. It is
        /// only for direct writes over blocks that have been written and synced before.
        durable: bool,
    },
    /// Makes durable the file's size and every write that completed before this was submitted.
    SyncData {
        file: File,
    },
    /// Makes durable every change to the entries that completed before this was submitted.
    SyncDir {
        dir: File,
    },
    /// Reserves the range, extending the file with zeros.
    Allocate {
        file: File,
        range: Range<u64>,
    },
    Truncate {
        file: File,
        len: u64,
    },
    /// Sets the time of the last change, in milliseconds since 1970.
    SetModified {
        file: File,
        modified: i64,
    },
    /// Gives the file the owner, group and permissions of `model`.
    ShareAccess {
        file: File,
        model: PathBuf,
    },
    Advise {
        file: File,
        advice: Advice,
    },
    /// Whether any process holds a mapping that `Host::map` made of the segment, which is open for
    /// writing.
    IsMapped {
        file: File,
    },
    Stat {
        path: PathBuf,
    },
    /// Atomically replaces `to`.
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    Unlink {
        path: PathBuf,
    },
    /// Removes a directory and all in it, following no link.
    RemoveTree {
        path: PathBuf,
    },
    MakeDir {
        path: PathBuf,
    },
    List {
        path: PathBuf,
    },
    /// Fails with `DISPLACED` unless the data directory, its lock file, the directory of `path` and
    /// the file watched there are the ones that the engine knew. Then it watches `path` instead.
    /// While a watched file is displaced, every change in its directory fails in the same way.
    Watch {
        path: PathBuf,
    },
    /// Tries once to become the only writer, creating the lock file if need be.
    Lock {
        path: PathBuf,
    },
    /// Keeps the lock held until none of this driver's operations can touch the disk any more,
    /// even if the process is killed.
    Hold {
        lock: File,
    },
    /// Takes a role that any number may have, until the file that it gives is dropped. It needs only
    /// the right to read `path`, and changes nothing there.
    TakeRole {
        path: PathBuf,
        role: Role,
    },
    /// Whether anyone has that role.
    IsRoleTaken {
        path: PathBuf,
        role: Role,
    },
    /// Writes all of `bytes`, so that a listener hears of it. A ring's writes may go unheard.
    Publish {
        file: File,
        position: u64,
        bytes: Vec<u8>,
    },
    /// Gives a listener for changes to the files directly in a directory.
    Listen {
        path: PathBuf,
    },
    /// Waits for a change since the last wait, for `StopListening`, or for the timeout.
    AwaitChange {
        listener: File,
        timeout: Duration,
    },
    StopListening {
        listener: File,
    },
}

impl Op {
    /// The error for this operation having failed with `cause`.
    pub fn error(&self, cause: io::Error) -> Error {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let (operation, path) = self.describe();
        let cause = match self {
            Self::Write { position, range, .. } => {
                super::os::explain_failed_write(position + range.len() as u64, cause)
            }
            _ => cause,
        };
        // There is no telling which half of a durable write failed, unless it only lacked space.
        let is_sync = matches!(self, Self::Write { durable: true, .. })
            && !matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge);
        Error::io(if is_sync { Operation::Sync } else { operation }, path, cause)
    }

    /// Whether the operation's success says that something is durable.
    pub fn is_sync(&self) -> bool {
        matches!(
            self,
            Self::SyncData { .. } | Self::SyncDir { .. } | Self::Write { durable: true, .. }
        )
    }

    /// Whether the operation finds its file by name, and so can find it `DISPLACED`.
    pub fn is_by_name(&self) -> bool {
        matches!(
            self,
            Self::Open { .. }
                | Self::Stat { .. }
                | Self::Rename { .. }
                | Self::Unlink { .. }
                | Self::List { .. }
                | Self::Watch { .. }
        )
    }

    /// What the operation does, and to which file.
    pub fn describe(&self) -> (Operation, &Path) {
        match self {
            Self::Open { path, mode: OpenMode::Create { .. } } | Self::MakeDir { path } => {
                (Operation::Create, &**path)
            }
            Self::Open { path, .. } => (Operation::Open, &**path),
            Self::Read { file, .. }
            | Self::CountHole { file, .. }
            | Self::Advise { file, .. }
            | Self::IsMapped { file } => (Operation::Read, file.path()),
            Self::Stat { path } => (Operation::Read, &**path),
            Self::Watch { path } => (Operation::Write, &**path),
            Self::Write { file, .. }
            | Self::Publish { file, .. }
            | Self::SetModified { file, .. }
            | Self::ShareAccess { file, .. } => (Operation::Write, file.path()),
            Self::SyncData { file } | Self::SyncDir { dir: file } => (Operation::Sync, file.path()),
            Self::Allocate { file, .. } => (Operation::Allocate, file.path()),
            Self::Truncate { file, .. } => (Operation::Truncate, file.path()),
            Self::Rename { from, .. } => (Operation::Rename, &**from),
            Self::Unlink { path } | Self::RemoveTree { path } => (Operation::Remove, &**path),
            Self::List { path } => (Operation::List, &**path),
            Self::Lock { path } | Self::TakeRole { path, .. } | Self::IsRoleTaken { path, .. } => {
                (Operation::Lock, &**path)
            }
            Self::Listen { path } => (Operation::Open, &**path),
            Self::AwaitChange { listener, .. } | Self::StopListening { listener } => {
                (Operation::Read, listener.path())
            }
            Self::Hold { lock } => (Operation::Lock, lock.path()),
        }
    }
}

pub(crate) enum Reply {
    Done,
    Flag(bool),
    Count(usize),
    File(File),
    Info(FileInfo),
    Entries(Vec<DirEntry>),
    Lock(LockOutcome),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileInfo {
    pub len: u64,
    /// Milliseconds since 1970.
    pub modified: i64,
}

impl FileInfo {
    pub fn end(&self) -> FilePosition {
        FilePosition(self.len)
    }
}

/// Entries whose names are not UTF-8 cannot be ours, and are left out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DirEntry {
    pub name: String,
    /// After following links.
    pub is_dir: bool,
}

pub(crate) enum LockOutcome {
    /// Dropping the file releases the lock.
    Held(File),
    Busy,
    /// The last holder is gone, but some of its writes may still land.
    Lingering,
}

pub(crate) struct Completion {
    pub token: usize,
    pub op: Op,
    pub result: io::Result<Reply>,
}
