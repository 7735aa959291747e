//! What opening an engine reports.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::journal::{Damage, Replayed};

/// Something that opening the engine found or did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RecoveryEvent {
    /// A crash left bytes that were never known to be durable, and they were cut off.
    #[non_exhaustive]
    TornTailCut {
        /// The segment that held them.
        path: PathBuf,
        /// Where they started.
        position: u64,
        /// How many there were, not counting trailing zeros.
        bytes: u64,
        /// The file that holds them now. The engine never reads or removes it.
        kept_in: PathBuf,
    },
    /// A read-only engine stops short of these bytes in a Kafka broker's last segment, as the
    /// broker would. They are a write in progress, a torn one, or damage: [`verify`](crate::verify)
    /// says.
    #[non_exhaustive]
    TornTailIgnored {
        /// The segment that holds them.
        path: PathBuf,
        /// Where they start.
        position: u64,
    },
    /// A segment's indexes were missing or out of date, and were rebuilt from it.
    #[non_exhaustive]
    IndexesRebuilt {
        /// The segment.
        path: PathBuf,
    },
    /// A topic file was damaged, or a durable mark damaged or lost. The data was opened without it.
    #[non_exhaustive]
    MetadataIgnored {
        /// The damaged file.
        path: PathBuf,
    },
    /// A directory holds segments and is named like a partition that its topic does not have. It
    /// was left alone.
    #[non_exhaustive]
    StrayPartition {
        /// The directory.
        path: PathBuf,
    },
    /// A group's commit has outlived its records: the partition is an older copy, or another topic's.
    /// The group goes on from a lower offset, so that it misses nothing.
    #[non_exhaustive]
    CommitLowered {
        /// The group's name.
        group: String,
        /// The topic's name.
        topic: String,
        /// The partition's number.
        partition: u32,
        /// The offset that was committed.
        committed: u64,
        /// Where the group goes on.
        offset: u64,
    },
    /// After a crash, part of the journal cannot be read, or all of it has been removed. The rest was
    /// replayed. A partition whose segment lacked the records of that part now ends before them.
    #[non_exhaustive]
    JournalDamaged {
        /// The file, or the journal's directory.
        path: PathBuf,
        /// Where the damage starts.
        position: u64,
        /// A copy of the file, unless the engine is read-only or the disk is full.
        kept_in: Option<PathBuf>,
    },
    /// The journal had records for a segment that this partition lacks, as an older copy of it does.
    /// They were not replayed.
    #[non_exhaustive]
    JournalEntriesDropped {
        /// The partition's directory.
        path: PathBuf,
        /// A copy of the journal's file, unless the disk is full.
        kept_in: Option<PathBuf>,
    },
    /// A partition is not wholly usable. The calls that the problem affects return errors.
    #[non_exhaustive]
    PartitionImpaired {
        /// The partition's directory.
        path: PathBuf,
        /// The problem.
        cause: Error,
    },
}

impl RecoveryEvent {
    pub(crate) fn of_replay(replayed: &Replayed) -> Vec<Self> {
        let dropped = |(path, kept_in)| Self::JournalEntriesDropped { path, kept_in };
        let damage = replayed.damage.iter().cloned().map(Self::journal_damaged);
        damage.chain(replayed.dropped.iter().cloned().map(dropped)).collect()
    }

    pub(crate) fn journal_damaged((damage, kept_in): (Damage, Option<PathBuf>)) -> Self {
        Self::JournalDamaged { path: damage.path, position: damage.position.get(), kept_in }
    }

    pub(crate) fn impaired(dir: &Path, cause: &Error) -> Self {
        Self::PartitionImpaired { path: dir.into(), cause: cause.clone() }
    }
}

impl fmt::Display for RecoveryEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TornTailCut { path, position, bytes, kept_in } => write!(
                f,
                "{}: cut a torn tail of {bytes} bytes at byte {position}, and kept it in {}",
                path.display(),
                kept_in.display()
            ),
            Self::TornTailIgnored { path, position } => write!(
                f,
                "{}: byte {position} starts no valid batch, so the log ends there",
                path.display()
            ),
            Self::IndexesRebuilt { path } => write!(f, "{}: rebuilt its indexes", path.display()),
            Self::MetadataIgnored { path } => {
                write!(f, "{}: damaged or lost, so done without", path.display())
            }
            Self::StrayPartition { path } => {
                write!(f, "{}: not a partition of its topic, so left alone", path.display())
            }
            Self::CommitLowered { group, topic, partition, committed, offset } => write!(
                f,
                "group {group:?} committed offset {committed} of {topic}-{partition}, for records \
                 that the partition no longer has, so it goes on from offset {offset}"
            ),
            Self::JournalDamaged { path, position, kept_in } => {
                let path = path.display();
                write!(
                    f,
                    "{path}: damaged at byte {position} or lost, so partitions may lack their newest records"
                )?;
                kept_in
                    .iter()
                    .try_for_each(|copy| write!(f, "; the file is kept in {}", copy.display()))
            }
            Self::JournalEntriesDropped { path, kept_in } => {
                write!(
                    f,
                    "{}: the journal has records that do not follow this copy of it",
                    path.display()
                )?;
                kept_in
                    .iter()
                    .try_for_each(|copy| write!(f, "; they are kept in {}", copy.display()))
            }
            Self::PartitionImpaired { path, cause } => {
                write!(f, "{} is impaired: {cause}", path.display())
            }
        }
    }
}
