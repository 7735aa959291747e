//! A consumer group, seen from outside.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::Engine;
use crate::error::{Error, Result};
use crate::format::commit::{CommitKey, CommitValue};
use crate::format::names::LONGEST_GROUP_NAME;
use crate::groups::Position;
use crate::partition::log::Log;
use crate::partition::read::{Cursor, refresh_end};
use crate::units::Offset;

const LONGEST_METADATA: usize = 4096;

/// Where a group goes on in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Commit {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub partition: u32,
    /// The offset of the next record to read.
    pub offset: u64,
    /// Up to 4,096 bytes that mean something only to the application. A
    /// [`Consumer`](crate::Consumer) commits none.
    pub metadata: String,
}

impl Commit {
    /// A commit with no metadata.
    pub fn new(topic: impl Into<String>, partition: u32, offset: u64) -> Self {
        Self { topic: topic.into(), partition, offset, metadata: String::new() }
    }
}

/// How far a consumer or a group is behind in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Lag {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub partition: u32,
    /// Where reading goes on: a consumer's position, or a group's committed offset.
    pub offset: u64,
    /// The offset after the partition's last record.
    pub end_offset: u64,
    /// The offset of the partition's first record. It is above `offset` if records were deleted before
    /// they were read.
    pub start_offset: u64,
}

impl Lag {
    pub(super) async fn of(topic: &str, partition: u32, log: &Log, offset: Offset) -> Result<Self> {
        refresh_end(log).await?;
        log.health().check_readable()?;
        let Range { start: start_offset, end: end_offset } = Offset::plain(log.offsets());
        Ok(Self { topic: topic.into(), partition, offset: offset.get(), end_offset, start_offset })
    }

    /// The offsets that are still to be read. Where compaction has been, there are fewer records than
    /// that.
    pub fn behind(&self) -> u64 {
        self.end_offset.saturating_sub(self.offset.max(self.start_offset))
    }

    /// The offsets that retention, or [`truncate_before`](crate::Partition::truncate_before), deleted
    /// before they were read.
    pub fn lost(&self) -> u64 {
        self.start_offset.saturating_sub(self.offset)
    }
}

/// A consumer group's committed offsets, which stay until they are deleted. Clones are cheap.
#[derive(Clone)]
pub struct Group {
    pub(super) engine: Engine,
    name: Arc<str>,
}

impl Group {
    pub(super) fn named(engine: &Engine, name: &str) -> Result<Self> {
        if !(1..=LONGEST_GROUP_NAME).contains(&name.len()) {
            return Err(Error::invalid_setting(
                "group.id",
                name,
                format!("1 to {LONGEST_GROUP_NAME} bytes"),
            ));
        }
        Ok(Self { engine: engine.clone(), name: name.into() })
    }

