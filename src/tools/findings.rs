//! What `verify` and `repair` report.

use std::fmt;
use std::path::PathBuf;

use crate::error::Error;
use crate::partition::events::RecoveryEvent;

/// Something wrong that [`verify`](crate::verify) or [`repair`](crate::repair) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Finding {
    /// Records are damaged or missing. Repair moves the damaged bytes aside and leaves their
    /// offsets empty; every other record keeps its offset.
    #[non_exhaustive]
    Damage {
        /// The file, position and offsets.
        cause: Error,
    },
    /// A segment's indexes or summary are missing or wrong. Repair rebuilds them.
    #[non_exhaustive]
    BadIndexes {
        /// The segment.
        path: PathBuf,
    },
    /// A topic file or `uringlog.loss` is damaged, or a durable mark damaged or lost. Repair writes a
    /// new mark or a new loss. It moves a topic file aside, which leaves the topic with the defaults
    /// but no retention.
    #[non_exhaustive]
    BadMetadata {
        /// The file.
        path: PathBuf,
    },
    /// Bytes follow the end of the log: a write that is in progress, or that a crash tore. It is
    /// not damage. The next open or repair moves them aside.
    #[non_exhaustive]
    UnfinishedWrite {
        /// The segment.
        path: PathBuf,
        /// Where they start.
        position: u64,
    },
    /// A directory holds segments and is named like a partition that its topic does not have. It
    /// was not read, and repair leaves it alone.
    #[non_exhaustive]
    StrayPartition {
        /// The directory.
        path: PathBuf,
    },
    /// A group's commit has outlived its records: the partition is an older copy, or another topic's.
    /// The next open or repair lowers the commit.
    #[non_exhaustive]
    StaleCommit {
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
    /// Part of the journal cannot be read, or all of it has been removed, so partitions may lack their
    /// newest records. The next open or repair replays the rest, and keeps a copy of the file.
    #[non_exhaustive]
    BadJournal {
        /// The file, or the journal's directory.
        path: PathBuf,
        /// Where the damage starts.
        position: u64,
    },
    /// The work on a partition could not be finished.
    #[non_exhaustive]
    Incomplete {
        /// The partition's directory.
        path: PathBuf,
        /// What stopped it.
        cause: Error,
    },
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damage { cause } => cause.fmt(f),
            Self::BadIndexes { path } => {
                write!(f, "{}: its indexes are missing or wrong", path.display())
            }
            Self::BadMetadata { path } => write!(f, "{}: damaged or lost", path.display()),
            Self::UnfinishedWrite { path, position } => {
                write!(f, "{}: an unfinished write starts at byte {position}", path.display())
            }
            Self::StrayPartition { path } => {
                write!(f, "{}: not a partition of its topic", path.display())
            }
            Self::StaleCommit { group, topic, partition, committed, offset } => write!(
                f,
                "{topic}-{partition}: group {group:?} committed offset {committed}, but the records \
                 that it read are here only below offset {offset}"
            ),
            Self::BadJournal { path, position } => {
                write!(
                    f,
                    "{}: damaged at byte {position} or lost, so partitions may lack their newest records",
                    path.display()
                )
            }
            Self::Incomplete { path, cause } => {
                write!(f, "{}: could not finish: {cause}", path.display())
            }
        }
    }
}

/// What [`verify`](crate::verify) or [`repair`](crate::repair) read and found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// The segments read.
    pub segments: u64,
    /// The records in intact batches.
    pub records: u64,
    /// The bytes of those batches.
    pub bytes: u64,
    /// What was wrong, by topic, partition and offset.
    pub findings: Vec<Finding>,
    /// The files in which repair has kept the bytes that it removed.
    pub kept: Vec<PathBuf>,
}

impl Inspection {
    pub(crate) fn new() -> Self {
        Self { segments: 0, records: 0, bytes: 0, findings: Vec::new(), kept: Vec::new() }
    }

    /// Whether everything was read, and nothing was found but unfinished writes.
    pub fn is_sound(&self) -> bool {
        self.findings.iter().all(|finding| matches!(finding, Finding::UnfinishedWrite { .. }))
    }

    /// Takes from an engine's report what no reading of single partitions can find.
    pub(crate) fn note_stale_commits(&mut self, events: &[RecoveryEvent]) {
        let stale = events.iter().filter(|it| matches!(it, RecoveryEvent::CommitLowered { .. }));
        self.note_events(stale.cloned().collect());
    }

    pub(crate) fn note_events(&mut self, events: Vec<RecoveryEvent>) {
        for event in events {
            match event {
                RecoveryEvent::MetadataIgnored { path } => {
                    self.findings.push(Finding::BadMetadata { path })
                }
                RecoveryEvent::PartitionImpaired { path, cause } => {
                    self.findings.push(Finding::Incomplete { path, cause })
                }
                RecoveryEvent::TornTailCut { kept_in, .. } => self.kept.push(kept_in),
                RecoveryEvent::StrayPartition { path } => {
                    self.findings.push(Finding::StrayPartition { path })
                }
                RecoveryEvent::CommitLowered { group, topic, partition, committed, offset } => self
                    .findings
                    .push(Finding::StaleCommit { group, topic, partition, committed, offset }),
                RecoveryEvent::JournalDamaged { path, position, kept_in } => {
                    self.findings.push(Finding::BadJournal { path, position });
                    self.kept.extend(kept_in);
                }
                RecoveryEvent::JournalEntriesDropped { kept_in, .. } => {
                    self.kept.extend(kept_in.filter(|copy| !self.kept.contains(copy)))
                }
                RecoveryEvent::IndexesRebuilt { .. } | RecoveryEvent::TornTailIgnored { .. } => {}
            }
        }
    }
}
