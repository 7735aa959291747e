//! Keeps members and committed offsets in step with each other, and with the topics.

use std::sync::Arc;

use futures_util::future::join_all;

use super::membership::{Lease, Members};
use super::offsets::{CommittedOffsets, OffsetStore};
use crate::config::TopicConfig;
use crate::error::{Error, Result};
use crate::format::names::OFFSETS_TOPIC;
use crate::io::Disk;
use crate::partition::read::{Bookmark, Cursor};
use crate::sync::unpoisoned;
use crate::topics::{TopicListener, Topics};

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

    /// A cursor at the lease's committed offset, if it has one.
    pub async fn resume(&self, lease: &Lease, skips_deleted: bool) -> Result<Option<Cursor>> {
        let Ok(key) = lease.key() else { return Ok(None) };
        // The offsets stay locked until the cursor exists, so that no truncation can come between.
        let offsets = self.offsets().await?;
        let Some(offset) = offsets.all().get(&key).map(|it| it.offset) else { return Ok(None) };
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
            wanted.iter().map(|(lease, position)| lease.log.queue.sync_below(position.offset));
        let syncs = join_all(syncs).await;
        let offsets = self.offsets_for_commit(disk).await?;
        let (mut outcome, mut changes, mut accepted) = (Ok(()), Vec::new(), Vec::new());
        for ((lease, position), synced) in wanted.into_iter().zip(syncs) {
            match lease.check().and(position.check(&lease.log)).and(synced).and(lease.key()) {
                Ok(key) => {
                    changes.push((key, Some(position.offset.into())));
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
    fn topics_changed(&self) {
        self.members.rebalance_all();
    }

    async fn forget_topic(&self, name: &str) -> Result<()> {
        self.offsets().await?.amend(|key, _| (key.topic == name).then_some(None)).await
    }
}
