//! Keeps members and committed offsets in step with each other, and with the topics.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::{LocalBoxFuture, join_all};

use super::membership::{Lease, Members};
use super::offsets::{CommittedOffsets, OffsetStore, offsets_log};
use super::validity;
use crate::config::TopicConfig;
use crate::error::{Error, Result};
use crate::format::commit::{CommitKey, CommitValue};
use crate::format::names::{self, OFFSETS_TOPIC};
use crate::io::Disk;
use crate::partition::events::RecoveryEvent;
use crate::partition::log::Log;
use crate::partition::maintenance::CommitSource;
use crate::partition::read::{Bookmark, Cursor};
use crate::sync::unpoisoned;
use crate::topics::{TopicListener, Topics};
use crate::units::Offset;

pub(crate) struct Groups {
    topics: Arc<Topics>,
    pub members: Arc<Members>,
    offsets: OffsetStore,
}

impl Groups {
    pub fn new(topics: &Arc<Topics>) -> Self {
        Self {
            topics: Arc::clone(topics),
            members: Members::new(topics),
            offsets: OffsetStore::default(),
        }
    }

    /// Holds every commit to its log, before the engine takes any append. Gives what there is to report.
    pub async fn open(&self, disk: &Disk) -> Vec<RecoveryEvent> {
        let mut events = Vec::new();
        let checked = match self.topics.dir.is_read_only {
            true => self.report_stale_commits(&mut events).await,
            false => self.renew_commits(disk, &mut events).await,
        };
        let log = self.topics.catalog.get(OFFSETS_TOPIC).map(|it| it.layout.load_full());
        // Recovery has already reported a partition that cannot be read.
        let is_reported = log.is_some_and(|it| it.logs().any(|log| !log.health().is_readable()));
        if let Some(cause) = checked.err().filter(|_| !is_reported) {
            let dir = names::partition_dir(&self.topics.dir.path, OFFSETS_TOPIC, 0);
            events.push(RecoveryEvent::impaired(&dir, &cause));
        }
        events
    }

    async fn renew_commits(&self, disk: &Disk, events: &mut Vec<RecoveryEvent>) -> Result<()> {
        let (catalog, offsets) = (&self.topics.catalog, self.offsets().await);
        validity::identify_partitions(disk, catalog, offsets.as_ref().ok()).await;
        if !offsets.as_ref().is_ok_and(|offsets| offsets.check_whole().is_ok()) {
            validity::guard_against_unread_commits(disk, catalog).await;
        }
        let mut offsets = offsets?;
        validity::renew_all(disk, catalog, &mut offsets, events).await.and(offsets.check_whole())
    }

    async fn report_stale_commits(&self, events: &mut Vec<RecoveryEvent>) -> Result<()> {
        let (offsets, mut stale) = (self.offsets().await?, Vec::new());
        for (key, commit) in offsets.including_doubtful() {
            let valid = validity::current(&self.topics.catalog, key, commit).await.offset;
            stale.extend((valid != commit.offset).then(|| (key.clone(), commit.clone(), valid)));
        }
        offsets.check_whole()?;
        drop(offsets);
        // A live writer may have lowered the commit and truncated the log since the commits were read.
        if !stale.is_empty() {
            let offsets = self.offsets().await?;
            stale.retain(|(key, commit, _)| offsets.get(key).is_ok_and(|now| now == Some(commit)));
        }
        events.extend(
            stale.iter().map(|(key, old, valid)| validity::lowering(key, old.offset, *valid)),
        );
        Ok(())
    }

    /// A group's commits, each as far as it holds for its log.
    pub async fn committed(&self, group: &str) -> Result<Vec<(CommitKey, CommitValue)>> {
        let mut commits = self.offsets().await?.of_group(group)?;
        for (key, commit) in &mut commits {
            *commit = validity::current(&self.topics.catalog, key, commit).await;
        }
        Ok(commits)
    }

