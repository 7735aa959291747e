//! The queue between callers and a partition's writer.
//!
//! Admission, under one short lock, fixes a record's order and offset. Records are encoded
//! straight into pooled chunks of whole batches, so there is no allocation per record, and the
//! writer is woken only when it has asked to be.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Waker};
use std::time::Duration;

use super::ticket::{Failure, Generation, Ticket};
use crate::error::{Error, Operation, Result};
use crate::format::batch::{self, BatchBuilder, Measured};
use crate::io::{Buffer, prefetch};
use crate::partition::{Append, LogSettings, Resources};
use crate::sync::{Watermark, unpoisoned};

const SMALLEST_CHUNK: usize = 16 * 1024;
const PREFETCH_DISTANCE: usize = 512;
/// Only one is reported, but tickets that are still held may yet account for any of them.
const MOST_FAILURES_KEPT: usize = 64;

/// Whole batches, back to back.
pub(in crate::partition) struct Chunk {
    pub buffer: Buffer,
    pub len: usize,
    /// Whether some record in it is acknowledged only once synced.
    pub needs_sync: bool,
    pub checksummed: bool,
    pub admitted: Duration,
}

impl Chunk {
    /// Moves the first `len` bytes to a chunk of their own, where a roll falls between batches.
    pub fn split_off_front(&mut self, len: usize) -> Self {
        let front = Self { buffer: self.buffer[..len].to_vec().into(), len, ..*self };
        if len > 0 {
            self.buffer.copy_within(len..self.len, 0);
            self.len -= len;
        }
        front
    }
}

/// What one producer has sent to one partition.
#[derive(Default)]
pub(crate) struct Lane {
    generation: Option<Arc<Generation>>,
    end: u64,
}

/// Wakes the senders of failed appends when it is dropped, which must be outside any lock.
pub(in crate::partition) struct Fallout {
    chunks: VecDeque<Chunk>,
    failed: Arc<Generation>,
}

impl Drop for Fallout {
    fn drop(&mut self) {
        self.chunks.clear();
        self.failed.wake_failed();
    }
}

/// What the writer is ready for.
#[derive(Clone, Copy)]
pub(in crate::partition) enum Appetite {
    /// It has nothing to write: one record is worth a wake-up.
    Anything,
    /// It is writing: only this many bytes in full chunks are worth another write.
    AtLeast(usize),
    /// It expects more: nothing is worth a write until admissions reach this offset or fill a
    /// chunk, or someone flushes.
    UpTo(u64),
    Nothing,
}

pub(in crate::partition) struct Intake {
    resources: Arc<Resources>,
    dir: Arc<Path>,
    /// A copy of the state's `size_limit`, to check without the lock.
    largest_batch: AtomicU64,
    chunk_len: usize,
    state: Mutex<State>,
}

struct State {
    /// The largest batch, and the setting that says so.
    size_limit: (u64, &'static str),
    merge_limit: usize,
    full: VecDeque<Chunk>,
    full_bytes: usize,
    open: Option<Chunk>,
    /// The batch that single records are joining, after the open chunk's `len`, and its offset.
    merging: Option<(BatchBuilder, u64)>,
    next_offset: u64,
    flush_to: u64,
    generation: Arc<Generation>,
    /// Generations that lost records, for the next flush or close to report if nothing else has.
    failed: Vec<Arc<Generation>>,
    refusal: Option<Error>,
    writer: Option<Waker>,
    appetite: Appetite,
}

impl State {
    /// Whether `check` would pass one more record without changing the lane.
    #[inline]
    fn is_open_to(&self, lane: &Lane) -> bool {
        self.refusal.is_none()
            && self.next_offset < i64::MAX as u64
            && lane.generation.as_ref().is_some_and(|known| Arc::ptr_eq(known, &self.generation))
    }

    fn check(&self, lane: &mut Lane, count: u32) -> Result<()> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        if self.next_offset + u64::from(count) > i64::MAX as u64 {
            return Err(Error::invalid_record("the partition has run out of offsets"));
        }
        match &lane.generation {
            Some(known) if Arc::ptr_eq(known, &self.generation) => {}
            Some(failed) if failed.acknowledged() < lane.end => {
                return Err(Error::EarlierAppendFailed { cause: Box::new(failed.failure_cause()) });
            }
            _ => *lane = Lane { generation: Some(Arc::clone(&self.generation)), end: 0 },
        }
        Ok(())
    }

