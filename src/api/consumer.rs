//! Reading whole topics, alone or in a group.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use futures_lite::future::or;
use futures_util::{FutureExt, Stream, stream};

use super::commit_timer::CommitTimer;
use super::delivery::commit;
use super::turns::Turns;
use super::{Delivery, Engine, Lag, Partition};
use crate::config::ConsumerConfig;
use crate::error::{Error, Result};
use crate::groups::{Lease, Membership, no_group};
use crate::partition::counters::Tally;
use crate::partition::read::{Batch, Bookmark, Cursor, Seek};
use crate::runtime::Core;
use crate::sync::unpoisoned;

/// Reads the partitions of some topics, each in order and all in turn.
///
/// Delivery is at least once: whoever has a partition next, after a rebalance or a crash, goes on
/// from its last commit. Nothing is committed unless the caller says so, or sets a
/// [`commit_interval`](ConsumerConfig::commit_interval). A member is never timed
/// out, and keeps its partitions until it is dropped or the group rebalances.
///
/// Partitions that have nothing new cost a poll nothing. A read-only engine is not told of appends,
/// so there a poll looks at one such partition, and at all of them before it gives `None`.
///
/// ```
/// # use uringlog::{ConsumerConfig, Engine, EngineConfig, Record, TopicConfig};
/// # #[tokio::main]
/// # async fn main() -> uringlog::Result<()> {
/// # let dir = tempfile::tempdir().unwrap();
/// # let engine = Engine::open(dir.path(), EngineConfig::default())?;
/// # let orders = engine.create_topic("orders", TopicConfig::default()).await?;
/// # orders.append(Record::new("paid")).await?;
/// let config = ConsumerConfig::default().group("billing");
/// let mut consumer = engine.consumer(&["orders"], config).await?;
/// for delivery in consumer.poll_many_or_wait(10_000).await? {
///     for record in delivery.records() {
///         assert_eq!(record.value(), Some(&b"paid"[..]));
///     }
/// }
/// consumer.commit().await?; // one sync for them all
/// # engine.close().await
/// # }
/// ```
pub struct Consumer {
    /// By topic and partition.
    claims: Vec<Claim>,
    turns: Turns,
    /// The claims that may have something to commit.
    unsettled: BTreeSet<usize>,
    /// The claim to try first.
    next: usize,
    /// The last rebalance that `claims` reflect.
    rebalance: u64,
    /// For the next commit to report: a partition was lost with records read and not committed.
    lost: Option<Error>,
    commit_timer: CommitTimer,
    config: ConsumerConfig,
    membership: Membership,
    engine: Engine,
}

struct Claim {
    lease: Arc<Lease>,
    /// Absent until its start has been looked up.
    cursor: Option<Cursor>,
    has_moved: bool,
}

impl Claim {
    fn uncommitted(&self) -> Option<Bookmark> {
        let position = self.cursor.as_ref()?.position;
        (*unpoisoned(self.lease.committed.lock()) != Some(position)).then_some(position)
    }

    /// Whether it has nothing to commit until it next moves.
    fn is_settled(&self) -> bool {
        // A delivery that is still held can lower the commit again.
        self.cursor.is_some() && !self.lease.is_lent() && self.uncommitted().is_none()
    }

    fn is_ahead_of_commit(&self) -> bool {
        let committed = unpoisoned(self.lease.committed.lock()).map(|at| at.offset);
        self.cursor.as_ref().is_some_and(|cursor| Some(cursor.position.offset) != committed)
    }

    async fn cursor(&mut self, core: &Arc<Core>, config: &ConsumerConfig) -> Result<&mut Cursor> {
        let cursor = match self.cursor.take() {
            Some(cursor) => cursor,
            None => Box::pin(self.start(core, config)).await?,
        };
        Ok(self.cursor.insert(cursor))
    }

    async fn start(&self, core: &Arc<Core>, config: &ConsumerConfig) -> Result<Cursor> {
        let (lease, skips) = (Arc::clone(&self.lease), config.read_options.skips_deleted);
        let resumed =
            core.on_control_shard(async move |_, core| core.groups.resume(&lease, skips).await);
        let mut cursor = match resumed.await? {
            Some(cursor) => cursor,
            None => Cursor::seek(&self.lease.log, config.start).await?,
        };
        cursor.options = config.read_options;
        Ok(cursor)
    }
}

