//! One measurement, as the parent describes it to a child process.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::settings::Setting;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub subject: Subject,
    /// Overrides of uringlog's defaults or of fio's environment, or a choice that a driver offers.
    pub settings: Vec<Setting>,
    /// Empty in a plan. The runner fills it in.
    pub dir: PathBuf,
    pub partitions: usize,
    pub value_len: usize,
    pub work: Work,
}

impl Job {
    pub fn has_setting(&self, name: &str, value: &str) -> bool {
        self.settings.iter().any(|setting| setting.0 == name && setting.1 == value)
    }

    pub fn neighbour(&self) -> Option<Neighbour> {
        match self.work {
            Work::Beside { neighbour, .. } => Some(neighbour),
            _ => None,
        }
    }

    /// Peers have no topics, so a neighbour gets the partitions that follow the job's own.
    pub fn all_partitions(&self) -> usize {
        self.partitions + self.neighbour().map_or(0, |neighbour| neighbour.partitions)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    Uringlog,
    Commitlog,
    Commonware,
    Fjall,
    Okaywal,
    RaftEngine,
    WalDb,
    Kafka,
    Fio,
}

impl Subject {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uringlog => "uringlog",
            Self::Commitlog => "commitlog",
            Self::Commonware => "commonware",
            Self::Fjall => "fjall",
            Self::Okaywal => "okaywal",
            Self::RaftEngine => "raft-engine",
            Self::WalDb => "wal-db",
            Self::Kafka => "kafka",
            Self::Fio => "fio",
        }
    }
}

/// Records shared equally among the partitions, in calls of `batch`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Shape {
    pub records: u64,
    pub batch: u64,
    /// Whether uringlog is given a dataset's records one at a time, to merge into batches itself.
    pub is_sent_singly: bool,
}

impl Shape {
    pub const fn new(records: u64, batch: u64) -> Self {
        Self { records, batch, is_sent_singly: false }
    }

    /// The indexes of each call that one partition gets.
    pub fn calls(self, partitions: usize) -> impl Iterator<Item = Range<u64>> {
        let calls = self.per_partition(partitions) / self.batch;
        (0..calls).map(move |call| call * self.batch..(call + 1) * self.batch)
    }

    /// Some peers read a record at a time however it was written. So they load in large calls,
    /// which is quicker, and one dataset serves every row.
    pub fn as_stored_by(self, subject: Subject) -> Self {
        match subject {
            Subject::Commitlog | Subject::Commonware | Subject::Fjall | Subject::Okaywal => {
                Self { batch: 100, ..self }
            }
            Subject::WalDb => Self { batch: 1, ..self },
            _ => self,
        }
    }

    pub fn per_partition(self, partitions: usize) -> u64 {
        self.records / partitions as u64
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Rolling {
    AsConfigured,
    Never,
    EverySeconds(f64),
}

/// Another topic, and what is done to it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Neighbour {
    pub partitions: usize,
    pub value_len: usize,
    pub activity: Activity,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Activity {
    /// One thread appends as fast as it can.
    Bulk { batch: u64 },
    /// Random seeks in evicted data, with one in flight for each partition.
    ColdReads { shape: Shape },
}

/// Durable appends by tasks, which SIGKILL ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Crash {
    /// What is written in bulk before them.
    pub earlier: Option<Shape>,
    pub writers: usize,
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Work {
    /// Appends without waiting for the disk, then syncs.
    Write {
        shape: Shape,
        threads: usize,
    },
    /// Each writer waits for one record to be synced before it sends the next.
    Durable {
        writers: usize,
        as_tasks: bool,
        seconds: f64,
    },
    /// Like `Durable`, but each call stores one record in each of `width` partitions, all or none. Only
    /// uringlog's writers are tasks.
    Atomic {
        writers: usize,
        width: usize,
        seconds: f64,
    },
    /// A task for each partition is a Raft group, which waits for one entry to be synced before it
    /// appends the next.
    Raft {
        /// Whether uringlog encodes entries as JSON, and not as the bytes that `raft-engine` gets.
        as_json: bool,
        seconds: f64,
    },
    /// Durable records at a fixed rate a second.
    Paced {
        /// Whether uringlog's records are sent without waiting, and not committed in groups.
        is_pipelined: bool,
        rate: f64,
        seconds: f64,
        rolling: Rolling,
    },
    /// One blocking durable writer, while the same store does other work.
    Beside {
        neighbour: Neighbour,
        seconds: f64,
    },
    /// Times opening what `UntilKilled` leaves.
    OpenAfterKill(Crash),
    UntilKilled(Crash),
    /// Does nothing, after a burst of writes.
    Idle {
        seconds: f64,
    },
    /// Builds a dataset for the reads below.
    Load {
        shape: Shape,
    },
    Seek {
        shape: Shape,
        seconds: f64,
    },
    SeekTime {
        shape: Shape,
        seconds: f64,
    },
    /// `Seek`, also measuring the time to open and the heap.
    OpenAndSeek {
        shape: Shape,
        seconds: f64,
    },
    /// Only fio uses `read_bytes`; a log reads what it needs.
    ColdSeek {
        shape: Shape,
        depth: usize,
        read_bytes: u64,
        seconds: f64,
    },
    /// Whole passes, for at least `seconds`.
    Replay {
        shape: Shape,
        seconds: f64,
    },
    /// `Seek`, for a peer whose driver cannot reopen a dataset, and so loads one each time.
    LoadAndSeek {
        shape: Shape,
        seconds: f64,
    },
    /// Loads, then reads at once. Only the reading is timed, and only uringlog's load can be paced.
    FreshSeek {
        shape: Shape,
        bytes_per_second: Option<f64>,
        seconds: f64,
    },
    FreshReplay {
        shape: Shape,
        bytes_per_second: Option<f64>,
    },
    /// Loads, then seeks from several threads while another appends.
    SeeksBesideWriter {
        shape: Shape,
        readers: u64,
        seconds: f64,
    },
    /// Durable records at a fixed rate a second, with a reader at the end of every partition.
    Followers {
        rate: f64,
        seconds: f64,
    },
}

impl Work {
    /// The dataset that must be there before the job starts.
    pub fn dataset(self) -> Option<Shape> {
        match self {
            Self::Seek { shape, .. }
            | Self::SeekTime { shape, .. }
            | Self::OpenAndSeek { shape, .. }
            | Self::ColdSeek { shape, .. }
            | Self::Replay { shape, .. } => Some(shape),
            _ => None,
        }
    }
}
