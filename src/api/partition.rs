//! A partition's handle.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::producer::{Route, append_once};
use super::{Appended, Health, Producer, Reader, Topic};
use crate::error::{Error, Result};
use crate::format::record::Record;
use crate::partition::counters::Tally;
use crate::partition::log::Log;
use crate::partition::maintenance::{advance_start_offset, start_at};
use crate::partition::open::OpenPartition;
use crate::partition::queue::Append;
use crate::partition::read::{Cursor, FetchedRecord, Seek, fetch, refresh_end};
use crate::topics::Layout;
use crate::units::Offset;

/// One ordered log. Clones are cheap and share it.
#[derive(Clone)]
pub struct Partition {
    topic: Topic,
    slot: usize,
    open: OpenPartition,
}

impl Partition {
    pub(super) fn new(topic: Topic, layout: &Layout, slot: usize) -> Self {
        Self { topic, slot, open: layout.partitions[slot].clone() }
    }

    pub(super) fn log(&self) -> &Arc<Log> {
        &self.open.log
    }

    /// The topic that it belongs to.
    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Its number within the topic.
    pub fn index(&self) -> u32 {
        self.open.number
    }

    /// Its directory.
    pub fn path(&self) -> &Path {
        &self.log().store.dir
    }

    /// From the first offset to the one after the last acknowledged record. In a read-only engine
    /// they are as of the last seek, or the last read at the end.
    ///
    /// # Errors
    /// Why the partition could not be recovered, if it could not. A closed one still answers.
    pub fn offsets(&self) -> Result<Range<u64>> {
        match self.log().health().check_readable() {
            Ok(()) | Err(Error::Closed | Error::ShardFailed) => {
                Ok(Offset::plain(self.log().offsets()))
            }
            Err(error) => Err(error),
        }
    }

    /// The offset below which every record is synced. Only appends that are acknowledged as
    /// [`Written`](crate::AckLevel::Written) leave it behind the end. In a read-only engine it is as far
    /// as the writer had recorded at the last look, which can be some seconds behind.
    pub fn synced_end(&self) -> u64 {
        let log = self.log();
        let synced = match log.store.resources.options.is_read_only {
            true => log.store.mark.get().durable.offset,
            false => log.queue.generation().synced(),
        };
        synced.min(log.end.get()).get()
    }

    /// Resolves once the acknowledged records below `offset` are synced, and starts a sync if that is
    /// needed. Unlike [`flush`](Self::flush), it neither waits for later records nor reports their loss.
    /// A read-only engine cannot sync, so there it resolves at once.
    ///
    /// # Errors
    /// Whatever kept those records from being synced.
    ///
    /// # Cancellation
    /// If the future is dropped, the sync goes on.
    pub async fn sync_before(&self, offset: u64) -> Result<()> {
        if self.log().store.resources.options.is_read_only {
            return Ok(());
        }
        self.log().queue.sync_before(Offset(offset)).await
    }

    /// A number that rises whenever offsets may be given to other records: at a truncation, a repair, or a
    /// recovery that cuts the log. Store it with a position, and later ask
    /// [`reused_since`](Self::reused_since) whether the position still holds.
    ///
    /// A power cut can take records that were not yet synced without raising it, so keep positions at or
    /// below [`synced_end`](Self::synced_end).
    pub fn epoch(&self) -> u64 {
        self.log().store.mark.epochs().current
    }

    /// The lowest offset that may have been given to another record since `epoch`, or `None` if that is
    /// still the [`epoch`](Self::epoch). It is 0 for an epoch that is over eight back, or yet to come.
    pub fn reused_since(&self, epoch: u64) -> Option<u64> {
        self.log().store.mark.epochs().reused_since(epoch).map(Offset::get)
    }

