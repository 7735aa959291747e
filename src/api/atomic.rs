//! Appends to several partitions, with consumers' commits, that are stored all or not at all.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::{Appended, Commit, Delivery, Engine, Group, Partition};
use crate::error::{Error, Result};
use crate::format::codec::Compression;
use crate::format::record::Record;
use crate::groups::Position;
use crate::partition::log::Log;
use crate::partition::queue::Append;
use crate::partition::write::{AtomicGroup, Placed};
use crate::runtime::Core;
use crate::units::Offset;

/// Records for any partitions of any topics, and offsets to commit with them. Whatever happens, a
/// crash included, [`Engine::append_atomic`] stores all of it or none.
///
/// ```
/// # use uringlog::{AtomicAppend, Engine, EngineConfig, Record, TopicConfig, Wait};
/// # let dir = tempfile::tempdir().unwrap();
/// # let engine = Engine::open(dir.path(), EngineConfig::default())?;
/// # let first = |name| engine.create_topic(name, TopicConfig::default()).wait()?.partition(0);
/// # let (orders, ledger) = (first("orders")?, first("ledger")?);
/// let mut sale = AtomicAppend::new();
/// sale.append(&orders, Record::new("paid").key("order-17"));
/// sale.append(&ledger, Record::new("+40.00")).expect_offset(&ledger, 0);
/// let stored = engine.append_atomic(&sale).wait()?;
/// assert_eq!((stored[0].offset, stored[1].offset), (0, 0));
/// # Ok::<(), uringlog::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct AtomicAppend<'a> {
    parts: Vec<Part<'a>>,
    /// The index in `parts` of each partition, by the address of its log.
    indexes: BTreeMap<usize, usize>,
    deliveries: Vec<Delivery>,
    commits: Vec<(Group, Commit)>,
}

#[derive(Clone)]
struct Part<'a> {
    partition: Partition,
    records: Vec<Record<'a>>,
    expected_offset: Option<Offset>,
}

impl<'a> AtomicAppend<'a> {
    /// One that has nothing in it yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn part(&mut self, partition: &Partition) -> &mut Part<'a> {
        let index = self.indexes.entry(Arc::as_ptr(partition.log()).addr()).or_insert_with(|| {
            let partition = partition.clone();
            self.parts.push(Part { partition, records: Vec::new(), expected_offset: None });
            self.parts.len() - 1
        });
        &mut self.parts[*index]
    }

    /// Adds a record. Those for one partition make one batch, in the order given.
    pub fn append(&mut self, partition: &Partition, record: Record<'a>) -> &mut Self {
        self.part(partition).records.push(record);
        self
    }

    /// Stores nothing unless this partition's first record gets `offset`. The partition must be given
    /// a record too.
    pub fn expect_offset(&mut self, partition: &Partition, offset: u64) -> &mut Self {
        self.part(partition).expected_offset = Some(Offset(offset));
        self
    }

    /// Commits the delivery, **and all before it** in its partition, for its consumer's group. Records
    /// that were made from a delivery and are stored with its commit are made exactly once.
    ///
    /// Only one such append may be in flight for a partition. A second is refused.
    ///
    /// If the append fails, the consumer has still moved on. Send the same append again, or else drop
    /// the consumer: a new one starts from the last commit.
    pub fn commit_delivery(&mut self, delivery: &Delivery) -> &mut Self {
        self.deliveries.push(delivery.clone());
        self
    }

    /// Sets where a group that has no members goes on, as [`Group::commit`] does.
    pub fn commit_offset(&mut self, group: &Group, commit: Commit) -> &mut Self {
        self.commits.push((group.clone(), commit));
        self
    }

    /// The last commit for each group and partition.
    fn positions(&self, core: &Arc<Core>) -> Result<Vec<Position>> {
        let delivered =
            self.deliveries.iter().map(|Delivery { lease, end, core: theirs, .. }| {
                check_same_engine(core, theirs)?;
                let (key, log, lease) =
                    (lease.key()?, Arc::clone(&lease.log), Some(Arc::clone(lease)));
                let (offset, metadata) = (end.offset, String::new());
                Ok(Position { key, log, offset, metadata, bookmark: *end, lease })
            });
        let given = self.commits.iter().map(|(group, commit)| {
            check_same_engine(core, group.engine.core())?;
            group.position(commit.clone())
        });
        let by_key = delivered.chain(given).map(|it| it.map(|it| (it.key.clone(), it)));
        Ok(by_key.collect::<Result<BTreeMap<_, _>>>()?.into_values().collect())
    }

    pub(super) async fn store(&self, engine: &Engine) -> Result<Vec<Appended>> {
        let (core, shard) = (engine.core(), &engine.core().shards[0]);
        core.control.process.check()?;
        core.topics.dir.check_writable()?;
        let (positions, encoded_commits, commits);
        let mut appends = Vec::with_capacity(self.parts.len() + 1);
        for Part { partition, records, expected_offset } in &self.parts {
            check_same_engine(core, partition.topic().engine.core())?;
            if records.is_empty() {
                let name = partition.log().name();
                return Err(Error::invalid_record(format!(
                    "{name} has an expected offset, and so needs a record"
                )));
            }
            let mut append = Append::records(records, &*shard.host)?;
            append.conform(
                &partition.topic().open.layout.load().config.log,
                Compression::None,
                &*shard.host,
            )?;
            append.expected_offset = *expected_offset;
            appends.push((partition.log(), append));
        }
        positions = self.positions(core)?;
        let (offsets_log, mut condition) = (Self::offsets_log(core, &positions).await?, None);
        if let Some(log) = &offsets_log {
            let holds;
            (encoded_commits, holds) = core.groups.prepare_atomic(&positions).await?;
            commits =
                Vec::from_iter(encoded_commits.iter().map(|[key, it]| Record::new(it).key(key)));
            appends.push((log, Append::records(&commits, &*shard.host)?));
            condition = Some(holds);
        }
        if appends.is_empty() {
            return Ok(Vec::new());
        }
        let placed = AtomicGroup::new(shard, &appends, condition).await?.store().await;
        positions.iter().for_each(|it| it.finish(placed.is_ok()));
        let appended = |(part, Placed { offset, timestamp }): (&Part<'_>, Placed)| {
            let (partition, count) = (part.partition.index(), part.records.len() as u32);
            Appended { partition, offset: offset.get(), count, timestamp }
        };
        Ok(self.parts.iter().zip(placed?).map(appended).collect())
    }

    /// The log that holds the commits, which is created if need be. `None` if there are no `positions`.
    async fn offsets_log(core: &Arc<Core>, positions: &[Position]) -> Result<Option<Arc<Log>>> {
        if positions.is_empty() {
            return Ok(None);
        }
        if core.groups.log().is_none() {
            core.on_control_shard(async |disk, core| {
                core.groups.offsets_for_commit(disk).await.map(drop)
            })
            .await?;
        }
        core.groups.log().ok_or(Error::Closed).map(Some)
    }
}

fn check_same_engine(ours: &Arc<Core>, theirs: &Arc<Core>) -> Result<()> {
    let reason = "all of an atomic append must belong to the engine that stores it";
    if Arc::ptr_eq(ours, theirs) { Ok(()) } else { Err(Error::invalid_record(reason)) }
}

impl fmt::Debug for AtomicAppend<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AtomicAppend")
            .field("partitions", &Vec::from_iter(self.parts.iter().map(|it| &it.partition)))
            .field("commits", &(self.deliveries.len() + self.commits.len()))
            .finish()
    }
}
