//! The queue between callers and a partition's writer.
//!
//! Admission, under one short lock, fixes a record's order and offset. Records are encoded
//! straight into pooled chunks of whole batches, so there is no allocation per record, and the
//! writer is woken only when it has asked to be.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use futures_util::future::Either;

use super::append::Append;
use super::chunk::Chunk;
use super::ticket::{Generation, Ticket};
use crate::error::{Error, Operation, Result};
use crate::format::batch::{self, BatchBuilder, Measured};
use crate::io::{Buffer, prefetch};
use crate::journal::Member;
use crate::partition::resources::Resources;
use crate::partition::store::{Health, SegmentStore};
use crate::sync::{Watermark, unpoisoned};
use crate::units::Offset;

mod for_atomic;
mod for_journal;
mod for_writer;
mod size_limit;

pub(crate) use for_journal::Backlog;
use size_limit::SizeLimit;

const SMALLEST_CHUNK: usize = 16 * 1024;
/// A sender that can wait does so once this much is queued for the partition. It fills the next write,
/// and more would only lengthen every append's wait.
const ENOUGH_QUEUED: usize = 2 << 20;
const PREFETCH_DISTANCE: usize = 512;

/// How far one producer has sent to one partition.
#[derive(Default)]
pub(crate) struct ProducerProgress {
    generation: Option<Arc<Generation>>,
    end: Offset,
    /// Whether the sender's thread is about to block on the append, and so could make its commit.
    pub will_block: bool,
}

/// When the writer wants to be woken.
#[derive(Clone, Copy)]
pub(crate) enum WakeWhen {
    /// The writer has nothing to write, so one record is enough.
    AnyRecord,
    /// The writer is writing, and another write is worth it only for this many bytes of full chunks.
    BytesQueued(usize),
    Never,
}

pub(crate) struct AppendQueue {
    resources: Arc<Resources>,
    dir: Arc<Path>,
    /// Checked under the lock, so that once the writer has refused appends and then found the queue
    /// empty, the queue stays empty.
    health: Arc<Health>,
    /// A copy of the state's `size_limit`, to check without the lock.
    largest_batch: AtomicU64,
    /// Whether `ENOUGH_QUEUED` may have been reached, or a hold be in force, to check without the lock.
    has_enough: AtomicBool,
    chunk_len: usize,
    state: Mutex<State>,
}

struct State {
    /// The largest batch, and the name of the setting that says so.
    size_limit: (u64, &'static str),
    merge_limit: usize,
    size: SizeLimit,
    uses_log_clock: bool,
    /// Whether a record that joins the open batch needs neither of those two looked at.
    merges_freely: bool,
    /// The atomic appends for which the queue is being emptied. It admits nothing meanwhile.
    holds: u32,
    full: VecDeque<Chunk>,
    full_bytes: usize,
    open: Option<Chunk>,
    /// The open batch, which starts at byte `len` of the open chunk, and its base offset.
    merging: Option<(BatchBuilder, Offset)>,
    /// The time that the log has given the open batch.
    merging_at: Option<i64>,
    next_offset: Offset,
    /// A flush has asked for a sync up to this offset.
    flush_to: Offset,
    generation: Arc<Generation>,
    /// Generations that lost records, for the next flush or close to report if no ticket has.
    failed: Vec<Arc<Generation>>,
    writer: Option<Waker>,
    wake_when: WakeWhen,
    /// The senders that wait for the writer to take some of the queue.
    held_senders: Vec<Waker>,
    /// Present while the journal, and not the writer, takes the chunks.
    member: Option<Arc<dyn Member>>,
    /// Whether the journal that it last joined is the one for atomic appends.
    is_in_atomic_journal: bool,
    /// Whether the journal or the writer knows that the member has chunks queued.
    is_known_ready: bool,
}

impl State {
    #[inline(always)]
    fn try_merge(&mut self, record: &Measured<'_>) -> bool {
        let (Some(chunk), Some((builder, _))) = (&mut self.open, &mut self.merging) else {
            return false;
        };
        let room = &mut chunk.buffer[chunk.len..];
        let limit = self.merge_limit.min(room.len());
        // The shard's CPU read these cache lines last, and unlocking waits for our stores to them, so
        // they are fetched early.
        let ahead = builder.len() + PREFETCH_DISTANCE;
        let is_merged = builder.try_push(&mut room[..limit], record);
        prefetch(room.get(ahead..builder.len() + PREFETCH_DISTANCE).unwrap_or_default());
        is_merged
    }

