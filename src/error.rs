//! The one error type of the library.

mod cures;
mod excerpt;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use self::excerpt::{Excerpt, path_excerpt};
use crate::units::{FilePosition, Offset};

/// The result of a library call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// An append that fails with [`Error::OutcomeUnknown`] may or may not be in the log. One that
/// fails with any other error was not stored. [`is_outcome_unknown`](Self::is_outcome_unknown) asks
/// that, and [`is_retriable`](Self::is_retriable) whether trying again can help.
///
/// Each message includes its cause, so printing the error alone tells the whole story. It quotes
/// only the start of a long name or value, which the fields have whole.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused or failed a file operation.
    #[error("cannot {operation} {}: {cause}{}", path_excerpt(path), cures::for_io(cause))]
    #[non_exhaustive]
    Io {
        /// What was being done.
        operation: Operation,
        /// The file or directory it was done to.
        path: PathBuf,
        /// What the operating system said.
        cause: Arc<io::Error>,
    },

    /// Another engine, or a Kafka broker, has the directory open for writing.
    #[error(
        "{path} is in use by another writer. Reading and backing up work beside it; to change anything, call the library in that process or go through its Kafka endpoint, or else close that one first"
    )]
    #[non_exhaustive]
    Locked {
        /// The data directory.
        path: PathBuf,
    },

    /// This host cannot run a shard as configured.
    #[error("cannot start a shard: {reason}")]
    #[non_exhaustive]
    BackendUnavailable {
        /// The cause and its cure.
        reason: String,
    },

    /// Kafka would not accept this topic name.
    #[error("invalid topic name {:?}: {reason}", Excerpt(name))]
    #[non_exhaustive]
    InvalidTopicName {
        /// The name given.
        name: String,
        /// The rule it breaks.
        reason: String,
    },

    /// There is no topic or engine setting of this name.
    #[error("unknown setting {:?}", Excerpt(name))]
    #[non_exhaustive]
    UnknownSetting {
        /// The name given.
        name: String,
    },

    /// A topic or engine setting has an impossible value.
    #[error("invalid value {:?} for {name}: expected {expected}", Excerpt(value))]
    #[non_exhaustive]
    InvalidSetting {
        /// The setting.
        name: &'static str,
        /// The value given.
        value: String,
        /// The values it takes.
        expected: String,
    },

    /// A topic of this name exists already.
    #[error("topic {:?} already exists", Excerpt(name))]
    #[non_exhaustive]
    TopicExists {
        /// The topic.
        name: String,
    },

    /// There is no topic of this name.
    #[error("no topic is named {:?}", Excerpt(name))]
    #[non_exhaustive]
    UnknownTopic {
        /// The name given.
        name: String,
    },

    /// The topic has no such partition in this directory.
    #[error("topic {:?} has no partition {partition}", Excerpt(topic))]
    #[non_exhaustive]
    UnknownPartition {
        /// The topic.
        topic: String,
        /// The partition asked for.
        partition: u32,
    },

    /// A record or batch is larger than a setting allows.
    #[error(
        "a batch of {bytes} bytes exceeds the {limit} that {setting} allows; send less at once, or set {setting} to at least {}",
        cures::for_size(*bytes, setting)
    )]
    #[non_exhaustive]
    TooLarge {
        /// The encoded size, with the batch header.
        bytes: u64,
        /// The largest size allowed.
        limit: u64,
        /// The setting that imposes the limit.
        setting: &'static str,
    },

    /// An [`AtomicAppend`](crate::AtomicAppend) does not fit one write to the journal.
    #[error(
        "an atomic append of {bytes} bytes exceeds the {limit} that one can take; put less in each"
    )]
    #[non_exhaustive]
    AtomicTooLarge {
        /// The encoded size, with about 110 bytes for each partition.
        bytes: u64,
        /// The largest size allowed: 128 KiB, or less if `journal.bytes` is under 1.1 MiB.
        limit: u64,
    },

    /// The append would take the partition past its topic's `partition.max.bytes`, and was not stored.
    #[error(
        "{path} is full: it holds {bytes} of the {limit} bytes that partition.max.bytes allows; let retention free some, or raise that topic setting"
    )]
    #[non_exhaustive]
    PartitionFull {
        /// The partition's directory.
        path: PathBuf,
        /// Its size, with the appends that are admitted.
        bytes: u64,
        /// The largest size allowed.
        limit: u64,
    },

    /// A compressed batch holds more than the topic's `max.uncompressed.bytes` allows.
    #[error(
        "{} expands past the {limit} bytes that max.uncompressed.bytes allows; raise that topic setting",
        name_batch(path, offsets)
    )]
    #[non_exhaustive]
    ExpandsTooFar {
        /// The segment that holds it. It is empty for a batch that was being appended.
        path: PathBuf,
        /// Its offsets there.
        offsets: Range<u64>,
        /// The largest size allowed.
        limit: u64,
    },

    /// A record or batch cannot be stored as given.
    #[error("cannot append: {reason}")]
    #[non_exhaustive]
    InvalidRecord {
        /// What is wrong with it.
        reason: String,
    },

    /// A timestamp lies before 1970, or further from the present than its topic allows.
    #[error("invalid timestamp {timestamp}: expected {expected}")]
    #[non_exhaustive]
    InvalidTimestamp {
        /// The value given.
        timestamp: i64,
        /// What it should have been.
        expected: String,
    },

    /// A `try_` call found the memory budget spent, or its partition briefly held for an atomic append.
    /// Try again later.
    #[error("the memory budget is spent; wait for earlier appends to be written")]
    BudgetFull,

    /// The offset is not in the partition.
    #[error("{path}: offset {offset} is out of range; the log starts at {} and its next offset is {}", valid.start, valid.end)]
    #[non_exhaustive]
    OffsetOutOfRange {
        /// The partition's directory.
        path: PathBuf,
        /// The offset asked for.
        offset: u64,
        /// The offsets that the partition holds.
        valid: Range<u64>,
    },

    /// A conditional append found the partition at another offset, and stored nothing.
    #[error("{path}: expected to append at offset {expected}, but the next offset is {next}")]
    #[non_exhaustive]
    UnexpectedOffset {
        /// The partition's directory.
        path: PathBuf,
        /// The offset given.
        expected: u64,
        /// The offset after the last record admitted.
        next: u64,
    },

    /// The log was truncated under a reader, a commit or an append. Later offsets may now
    /// belong to other records.
    #[error("{path} was truncated at offset {offset}; go on from there or before")]
    #[non_exhaustive]
    Truncated {
        /// The partition's directory.
        path: PathBuf,
        /// The records before this offset are as they were.
        offset: u64,
    },

    /// The partition is not this consumer's, or has been another's since.
    #[error(
        "partition {partition} of topic {:?} is not assigned to this consumer; whoever has it goes on from its last commit",
        Excerpt(topic)
    )]
    #[non_exhaustive]
    NotAssigned {
        /// The topic.
        topic: String,
        /// The partition.
        partition: u32,
    },

    /// A group's offsets cannot be changed from outside while it has members.
    #[error("group {:?} has members; drop its consumers first", Excerpt(name))]
    #[non_exhaustive]
    GroupInUse {
        /// The group.
        name: String,
    },

    /// A Kafka broker's directory is not ready for an export. Nothing in it has changed.
    #[error("cannot export to {}: {reason}", path_excerpt(path))]
    #[non_exhaustive]
    CannotExport {
        /// The broker's log directory, or a partition in it.
        path: PathBuf,
        /// What is wrong, and its cure.
        reason: String,
    },

    /// A backup cannot be made there or just now, or the directory is a backup that is not finished.
    /// Any earlier backup is as it was.
    #[error("{}: {reason}", path_excerpt(path))]
    #[non_exhaustive]
    Backup {
        /// The backup's directory.
        path: PathBuf,
        /// What is wrong, and its cure.
        reason: String,
        /// Whether the engine is read-only and the writer's changes have outrun it, so that a newly
        /// opened engine may succeed.
        needs_reopening: bool,
    },

    /// The engine was opened read-only.
    #[error("the engine is open read-only; open it for writing to change anything")]
    ReadOnly,

    /// Stored bytes are damaged.
    #[error("{path}: damage at byte {position} ({reason}) makes offsets {offsets:?} unreadable; restore the file from a copy, run `uringlog repair`, or read on from offset {}", offsets.end)]
    #[non_exhaustive]
    Corrupt {
        /// The damaged file.
        path: PathBuf,
        /// Where in it the damage starts.
        position: u64,
        /// The offsets affected.
        offsets: Range<u64>,
        /// The check that failed.
        reason: &'static str,
    },

    /// Records that were stored are gone: a segment has been removed or shortened.
    #[error("{path}: offsets {offsets:?} are missing; restore their segment from a copy, run `uringlog repair`, or read on from offset {}", offsets.end)]
    #[non_exhaustive]
    MissingOffsets {
        /// The partition's directory.
        path: PathBuf,
        /// The offsets that no segment holds.
        offsets: Range<u64>,
    },

    /// The data is in a form that this build cannot read.
    #[error(
        "{}: {what} is not supported by this build{}",
        path_excerpt(path),
        cures::for_unsupported(what)
    )]
    #[non_exhaustive]
    Unsupported {
        /// The file or directory that holds it.
        path: PathBuf,
        /// The form.
        what: String,
    },

    /// The partition refuses appends. Others are unaffected. If the cause is damage, restore the
    /// partition from a copy or [`repair`](crate::repair) it. After a failed sync, check the disk
    /// and reopen the engine.
    #[error("{path} refuses appends until {}, because: {cause}", cures::for_fence(cause))]
    #[non_exhaustive]
    Fenced {
        /// The partition's directory.
        path: PathBuf,
        /// The failure that fenced it.
        cause: Box<Error>,
    },

    /// This producer lost an earlier append to the partition, so storing this one would break
    /// its order. Send again, from the first failed append on, with a new producer.
    #[error("an earlier append by this producer failed, so send again with a new one: {cause}")]
    #[non_exhaustive]
    EarlierAppendFailed {
        /// Why the earlier append failed.
        cause: Box<Error>,
    },

    /// The append may or may not be in the log.
    #[error(
        "the append may or may not have been stored, so sending it again may repeat it: {cause}"
    )]
    #[non_exhaustive]
    OutcomeUnknown {
        /// The failure that left it in doubt.
        cause: Box<Error>,
    },

    /// The thread that owns the partition has died.
    #[error("a shard has failed; reopen the engine")]
    #[non_exhaustive]
    ShardFailed,

    /// The engine has been closed.
    #[error("the engine is closed; open the directory again")]
    Closed,

    /// The engine was opened before a `fork`, and this is the child, which has none of its threads.
    #[error("the engine belongs to the process that opened it, and cannot be used after a fork")]
    #[non_exhaustive]
    Forked,
}

