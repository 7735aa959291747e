//! A consumer's settings.

use std::time::Duration;

use crate::partition::read::{Isolation, ReadOptions, Seek};

/// How a group shares out partitions: Kafka's `partition.assignment.strategy`. Members are in the
/// order in which they joined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Assignor {
    /// Each topic is cut into runs, one for each subscriber, and the first runs are the longer. So
    /// topics of one size have their partitions of one number in one member.
    #[default]
    Range,
    /// The partitions of all topics are dealt out in turn.
    RoundRobin,
    /// Evenly, moving as few partitions as that allows.
    Sticky,
}

/// How a [`Consumer`](crate::Consumer) works.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerConfig {
    pub(crate) group: Option<String>,
    pub(crate) assignor: Assignor,
    pub(crate) start: Seek,
    pub(crate) commit_interval: Option<Duration>,
    pub(crate) read_options: ReadOptions,
}

impl Default for ConsumerConfig {
    fn default() -> Self {
        Self {
            group: None,
            assignor: Assignor::Range,
            start: Seek::Earliest,
            commit_interval: None,
            read_options: ReadOptions::default(),
        }
    }
}

impl ConsumerConfig {
    /// `group.id`: the group that it shares partitions and committed offsets with. By default it
    /// has none, reads every partition, and cannot commit.
    pub fn group(self, name: &str) -> Self {
        Self { group: Some(name.into()), ..self }
    }

    /// `partition.assignment.strategy`. The default is [`Assignor::Range`].
    pub fn assignor(self, assignor: Assignor) -> Self {
        Self { assignor, ..self }
    }

    /// Where it starts in a partition that has no committed offset. The default is
    /// [`Seek::Earliest`]. Kafka's is `Latest`, which is looked up on joining, or at the next poll
    /// for a partition gained later. So it misses records if a partition is added, or changes hands
    /// before its first commit.
    pub fn start(self, start: Seek) -> Self {
        Self { start, ..self }
    }

    /// `auto.commit.interval.ms`: has the consumer commit by itself, this long after it is first given
    /// records that it has not committed. It does so only within a later poll, which takes all that it
    /// was given before to be dealt with. Call [`commit`](crate::Consumer::commit) before dropping it.
    /// By default it commits only when told to.
    pub fn commit_interval(self, interval: Duration) -> Self {
        Self { commit_interval: Some(interval), ..self }
    }

    /// Whether it skips ahead when records that it has not read are deleted. By default it fails
    /// instead, until it seeks.
    pub fn skip_deleted(self, skips_deleted: bool) -> Self {
        Self { read_options: ReadOptions { skips_deleted, ..self.read_options }, ..self }
    }

    /// `isolation.level`. The default is [`Isolation::Uncommitted`].
    pub fn isolation(self, isolation: Isolation) -> Self {
        Self { read_options: ReadOptions { isolation, ..self.read_options }, ..self }
    }
}
