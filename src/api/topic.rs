//! A topic's handle.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::partitioner::{self, Rule};
use super::producer::{Route, append_once};
use super::{Appended, Engine, Partition, Partitioner, Producer};
use crate::config::TopicConfig;
use crate::error::Result;
use crate::format::identity::TopicId;
use crate::format::record::Record;
use crate::partition::queue::Append;
use crate::tools::export;
use crate::topics::OpenTopic;
use crate::units::Offset;

/// A named set of partitions. Clones are cheap and share it.
#[derive(Clone)]
pub struct Topic {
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
        self.open.layout.load().config.clone()
    }

    /// Replaces the topic's settings, durably and while it is in use. Start from
    /// [`config`](Self::config). A higher partition count adds partitions, which moves most keys
    /// to another.
    ///
    /// # Errors
    /// [`InvalidSetting`](crate::Error::InvalidSetting), as for a lower partition count, changes
    /// nothing. After [`Io`](crate::Error::Io) the next open may find the old settings or the new,
    /// and the call can be repeated.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn reconfigure(&self, config: TopicConfig) -> Result<()> {
        self.alter(|_| Ok(config.clone())).await
    }

    /// Like [`reconfigure`](Self::reconfigure), with the settings that `change` makes of the present
    /// ones. No other change can come between, so two callers who each set one setting keep both.
    ///
    /// `change` is called again if another change gets in first.
    ///
    /// ```
    /// # use uringlog::{Engine, EngineConfig, TopicConfig, Wait};
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let engine = Engine::open(dir.path(), EngineConfig::default())?;
    /// # let orders = engine.create_topic("orders", TopicConfig::default()).wait()?;
    /// orders.alter(|config| config.set("retention.ms", "60000")).wait()?;
    /// # Ok::<(), uringlog::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for `reconfigure`. An error from `change` changes nothing.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn alter(
        &self,
        mut change: impl FnMut(TopicConfig) -> Result<TopicConfig>,
    ) -> Result<()> {
        loop {
            let (topic, old) = (Arc::clone(&self.open), self.config());
            let new = change(old.clone())?;
            let altered = self.engine.core().on_control_shard(async move |disk, core| {
                let alter = async || {
                    core.topics.alter(disk, &topic, &old, new.clone(), &*core.groups).await
                };
                // New partitions would keep the reserve's space, and free none.
                match new.partitions > old.partitions {
                    true => alter().await,
                    false => core.topics.with_reserve(disk, alter).await,
                }
            });
            if altered.await? {
                return Ok(());
            }
        }
    }

    /// A random number that tells it from any other topic of its name. It is stored when the topic is
    /// created, or when a topic from Kafka or release 1 is first opened for writing. `None` only in a
    /// read-only engine, for a topic that has no id stored.
    pub fn id(&self) -> Option<u128> {
        let TopicId([high, low]) = self.open.layout.load().logs().find_map(|log| log.topic_id())?;
        Some(u128::from(high) << 64 | u128::from(low))
    }

    /// The number of partitions, which are numbered from 0.
    pub fn partition_count(&self) -> u32 {
        self.open.layout.load().config.partitions
    }

    /// One partition.
    ///
    /// # Errors
    /// [`Error::UnknownPartition`](crate::Error::UnknownPartition).
    pub fn partition(&self, index: u32) -> Result<Partition> {
        let layout = self.open.layout.load();
        Ok(Partition::new(self.clone(), &layout, layout.slot_of(index)?))
    }

    /// The partitions, in order. A directory from a Kafka broker may hold only some.
    pub fn partitions(&self) -> Vec<Partition> {
        let layout = self.open.layout.load();
        (0..layout.partitions.len())
            .map(|slot| Partition::new(self.clone(), &layout, slot))
            .collect()
    }

    /// Appends a record, and resolves once it is synced.
    ///
    /// A key goes to the partition that Kafka's Java producer would choose. Keyless records stay on
    /// one partition for about 16 KiB, then move to the next. Concurrent calls share syncs; to have
    /// many appends in flight from one task, use a [`Producer`].
    ///
    /// # Errors
    /// As for [`Producer::send`] and [`Ack`](crate::Ack).
    ///
    /// # Cancellation
    /// If the future is dropped, the record may still be stored.
    pub async fn append(&self, record: Record<'_>) -> Result<Appended> {
        let layout = self.open.layout.load_full();
        let append = Append::single(&record, &*layout.host)?;
        let slot = Rule::KeyHash.choose(&layout, &self.open.sticky, &append)?;
        append_once(&layout, slot, append).await
    }

    /// A producer that chooses partitions as [`append`](Self::append) does.
    pub fn producer(&self) -> Producer {
        self.producer_with(Partitioner::key_hash())
    }

    /// A producer that chooses partitions in another way. A send to one that the topic does not
    /// have fails with [`UnknownPartition`](crate::Error::UnknownPartition).
    pub fn producer_with(&self, partitioner: Partitioner) -> Producer {
        Producer::new(self.clone(), Route::Chosen(partitioner.0, self.open.sticky.fork()))
    }

    /// The partition that [`append`](Self::append) chooses for this key, as Kafka would.
    pub fn partition_for_key(&self, key: impl AsRef<[u8]>) -> u32 {
        partitioner::by_key(key.as_ref(), self.partition_count())
    }

    /// Copies these partitions into the log directory of a stopped Kafka broker, and gives the
    /// offsets copied from each. The broker must have created a topic of this name, and stored
    /// nothing in them. Offsets, timestamps, keys and headers stay as they are, and nothing here
    /// changes.
    ///
    /// # Errors
    /// [`CannotExport`](crate::Error::CannotExport) if the broker is running or not ready, or as
    /// for [`Reader::next`](crate::Reader::next). No partition changes until all have been copied.
    /// If [`Io`](crate::Error::Io) comes later than that, create the broker's topic again.
    ///
    /// # Cancellation
    /// If the future is dropped, the work goes on.
    pub async fn export(
        &self,
        partitions: &[u32],
        broker_dir: impl AsRef<Path>,
    ) -> Result<Vec<Range<u64>>> {
        let logs = partitions.iter().map(|&index| Ok(Arc::clone(self.partition(index)?.log())));
        let (logs, broker_dir) =
            (logs.collect::<Result<Vec<_>>>()?, broker_dir.as_ref().to_owned());
        let thread = &self.engine.core().maintenance.thread;
        let runner = Arc::clone(thread);
        let copied = thread.run(async move |disk| export(&disk, &runner, &logs, &broker_dir).await);
        Ok(copied.await?.into_iter().map(Offset::plain).collect())
    }

    /// Resolves once everything admitted to any partition so far is synced.
    ///
    /// # Errors
    /// Whatever kept one of those records from being synced. An earlier failure is reported here,
    /// once, unless the [`Ack`](crate::Ack) of every append that it failed has reported it.
    ///
    /// # Cancellation
    /// If the future is dropped, the sync goes on.
    pub async fn flush(&self) -> Result<()> {
        let flushes = self.open.layout.load().logs().map(|log| log.queue.flush(None)).collect();
        flush_all(flushes).await
    }
}

/// Waits for all the flushes, which have already started, and gives the first error.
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