    #[inline(always)]
    fn try_merge(&mut self, record: &Measured<'_>) -> bool {
        let (Some(chunk), Some((builder, _))) = (&mut self.open, &mut self.merging) else {
            return false;
        };
        let room = &mut chunk.buffer[chunk.len..];
        let limit = self.merge_limit.min(room.len());
        // The shard read this memory last, and unlocking waits for every write to it.
        let ahead = builder.len() + PREFETCH_DISTANCE;
        let is_merged = builder.try_push(&mut room[..limit], record);
        prefetch(room.get(ahead..builder.len() + PREFETCH_DISTANCE).unwrap_or_default());
        is_merged
    }

    fn end_merging(&mut self) {
        if let (Some(chunk), Some((builder, base_offset))) = (&mut self.open, self.merging.take()) {
            builder.finish(&mut chunk.buffer[chunk.len..], base_offset);
            chunk.len += builder.len();
        }
    }

    fn room(&self) -> usize {
        let merging = self.merging.map_or(0, |(builder, _)| builder.len());
        self.open.as_ref().map_or(0, |chunk| chunk.buffer.len() - chunk.len - merging)
    }

    fn end_chunk(&mut self) {
        self.end_merging();
        if let Some(chunk) = self.open.take() {
            self.full_bytes += chunk.len;
            self.full.push_back(chunk);
        }
    }

    /// The open chunk must have room.
    fn start_batch(&mut self, append: &Append<'_>) {
        self.end_merging();
        let Some(chunk) = &mut self.open else { return };
        let room = &mut chunk.buffer[chunk.len..];
        if let Some(record) = append.mergeable() {
            self.merging.insert((BatchBuilder::EMPTY, self.next_offset)).0.push(room, record);
        } else {
            append.encode(&mut room[..append.len], self.next_offset);
            chunk.len += append.len;
        }
    }

    /// Whether there is no more reason to wait for admissions to reach `offset`.
    fn has_gathered(&self, offset: u64) -> bool {
        self.next_offset >= offset
            || !self.full.is_empty()
            || self.flush_to > self.generation.acknowledged()
    }

    #[inline(always)]
    fn writer_to_wake(&mut self) -> Option<Waker> {
        let wanted = match self.appetite {
            Appetite::Anything => true,
            Appetite::AtLeast(bytes) => self.full_bytes >= bytes,
            Appetite::UpTo(offset) => self.has_gathered(offset),
            Appetite::Nothing => false,
        };
        self.writer.take_if(|_| wanted)
    }
}

impl Intake {
    pub fn new(
        resources: &Arc<Resources>,
        dir: &Arc<Path>,
        settings: &LogSettings,
        log_end: &Arc<Watermark>,
    ) -> Self {
        let merge_bytes = resources.options.merge_bytes.min(resources.largest_batch());
        let intake = Self {
            resources: Arc::clone(resources),
            dir: Arc::clone(dir),
            largest_batch: AtomicU64::new(0),
            chunk_len: merge_bytes.max(SMALLEST_CHUNK),
            state: Mutex::new(State {
                size_limit: (0, ""),
                merge_limit: 0,
                full: VecDeque::new(),
                full_bytes: 0,
                open: None,
                merging: None,
                next_offset: log_end.get(),
                flush_to: 0,
                generation: Generation::new(log_end),
                failed: Vec::new(),
                refusal: None,
                writer: None,
                appetite: Appetite::Nothing,
            }),
        };
        intake.set_limits(settings);
        intake
    }

    pub fn set_limits(&self, settings: &LogSettings) {
        let size_limit = (settings.max_message_bytes, "max.message.bytes")
            .min((settings.segment_bytes, "segment.bytes"))
            .min((self.resources.largest_batch() as u64, "memory.budget"));
        let mut state = self.state();
        state.size_limit = size_limit;
        state.merge_limit = self.resources.options.merge_bytes.min(size_limit.0 as usize);
        self.largest_batch.store(size_limit.0, Ordering::Relaxed);
    }

