//! Pipelined appends, and their acknowledgements.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Topic;
use super::catalog::OpenTopic;
use super::partitioner::{self, Sticky};
use super::topic::flush_all;
use crate::error::{Error, Result};
use crate::format::NO_TIMESTAMP;
use crate::format::batch::{BatchHeader, Measured};
use crate::format::record::Record;
use crate::partition::{Append, Lane, Log, Ticket};

/// What an acknowledgement promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AckLevel {
    /// The record, and all before it in its partition, survive a power cut.
    #[default]
    Synced,
    /// They survive the death of the process, but not a power cut until the next sync. The topic's
    /// `flush.ms` and `flush.messages` bound what one can take.
    Written,
}

/// Where an append was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The partition's number.
    pub partition: u32,
    /// The first record's offset. The others follow it.
    pub offset: u64,
    /// The number of records.
    pub count: u32,
}

/// Resolves when an append is acknowledged. A partition's appends resolve in offset order.
///
/// It is a cheap ticket that borrows nothing. Dropping it does not cancel the append.
///
/// # Errors
/// After [`Error::OutcomeUnknown`] the records may be in the log. After any other error, such as
/// [`Error::Io`] for a full disk, they are not.
pub struct Ack {
    partition: u32,
    ticket: Ticket,
}

impl Ack {
    /// Whether awaiting it would return at once.
    pub fn is_finished(&self) -> bool {
        self.ticket.is_finished()
    }
}

impl Future for Ack {
    type Output = Result<Appended>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { partition, ticket } = self.get_mut();
        let appended =
            Appended { partition: *partition, offset: ticket.offset, count: ticket.count };
        Pin::new(ticket).poll(cx).map_ok(|()| appended)
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack").field("partition", &self.partition).finish_non_exhaustive()
    }
}

/// How a producer finds the slot of an append's partition.
pub(super) enum Route {
    Fixed(usize),
    Chosen(Sticky),
}

impl Route {
    /// The slot that the keys agree on, or the sticky one if they are all null.
    #[inline]
    pub fn choose<'a>(
        topic: &OpenTopic,
        sticky: &Sticky,
        keys: impl IntoIterator<Item = Option<&'a [u8]>>,
        len: usize,
    ) -> Result<usize> {
        let mut wanted =
            keys.into_iter().flatten().map(|key| partitioner::by_key(key, topic.config.partitions));
        let Some(partition) = wanted.next() else {
            return Ok(sticky.next(len, topic.partitions.len()));
        };
        if wanted.any(|other| other != partition) {
            let reason = "a batch goes to one partition, and its keys belong to several; use a partition's producer";
            return Err(Error::invalid_record(reason));
        }
        topic.slot_of(partition)
    }
}

/// A synced append that is in no producer's order.
pub(super) async fn append_once(
    topic: &OpenTopic,
    slot: usize,
    append: &Append<'_>,
) -> Result<Appended> {
    let (partition, log) = &topic.partitions[slot];
    Ack { partition: *partition, ticket: log.admit(append, true, &mut Lane::default()).await? }
        .await
}

/// Sends appends without waiting for each to be stored.
///
/// A send resolves when its append is *admitted*: the bytes are copied and its place is fixed,
/// after every append admitted to that partition before it. The [`Ack`] that it returns resolves
/// when the append is stored.
///
/// If an admitted append fails, so does everything that this producer sends to that partition
/// after it, with [`Error::EarlierAppendFailed`] for new sends. So what the log holds is always an
/// unbroken prefix of what was sent. A send that is refused changes nothing.
///
/// A send waits only while the memory budget is spent. If its future is dropped before it resolves,
/// nothing is admitted. It does not otherwise yield to the executor.
pub struct Producer {
    topic: Topic,
    route: Route,
    level: AckLevel,
    /// By slot, unless the route is fixed.
    lanes: Vec<Lane>,
}

/// An append's destination, with what is needed to admit it.
struct Target<'a> {
    partition: u32,
    log: &'a Log,
    lane: &'a mut Lane,
    sync: bool,
}

impl Target<'_> {
    #[inline]
    async fn admit(self, append: &Append<'_>) -> Result<Ack> {
        Ok(Ack {
            partition: self.partition,
            ticket: self.log.admit(append, self.sync, self.lane).await?,
        })
    }

    #[inline]
    fn try_admit(self, append: &Append<'_>) -> Result<Ack> {
        Ok(Ack {
            partition: self.partition,
            ticket: self.log.try_admit(append, self.sync, self.lane)?,
        })
    }
}

impl Producer {
    pub(super) fn new(topic: Topic, route: Route) -> Self {
        let count = if matches!(route, Route::Fixed(_)) { 1 } else { topic.open.partitions.len() };
        let lanes = (0..count).map(|_| Lane::default()).collect();
        Self { topic, route, level: AckLevel::Synced, lanes }
    }

    /// Sets what later acknowledgements promise. The default is [`AckLevel::Synced`].
    ///
    /// A partition acknowledges in order, so a `Written` append waits for any `Synced` one ahead
    /// of it.
    #[must_use]
    pub fn ack_level(self, level: AckLevel) -> Self {
        Self { level, ..self }
    }

