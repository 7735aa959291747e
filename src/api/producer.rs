//! Pipelined appends, and their acknowledgements.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use super::Topic;
use super::partitioner::Rule;
use super::topic::flush_all;
use crate::error::{Error, Result};
use crate::format::codec::Compression;
use crate::format::record::Record;
use crate::partition::open::OpenPartition;
use crate::partition::queue::{Append, ProducerProgress, Ticket, mergeable_record};
use crate::sync::is_blocking_caller;
use crate::topics::{Layout, Sticky};
use crate::units::Offset;

/// What an acknowledgement promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Appended {
    /// The partition's number.
    pub partition: u32,
    /// The first record's offset. The others follow it.
    pub offset: u64,
    /// The number of records.
    pub count: u32,
    /// The first record's timestamp as stored: its own, or the log's under
    /// [`LogAppendTime`](crate::TimestampType::LogAppendTime).
    pub timestamp: i64,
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
    /// The number of the partition that the append went to.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The offset that the first record has been given. If the append fails, another may get it.
    pub fn offset(&self) -> u64 {
        self.ticket.offset.get()
    }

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
        let Ticket { offset, count, timestamp, .. } = *ticket;
        let appended = Appended { partition: *partition, offset: offset.get(), count, timestamp };
        Pin::new(ticket).poll(cx).map_ok(|()| appended)
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack").field("partition", &self.partition).finish_non_exhaustive()
    }
}

/// How a producer finds the *slot* of an append's partition: its index in `Layout::partitions`. That
/// differs from the partition's number if the directory holds only some of a topic's partitions.
pub(super) enum Route {
    Fixed(usize),
    Chosen(Rule, Sticky),
}