    /// The bytes of the batches in its segments, which `retention.bytes` and `partition.max.bytes` go by.
    /// The first call reads a small file for each segment.
    ///
    /// # Errors
    /// As for [`Reader::next`].
    ///
    /// # Cancellation
    /// Dropping the future changes nothing.
    pub async fn size(&self) -> Result<u64> {
        refresh_end(self.log()).await?;
        self.log().health().check_readable()?;
        self.log().store.on_shard(async |disk, store| store.size(disk).await).await
    }

    /// Appends a record, and resolves once it is synced.
    ///
    /// # Errors
    /// As for [`Producer::send`] and [`Ack`](crate::Ack).
    ///
    /// # Cancellation
    /// If the future is dropped, the record may still be stored.
    pub async fn append(&self, record: Record<'_>) -> Result<Appended> {
        let layout = self.topic.open.layout.load_full();
        append_once(&layout, self.slot, Append::single(&record, &*layout.host)?).await
    }

    /// Appends the records as one batch, and resolves once it is synced. Whatever happens, a
    /// crash included, all of them are stored or none.
    ///
    /// # Errors
    /// As for [`Producer::send_batch`] and [`Ack`](crate::Ack).
    ///
    /// # Cancellation
    /// If the future is dropped, the records may still be stored: all or none.
    pub async fn append_batch(&self, records: &[Record<'_>]) -> Result<Appended> {
        let layout = self.topic.open.layout.load_full();
        append_once(&layout, self.slot, Append::records(records, &*layout.host)?).await
    }

    /// Like [`append_batch`](Self::append_batch), but only if the first record gets this offset. Of
    /// several callers who race for one offset, one wins.
    ///
    /// # Errors
    /// As for [`Producer::send_at`] and [`Ack`](crate::Ack).
    ///
    /// # Cancellation
    /// If the future is dropped, the records may still be stored: all or none.
    pub async fn append_at(&self, offset: u64, records: &[Record<'_>]) -> Result<Appended> {
        self.producer().send_at(offset, records).await?.await
    }

    /// A producer that sends everything to this partition.
    pub fn producer(&self) -> Producer {
        Producer::new(self.topic.clone(), Route::Fixed(self.slot))
    }

    /// Resolves once everything admitted to this partition so far is synced.
    ///
    /// # Errors
    /// Whatever kept one of those records from being synced. An earlier failure is reported here,
    /// once, unless the [`Ack`](crate::Ack) of every append that it failed has reported it.
    ///
    /// # Cancellation
    /// If the future is dropped, the sync goes on.
    pub async fn flush(&self) -> Result<()> {
        self.log().queue.flush(None).await
    }

    /// A reader that starts at `from`.
    ///
    /// # Errors
    /// As for [`Reader::seek`].
    ///
    /// # Cancellation
    /// Dropping the future changes nothing.
    pub async fn reader(&self, from: Seek) -> Result<Reader> {
        Ok(Reader::new(self.clone(), Cursor::seek(self.log(), from).await?))
    }

    /// The record at `offset`, or `None` if that offset is a gap. Gaps come only from compaction,
    /// [`repair`](crate::repair) and Kafka's transaction markers.
    ///
    /// It reads and checks the record's whole batch at first. A segment that gets many such reads is
    /// given a *record index* in the background, about 2% of its size, after which it reads only
    /// the record and its nearest neighbours. Compressed batches are always read whole.
    ///
    /// # Errors
    /// [`Error::OffsetOutOfRange`] unless `offset` is in [`offsets`](Self::offsets), and otherwise
    /// as for [`Reader::next`].
    ///
    /// # Cancellation
    /// Dropping the future changes nothing.
    pub async fn fetch(&self, offset: u64) -> Result<Option<FetchedRecord>> {
        let record = fetch(self.log(), Offset(offset)).await?;
        if let Some(record) = &record {
            self.log().usage.read(Tally { records: 1, bytes: record.read_len() as u64 });
        }
        Ok(record)
    }

    /// Drops the records below `offset`, durably. It may be the end of the log, and one at or below
    /// the start changes nothing. Space is freed by whole segments, and at the end of the log all of it.
    ///
    /// # Errors
    /// [`Error::OffsetOutOfRange`] above the end. After [`Error::Io`] it may or may not have
    /// happened, and can be repeated.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn truncate_before(&self, offset: u64) -> Result<()> {
        let maintenance = Arc::clone(&self.open.maintenance);
        let advanced = self.topic.engine.core().free_space(async move |disk, _| {
            advance_start_offset(&mut maintenance.acquire(disk).await?, Offset(offset)).await
        });
        advanced.await
    }

    /// Like [`truncate_before`](Self::truncate_before), but `offset` may be above the end. The log is
    /// then empty, and its next record gets `offset`. A replica needs this after it installs a snapshot.
    ///
    /// Appends admitted before this call are stored first. One that races with it is stored first too,
    /// fails with [`Error::Truncated`], or goes at `offset` or later. Readers and groups that are below
    /// `offset` fare as they do under retention.
    ///
    /// # Errors
    /// [`Error::OffsetOutOfRange`] above 2⁶³-1. After [`Error::Io`] it may or may not have happened, and
    /// can be repeated. After [`Error::Fenced`] the next open finds the log at its new start or whole.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn start_at(&self, offset: u64) -> Result<()> {
        let maintenance = Arc::clone(&self.open.maintenance);
        let started = self.topic.engine.core().free_space(async move |disk, _| {
            start_at(&mut maintenance.acquire(disk).await?, Offset(offset)).await
        });
        started.await
    }