    pub(super) async fn all(engine: &Engine) -> Result<Vec<Self>> {
        let names = engine.core().on_control_shard(async |_, core| {
            let mut names = core.groups.members.names();
            let offsets = core.groups.offsets().await?;
            offsets.check_whole()?;
            names.extend(offsets.including_doubtful().map(|(key, _)| key.group.clone()));
            Ok(names)
        });
        names.await?.iter().map(|name| Self::named(engine, name)).collect()
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many of this engine's consumers are in it.
    pub fn member_count(&self) -> usize {
        self.engine.core().groups.members.member_count(&self.name)
    }

    /// What it has committed, by topic and partition.
    ///
    /// # Errors
    /// Whatever keeps the committed offsets from being read.
    ///
    /// # Cancellation
    /// Dropping the future changes nothing.
    pub async fn committed(&self) -> Result<Vec<Commit>> {
        let name = Arc::clone(&self.name);
        let commits = self
            .engine
            .core()
            .on_control_shard(async move |_, core| core.groups.committed(&name).await);
        let commit = |(key, value): (CommitKey, CommitValue)| Commit {
            metadata: value.metadata,
            ..Commit::new(key.topic, key.partition, value.offset.get())
        };
        Ok(commits.await?.into_iter().map(commit).collect())
    }

    /// How far the group is behind, by topic and partition. A partition that a member has, and that has
    /// no commit yet, counts from its start.
    ///
    /// # Errors
    /// Whatever keeps the offsets, or one of their partitions, from being read.
    ///
    /// # Cancellation
    /// Dropping the future changes nothing.
    pub async fn lag(&self) -> Result<Vec<Lag>> {
        let mut lags = Vec::new();
        let mut offsets = BTreeMap::new();
        for lease in self.engine.core().groups.members.leases_of(&self.name) {
            offsets.insert((lease.topic.name.clone(), lease.partition), lease.log.offsets().start);
        }
        for Commit { topic, partition, offset, .. } in self.committed().await? {
            offsets.insert((topic, partition), Offset(offset));
        }
        for ((topic, partition), offset) in offsets {
            if let Ok(log) = self.log(&topic, partition) {
                match Lag::of(&topic, partition, &log, offset).await {
                    // The topic has been deleted meanwhile, and its commits go with it.
                    Err(Error::UnknownTopic { .. }) => {}
                    lag => lags.push(lag?),
                }
            }
        }
        Ok(lags)
    }

    fn log(&self, topic: &str, partition: u32) -> Result<Arc<Log>> {
        Ok(Arc::clone(self.engine.topic(topic)?.partition(partition)?.log()))
    }

    /// Durably sets where the group goes on, once the records below those offsets are durable too.
    /// It is for resetting a group, and for readers that are not [`Consumer`](crate::Consumer)s.
    ///
    /// An offset may be below its partition's start. Unlike a consumer, it cannot tell whether the
    /// log has been truncated and has grown again since the records were read.
    ///
    /// # Errors
    /// Nothing is committed after [`Error::GroupInUse`] (it has members), [`Error::UnknownTopic`],
    /// [`Error::UnknownPartition`], [`Error::OffsetOutOfRange`] (above the end),
    /// [`Error::Truncated`] or [`Error::InvalidSetting`] (too much metadata). After any other error
    /// some may have been.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn commit(&self, commits: &[Commit]) -> Result<()> {
        self.engine.core().topics.dir.check_writable()?;
        if commits.is_empty() {
            return Ok(());
        }
        let positions = commits.iter().map(|commit| self.position(commit.clone()));
        let (positions, name) = (positions.collect::<Result<Vec<_>>>()?, Arc::clone(&self.name));
        let committed = self.engine.core().on_control_shard(async move |disk, core| {
            try_join_all(positions.iter().map(|it| it.log.queue.sync_before(it.bookmark.offset)))
                .await?;
            let offsets = core.groups.offsets_for_commit(disk).await?;
            core.groups.members.check_unused(&name)?;
            positions.iter().try_for_each(|it| it.bookmark.check(&it.log))?;
            let stamped =
                positions.into_iter().map(|Position { key, log, offset, metadata, .. }| {
                    (key, Some(CommitValue { offset, metadata, stamp: log.stamp() }))
                });
            offsets.store_and_release(&Vec::from_iter(stamped)).await
        });
        committed.await
    }

    /// Checks `commit` against its partition as that is now.
    pub(super) fn position(&self, commit: Commit) -> Result<Position> {
        let Commit { topic, partition, offset, metadata } = commit;
        if metadata.len() > LONGEST_METADATA {
            let (given, expected) =
                (format!("{} bytes", metadata.len()), format!("at most {LONGEST_METADATA} bytes"));
            return Err(Error::invalid_setting("metadata", given, expected));
        }
        let (log, offset) = (self.log(&topic, partition)?, Offset(offset));
        // Retention may have overtaken the reader.
        let bookmark = Cursor::at(&log, |start, _| offset.max(start))?.position;
        let key = CommitKey { group: self.name().into(), topic, partition };
        Ok(Position { key, log, offset, metadata, bookmark, lease: None })
    }

    /// Durably forgets its committed offsets.
    ///
    /// # Errors
    /// [`Error::GroupInUse`] while it has members, or whatever keeps the change from being stored.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn delete(&self) -> Result<()> {
        self.forget(|_| true).await
    }

    /// Like [`delete`](Self::delete), for one topic's offsets alone.
    ///
    /// # Errors
    /// As for `delete`.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn delete_offsets(&self, topic: &str) -> Result<()> {
        let topic = topic.to_owned();
        self.forget(move |key| key.topic == topic).await
    }

    /// Like [`delete`](Self::delete), for these partitions of these topics alone.
    ///
    /// # Errors
    /// As for `delete`.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn delete_partition_offsets(&self, partitions: &[(&str, u32)]) -> Result<()> {
        let doomed =
            BTreeSet::from_iter(partitions.iter().map(|&(topic, it)| (topic.to_owned(), it)));
        self.forget(move |key| doomed.contains(&(key.topic.clone(), key.partition))).await
    }

    async fn forget(&self, is_doomed: impl Fn(&CommitKey) -> bool + Send + 'static) -> Result<()> {
        let name = Arc::clone(&self.name);
        let deleted = self.engine.core().on_control_shard(async move |_, core| {
            core.topics.dir.check_writable()?;
            let mut offsets = core.groups.offsets().await?;
            core.groups.members.check_unused(&name)?;
            offsets.check_whole()?;
            offsets.remove(|key| *key.group == *name && is_doomed(key)).await
        });
        deleted.await
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("name", &self.name).finish_non_exhaustive()
    }
}