/// A synced append that is in no producer's order.
pub(super) async fn append_once(
    layout: &Layout,
    slot: usize,
    mut append: Append<'_>,
) -> Result<Appended> {
    append.conform(&layout.config.log, Compression::None, &*layout.host)?;
    let OpenPartition { number, log, .. } = &layout.partitions[slot];
    let mut progress = ProducerProgress::default();
    progress.will_block = poll_fn(|cx| Poll::Ready(is_blocking_caller(cx))).await;
    let ticket = log.queue.admit(&append, true, &mut progress).await?;
    Ack { partition: *number, ticket }.await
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
/// A send waits only while the memory budget is spent, or its partition has 2 MiB queued behind the
/// writes in progress. It does not otherwise yield to the executor.
pub struct Producer {
    topic: Topic,
    layout: Arc<Layout>,
    route: Route,
    level: AckLevel,
    compression: Compression,
    /// One for each partition that the route can choose, by slot from `first_slot` on.
    progress: Vec<ProducerProgress>,
    first_slot: usize,
}

impl Producer {
    pub(super) fn new(topic: Topic, route: Route) -> Self {
        let mut producer = Self {
            layout: topic.open.layout.load_full(),
            topic,
            level: AckLevel::Synced,
            compression: Compression::None,
            progress: Vec::new(),
            first_slot: if let Route::Fixed(slot) = route { slot } else { 0 },
            route,
        };
        producer.fit_progress();
        producer
    }

    fn fit_progress(&mut self) {
        let count =
            if matches!(self.route, Route::Fixed(_)) { 1 } else { self.layout.partitions.len() };
        self.progress.resize_with(count, ProducerProgress::default);
    }

    #[inline]
    fn layout(&mut self) -> &Layout {
        if self.layout.is_outdated.load(Ordering::Acquire) {
            self.layout = self.topic.open.layout.load_full();
            self.fit_progress();
        }
        &self.layout
    }

    /// Compresses later appends, on the caller's thread, unless the topic's `compression.type`
    /// says otherwise. Each is compressed by itself, so use [`send_batch`](Self::send_batch).
    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Sets what later acknowledgements promise. The default is [`AckLevel::Synced`].
    ///
    /// A partition acknowledges in order, so a `Written` append waits for any `Synced` one ahead
    /// of it.
    #[must_use]
    pub fn ack_level(self, level: AckLevel) -> Self {
        Self { level, ..self }
    }

    /// A shorter route for the usual pipelined record, which joins the batch that is open. It applies
    /// the same rules as `admit`, but builds no `Append` and no future. With `None`, nothing has been
    /// admitted and `admit` takes over.
    fn join_open_batch(&mut self, record: &Record<'_>) -> Option<Ack> {
        let layout = Some(&*self.layout).filter(|it| !it.is_outdated.load(Ordering::Relaxed))?;
        let measured =
            mergeable_record(record, &layout.config.log, self.compression, &*layout.host)?;
        let (slot, sticky) = match &mut self.route {
            Route::Fixed(slot) => (*slot, None),
            Route::Chosen(rule @ (Rule::KeyHash | Rule::Sticky), sticky) => {
                match rule.partition_for(record.key, record.value, layout.config.partitions) {
                    Some(partition) => (layout.slot_of(partition).ok()?, None),
                    None => (sticky.current(layout.partitions.len()), Some(sticky)),
                }
            }
            // A custom partitioner must be asked only once, and round robin counts each choice.
            Route::Chosen(..) => return None,
        };
        let OpenPartition { number, log, .. } = &layout.partitions[slot];
        let progress = &mut self.progress[slot - self.first_slot];
        let ticket = log.queue.try_merge(&measured, self.level == AckLevel::Synced, progress)?;
        if let Some(sticky) = sticky {
            sticky.count(measured.fields_len());
        }
        Some(Ack { partition: *number, ticket })
    }

    /// Applies the topic's rules to the append, and gives its partition and our progress there.
    #[inline]
    fn prepare(
        &mut self,
        append: &mut Append<'_>,
    ) -> Result<(&OpenPartition, &mut ProducerProgress)> {
        let slot = match &self.route {
            Route::Fixed(slot) => *slot,
            Route::Chosen(rule, sticky) => rule.choose(&self.layout, sticky, append)?,
        };
        append.conform(&self.layout.config.log, self.compression, &*self.layout.host)?;
        Ok((&self.layout.partitions[slot], &mut self.progress[slot - self.first_slot]))
    }

    #[inline]
    async fn admit(&mut self, mut append: Append<'_>) -> Result<Ack> {
        let needs_sync = self.level == AckLevel::Synced;
        let (partition, progress) = self.prepare(&mut append)?;
        let ticket = partition.log.queue.admit(&append, needs_sync, progress).await?;
        Ok(Ack { partition: partition.number, ticket })
    }

    #[inline]
    fn try_admit(&mut self, mut append: Append<'_>) -> Result<Ack> {
        let needs_sync = self.level == AckLevel::Synced;
        let (partition, progress) = self.prepare(&mut append)?;
        let ticket = partition.log.queue.try_admit(&append, needs_sync, progress)?;
        Ok(Ack { partition: partition.number, ticket })
    }

    /// Admits one record, which may share a batch with others.
    ///
    /// # Errors
    /// None of them stores the record.
    /// - [`Error::TooLarge`] or [`Error::InvalidTimestamp`] for the record itself, and
    ///   [`Error::InvalidRecord`] if it has no key and the topic is compacted.
    /// - [`Error::UnknownTopic`] once it is deleted, or [`Error::UnknownPartition`].
    /// - [`Error::PartitionFull`], [`Error::EarlierAppendFailed`], [`Error::Fenced`], [`Error::ReadOnly`] or
    ///   [`Error::Closed`].
    ///
    /// # Cancellation
    /// If the future is dropped before it resolves, nothing is admitted.
    #[inline]
    pub async fn send(&mut self, record: Record<'_>) -> Result<Ack> {
        if let Some(ack) = self.join_open_batch(&record) {
            return Ok(ack);
        }
        let append = Append::single(&record, &*self.layout().host)?;
        self.admit(append).await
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
        let append = Append::single(&record, &*self.layout().host)?;
        self.try_admit(append)
    }

    /// Admits the records as one batch, which is stored whole or not at all.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and [`Error::InvalidRecord`] if there are no records, or if
    /// this is a topic's producer and their keys belong to different partitions.
    ///
    /// # Cancellation
    /// If the future is dropped before it resolves, nothing is admitted.
    pub async fn send_batch(&mut self, records: &[Record<'_>]) -> Result<Ack> {
        let append = Append::records(records, &*self.layout().host)?;
        self.admit(append).await
    }

    /// Like [`send_batch`](Self::send_batch), but never waits.
    ///
    /// # Errors
    /// Also [`Error::BudgetFull`].
    pub fn try_send_batch(&mut self, records: &[Record<'_>]) -> Result<Ack> {
        let append = Append::records(records, &*self.layout().host)?;
        self.try_admit(append)
    }

    /// Admits one batch in Kafka's message format 2, without re-encoding its records. It keeps its
    /// codec unless the topic has another. The log sets its base offset, leader epoch and largest
    /// timestamp.
    ///
    /// # Errors
    /// As for [`send_batch`](Self::send_batch), with [`Error::InvalidRecord`] also for a batch that
    /// is malformed or transactional or whose codec is not built in, and [`Error::ExpandsTooFar`].
    ///
    /// # Cancellation
    /// If the future is dropped before it resolves, nothing is admitted.
    pub async fn send_encoded(&mut self, batch: &[u8]) -> Result<Ack> {
        let append = Append::encoded(batch, self.layout().config.log.max_uncompressed_bytes)?;
        self.admit(append).await
    }

    /// Like [`send_batch`](Self::send_batch), but only if the first record gets this offset.
    /// Appends that are admitted and not yet acknowledged count, so such sends can be pipelined.
    ///
    /// # Errors
    /// Also [`Error::UnexpectedOffset`], which gives the offset that is next, and
    /// [`Error::InvalidRecord`] unless this is a partition's producer.
    ///
    /// # Cancellation
    /// If the future is dropped before it resolves, nothing is admitted.
    pub async fn send_at(&mut self, offset: u64, records: &[Record<'_>]) -> Result<Ack> {
        if !matches!(self.route, Route::Fixed(_)) {
            return Err(Error::invalid_record("an offset is one partition's; use its producer"));
        }
        let mut append = Append::records(records, &*self.layout().host)?;
        append.expected_offset = Some(Offset(offset));
        self.admit(append).await
    }

    /// Resolves once everything that this producer has sent is synced.
    ///
    /// # Errors
    /// Whatever kept one of those records from being synced.
    ///
    /// # Cancellation
    /// If the future is dropped, the sync goes on.
    pub async fn flush(&mut self) -> Result<()> {
        let sent = self.layout.logs().skip(self.first_slot).zip(&self.progress);
        let flushes = sent.map(|(log, progress)| log.queue.flush(Some(progress))).collect();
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
