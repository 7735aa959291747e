//! Whether an engine or a partition would take appends, and what is wrong with it.

use std::fmt;

use crate::error::Error;
use crate::partition::open::OpenPartition;
use crate::runtime::Core;

/// What was wrong at one moment. See [`Engine::health`](crate::Engine::health).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// Empty if all is well.
    pub problems: Vec<Problem>,
}

/// One thing that is wrong. It displays as a sentence that ends with the cure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Problem {
    /// What it is.
    pub kind: ProblemKind,
    /// The topic's name and the partition's number, unless the problem is the whole engine's.
    pub partition: Option<(String, u32)>,
    /// The error behind it, if there is one.
    pub cause: Option<Error>,
    /// The group in the topic's `retention.groups` that holds retention back, if one does.
    pub group: Option<String>,
}

/// The kinds of [`Problem`]. Only the two about maintenance leave appends alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProblemKind {
    /// The engine is closed, or closing.
    Closed,
    /// The engine was opened read-only.
    ReadOnly,
    /// One of the engine's threads has died.
    ShardFailed,
    /// The topic has been deleted.
    Deleted,
    /// The partition could not be recovered, and cannot be read either.
    Unrecovered,
    /// A sync failed, or the end of the log is damaged. Reads go on.
    Fenced,
    /// The last write found the disk or the quota full. The partition looks for room every second.
    OutOfSpace,
    /// The last write failed for another reason. The partition tries a write every second.
    WritesFailing,
    /// Retention or compaction failed when it last ran.
    MaintenanceFailing,
    /// Retention or compaction cannot tell how old the records are, since the clock is behind the
    /// times of their files. Or else retention is keeping a sealed segment for [`Problem::group`].
    MaintenanceHeldBack,
    /// The partition has reached its topic's `partition.max.bytes`.
    Full,
}

impl Health {
    pub(super) fn of_engine(core: &Core) -> Self {
        let threads = core.shards.iter().map(|it| &it.remote).chain([&core.maintenance.thread]);
        let has_failed = threads.into_iter().any(|thread| thread.has_failed());
        let states = [
            (has_failed, ProblemKind::ShardFailed),
            (core.maintenance.thread.is_stopping() && !has_failed, ProblemKind::Closed),
            (core.topics.dir.is_read_only, ProblemKind::ReadOnly),
        ];
        let kinds = Vec::from_iter(states.into_iter().filter_map(|(is, kind)| is.then_some(kind)));
        let mut problems = Vec::from_iter(kinds.iter().map(|&kind| Problem {
            kind,
            partition: None,
            cause: None,
            group: None,
        }));
        for topic in core.topics.catalog.all() {
            for partition in &topic.layout.load().partitions {
                let own = Self::of_partition(&topic.name, partition).problems;
                problems.extend(own.into_iter().filter(|problem| !kinds.contains(&problem.kind)));
            }
        }
        Self { problems }
    }

    pub(super) fn of_partition(topic: &str, open: &OpenPartition) -> Self {
        let (health, shard) = (open.log.health(), &open.log.store.resources.remote);
        let refusal = match health.check_readable().and(health.check_writable()) {
            Ok(()) if shard.has_failed() => Some(Error::ShardFailed),
            Ok(()) if shard.is_stopping() => Some(Error::Closed),
            checked => checked.err(),
        };
        let appends = match refusal {
            Some(Error::Closed) => Some((ProblemKind::Closed, None)),
            Some(Error::ReadOnly) => Some((ProblemKind::ReadOnly, None)),
            Some(Error::ShardFailed) => Some((ProblemKind::ShardFailed, None)),
            Some(_) if health.is_deleted() => Some((ProblemKind::Deleted, None)),
            Some(cause @ Error::Fenced { .. }) => Some((ProblemKind::Fenced, Some(cause))),
            Some(cause) => Some((ProblemKind::Unrecovered, Some(cause))),
            None => match health.write_failure() {
                Some(it) if it.is_out_of_space() => Some((ProblemKind::OutOfSpace, Some(it))),
                Some(cause) => Some((ProblemKind::WritesFailing, Some(cause))),
                None => open.log.queue.fullness().map(|cause| (ProblemKind::Full, Some(cause))),
            },
        };
        let group = open.maintenance.holding_group();
        let maintenance = match open.maintenance.error() {
            _ if !health.is_writable() => None,
            Some(cause) => Some((ProblemKind::MaintenanceFailing, Some(cause))),
            None => (open.maintenance.is_held_back() || group.is_some())
                .then_some((ProblemKind::MaintenanceHeldBack, None)),
        };
        let problem = |(kind, cause)| {
            let is_about_group =
                matches!(kind, ProblemKind::MaintenanceHeldBack | ProblemKind::Full);
            let group = group.clone().filter(|_| is_about_group);
            Problem { kind, partition: Some((topic.into(), open.number)), cause, group }
        };
        Self { problems: appends.into_iter().chain(maintenance).map(problem).collect() }
    }