impl Consumer {
    pub(super) async fn join(
        engine: &Engine,
        topics: &[impl AsRef<str>],
        config: ConsumerConfig,
    ) -> Result<Self> {
        if let Some(name) = &config.group {
            engine.group(name)?;
            engine.core().topics.dir.check_writable()?;
        } else if config.commit_interval.is_some() {
            return Err(no_group());
        }
        let membership = Membership::join(
            &engine.core().groups.members,
            config.group.as_deref(),
            config.assignor,
            topics,
        )?;
        let mut consumer = Self {
            claims: Vec::new(),
            turns: Turns::new(0),
            unsettled: BTreeSet::new(),
            next: 0,
            rebalance: 0,
            lost: None,
            commit_timer: CommitTimer::Stopped,
            config,
            membership,
            engine: engine.clone(),
        };
        consumer.find_starts().await;
        Ok(consumer)
    }

    /// Looks up each start at once, so that `Latest` means now. A partition that fails is tried again by the next poll.
    async fn find_starts(&mut self) {
        self.follow_rebalance();
        for claim in &mut self.claims {
            let _reported_by_poll = claim.cursor(self.engine.core(), &self.config).await;
        }
    }

    fn follow_rebalance(&mut self) {
        let latest = self.membership.rebalances.get();
        if std::mem::replace(&mut self.rebalance, latest) == latest {
            return;
        }
        let old = self.claims.drain(..).map(|claim| (Arc::as_ptr(&claim.lease), claim));
        let mut old: BTreeMap<_, _> = old.collect();
        let claim = |lease| {
            old.remove(&Arc::as_ptr(&lease)).unwrap_or(Claim {
                lease,
                cursor: None,
                has_moved: false,
            })
        };
        self.claims = self.membership.leases().into_iter().map(claim).collect();
        self.turns = Turns::new(self.claims.len());
        self.unsettled = (0..self.claims.len()).collect();
        let unfinished = old.values().filter(|claim| claim.has_moved && claim.is_ahead_of_commit());
        let first = unfinished.min_by_key(|claim| (&claim.lease.topic.name, claim.lease.partition));
        self.lost = self.lost.take().or(first.and_then(|claim| claim.lease.check().err()));
    }

    /// Replaces the topics that it reads. A topic that is deleted later is passed over until one of
    /// that name is created.
    ///
    /// # Errors
    /// [`Error::UnknownTopic`], which changes nothing.
    ///
    /// # Cancellation
    /// If the future is dropped once polled, the topics are replaced all the same.
    pub async fn subscribe(&mut self, topics: &[impl AsRef<str>]) -> Result<()> {
        self.membership.subscribe(topics)?;
        self.find_starts().await;
        Ok(())
    }

    /// The partitions that it has just now, by topic and number.
    pub fn assignment(&self) -> Vec<Partition> {
        let partition = |lease: Arc<Lease>| {
            self.engine.handle(Arc::clone(&lease.topic)).partition(lease.partition).ok()
        };
        self.membership.leases().into_iter().filter_map(partition).collect()
    }

    /// The next batch of the next partition that has one, or `None` if all are at their ends.
    ///
    /// # Errors
    /// As for [`Reader::next`](crate::Reader::next). The error is one partition's, and the next
    /// call starts with the others. With a commit interval, also as for [`commit`](Self::commit), but
    /// for `NotAssigned`.
    ///
    /// # Cancellation
    /// Dropping the future loses no record.
    pub async fn poll(&mut self) -> Result<Option<Delivery>> {
        self.engine.core().control.process.check()?;
        if self.commit_timer.is_due() {
            let committed = Box::pin(self.commit()).await;
            self.commit_timer = CommitTimer::Stopped;
            match committed {
                // The partition's new owner repeats the records.
                Ok(()) | Err(Error::NotAssigned { .. }) => {}
                Err(error) => {
                    self.start_commit_timer();
                    return Err(error);
                }
            }
        }
        self.take_next().await
    }

    fn start_commit_timer(&mut self) {
        if let Some(interval) = self.config.commit_interval {
            self.commit_timer.start_unless_started(&self.engine.core().control, interval);
        }
    }

