//! A topic's handle.

use std::fmt;
use std::sync::Arc;

use super::catalog::OpenTopic;
use super::producer::{Route, append_once};
use super::{Appended, Engine, Partition, Producer, TopicConfig};
use crate::error::Result;
use crate::format::record::Record;
use crate::io::Host;
use crate::partition::Append;

/// A named set of partitions. Clones are cheap and share it.
#[derive(Clone)]
pub struct Topic {
    #[expect(dead_code, reason = "held so that the engine stays open")]
    pub(super) engine: Engine,
    pub(super) open: Arc<OpenTopic>,
}

impl Topic {
    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.open.name
    }

    /// The topic's settings.
    pub fn config(&self) -> TopicConfig {
        self.open.config.clone()
    }

    /// The number of partitions, which are numbered from 0.
    pub fn partition_count(&self) -> u32 {
        self.open.config.partitions
    }

    /// One partition.
    ///
    /// # Errors
    /// [`Error::UnknownPartition`](crate::Error::UnknownPartition).
    pub fn partition(&self, index: u32) -> Result<Partition> {
        Ok(Partition { topic: self.clone(), slot: self.open.slot_of(index)? })
    }

    /// The partitions, in order. A directory from a Kafka broker may hold only some.
    pub fn partitions(&self) -> Vec<Partition> {
        (0..self.open.partitions.len())
            .map(|slot| Partition { topic: self.clone(), slot })
            .collect()
    }

    /// Appends a record, and resolves once it is synced.
    ///
    /// A key goes to the partition that Kafka's Java producer would choose. Keyless records stay on
    /// one partition for about 16 KiB, then move to the next. Concurrent calls share syncs; to have
    /// many appends in flight from one task, use a [`Producer`].
    ///
    /// If the future is dropped, the record may still be stored.
    ///
    /// # Errors
    /// As for [`Producer::send`] and [`Ack`](crate::Ack).
    pub async fn append(&self, record: Record<'_>) -> Result<Appended> {
        let append = Append::single(&record, self.host())?;
        let slot = Route::choose(&self.open, &self.open.sticky, [record.key], append.len)?;
        append_once(&self.open, slot, &append).await
    }

    /// A producer that chooses partitions as [`append`](Self::append) does.
    pub fn producer(&self) -> Producer {
        Producer::new(self.clone(), Route::Chosen(self.open.sticky.fork()))
    }

    /// Resolves once everything admitted to any partition so far is synced.
    ///
    /// # Errors
    /// Whatever kept one of those records from being synced. An earlier failure is reported here,
    /// once, unless the [`Ack`](crate::Ack) of every append that it failed has reported it.
    pub async fn flush(&self) -> Result<()> {
        flush_all(self.open.partitions.iter().map(|(_, log)| log.flush(None)).collect()).await
    }

    #[inline]
    pub(super) fn host(&self) -> &dyn Host {
        &*self.open.partitions[0].1.resources.host
    }
}

/// Waits for every one of some flushes, which have all started, and gives the first error.
pub(super) async fn flush_all(flushes: Vec<impl Future<Output = Result<()>>>) -> Result<()> {
    let mut result = Ok(());
    for flush in flushes {
        result = result.and(flush.await);
    }
    result
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topic").field("name", &self.open.name).finish_non_exhaustive()
    }
}