/// The kind of file operation behind an [`Error::Io`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// Opening an existing file or directory.
    Open,
    /// Creating a file or directory.
    Create,
    /// Reading a file's bytes or size.
    Read,
    /// Writing.
    Write,
    /// Making a file or directory durable.
    Sync,
    /// Reserving space.
    Allocate,
    /// Shortening a file.
    Truncate,
    /// Renaming.
    Rename,
    /// Removing.
    Remove,
    /// Listing a directory.
    List,
    /// Locking the data directory.
    Lock,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Open => "open",
            Self::Create => "create",
            Self::Read => "read",
            Self::Write => "write",
            Self::Sync => "sync",
            Self::Allocate => "reserve memory or space for",
            Self::Truncate => "truncate",
            Self::Rename => "rename",
            Self::Remove => "remove",
            Self::List => "list",
            Self::Lock => "lock",
        })
    }
}

fn name_batch(path: &Path, offsets: &Range<u64>) -> String {
    match offsets.is_empty() {
        true => "the batch".into(),
        false => format!("{}: the batch at offsets {offsets:?}", path.display()),
    }
}

impl Error {
    /// What the operating system said, if that is behind this error, as when a disk is full.
    pub fn io_error(&self) -> Option<&io::Error> {
        match self {
            Self::Io { cause, .. } => Some(cause),
            Self::Fenced { cause, .. }
            | Self::EarlierAppendFailed { cause }
            | Self::OutcomeUnknown { cause } => cause.io_error(),
            _ => None,
        }
    }

