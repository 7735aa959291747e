//! A consumer group, seen from outside.

use std::fmt;
use std::sync::Arc;

use super::{Engine, Partition, Seek};
use crate::error::{Error, Result};
use crate::format::commit::CommitKey;
use crate::partition::Log;

const LONGEST_NAME: usize = 255;

/// How far a consumer or a group is behind in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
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
}

impl Lag {
    pub(super) async fn of(
        topic: &str,
        partition: u32,
        log: &Arc<Log>,
        offset: u64,
    ) -> Result<Self> {
        log.refresh().await?;
        log.check_readable()?;
        Ok(Self { topic: topic.into(), partition, offset, end_offset: log.end_offset() })
    }

    /// The offsets between the two. Where compaction has been, there are fewer records than that.
    pub fn behind(&self) -> u64 {
        self.end_offset.saturating_sub(self.offset)
    }
}

/// A consumer group's committed offsets, which stay until they are deleted. Clones are cheap.
#[derive(Clone)]
pub struct Group {
    engine: Engine,
    name: Arc<str>,
}

impl Group {
    pub(super) fn named(engine: &Engine, name: &str) -> Result<Self> {
        if !(1..=LONGEST_NAME).contains(&name.len()) {
            return Err(Error::invalid_setting(
                "group.id",
                name,
                format!("1 to {LONGEST_NAME} bytes"),
            ));
        }
        Ok(Self { engine: engine.clone(), name: name.into() })
    }

    pub(super) async fn all(engine: &Engine) -> Result<Vec<Self>> {
        let names = engine.catalog().on_shard(async |_, catalog| {
            let mut names = catalog.groups.names();
            names.extend(catalog.ledger().await?.committed().keys().map(|key| key.group.clone()));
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
        self.engine.catalog().groups.member_count(&self.name)
    }

    /// Each committed offset, by topic and partition.
    ///
    /// # Errors
    /// Whatever keeps the offsets, or one of their partitions, from being read.
    pub async fn lag(&self) -> Result<Vec<Lag>> {
        let name = Arc::clone(&self.name);
        let lags = self.engine.catalog().on_shard(async move |_, catalog| {
            let (ledger, mut lags) = (catalog.ledger().await?, Vec::new());
            for (key, &offset) in ledger.committed().iter().filter(|(key, _)| *key.group == *name) {
                if let Some(layout) = catalog.get(&key.topic).map(|topic| topic.layout.load_full())
                    && let Ok(slot) = layout.slot_of(key.partition)
                {
                    lags.push(
                        Lag::of(&key.topic, key.partition, &layout.partitions[slot].1, offset)
                            .await?,
                    );
                }
            }
            Ok(lags)
        });
        lags.await
    }

    /// Durably sets where the group goes on in one of this engine's partitions, and gives that
    /// offset. If the future is dropped, it may still go ahead.
    ///
    /// # Errors
    /// [`Error::GroupInUse`] while it has members, or as for [`Reader::seek`](crate::Reader::seek)
    /// and [`Consumer::commit`](crate::Consumer::commit).
    pub async fn reset(&self, partition: &Partition, to: Seek) -> Result<u64> {
        self.engine.catalog().check_writable()?;
        let (topic, partition) = (partition.topic().name().to_owned(), partition.index());
        let log = self.engine.topic(&topic)?.partition(partition)?.log;
        let key = CommitKey { group: self.name().into(), topic, partition };
        let reset = self.engine.catalog().on_shard(async move |disk, catalog| {
            let position = to.cursor(&log).await?.position;
            log.sync_below(position.offset).await?;
            let mut ledger = catalog.open_ledger(disk).await?;
            catalog.groups.check_unused(&key.group)?;
            position.check(&log)?;
            ledger.store(&[(key, Some(position.offset))]).await.map(|()| position.offset)
        });
        reset.await
    }

    /// Durably forgets its committed offsets. If the future is dropped, it may still go ahead.
    ///
    /// # Errors
    /// [`Error::GroupInUse`] while it has members, or whatever keeps the change from being stored.
    pub async fn delete(&self) -> Result<()> {
        let name = Arc::clone(&self.name);
        let deleted = self.engine.catalog().on_shard(async move |_, catalog| {
            catalog.check_writable()?;
            let mut ledger = catalog.ledger().await?;
            catalog.groups.check_unused(&name)?;
            ledger.amend(|key, _| (*key.group == *name).then_some(None)).await
        });
        deleted.await
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("name", &self.name).finish_non_exhaustive()
    }
}