    /// Lowers the partition's commits to `end`, ahead of a truncation. The caller keeps them locked
    /// until that is done, so that no commit can come between.
    pub async fn lower_commits(
        &self,
        (topic, partition): (&str, u32),
        log: &Log,
        end: Offset,
    ) -> Result<CommittedOffsets<'_>> {
        let mut offsets = self.offsets().await?;
        let settled = offsets.settle().await;
        let (mut changes, mut needs_storing) = (Vec::new(), false);
        let is_ours = |key: &CommitKey| key.topic == topic && key.partition == partition;
        for (key, old) in offsets.including_doubtful().filter(|(key, _)| is_ours(key)) {
            let (new, is_certain) = (validity::renewed(old, log, end), offsets.get(key));
            // The truncation's new epoch lowers a stamped commit, whether or not it is stored anew.
            if old.stamp.is_none() && old.offset > end {
                is_certain.clone()?;
                needs_storing = true;
            }
            changes.extend((new != *old && is_certain.is_ok()).then(|| (key.clone(), Some(new))));
        }
        match settled.and(offsets.store(&changes).await) {
            Err(error) if needs_storing => return Err(error),
            Err(error) => tracing::warn!(%error, "commits are lowered only as they are read"),
            Ok(()) => {}
        }
        Ok(offsets)
    }

    pub async fn offsets(&self) -> Result<CommittedOffsets<'_>> {
        self.offsets.lock(&self.topics.catalog).await
    }

    /// Like `offsets`, but first creates the topic that holds them if need be.
    pub async fn offsets_for_commit(&self, disk: &Disk) -> Result<CommittedOffsets<'_>> {
        self.topics.dir.check_writable()?;
        if self.topics.catalog.get(OFFSETS_TOPIC).is_none() {
            match self.topics.create(disk, OFFSETS_TOPIC, TopicConfig::for_offsets(), self).await {
                Ok(_) | Err(Error::TopicExists { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        self.offsets().await
    }

    /// The log that holds the commits, once there is one.
    pub fn log(&self) -> Option<Arc<Log>> {
        offsets_log(&self.topics.catalog)
    }

    pub(super) fn expect_atomic_commits(&self) {
        self.offsets.has_atomic_commits.store(true, Ordering::SeqCst);
    }

    /// A cursor at the lease's committed offset, if it has one.
    pub async fn resume(&self, lease: &Lease, skips_deleted: bool) -> Result<Option<Cursor>> {
        let Ok(key) = lease.key() else { return Ok(None) };
        // The last holder may have an atomic append in flight, whose work must not be done again. If
        // that ends in doubt the commits are fenced, and so the work cannot be committed twice.
        if let Some(log) =
            self.log().filter(|_| self.offsets.has_atomic_commits.load(Ordering::SeqCst))
        {
            let _stored_or_failed = log.queue.sync_admitted().await;
        }
        // The offsets stay locked until the cursor exists, so that no truncation can come between.
        let offsets = self.offsets().await?;
        let Some(commit) = offsets.get(&key)? else { return Ok(None) };
        let offset = validity::valid_offset(commit, &lease.log);
        let cursor =
            Cursor::at(
                &lease.log,
                |start, _| if skips_deleted { offset.max(start) } else { offset },
            )?;
        *unpoisoned(lease.committed.lock()) =
            Some(cursor.position).filter(|at| at.offset == offset);
        Ok(Some(cursor))
    }

    /// Commits every position that may be committed, and then fails if any might not.
    pub async fn commit(&self, disk: &Disk, wanted: Vec<(Arc<Lease>, Bookmark)>) -> Result<()> {
        // A commit that outlived its records would skip the records that take their offsets.
        let syncs =
            wanted.iter().map(|(lease, position)| lease.log.queue.sync_before(position.offset));
        let syncs = join_all(syncs).await;
        let offsets = self.offsets_for_commit(disk).await?;
        let (mut outcome, mut changes, mut accepted) = (Ok(()), Vec::new(), Vec::new());
        for ((lease, position), synced) in wanted.into_iter().zip(syncs) {
            match lease.check().and(position.check(&lease.log)).and(synced).and(lease.key()) {
                Ok(key) => {
                    let (offset, stamp) = (position.offset, lease.log.stamp());
                    changes
                        .push((key, Some(CommitValue { offset, metadata: String::new(), stamp })));
                    accepted.push((lease, position));
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        offsets.store_and_release(&changes).await?;
        for (lease, position) in accepted {
            *unpoisoned(lease.committed.lock()) = Some(position);
        }
        outcome
    }
}

impl TopicListener for Groups {
    fn topic_changed(&self, name: &str) {
        self.members.rebalance_readers_of(name);
    }

    async fn forget_topic(&self, name: &str) -> Result<()> {
        self.offsets().await?.remove(|key| key.topic == name).await
    }
}

impl CommitSource for Groups {
    fn committed<'a>(
        &'a self,
        log: &'a Log,
        groups: &'a [String],
    ) -> LocalBoxFuture<'a, Result<Vec<Offset>>> {
        Box::pin(async move {
            let (topic, partition) = names::parse_partition_dir(log.name()).unwrap_or_default();
            let offsets = self.offsets().await?;
            let offset_of = |group: &String| {
                let key = CommitKey { group: group.clone(), topic: topic.into(), partition };
                let commit = offsets.get(&key)?;
                Ok(commit.map_or(Offset::ZERO, |commit| validity::valid_offset(commit, log)))
            };
            groups.iter().map(offset_of).collect()
        })
    }
}