    /// Like [`poll`](Self::poll), but takes with the first batch all the others that are ready, until they
    /// have `enough_records` or more. It is empty if all partitions are at their ends. Committing once for
    /// them all takes one sync, where committing each takes a sync for each.
    ///
    /// # Errors
    /// As for `poll`. An error that follows some batches is left for a later call.
    ///
    /// # Cancellation
    /// Dropping the future loses no record.
    pub async fn poll_many(&mut self, enough_records: usize) -> Result<Vec<Delivery>> {
        Ok(self
            .poll()
            .await?
            .map(|first| self.with_ready(first, enough_records))
            .unwrap_or_default())
    }

    /// Like [`poll_many`](Self::poll_many), but sleeps until there is a batch.
    ///
    /// # Errors
    /// As for [`poll_or_wait`](Self::poll_or_wait).
    ///
    /// # Cancellation
    /// Dropping the future loses no record.
    pub async fn poll_many_or_wait(&mut self, enough_records: usize) -> Result<Vec<Delivery>> {
        self.poll_or_wait().await.map(|first| self.with_ready(first, enough_records))
    }

    /// It never waits, since a caller who gave up then would lose `first`.
    fn with_ready(&mut self, first: Delivery, enough_records: usize) -> Vec<Delivery> {
        let count = |delivery: &Delivery| delivery.batch.0.header.record_count as usize;
        let (mut records, mut deliveries) = (count(&first), vec![first]);
        while records < enough_records {
            let next = self.next;
            let Some(Ok(Some(delivery))) = self.take_next().now_or_never() else {
                // A partition that has failed comes first next time, so that its error is not starved.
                self.next = next;
                break;
            };
            records += count(&delivery);
            deliveries.push(delivery);
        }
        deliveries
    }

    async fn take_next(&mut self) -> Result<Option<Delivery>> {
        loop {
            self.follow_rebalance();
            let unwatched = self.turns.begin_poll();
            let mut delivery = self.read_in_turn().await?;
            if delivery.is_none() && unwatched > 0 {
                self.turns.wake_unwatched(unwatched);
                delivery = self.read_in_turn().await?;
            }
            if delivery.is_some() {
                self.start_commit_timer();
                return Ok(delivery);
            }
            let control = &self.engine.core().control;
            if control.is_stopping() {
                return Err(control.why_gone());
            }
            if self.rebalance == self.membership.rebalances.get() {
                return Ok(None);
            }
        }
    }

    /// Tries each ready partition once, until one has a batch or an error.
    async fn read_in_turn(&mut self) -> Result<Option<Delivery>> {
        let (core, first) = (self.engine.core(), self.next % self.claims.len().max(1));
        for mut places in [first..self.claims.len(), 0..first] {
            while let Some(at) = self.turns.next_in(&mut places) {
                let claim = &mut self.claims[at];
                self.unsettled.insert(at);
                let read = async {
                    let cursor = claim.cursor(core, &self.config).await?;
                    let batch = match cursor.next_in_window() {
                        None => cursor.next().await?,
                        read_already => read_already,
                    };
                    Ok(batch.map(|batch| (Batch(batch), cursor.position)))
                };
                let read: Result<_> = read.await;
                self.next = at + 1;
                if claim.lease.check().is_err() {
                    self.turns.pass_over(at);
                } else if let Some((batch, end)) = read? {
                    claim.has_moved = true;
                    claim.lease.log.usage.read(Tally::of(&batch.0.header));
                    let (lease, core) = (Arc::clone(&claim.lease), Arc::clone(core));
                    return Ok(Some(Delivery { batch, end, lease, core }));
                } else if let Some(cursor) = &claim.cursor {
                    self.turns.rest(at, cursor);
                }
            }
        }
        self.next = first;
        Ok(None)
    }