    #[inline]
    fn state(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    /// Waits for memory if need be. Dropped before it resolves, it admits nothing.
    pub async fn admit(&self, append: &Append<'_>, sync: bool, lane: &mut Lane) -> Result<Ticket> {
        match self.try_admit(append, sync, lane, &mut None) {
            Err(Error::BudgetFull) => {}
            settled => return settled,
        }
        let buffer = self.resources.intake_pool.take(append.len.max(self.chunk_len)).await;
        self.try_admit(append, sync, lane, &mut Some(buffer))
    }

    /// Uses `reserved`, if given, in place of asking the pool.
    #[inline]
    pub fn try_admit(
        &self,
        append: &Append<'_>,
        sync: bool,
        lane: &mut Lane,
        reserved: &mut Option<std::io::Result<Buffer>>,
    ) -> Result<Ticket> {
        if append.len as u64 > self.largest_batch.load(Ordering::Relaxed) {
            let (limit, setting) = self.state().size_limit;
            return Err(Error::TooLarge { bytes: append.len as u64, limit, setting });
        }
        // A large batch is encoded outside the lock, and checksummed while it is in cache.
        let mut large = None;
        if append.len > self.chunk_len {
            let chunk = large.insert(self.new_chunk(append.len, reserved)?);
            append.encode(&mut chunk.buffer[..append.len], 0);
            batch::set_checksum(&mut chunk.buffer[..append.len]);
            (chunk.len, chunk.checksummed, chunk.needs_sync) = (append.len, true, sync);
        }

        let mut state = self.state();
        state.check(lane, append.count)?;
        if let Some(expected) = append.expected_offset.filter(|&at| at != state.next_offset) {
            let path = self.dir.to_path_buf();
            return Err(Error::UnexpectedOffset { path, expected, next: state.next_offset });
        }
        if let Some(mut chunk) = large {
            batch::set_base_offset(&mut chunk.buffer, state.next_offset);
            state.end_chunk();
            state.open = Some(chunk);
            state.end_chunk();
        } else if !append.mergeable().is_some_and(|record| state.try_merge(record)) {
            if state.room() < append.len {
                let chunk = self.new_chunk(self.chunk_len, reserved)?;
                state.end_chunk();
                state.open = Some(chunk);
            }
            state.start_batch(append);
        }
        Ok(Self::issue_ticket(state, append.count, sync, lane))
    }

    /// The usual case of `try_admit`: one record that joins the open batch.
    #[inline(always)]
    pub fn try_join(&self, record: &Measured<'_>, sync: bool, lane: &mut Lane) -> Option<Ticket> {
        let mut state = self.state();
        (state.is_open_to(lane) && state.try_merge(record))
            .then(|| Self::issue_ticket(state, 1, sync, lane))
    }

    /// For the `count` records that have just been queued.
    #[inline(always)]
    fn issue_ticket(
        mut state: MutexGuard<'_, State>,
        count: u32,
        sync: bool,
        lane: &mut Lane,
    ) -> Ticket {
        if let Some(chunk) = &mut state.open {
            chunk.needs_sync |= sync;
        }
        let ticket = Ticket::new(&state.generation, state.next_offset, count);
        state.next_offset += u64::from(count);
        lane.end = state.next_offset;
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
        let buffer = reserved.take().or_else(|| self.resources.intake_pool.try_take(len));
        let buffer = buffer.ok_or(Error::BudgetFull)?;
        let buffer = buffer.map_err(|cause| Error::io(Operation::Allocate, &self.dir, cause))?;
        let admitted = self.resources.host.now();
        Ok(Chunk { buffer, len: 0, needs_sync: false, checksummed: false, admitted })
    }

    /// Asks at once for a sync of all that `lane` has sent, or with `None`, all that anyone has.
    pub fn flush(&self, lane: Option<&Lane>) -> impl Future<Output = Result<()>> + Send + use<> {
        let mut state = self.state();
        let (generation, end, earlier) = match lane {
            Some(lane) => (lane.generation.clone(), lane.end, Vec::new()),
            None => (Some(Arc::clone(&state.generation)), state.next_offset, state.failed.clone()),
        };
        let mut writer = None;
        if generation.as_ref().is_some_and(|ours| Arc::ptr_eq(ours, &state.generation)) {
            state.flush_to = state.flush_to.max(end);
            writer = state.writer.take();
        }
        drop(state);
        writer.into_iter().for_each(Waker::wake);
        let covers_everyone = lane.is_none();
        async move {
            let Some(generation) = generation else { return Ok(()) };
            let synced = generation.wait_durable(end).await;
            if covers_everyone && synced.is_err() {
                generation.note_heard(u64::MAX);
            }
            synced.and(report_losses(&earlier))
        }
    }

    /// Resolves once the acknowledged records below `offset` are synced.
    pub async fn sync_below(&self, offset: u64) -> Result<()> {
        let generation = self.generation();
        let end = offset.min(generation.acknowledged());
        if generation.durable.get() >= end {
            return Ok(());
        }
        self.flush(Some(&Lane { generation: Some(generation), end })).await
    }

    /// Fails if records have been lost and no caller has been told.
    pub fn report_losses(&self) -> Result<()> {
        report_losses(&self.state().failed)
    }

    pub fn queue_depth(&self) -> u64 {
        let state = self.state();
        let waiting = state.next_offset.saturating_sub(state.generation.acknowledged());
        if state.generation.has_failed() { 0 } else { waiting }
    }

    /// The offset after the last admitted record.
    pub fn admitted_end(&self) -> u64 {
        self.state().next_offset
    }

    pub fn generation(&self) -> Arc<Generation> {
        Arc::clone(&self.state().generation)
    }

    /// Whether anything is queued. If not, the writer is woken when something is.
    pub fn poll_queued(&self, cx: &Context<'_>) -> bool {
        let mut state = self.state();
        (state.appetite, state.writer) = (Appetite::Anything, Some(cx.waker().clone()));
        state.open.is_some() || !state.full.is_empty()
    }

    /// Moves chunks to `out` until they total `max_bytes`, and has the writer woken when there is
    /// more to its `appetite`. Returns the offset up to which a sync has been asked for.
    pub fn take(
        &self,
        appetite: Appetite,
        max_bytes: usize,
        out: &mut VecDeque<Chunk>,
        cx: &Context<'_>,
    ) -> u64 {
        let mut state = self.state();
        let appetite = match appetite {
            Appetite::UpTo(offset) if state.has_gathered(offset) => Appetite::Anything,
            other => other,
        };
        if matches!(appetite, Appetite::Anything) && state.full_bytes < max_bytes {
            state.end_chunk();
        }
        let mut taken = 0;
        while taken < max_bytes
            && let Some(chunk) = state.full.pop_front()
        {
            taken += chunk.len;
            out.push_back(chunk);
        }
        state.full_bytes -= taken;
        state.appetite = appetite;
        state.writer.get_or_insert_with(|| cx.waker().clone());
        state.flush_to
    }

    /// Turns away later appends. Those admitted already are still stored.
    pub fn refuse(&self, error: Error) {
        self.state().refusal.get_or_insert(error);
    }

    pub fn check_open(&self) -> Result<()> {
        self.state().refusal.clone().map_or(Ok(()), Err)
    }

    /// Fails every append that is not acknowledged, and gives their offsets out again.
    pub fn fail_unacknowledged(&self, failure: Failure) {
        drop(self.start_again(failure, || ()));
    }

    /// Like `fail_unacknowledged`. `lower_end` runs once the outcome of every ticket is settled,
    /// and before another is issued.
    pub fn start_again(&self, failure: Failure, lower_end: impl FnOnce()) -> Fallout {
        let mut state = self.state();
        state.end_chunk();
        let chunks = std::mem::take(&mut state.full);
        let failed = Arc::clone(&state.generation);
        failed.fail(failure, state.next_offset);
        lower_end();
        state.failed.retain(|earlier| earlier.unheard_loss().is_some());
        if state.failed.len() < MOST_FAILURES_KEPT {
            state.failed.push(Arc::clone(&failed));
        } else {
            state.failed[0].insist_on_reporting();
        }
        // A closed or fenced partition keeps its generation, so that later flushes fail too.
        if state.refusal.is_none() {
            state.generation = failed.successor();
            state.next_offset = state.generation.acknowledged();
        }
        (state.full_bytes, state.flush_to) = (0, 0);
        Fallout { chunks, failed }
    }

    /// Gives back the room that a burst made the queue take.
    pub fn shrink(&self) {
        self.state().full.shrink_to_fit();
    }
}

fn report_losses(failed: &[Arc<Generation>]) -> Result<()> {
    let loss = failed.iter().find_map(|generation| generation.unheard_loss());
    failed.iter().for_each(|generation| generation.note_heard(u64::MAX));
    loss.map_or(Ok(()), Err)
}
