//! Gets staged batches into one segment file, and knows how far they are written and synced.
//!
//! - synced <= written <= submitted <= staged, and none moves back.
//! - Writes complete in any order; `written` advances only over a gapless prefix.
//! - A sync covers only what was written before it was submitted.
//! - Two writes to one block are never in flight together.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{MaybeDone, maybe_done};

use super::commit_tracker::{Progress, SyncDemand, WriteTimes};
use super::preallocation::Preallocation;
use crate::error::{Error, Operation, Result};
use crate::format::batch::BatchHeader;
use crate::format::extent::{Extent, IndexRule};
use crate::io::{BLOCK_LEN, Buffer, Disk, File, Pending, Take, WriteAll};
use crate::partition::queue::{Chunk, WakeWhen};
use crate::partition::store::{LiveSegment, SegmentStore};
use crate::sync::{Acquire, Permit};
use crate::units::FilePosition;

const WRITES_IN_FLIGHT: usize = 4;

struct Write {
    range: Range<FilePosition>,
    began: Duration,
    outcome: MaybeDone<WriteAll>,
    /// A large write has this until it completes.
    turn: Option<Permit>,
}

#[derive(Clone, Copy)]
struct SyncScope {
    covers: Extent,
    started: Duration,
}

pub(super) struct SegmentWriter {
    store: Arc<SegmentStore>,
    disk: Disk,
    pub file: File,
    pub live: Arc<LiveSegment>,
    /// What positions and sizes must be multiples of: a block for direct writes, and otherwise 1.
    alignment: usize,
    index_rule: IndexRule,
    space: Preallocation,

    pub staged: Extent,
    /// The bytes between `submitted` and `staged`.
    outbound: VecDeque<(Buffer, Range<usize>)>,
    awaited_turn: Option<MaybeDone<Acquire>>,
    awaited_buffer: Option<Take>,
    submitted: FilePosition,
    writes: VecDeque<Write>,
    /// The ends of the chunks that are staged and not yet wholly written.
    chunk_ends: VecDeque<Extent>,
    /// Up to the last chunk that is wholly written.
    written: Extent,
    write_times: VecDeque<WriteTimes>,
    /// After a failed write, nothing more is written or counted as written.
    is_broken: bool,
    sync: Option<(Pending, SyncScope)>,
    /// The bytes that have been synced since `take_progress` was called.
    newly_synced: u64,
    pub synced: Extent,
}

impl SegmentWriter {
    /// `file` is durable as far as `live` is acknowledged, and zeros from there to `reserved`. It is
    /// written directly if `live` has a write cache.
    pub fn new(
        store: &Arc<SegmentStore>,
        disk: &Disk,
        file: File,
        live: Arc<LiveSegment>,
        reserved: FilePosition,
    ) -> Self {
        let (extent, settings) = (live.acknowledged(), store.settings());
        let alignment = if live.write_cache().is_some() { BLOCK_LEN } else { 1 };
        Self {
            store: Arc::clone(store),
            disk: disk.clone(),
            file,
            live,
            alignment,
            index_rule: settings.index_rule(),
            space: Preallocation::new(&settings, extent.end.position, reserved),
            staged: extent,
            outbound: VecDeque::new(),
            awaited_turn: None,
            awaited_buffer: None,
            submitted: extent.end.position,
            writes: VecDeque::new(),
            chunk_ends: VecDeque::new(),
            written: extent,
            write_times: VecDeque::new(),
            is_broken: false,
            sync: None,
            newly_synced: 0,
            synced: extent,
        }
    }

    fn check_order(&self) {
        debug_assert!(self.synced.end <= self.written.end);
        debug_assert!(self.written.end.position <= self.submitted);
        debug_assert!(self.submitted <= self.staged.end.position);
    }

    pub fn is_direct(&self) -> bool {
        self.alignment > 1
    }

    /// How far writes have been started.
    pub fn submitted(&self) -> FilePosition {
        self.submitted
    }

    /// Whether nothing is in flight.
    pub fn is_idle(&self) -> bool {
        self.writes.is_empty() && self.sync.is_none() && self.space.is_idle()
    }

    /// Whether all that can still be written is synced, with nothing in flight.
    pub fn is_fully_synced(&self) -> bool {
        let reachable = if self.is_broken { &self.written } else { &self.staged };
        self.is_idle() && self.synced.end == reachable.end
    }