    /// Like [`poll`](Self::poll), but sleeps until there is a batch.
    ///
    /// # Errors
    /// As for `poll`. Closing the engine ends the wait with [`Error::Closed`].
    ///
    /// # Cancellation
    /// Dropping the future loses no record.
    pub async fn poll_or_wait(&mut self) -> Result<Delivery> {
        loop {
            if let Some(delivery) = self.poll().await? {
                return Ok(delivery);
            }
            let unwatched = self.turns.unwatched().filter_map(|at| self.claims[at].cursor.as_ref());
            let soonest = unwatched.min_by_key(|cursor| cursor.empty_polls());
            let holds_any = self.claims.iter().any(|claim| claim.lease.check().is_ok());
            let grown = async {
                match soonest {
                    Some(cursor) => cursor.wait().await,
                    None if holds_any => self.turns.any_ready().await,
                    None => self.engine.core().control.stopping().await,
                }
            };
            let rebalanced =
                async { drop(self.membership.rebalances.reach(self.rebalance + 1).await) };
            or(grown, or(rebalanced, self.commit_timer.due())).await;
        }
    }

    /// What [`poll_or_wait`](Self::poll_or_wait) gives, until the engine closes. Commit on an interval, or
    /// through [`Delivery::commit`]. An error repeats until its cause is dealt with.
    pub fn into_stream(self) -> impl Stream<Item = Result<Delivery>> + Send + Unpin {
        Box::pin(stream::unfold(self, async |mut consumer| match consumer.poll_or_wait().await {
            Err(Error::Closed) => None,
            item => Some((item, consumer)),
        }))
    }

    /// The [stream](Self::into_stream) as an iterator that blocks. Do not use it in async code.
    pub fn into_blocking_iter(self) -> impl Iterator<Item = Result<Delivery>> + Send {
        futures_lite::stream::block_on(self.into_stream())
    }

    /// Moves within one of its partitions, and gives the new position. It lasts until the partition
    /// changes hands, unless it is committed.
    ///
    /// # Errors
    /// [`Error::NotAssigned`], or as for [`Reader::seek`](crate::Reader::seek).
    ///
    /// # Cancellation
    /// If the future is dropped, the position stays where it was.
    pub async fn seek(&mut self, topic: &str, partition: u32, to: Seek) -> Result<u64> {
        self.follow_rebalance();
        let found = self.claims.binary_search_by_key(&(topic, partition), |claim| {
            (&claim.lease.topic.name, claim.lease.partition)
        });
        let at = found.map_err(|_| Error::NotAssigned { topic: topic.into(), partition })?;
        let claim = &mut self.claims[at];
        let cursor = claim.cursor.insert(Cursor::seek(&claim.lease.log, to).await?);
        cursor.options = self.config.read_options;
        claim.has_moved = true;
        self.turns.wake(at);
        self.unsettled.insert(at);
        Ok(cursor.position.offset.get())
    }

    /// Durably records that all it has been given is dealt with. Those records are synced first.
    ///
    /// # Errors
    /// - [`Error::NotAssigned`] if it has lost a partition with records read and not committed, or
    ///   [`Error::Truncated`] if some of those are gone. Its other partitions are committed.
    /// - [`Error::InvalidSetting`] if it has no group.
    /// - As for an [`Ack`](crate::Ack).
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn commit(&mut self) -> Result<()> {
        if self.config.group.is_none() {
            return Err(no_group());
        }
        self.follow_rebalance();
        let uncommitted = |claim: &Claim| Some((Arc::clone(&claim.lease), claim.uncommitted()?));
        self.unsettled.retain(|&at| !self.claims[at].is_settled());
        let claims = self.unsettled.iter().map(|&at| &self.claims[at]);
        commit(self.engine.core(), claims.filter_map(uncommitted).collect()).await?;
        self.lost.take().map_or(Ok(()), Err)
    }

    /// Its position in each of its partitions, by topic and number.
    ///
    /// # Errors
    /// Whatever keeps a partition's start from being found.
    ///
    /// # Cancellation
    /// Dropping the future changes nothing.
    pub async fn lag(&mut self) -> Result<Vec<Lag>> {
        self.follow_rebalance();
        let mut lags = Vec::new();
        for claim in &mut self.claims {
            let offset = claim.cursor(self.engine.core(), &self.config).await?.position.offset;
            let Lease { topic, partition, log, .. } = &*claim.lease;
            lags.push(Lag::of(&topic.name, *partition, log, offset).await?);
        }
        Ok(lags)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("config", &self.config).finish_non_exhaustive()
    }
}