    pub(crate) fn io(operation: Operation, path: &Path, cause: io::Error) -> Self {
        Self::Io { operation, path: path.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn corrupt(
        path: &Path,
        position: FilePosition,
        offsets: Range<Offset>,
        reason: &'static str,
    ) -> Self {
        let (position, offsets) = (position.get(), Offset::plain(offsets));
        Self::Corrupt { path: path.into(), position, offsets, reason }
    }

    pub(crate) fn missing(dir: &Path, offsets: Range<Offset>) -> Self {
        Self::MissingOffsets { path: dir.into(), offsets: Offset::plain(offsets) }
    }

    pub(crate) fn out_of_range(dir: &Path, offset: Offset, valid: Range<Offset>) -> Self {
        Self::OffsetOutOfRange {
            path: dir.into(),
            offset: offset.get(),
            valid: Offset::plain(valid),
        }
    }

    pub(crate) fn before_1970(timestamp: i64) -> Self {
        Self::InvalidTimestamp { timestamp, expected: "milliseconds since 1970".into() }
    }

    pub(crate) fn truncated(dir: &Path, offset: Offset) -> Self {
        Self::Truncated { path: dir.into(), offset: offset.get() }
    }

    pub(crate) fn invalid_setting(
        name: &'static str,
        value: impl fmt::Display,
        expected: impl Into<String>,
    ) -> Self {
        Self::InvalidSetting { name, value: value.to_string(), expected: expected.into() }
    }

    pub(crate) fn backup(path: &Path, reason: impl Into<String>) -> Self {
        Self::Backup { path: path.into(), reason: reason.into(), needs_reopening: false }
    }

    pub(crate) fn invalid_record(reason: impl Into<String>) -> Self {
        Self::InvalidRecord { reason: reason.into() }
    }

    pub(crate) fn newer_format(path: PathBuf, version: u32) -> Self {
        Self::from_newer_release(path, format_args!("format version {version}"))
    }

    pub(crate) fn from_newer_release(path: PathBuf, what: impl fmt::Display) -> Self {
        Self::Unsupported { path, what: format!("{what}{}", cures::FROM_NEWER_RELEASE) }
    }

    pub(crate) fn is_failed_sync(&self) -> bool {
        matches!(self, Self::Io { operation: Operation::Sync, .. })
    }

    /// Whether the work may be repeated once there is room. A second sync could report a false success.
    pub(crate) fn is_cured_by_space(&self) -> bool {
        self.is_out_of_space() && !self.is_failed_sync()
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        let kind = self.io_error().map(io::Error::kind);
        matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    /// A buffered read gives `EIO`. A direct read passes on the device's medium or integrity error.
    pub(crate) fn is_bad_sector(&self) -> bool {
        let Self::Io { cause, .. } = self else { return false };
        matches!(cause.raw_os_error(), Some(libc::EIO | libc::ENODATA | libc::EILSEQ))
    }

    pub(crate) fn is_io(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == kind)
    }
}