    /// Whether nothing is wrong.
    pub fn is_ok(&self) -> bool {
        self.problems.is_empty()
    }

    /// Whether an append would be taken: for an engine, by every partition.
    pub fn takes_appends(&self) -> bool {
        !self.problems.iter().any(|problem| problem.kind.stops_appends())
    }
}

impl ProblemKind {
    /// Whether appends fail while it lasts.
    fn stops_appends(self) -> bool {
        !matches!(self, Self::MaintenanceFailing | Self::MaintenanceHeldBack)
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::ReadOnly => "read-only",
            Self::ShardFailed => "a shard has died",
            Self::Deleted => "deleted",
            Self::Unrecovered => "could not be recovered",
            Self::Fenced => "fenced",
            Self::OutOfSpace => "out of space",
            Self::WritesFailing => "writes are failing",
            Self::MaintenanceFailing => "maintenance is failing",
            Self::MaintenanceHeldBack => "maintenance is held back",
            Self::Full => "full",
        }
    }
}

impl Problem {
    /// What ends the problem, for a person to read.
    fn cure(&self) -> &'static str {
        let is_damage = self.cause.as_ref().is_some_and(is_damage);
        let lacks_space = self.cause.as_ref().is_some_and(Error::is_out_of_space);
        match self.kind {
            ProblemKind::Closed => "open the engine again",
            ProblemKind::ReadOnly => "open the engine for writing",
            ProblemKind::ShardFailed => "close the engine and open it again",
            ProblemKind::Deleted => "create the topic again, and take new handles",
            _ if self.group.is_some() => {
                "have that group read and commit, or take it out of retention.groups"
            }
            ProblemKind::MaintenanceHeldBack => {
                "correct the clock, or drop the old records with truncate_before"
            }
            ProblemKind::Full => {
                "have any retention.groups commit, lower the retention, or raise partition.max.bytes"
            }
            _ if is_damage => "close the engine, then restore the partition or repair it",
            ProblemKind::Fenced if lacks_space => "free some space, then reopen the engine",
            ProblemKind::Fenced => "check the disk, then reopen the engine",
            ProblemKind::Unrecovered => {
                "mend the cause or repair the partition, then reopen the engine"
            }
            _ if lacks_space => {
                "free some space: delete a topic, truncate one, or lower its retention"
            }
            ProblemKind::OutOfSpace
            | ProblemKind::WritesFailing
            | ProblemKind::MaintenanceFailing => "mend the cause; the engine tries again by itself",
        }
    }
}

fn is_damage(error: &Error) -> bool {
    match error {
        Error::Fenced { cause, .. } => is_damage(cause),
        other => matches!(other, Error::Corrupt { .. } | Error::MissingOffsets { .. }),
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.partition {
            Some((topic, number)) => write!(f, "{topic}-{number}: {}", self.kind.describe()),
            None => write!(f, "the engine: {}", self.kind.describe()),
        }?;
        match (&self.group, self.kind) {
            (Some(group), ProblemKind::Full) => {
                write!(f, ", with retention held back by group {group:?}")
            }
            (Some(group), _) => write!(f, " by group {group:?}"),
            (None, ProblemKind::MaintenanceHeldBack) => write!(f, " by files dated in the future"),
            (None, _) => Ok(()),
        }?;
        if let Some(cause) = self.cause.as_ref().filter(|_| self.kind != ProblemKind::Full) {
            write!(f, " ({cause})")?;
        }
        write!(f, "; {}", self.cure())
    }
}
