//! What cures an error: the advice in its message, and whether trying again can help.

use std::io;

use super::{Error, Operation};

impl Error {
    /// Whether the cause can pass, so that the same call may succeed later with no change of
    /// settings, no repair and no reopening. Wait before trying again, and first ask
    /// [`is_outcome_unknown`](Self::is_outcome_unknown) if a repeated record would do harm.
    ///
    /// | Error | Retriable |
    /// |---|---|
    /// | [`BudgetFull`](Self::BudgetFull), [`PartitionFull`](Self::PartitionFull), [`Locked`](Self::Locked), [`GroupInUse`](Self::GroupInUse) | Yes |
    /// | [`Io`](Self::Io) for want of space, quota, descriptors, memory or threads, or that was busy, interrupted, cancelled or timed out | Yes, unless the operation is [`Sync`](Operation::Sync): a second sync can succeed without storing what the first lost |
    /// | Any other `Io`, such as `EIO` or a missing file | No |
    /// | [`OutcomeUnknown`](Self::OutcomeUnknown) | As its cause is |
    /// | [`Fenced`](Self::Fenced) | No, whatever its cause |
    /// | [`EarlierAppendFailed`](Self::EarlierAppendFailed) | No, since that producer refuses for good. Its `cause` says whether a new one may succeed |
    /// | Every other | No |
    ///
    /// After a failed [`Ack`](crate::Ack), trying again takes a new [`Producer`](crate::Producer).
    pub fn is_retriable(&self) -> bool {
        // No wildcard, so that each new variant gets an answer.
        match self {
            Self::BudgetFull
            | Self::PartitionFull { .. }
            | Self::Locked { .. }
            | Self::GroupInUse { .. } => true,
            Self::Io { operation, cause, .. } => *operation != Operation::Sync && can_pass(cause),
            Self::OutcomeUnknown { cause } => cause.is_retriable(),
            Self::BackendUnavailable { .. }
            | Self::Backup { .. }
            | Self::InvalidTopicName { .. }
            | Self::UnknownSetting { .. }
            | Self::InvalidSetting { .. }
            | Self::TopicExists { .. }
            | Self::UnknownTopic { .. }
            | Self::UnknownPartition { .. }
            | Self::TooLarge { .. }
            | Self::AtomicTooLarge { .. }
            | Self::ExpandsTooFar { .. }
            | Self::InvalidRecord { .. }
            | Self::InvalidTimestamp { .. }
            | Self::OffsetOutOfRange { .. }
            | Self::UnexpectedOffset { .. }
            | Self::Truncated { .. }
            | Self::NotAssigned { .. }
            | Self::CannotExport { .. }
            | Self::ReadOnly
            | Self::Corrupt { .. }
            | Self::MissingOffsets { .. }
            | Self::Unsupported { .. }
            | Self::Fenced { .. }
            | Self::EarlierAppendFailed { .. }
            | Self::ShardFailed
            | Self::Closed
            | Self::Forked => false,
        }
    }

    /// Whether the append that failed may be in the log all the same, so that sending it again may
    /// store it twice.
    ///
    /// It is true of [`OutcomeUnknown`](Self::OutcomeUnknown), whatever its cause, and of nothing
    /// else. An append that gets [`Fenced`](Self::Fenced) or
    /// [`EarlierAppendFailed`](Self::EarlierAppendFailed) was not stored: their causes are about
    /// earlier work. Other changes, such as deleting a topic or committing, say under *Errors* what
    /// a failure may leave behind.
    pub fn is_outcome_unknown(&self) -> bool {
        matches!(self, Self::OutcomeUnknown { .. })
    }
}

fn can_pass(cause: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(
        cause.kind(),
        StorageFull
            | QuotaExceeded
            | OutOfMemory
            | WouldBlock
            | ResourceBusy
            | Interrupted
            | TimedOut
    ) || matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ECANCELED))
}

/// To follow what the operating system said.
pub(super) fn for_io(cause: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match (cause.kind(), cause.raw_os_error()) {
        (StorageFull, _) => "; free some space on that disk",
        (QuotaExceeded, _) => "; free some space on that disk, or raise the quota",
        (FileTooLarge, _) => "; raise the file-size limit (ulimit -f) or lower segment.bytes",
        (ReadOnlyFilesystem, _) => "; check the disk, and mount it for writing",
        (OutOfMemory, _) => "; raise the memory limit, or lower memory.budget",
        // A ring cancels the work for which it cannot start a thread.
        (WouldBlock, _) | (_, Some(libc::ECANCELED)) => {
            "; try again, or raise the thread limit (ulimit -u, or pids.max)"
        }
        (_, Some(libc::EACCES)) => "; check its owner and permissions, and its directory's",
        (_, Some(libc::EMFILE)) => {
            "; raise the descriptor limit (ulimit -n) or lower max.open.files"
        }
        (_, Some(libc::ENFILE)) => "; raise the host's limit (fs.file-max) or lower max.open.files",
        (_, Some(libc::EIO)) => "; check the disk",
        _ => "",
    }
}

/// What has to happen before a fenced partition takes appends. Reopening alone finds damage again.
pub(super) fn for_fence(cause: &Error) -> &'static str {
    use io::ErrorKind::*;
    match (cause, cause.io_error().map(io::Error::kind)) {
        (Error::Corrupt { .. } | Error::MissingOffsets { .. }, _) | (_, Some(NotFound)) => {
            "it is restored from a copy or mended by `uringlog repair --apply`"
        }
        (_, Some(StorageFull | QuotaExceeded)) => "space is freed and the engine is reopened",
        _ if cause.io_error().is_some_and(can_pass) => "the engine is reopened",
        _ => "the disk is checked and the engine is reopened",
    }
}

/// The least value of `setting` that allows a batch of `bytes`, which may take a quarter of the budget.
pub(super) fn for_size(bytes: u64, setting: &str) -> u64 {
    if setting == "memory.budget" { bytes.saturating_mul(4) } else { bytes }
}

pub(super) const FROM_NEWER_RELEASE: &str = ", from a newer release,";

pub(super) fn for_unsupported(what: &str) -> &'static str {
    if what.ends_with(FROM_NEWER_RELEASE) {
        "; use that release or a later one"
    } else if what.starts_with("compression with") && !what.contains("unknown") {
        "; build with the Cargo feature of that name"
    } else {
        ""
    }
}