    pub fn take_progress(&mut self) -> Progress<'_> {
        let (written, synced) = (self.written.end.offset, self.synced.end.offset);
        let newly_synced = std::mem::take(&mut self.newly_synced);
        Progress { written, synced, newly_synced, writes: &mut self.write_times }
    }

    /// When more appends are worth taking from the queue, and how many bytes of them at most.
    pub fn readiness(&self, demand: SyncDemand) -> (WakeWhen, usize) {
        let room = (self.store.resources.largest_write() + 1).saturating_sub(self.unsubmitted());
        if room == 0 {
            (WakeWhen::Never, 0)
        } else if self.is_busy(demand) {
            (WakeWhen::BytesQueued(self.smallest_overlapping_write()), room)
        } else {
            (WakeWhen::AnyRecord, room)
        }
    }

    fn unsubmitted(&self) -> usize {
        (self.staged.end.position - self.submitted) as usize
    }

    /// Whether a small write now would bring no acknowledgement much nearer.
    fn is_busy(&self, demand: SyncDemand) -> bool {
        let awaits_sync = |end| self.synced.end.offset < end && end <= self.written.end.offset;
        !self.writes.is_empty() || demand.first_waiter.is_some_and(awaits_sync)
    }

    /// A smaller write waits while the file is busy, and more records join it meanwhile.
    fn smallest_overlapping_write(&self) -> usize {
        self.store.resources.largest_write() / 4
    }

    /// Indexes the next batch. Its bytes follow through `stage`.
    pub fn add_batch(&mut self, batch: &BatchHeader) -> Result<()> {
        debug_assert_eq!(batch.base_offset, self.staged.end.offset, "what we write has no gaps");
        let mut staged = self.staged;
        if let Some(entries) = staged.add(batch, self.index_rule) {
            self.live.put_entries(&staged, entries)?;
        }
        self.staged = staged;
        Ok(())
    }

    /// Queues the bytes of the batches added since the last call.
    pub fn stage(&mut self, chunk: Chunk) {
        self.outbound.push_back((chunk.buffer, 0..chunk.len));
        self.chunk_ends.push_back(self.staged);
    }

    /// Collects completions, and gives the error of a write that has failed.
    pub fn poll_completions(&mut self, now: Duration, cx: &mut Context<'_>) -> Result<()> {
        self.space.poll(cx);
        let outcome = self.poll_writes(now, cx);
        self.poll_sync(cx);
        self.check_order();
        outcome
    }

    fn poll_writes(&mut self, now: Duration, cx: &mut Context<'_>) -> Result<()> {
        for write in &mut self.writes {
            let is_done = Pin::new(&mut write.outcome).poll(cx).is_ready();
            if let Some(turn) = write.turn.take_if(|_| is_done) {
                self.store.resources.bulk_writes.end_turn(turn);
            }
        }
        let mut result = Ok(());
        while let Some(write) = self.writes.front_mut()
            && let Some(outcome) = Pin::new(&mut write.outcome).take_output()
        {
            let (range, began) = (write.range.clone(), write.began);
            self.writes.pop_front();
            match outcome {
                _ if self.is_broken => {}
                Ok(buffer) => self.note_written(range, &buffer, began..now),
                Err(error) => {
                    self.is_broken = true;
                    result = Err(error);
                }
            }
        }
        result
    }

    fn note_written(&mut self, range: Range<FilePosition>, buffer: &[u8], time: Range<Duration>) {
        let before = self.written.end;
        while let Some(end) = self.chunk_ends.pop_front_if(|it| it.end.position <= range.end) {
            self.written = end;
        }
        if self.written.end > before {
            let end = self.written.end.offset;
            self.write_times.push_back(WriteTimes { end, began: time.start, ended: time.end });
        }
        if let Some(cache) = &mut *self.live.write_cache() {
            cache.fit(self.store.read_hints.is_followed(), &self.store.resources);
            cache.push(range.start, &buffer[..(range.end - range.start) as usize]);
        }
    }

    /// A failed sync needs no report from here: the disk handle has fenced the partition.
    fn poll_sync(&mut self, cx: &mut Context<'_>) {
        let Some((pending, sync)) = &mut self.sync else { return };
        let Poll::Ready((_, result)) = Pin::new(pending).poll(cx) else { return };
        let sync = *sync;
        self.sync = None;
        debug_assert!(result.is_ok() || self.store.health.is_fenced());
        if result.is_ok() {
            self.note_synced(sync);
        }
    }

    fn note_synced(&mut self, SyncScope { covers, started }: SyncScope) {
        debug_assert!(self.synced.end < covers.end && covers.end <= self.written.end);
        let took = self.disk.host().now() - started;
        self.store.resources.counters().synced(covers.end.offset - self.synced.end.offset, took);
        self.newly_synced += covers.end.position - self.synced.end.position;
        self.synced = covers;
    }

    /// Starts a sync if one would release a waiting chunk, or bring a flush nearer. Whatever is
    /// written while that sync runs shares the next. Says whether it started a sync.
    pub fn start_sync(&mut self, demand: SyncDemand, now: Duration) -> bool {
        let covers = self.written;
        let releases_chunk = demand.first_waiter.is_some_and(|end| end <= covers.end.offset);
        let is_wanted = releases_chunk || demand.flush_to > self.synced.end.offset;
        let starts = is_wanted
            && self.sync.is_none()
            && covers.end > self.synced.end
            && !self.puts_sync_off(demand, now);
        if starts {
            let scope = SyncScope { covers, started: self.disk.host().now() };
            self.sync = Some((self.disk.start_sync(&self.file), scope));
        }
        starts
    }

    /// Whether a stream that is giving way to commits should write more first, since syncs delay them too.
    fn puts_sync_off(&self, demand: SyncDemand, now: Duration) -> bool {
        let resources = &self.store.resources;
        let unsynced = self.written.end.position - self.synced.end.position;
        // Only the end of a write brings the question up again.
        let will_write = !self.writes.is_empty() || self.next_write(demand, now).is_some();
        will_write
            && unsynced < 2 * resources.largest_write() as u64
            && resources.bulk_writes.piece_len(now).is_some_and(|piece| self.unsubmitted() >= piece)
    }

    /// The file range of the next write, if it is time for one.
    ///
    /// Under load, writes are whole blocks and overlap. A part-filled block is written only when
    /// nothing else is in flight, and the next write, which repeats that block, waits for it.
    fn next_write(&self, demand: SyncDemand, now: Duration) -> Option<Range<FilePosition>> {
        let (start, staged) = (self.submitted.round_down(self.alignment), self.staged.end.position);
        let resources = &self.store.resources;
        let largest = resources
            .largest_write()
            .min(resources.bulk_writes.piece_len(now).unwrap_or(usize::MAX));
        let limit = start + largest as u64;
        let end = if self.is_broken || self.unsubmitted() == 0 {
            return None;
        } else if !self.is_busy(demand) {
            staged.min(limit)
        } else if self.writes.back().is_none_or(|last| last.range.end <= start)
            && self.writes.len() < WRITES_IN_FLIGHT
            && self.unsubmitted() >= self.smallest_overlapping_write()
        {
            staged.round_down(self.alignment).min(limit)
        } else {
            return None;
        };
        self.space.allows(end.round_up(self.alignment)).then_some(start..end)
    }

    /// Starts the next write, if it is time and there is a buffer. Says whether it started a write
    /// or a preallocation.
    pub fn start_write(
        &mut self,
        demand: SyncDemand,
        now: Duration,
        cx: &mut Context<'_>,
    ) -> Result<bool> {
        let growing = !self.is_broken
            && self.space.keep_ahead(&self.disk, &self.file, self.staged.end.position);
        let Some(planned) = self.next_write(demand, now) else {
            (self.awaited_turn, self.awaited_buffer) = (None, None);
            return Ok(growing);
        };
        let len = (planned.end.round_up(self.alignment) - planned.start) as usize;
        if self.awaited_turn.is_none() {
            self.awaited_turn =
                self.store.resources.bulk_writes.take_turn(len, now).map(maybe_done);
        }
        if self.awaited_turn.as_mut().is_some_and(|turn| Pin::new(turn).poll(cx).is_pending()) {
            return Ok(growing);
        }
        let pool = &self.store.resources.write_pool;
        let take = self.awaited_buffer.get_or_insert_with(|| pool.take(len));
        let Poll::Ready(buffer) = Pin::new(take).poll(cx) else { return Ok(growing) };
        self.awaited_buffer = None;
        let turn = self.awaited_turn.take().and_then(|mut turn| Pin::new(&mut turn).take_output());
        let buffer = buffer.map_err(|cause| {
            self.is_broken = true;
            Error::io(Operation::Allocate, self.file.path(), cause)
        })?;
        // More may have been staged since the buffer was asked for.
        let buffer_end = planned.start + buffer.len() as u64;
        self.submit(buffer, planned.start..planned.end.min(buffer_end), turn, now);
        Ok(true)
    }

    fn submit(
        &mut self,
        mut buffer: Buffer,
        range: Range<FilePosition>,
        turn: Option<Permit>,
        began: Duration,
    ) {
        debug_assert!(self.writes.iter().all(|other| other.range.end <= range.start));
        let len = (range.end - range.start) as usize;
        let padded_len = len.next_multiple_of(self.alignment);
        self.gather(range.start, &mut buffer[..len]);
        buffer[len..padded_len].fill(0);
        let write =
            self.disk.write(&self.file, range.start, buffer, padded_len, self.alignment, false);
        self.submitted = range.end;
        self.writes.push_back(Write { range, began, outcome: maybe_done(write), turn });
        self.store.resources.counters().writes += 1;
        self.check_order();
    }

    /// Fills `out` with the file's bytes from `start`: the repeated block, then outbound bytes.
    fn gather(&mut self, start: FilePosition, out: &mut [u8]) {
        let mut filled = 0;
        if let Some(cache) = self.live.write_cache().as_ref().filter(|_| start < self.submitted) {
            cache.copy(start..self.submitted, &mut |piece| {
                out[filled..filled + piece.len()].copy_from_slice(piece);
                filled += piece.len();
            });
        }
        assert_eq!(start + filled as u64, self.submitted, "the write cache holds the last block");
        while filled < out.len()
            && let Some((buffer, range)) = self.outbound.front_mut()
        {
            let len = range.len().min(out.len() - filled);
            out[filled..filled + len].copy_from_slice(&buffer[range.start..range.start + len]);
            filled += len;
            range.start += len;
            if range.start == range.end {
                self.outbound.pop_front();
            }
        }
    }
}

impl Drop for SegmentWriter {
    fn drop(&mut self) {
        *self.live.write_cache() = None;
    }
}