    fn end_merging(&mut self) {
        if let (Some(chunk), Some((builder, base_offset))) = (&mut self.open, self.merging.take()) {
            let batch = &mut chunk.buffer[chunk.len..];
            builder.finish(batch, base_offset);
            self.merging_at.inspect(|&time| batch::set_log_append_time(batch, time));
            chunk.len += builder.len();
        }
    }

    fn room(&self) -> usize {
        let merging = self.merging.map_or(0, |(builder, _)| builder.len());
        self.open.as_ref().map_or(0, |chunk| chunk.buffer.len() - chunk.len - merging)
    }

    fn open_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, |chunk| chunk.buffer.len() - self.room())
    }

    fn end_chunk(&mut self) {
        self.end_merging();
        if let Some(chunk) = self.open.take() {
            self.full_bytes += chunk.len;
            self.size.add(chunk.len);
            self.full.push_back(chunk);
        }
    }

    /// The open chunk must have room.
    fn start_batch(&mut self, append: &Append<'_>, append_time: Option<i64>) {
        self.end_merging();
        self.merging_at = append_time;
        let Some(chunk) = &mut self.open else { return };
        let room = &mut chunk.buffer[chunk.len..];
        if let Some(record) = append.mergeable() {
            self.merging.insert((BatchBuilder::EMPTY, self.next_offset)).0.push(room, record);
        } else {
            append.encode(&mut room[..append.len], self.next_offset);
            append_time.inspect(|&time| batch::set_log_append_time(room, time));
            chunk.len += append.len;
        }
    }

    #[inline(always)]
    fn writer_to_wake(&mut self) -> Option<Waker> {
        let wanted = match self.wake_when {
            WakeWhen::AnyRecord => true,
            WakeWhen::BytesQueued(bytes) => self.full_bytes >= bytes,
            WakeWhen::Never => false,
        };
        self.writer.take_if(|_| wanted)
    }
}

impl ProducerProgress {
    #[inline]
    fn is_in(&self, generation: &Arc<Generation>) -> bool {
        self.generation.as_ref().is_some_and(|ours| Arc::ptr_eq(ours, generation))
    }

    /// Moves to `generation`, unless an append of this producer was lost with an earlier generation.
    #[cold]
    fn enter(&mut self, generation: &Arc<Generation>) -> Result<()> {
        if let Some(failed) = self.generation.as_ref().filter(|it| it.acknowledged() < self.end) {
            return Err(Error::EarlierAppendFailed { cause: Box::new(failed.failure_cause()) });
        }
        (self.generation, self.end) = (Some(Arc::clone(generation)), Offset::ZERO);
        Ok(())
    }
}

impl AppendQueue {
    pub fn new(store: &SegmentStore, log_end: &Arc<Watermark<Offset>>) -> Self {
        let resources = Arc::clone(&store.resources);
        let merge_bytes = resources.options.merge_bytes.min(resources.largest_batch());
        let queue = Self {
            resources,
            dir: Arc::clone(&store.dir),
            health: Arc::clone(&store.health),
            largest_batch: AtomicU64::new(0),
            has_enough: AtomicBool::new(false),
            chunk_len: merge_bytes.max(SMALLEST_CHUNK),
            state: Mutex::new(State {
                size_limit: (0, ""),
                merge_limit: 0,
                size: SizeLimit::default(),
                uses_log_clock: false,
                merges_freely: true,
                holds: 0,
                full: VecDeque::new(),
                full_bytes: 0,
                open: None,
                merging: None,
                merging_at: None,
                next_offset: log_end.get(),
                flush_to: Offset::ZERO,
                generation: Generation::new(log_end, &store.resources.wake_times),
                failed: Vec::new(),
                writer: None,
                wake_when: WakeWhen::Never,
                held_senders: Vec::new(),
                member: None,
                is_in_atomic_journal: false,
                is_known_ready: false,
            }),
        };
        queue.set_limits(&store.settings());
        queue
    }

