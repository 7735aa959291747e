//! A consumer's settings.

use super::{Assignor, Seek};
use crate::partition::{Isolation, Manner};

/// How a [`Consumer`](crate::Consumer) works.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerConfig {
    pub(super) group: Option<String>,
    pub(super) assignor: Assignor,
    pub(super) start: Seek,
    pub(super) manner: Manner,
}

impl Default for ConsumerConfig {
    fn default() -> Self {
        Self {
            group: None,
            assignor: Assignor::Range,
            start: Seek::Earliest,
            manner: Manner::default(),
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

    /// Whether it skips ahead when records that it has not read are deleted. By default it fails
    /// instead, until it seeks.
    pub fn skip_deleted(self, skips_deleted: bool) -> Self {
        Self { manner: Manner { skips_deleted, ..self.manner }, ..self }
    }

    /// `isolation.level`. The default is [`Isolation::Uncommitted`].
    pub fn isolation(self, isolation: Isolation) -> Self {
        Self { manner: Manner { isolation, ..self.manner }, ..self }
    }
}