    /// The usual fate of a pipelined record, kept clear of errors and waits so that it runs in
    /// registers. With `None`, nothing has changed and the general path takes over.
    fn join_open_batch(&mut self, record: &Record<'_>) -> Option<Ack> {
        let timestamp = record.timestamp.unwrap_or_else(|| self.topic.host().wall_clock());
        let measured = (timestamp >= NO_TIMESTAMP).then(|| Measured::new(record, timestamp))?;
        let topic = &self.topic.open;
        let (slot, lane) = match (&mut self.route, record.key) {
            (Route::Fixed(slot), _) => (*slot, Some(0)),
            (Route::Chosen(sticky), None) => (sticky.current(topic.partitions.len()), None),
            (Route::Chosen(_), Some(key)) => {
                (topic.slot_of(partitioner::by_key(key, topic.config.partitions)).ok()?, None)
            }
        };
        let (partition, log) = &topic.partitions[slot];
        let lane = &mut self.lanes[lane.unwrap_or(slot)];
        let ticket = log.try_join(&measured, self.level == AckLevel::Synced, lane)?;
        if let (Route::Chosen(sticky), None) = (&mut self.route, record.key) {
            sticky.count(measured.fields_len());
        }
        Some(Ack { partition: *partition, ticket })
    }

    #[inline]
    fn target<'k>(
        &mut self,
        keys: impl IntoIterator<Item = Option<&'k [u8]>>,
        append: &Append<'_>,
    ) -> Result<Target<'_>> {
        let (slot, lane) = match &self.route {
            Route::Fixed(slot) => (*slot, 0),
            Route::Chosen(sticky) => Route::choose(&self.topic.open, sticky, keys, append.len)
                .map(|slot| (slot, slot))?,
        };
        let (partition, log) = &self.topic.open.partitions[slot];
        Ok(Target {
            partition: *partition,
            log,
            lane: &mut self.lanes[lane],
            sync: self.level == AckLevel::Synced,
        })
    }

    /// Admits one record, which may share a batch with others.
    ///
    /// # Errors
    /// None of them stores the record.
    /// - [`Error::TooLarge`] or [`Error::InvalidTimestamp`] for the record itself.
    /// - [`Error::EarlierAppendFailed`], [`Error::Fenced`] or [`Error::Closed`].
    #[inline]
    pub async fn send(&mut self, record: Record<'_>) -> Result<Ack> {
        if let Some(ack) = self.join_open_batch(&record) {
            return Ok(ack);
        }
        let append = Append::single(&record, self.topic.host())?;
        self.target([record.key], &append)?.admit(&append).await
    }

    /// Like [`send`](Self::send), but never waits.
    ///
    /// # Errors
    /// Also [`Error::BudgetFull`].
    #[inline]
    pub fn try_send(&mut self, record: Record<'_>) -> Result<Ack> {
        if let Some(ack) = self.join_open_batch(&record) {
            return Ok(ack);
        }
        let append = Append::single(&record, self.topic.host())?;
        self.target([record.key], &append)?.try_admit(&append)
    }

    /// Admits the records as one batch, which is stored whole or not at all.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and [`Error::InvalidRecord`] if there are no records, or if
    /// this is a topic's producer and their keys belong to different partitions.
    pub async fn send_batch(&mut self, records: &[Record<'_>]) -> Result<Ack> {
        let append = Append::records(records, self.topic.host())?;
        let target = self.target(records.iter().map(|record| record.key), &append)?;
        target.admit(&append).await
    }

    /// Like [`send_batch`](Self::send_batch), but never waits.
    ///
    /// # Errors
    /// Also [`Error::BudgetFull`].
    pub fn try_send_batch(&mut self, records: &[Record<'_>]) -> Result<Ack> {
        let append = Append::records(records, self.topic.host())?;
        self.target(records.iter().map(|record| record.key), &append)?.try_admit(&append)
    }

    /// Admits one uncompressed batch in Kafka's message format 2, without re-encoding its records.
    /// The log sets its base offset, leader epoch and largest timestamp.
    ///
    /// # Errors
    /// As for [`send_batch`](Self::send_batch), with [`Error::InvalidRecord`] also for a batch that
    /// is malformed, compressed or transactional.
    pub async fn send_encoded(&mut self, batch: &[u8]) -> Result<Ack> {
        let append = Append::encoded(batch)?;
        let records =
            BatchHeader::parse(batch).into_iter().flat_map(|header| header.records(batch));
        let target = self.target(records.map(|record| record.key), &append)?;
        target.admit(&append).await
    }

    /// Resolves once everything that this producer has sent is synced.
    ///
    /// # Errors
    /// Whatever kept one of those records from being synced.
    pub async fn flush(&mut self) -> Result<()> {
        let first_slot = if let Route::Fixed(slot) = self.route { slot } else { 0 };
        let lanes = self.topic.open.partitions[first_slot..].iter().zip(&self.lanes);
        let flushes = lanes.map(|((_, log), lane)| log.flush(Some(lane))).collect();
        flush_all(flushes).await
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("topic", &self.topic)
            .field("level", &self.level)
            .finish_non_exhaustive()
    }
}