    /// Drops the records from `offset` on, durably. **Their offsets are used again.**
    ///
    /// Groups' committed offsets above `offset` are lowered to it, and lose their metadata. Readers
    /// that are past it fail with [`Error::Truncated`] until they seek. Appends admitted before
    /// this call are stored first, and so dropped too; one that races with it is dropped, fails
    /// with that error, or follows the cut.
    ///
    /// It does not undo compaction: a key whose only remaining record is dropped has none.
    ///
    /// # Errors
    /// [`Error::OffsetOutOfRange`] below the start or above the end. After [`Error::Fenced`] the
    /// next open finds the log cut or whole. After any other error it is whole, though committed
    /// offsets may have been lowered.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn truncate_from(&self, offset: u64) -> Result<()> {
        let OpenPartition { number, log, maintenance } = self.open.clone();
        let (topic, offset) = (self.topic.name().to_owned(), Offset(offset));
        let truncated = self.topic.engine.core().free_space(async move |disk, core| {
            let guard = maintenance.acquire(disk).await?;
            if offset < log.offsets().start {
                return Err(log.out_of_range(offset));
            }
            let _locked = core.groups.lower_commits((&topic, number), &log, offset).await?;
            guard.truncate(offset).await
        });
        truncated.await
    }

    /// Runs retention and compaction now, as far as the topic's settings allow, and at full speed.
    /// A compacted partition is rolled first, and compacted however little of it is dirty.
    ///
    /// # Errors
    /// Whatever stopped either. The log is whole, and the call can be repeated.
    ///
    /// # Cancellation
    /// If the future is dropped, the work goes on.
    pub async fn maintain(&self) -> Result<()> {
        let (maintenance, core) = (Arc::clone(&self.open.maintenance), self.topic.engine.core());
        core.free_space(async move |disk, core| core.maintenance.maintain(disk, &maintenance).await)
            .await
    }

    /// Whether an append would be taken, and what is wrong. See [`Engine::health`](crate::Engine::health).
    pub fn health(&self) -> Health {
        Health::of_partition(self.topic.name(), &self.open)
    }

    /// Why retention or compaction failed here, until it next succeeds. Appends and reads go on.
    pub fn maintenance_error(&self) -> Option<Error> {
        self.open.maintenance.error()
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").field("path", &self.path()).finish_non_exhaustive()
    }
}
