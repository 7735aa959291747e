//! What a consumer is given, and committing it.

use std::fmt;
use std::sync::Arc;

use crate::error::Result;
use crate::format::record::RecordRef;
use crate::groups::Lease;
use crate::partition::read::{Batch, Bookmark};
use crate::runtime::Core;

/// A batch that a [`Consumer`](crate::Consumer) was given, and where it is from.
#[derive(Clone)]
pub struct Delivery {
    pub(super) batch: Batch,
    pub(super) end: Bookmark,
    pub(super) lease: Arc<Lease>,
    pub(super) core: Arc<Core>,
}

impl Delivery {
    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.lease.topic.name
    }

    /// The partition's number.
    pub fn partition(&self) -> u32 {
        self.lease.partition
    }

    /// The batch.
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// Its records: at least one.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = RecordRef<'_>> {
        self.batch.records()
    }

    /// Commits this batch **and all before it** in its partition. The last commit stands, even if
    /// it is of an earlier batch, so commit deliveries in order.
    ///
    /// # Errors
    /// As for [`Consumer::commit`](crate::Consumer::commit). It is `NotAssigned` too once the
    /// consumer has been dropped.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn commit(&self) -> Result<()> {
        self.lease.key()?;
        commit(&self.core, vec![(Arc::clone(&self.lease), self.end)]).await
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("batch", &self.batch)
            .finish()
    }
}

pub(super) async fn commit(core: &Arc<Core>, positions: Vec<(Arc<Lease>, Bookmark)>) -> Result<()> {
    if positions.is_empty() {
        return Ok(());
    }
    core.on_control_shard(async move |disk, core| core.groups.commit(disk, positions).await).await
}
