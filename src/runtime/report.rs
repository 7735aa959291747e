//! What an engine says of itself once it is open.

use std::fmt;

use crate::config::WriteMode;
use crate::partition::events::RecoveryEvent;
use crate::shard::Backend;

/// How an engine is running, and what opening it found and did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpenReport {
    /// The back end in use. It is never [`Backend::Auto`].
    pub backend: Backend,
    /// The write mode in use. If none was set, it is that of bulk loads.
    pub write_mode: WriteMode,
    /// For each shard, the CPU that it is pinned to.
    pub shard_cpus: Vec<Option<usize>>,
    /// Why anything that was asked for is not in use.
    pub fallbacks: Vec<Fallback>,
    /// What recovery found and did. It is empty after a clean close.
    pub recovery: Vec<RecoveryEvent>,
    /// When the journal was last found to have lost records, in milliseconds since 1970. The finder may
    /// be this open, an earlier open for writing, or a repair. A replica can store this time, and compare
    /// it for equality at each start: the time changes at every loss, and may change again while the
    /// damage remains. A read-only engine reports a new loss only in `recovery`.
    pub last_journal_loss: Option<i64>,
}

impl OpenReport {
    pub(super) fn new(backend: Backend) -> Self {
        let (write_mode, shard_cpus, fallbacks, recovery, last_journal_loss) = Default::default();
        Self { backend, write_mode, shard_cpus, fallbacks, recovery, last_journal_loss }
    }
}

/// Something that was asked for and is not in use. It displays as the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fallback {
    /// Plain system calls stand in for io_uring.
    #[non_exhaustive]
    Backend {
        /// The cause and its cure.
        reason: String,
    },
    /// Writes are buffered, since the file system cannot do direct ones.
    #[non_exhaustive]
    WriteMode,
    /// Some shards run on any CPU.
    #[non_exhaustive]
    Pinning,
    /// The file system cannot read just what is cached (`RWF_NOWAIT`), as overlayfs and tmpfs cannot.
    #[non_exhaustive]
    CachedReads {
        /// Whether callers still read on their own threads, because the whole file system is in
        /// memory. If not, every read goes to a shard, which is slower.
        is_in_memory: bool,
    },
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Backend { reason } => reason,
            Self::WriteMode => "the file system does not take direct writes, so they are buffered",
            Self::Pinning => "the host refused to pin some shards, so they run on any CPU",
            Self::CachedReads { is_in_memory: true } => {
                "the file system refuses RWF_NOWAIT but is in memory, so callers make plain reads"
            }
            Self::CachedReads { is_in_memory: false } => {
                "the file system refuses RWF_NOWAIT, so even cached reads go to a shard; a volume \
                 on ext4 or XFS is faster"
            }
        })
    }
}