    #[inline]
    fn state(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    /// Whether the partition takes `count` more records from this producer.
    #[inline(always)]
    fn check(&self, state: &State, producer: &mut ProducerProgress, count: u32) -> Result<()> {
        self.health.check_writable()?;
        if state.next_offset + u64::from(count) > Offset::LIMIT {
            return Err(Error::invalid_record("the partition has run out of offsets"));
        }
        if producer.is_in(&state.generation) { Ok(()) } else { producer.enter(&state.generation) }
    }

    #[cold]
    fn count_refusal(&self, error: &Error, records: u32) {
        let is_expected =
            matches!(error, Error::InvalidRecord { .. } | Error::Closed | Error::ReadOnly);
        if !is_expected {
            self.resources.counters().failed_records += u64::from(records);
        }
    }

    /// Waits for the writer or for memory if need be. Dropped before it resolves, it admits nothing.
    pub async fn admit(
        &self,
        append: &Append<'_>,
        needs_sync: bool,
        producer: &mut ProducerProgress,
    ) -> Result<Ticket> {
        let mut reserved = None;
        loop {
            // A sender that has waited for memory has had its turn, unless a hold turns it away.
            if reserved.is_none()
                && self.has_enough.load(Ordering::Relaxed)
                && self.health.process.is_current()
            {
                poll_fn(|cx| self.poll_room(cx)).await;
            }
            match self.admit_using(&mut reserved, append, needs_sync, producer) {
                Err(Error::BudgetFull) => reserved = None,
                decided => return decided,
            }
            if !self.is_held() {
                let len = append.len.max(self.chunk_len);
                reserved = Some(self.resources.queue_pool.take(len).await);
            }
        }
    }

    #[cold]
    fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.state();
        if state.full_bytes < ENOUGH_QUEUED && state.holds == 0 {
            self.has_enough.store(false, Ordering::Relaxed);
            return Poll::Ready(());
        }
        if !state.held_senders.last().is_some_and(|last| last.will_wake(cx.waker())) {
            state.held_senders.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Like `admit`, but never waits. It fails with `BudgetFull` for want of memory, or under a hold.
    #[inline]
    pub fn try_admit(
        &self,
        append: &Append<'_>,
        needs_sync: bool,
        producer: &mut ProducerProgress,
    ) -> Result<Ticket> {
        self.admit_using(&mut None, append, needs_sync, producer)
    }

    /// Takes any new chunk from `reserved`, if that is given, and otherwise from the pool.
    #[inline]
    fn admit_using(
        &self,
        reserved: &mut Option<std::io::Result<Buffer>>,
        append: &Append<'_>,
        needs_sync: bool,
        producer: &mut ProducerProgress,
    ) -> Result<Ticket> {
        self.health.process.check()?;
        self.check_batch_len(append.len)?;
        // A large batch is encoded outside the lock, and checksummed while it is in the CPU's cache.
        let mut large = None;
        if append.len > self.chunk_len {
            let mut chunk = self.new_chunk(append.len, reserved)?;
            append.encode(&mut chunk.buffer[..append.len], Offset::ZERO);
            batch::set_checksum(&mut chunk.buffer[..append.len]);
            large = Some(Chunk { len: append.len, checksummed: true, needs_sync, ..chunk });
        }

        let mut state = self.state();
        self.check(&state, producer, append.count)
            .inspect_err(|error| self.count_refusal(error, append.count))?;
        if state.holds > 0 {
            return Err(Error::BudgetFull);
        }
        self.check_place(&mut state, append.expected_offset, append.len, append.count)?;
        let append_time = self.append_time(&state);
        if let Some(mut chunk) = large {
            batch::set_base_offset(&mut chunk.buffer, state.next_offset);
            if let Some(time) = append_time {
                batch::set_log_append_time(&mut chunk.buffer, time);
                chunk.checksummed = false;
            }
            state.end_chunk();
            state.open = Some(chunk);
            state.end_chunk();
        } else if state.merging_at != append_time
            || !append.mergeable().is_some_and(|record| state.try_merge(record))
        {
            if state.room() < append.len {
                let chunk = self.new_chunk(self.chunk_len, reserved)?;
                state.end_chunk();
                state.open = Some(chunk);
            }
            state.start_batch(append, append_time);
        }
        if state.full_bytes >= ENOUGH_QUEUED {
            self.has_enough.store(true, Ordering::Relaxed);
        }
        let timestamp = append_time.unwrap_or(append.timestamp);
        Ok(self.issue_ticket(state, (append.count, timestamp), needs_sync, producer))
    }

    #[inline]
    pub fn check_batch_len(&self, len: usize) -> Result<()> {
        if len as u64 > self.largest_batch.load(Ordering::Relaxed) {
            let (limit, setting) = self.state().size_limit;
            return Err(Error::TooLarge { bytes: len as u64, limit, setting });
        }
        Ok(())
    }

    /// Whether a batch of `len` bytes and `count` records would get the `expected` offset, and has room.
    #[inline]
    fn check_place(
        &self,
        state: &mut State,
        expected: Option<Offset>,
        len: usize,
        count: u32,
    ) -> Result<()> {
        if let Some(expected) = expected.filter(|&at| at != state.next_offset) {
            let (expected, next) = (expected.get(), state.next_offset.get());
            return Err(Error::UnexpectedOffset { path: self.dir.to_path_buf(), expected, next });
        }
        self.check_room(state, len).inspect_err(|error| self.count_refusal(error, count))
    }

    /// It is read under the lock, so that times do not fall as offsets rise.
    #[inline]
    fn append_time(&self, state: &State) -> Option<i64> {
        state.uses_log_clock.then(|| self.resources.host.wall_clock())
    }

    /// Admits one record if it can join the open batch. Otherwise `admit` has to deal with it.
    #[inline(always)]
    pub fn try_merge(
        &self,
        record: &Measured<'_>,
        needs_sync: bool,
        producer: &mut ProducerProgress,
    ) -> Option<Ticket> {
        self.health.process.check().ok()?;
        let mut state = self.state();
        (state.merges_freely && self.check(&state, producer, 1).is_ok() && state.try_merge(record))
            .then(|| self.issue_ticket(state, (1, record.timestamp()), needs_sync, producer))
    }

    /// For the `count` records that have just been queued.
    #[inline(always)]
    fn issue_ticket(
        &self,
        mut state: MutexGuard<'_, State>,
        (count, timestamp): (u32, i64),
        needs_sync: bool,
        producer: &mut ProducerProgress,
    ) -> Ticket {
        if let Some(chunk) = &mut state.open {
            chunk.needs_sync |= needs_sync;
        }
        let ticket = Ticket::new(&state.generation, state.next_offset, count, timestamp);
        state.next_offset += u64::from(count);
        producer.end = state.next_offset;
        if state.member.is_some() {
            self.tell_journal(state, producer.will_block);
            return ticket;
        }
        let writer = state.writer_to_wake();
        drop(state);
        if let Some(writer) = writer {
            writer.wake();
        }
        ticket
    }

    fn new_chunk(
        &self,
        len: usize,
        reserved: &mut Option<std::io::Result<Buffer>>,
    ) -> Result<Chunk> {
        let buffer = reserved.take().or_else(|| self.resources.queue_pool.try_take(len));
        let buffer = buffer.ok_or(Error::BudgetFull)?;
        let buffer = buffer.map_err(|cause| Error::io(Operation::Allocate, &self.dir, cause))?;
        let admitted = self.resources.host.now();
        Ok(Chunk { buffer, len: 0, needs_sync: false, checksummed: false, admitted })
    }

    /// Asks at once for a sync of all that `producer` has sent, or with `None`, all that anyone has.
    pub fn flush(
        &self,
        producer: Option<&ProducerProgress>,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        if let Err(forked) = self.health.process.check() {
            return Either::Left(std::future::ready(Err(forked)));
        }
        let mut state = self.state();
        let (generation, end, earlier) = match producer {
            Some(producer) => (producer.generation.clone(), producer.end, Vec::new()),
            None => (Some(Arc::clone(&state.generation)), state.next_offset, state.failed.clone()),
        };
        let mut writer = None;
        if producer.is_none_or(|producer| producer.is_in(&state.generation)) {
            state.flush_to = state.flush_to.max(end);
            writer = state.writer.take();
        }
        drop(state);
        if let Some(writer) = writer {
            writer.wake();
        }
        let covers_everyone = producer.is_none();
        Either::Right(async move {
            let Some(generation) = generation else { return Ok(()) };
            let synced = generation.wait_durable(end).await;
            if covers_everyone && synced.is_err() {
                generation.note_reported(u64::MAX);
            }
            synced.and(report_losses(&earlier))
        })
    }

    /// Resolves once the acknowledged records below `offset` are synced.
    pub async fn sync_before(&self, offset: Offset) -> Result<()> {
        let generation = self.generation();
        let end = offset.min(generation.acknowledged());
        if generation.durable.get() >= end {
            return Ok(());
        }
        self.flush(Some(&ProducerProgress { generation: Some(generation), end, will_block: false }))
            .await
    }

    /// Resolves once all that has been admitted so far is synced. It reports no earlier failure.
    pub async fn sync_admitted(&self) -> Result<()> {
        let (generation, end) = {
            let state = self.state();
            (Some(Arc::clone(&state.generation)), state.next_offset)
        };
        self.flush(Some(&ProducerProgress { generation, end, will_block: false })).await
    }

    /// The number of records admitted and not yet acknowledged.
    pub fn depth(&self) -> u64 {
        let state = self.state();
        let waiting = state.next_offset.checked_since(state.generation.acknowledged());
        waiting.filter(|_| !state.generation.has_failed()).unwrap_or(0)
    }
}

fn report_losses(failed: &[Arc<Generation>]) -> Result<()> {
    let loss = failed.iter().find_map(|generation| generation.unreported_loss());
    failed.iter().for_each(|generation| generation.note_reported(u64::MAX));
    loss.map_or(Ok(()), Err)
}
