//! Gets staged batches into one segment file, and knows how far they are written and synced.
//!
//! - synced <= written <= submitted <= staged, and none moves back.
//! - Writes complete in any order; `written` advances only over a gapless prefix.
//! - A sync covers only what was written before it was submitted.
//! - A durable write stands in for a sync only if all before it is synced, and it only overwrites.
//! - Two writes to one block are never in flight together.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{MaybeDone, maybe_done};

use super::durable_writes::DurableWrites;
use super::intake::{Appetite, Chunk};
use super::preallocation::Preallocation;
use crate::error::{Error, Operation, Result};
use crate::format::batch::BatchHeader;
use crate::format::extent::{Extent, IndexRule};
use crate::io::{BLOCK_LEN, Buffer, Disk, File, Op, Pending, Take, WriteAll};
use crate::partition::Log;
use crate::partition::store::live::LiveSegment;

const WRITES_IN_FLIGHT: usize = 4;
/// Written chunks are outside the budget, so a stalled sync needs a bound of its own.
const MAX_UNACKNOWLEDGED_CHUNKS: usize = 4096;

/// A chunk on its way to being acknowledged.
struct Commit {
    end: Extent,
    needs_sync: bool,
    admitted: Duration,
}

struct Write {
    range: Range<u64>,
    /// Zeros follow the range up to here.
    padded_end: u64,
    /// Present if it is a durable write.
    sync: Option<SyncScope>,
    outcome: MaybeDone<WriteAll>,
}

#[derive(Clone, Copy)]
struct SyncScope {
    covers: Extent,
    started: Duration,
}

pub(in crate::partition) struct SegmentWriter {
    log: Arc<Log>,
    disk: Disk,
    pub file: File,
    pub live: Arc<LiveSegment>,
    /// Of positions and sizes: a block for direct writes, and otherwise 1.
    alignment: u64,
    index_rule: IndexRule,
    space: Preallocation,
    durable_writes: DurableWrites,

    pub staged: Extent,
    /// The bytes between `submitted` and `staged`.
    outbound: VecDeque<(Buffer, Range<usize>)>,
    awaited_buffer: Option<Take>,
    submitted: u64,
    writes: VecDeque<Write>,
    written: u64,
    /// After a failed write, nothing more is written or counted as written.
    is_broken: bool,
    sync: Option<(Pending, SyncScope)>,
    /// How long the last sync took, until `take_commit_time` is called.
    commit_time: Option<Duration>,
    pub synced: Extent,
    commits: VecDeque<Commit>,
    pub acknowledged: Extent,
}

impl SegmentWriter {
    /// `file` is durable as far as `live` is acknowledged, and zeros from there to `reserved`. For
    /// direct writes, `live` has its tail.
    pub fn new(
        log: &Arc<Log>,
        disk: &Disk,
        file: File,
        live: Arc<LiveSegment>,
        reserved: u64,
    ) -> Self {
        let extent = live.acknowledged();
        let position = extent.end.position;
        Self {
            log: Arc::clone(log),
            disk: disk.clone(),
            file,
            live,
            alignment: if log.resources.options.direct { BLOCK_LEN as u64 } else { 1 },
            index_rule: log.settings().index_rule(),
            space: Preallocation::new(&log.settings(), position, reserved),
            durable_writes: DurableWrites::default(),
            staged: extent,
            outbound: VecDeque::new(),
            awaited_buffer: None,
            submitted: position,
            writes: VecDeque::new(),
            written: position,
            is_broken: false,
            sync: None,
            commit_time: None,
            synced: extent,
            commits: VecDeque::new(),
            acknowledged: extent,
        }
    }

    /// Whether nothing is in flight.
    pub fn is_idle(&self) -> bool {
        self.writes.is_empty() && self.sync.is_none() && self.space.is_idle()
    }

    /// Whether all that can still be written is synced, with nothing in flight.
    pub fn is_settled(&self) -> bool {
        let reachable = if self.is_broken { self.written_extent() } else { &self.staged };
        self.is_idle() && self.synced.end == reachable.end
    }

    /// Whether all that was staged is synced and acknowledged.
    pub fn is_complete(&self) -> bool {
        self.is_settled() && self.acknowledged.end == self.staged.end
    }

    /// What to ask of the intake, and how many bytes of it at most.
    pub fn appetite(&self) -> (Appetite, usize) {
        let largest = self.log.resources.largest_write();
        let room =
            (largest + 1).saturating_sub((self.staged.end.position - self.submitted) as usize);
        if room == 0 || self.commits.len() >= MAX_UNACKNOWLEDGED_CHUNKS {
            (Appetite::Nothing, 0)
        } else if !self.is_busy() {
            (Appetite::Anything, room)
        } else {
            (Appetite::AtLeast(self.smallest_overlapping_write()), room)
        }
    }

    /// Whether a small write now would bring no acknowledgement much nearer.
    fn is_busy(&self) -> bool {
        let unsynced = self.synced.end.position + 1..=self.written;
        let awaits_sync =
            |front: &Commit| front.needs_sync && unsynced.contains(&front.end.end.position);
        !self.writes.is_empty() || self.commits.front().is_some_and(awaits_sync)
    }

    pub fn take_commit_time(&mut self) -> Option<Duration> {
        self.commit_time.take()
    }

    /// Anything less waits while the file is busy, and gains company meanwhile.
    fn smallest_overlapping_write(&self) -> usize {
        self.log.resources.largest_write() / 4
    }

    /// Indexes the next batch. Its bytes follow through `stage`.
    pub fn add_batch(&mut self, batch: &BatchHeader) {
        if let Some(entries) = self.staged.add(batch, self.index_rule) {
            self.live.put_entries(&self.staged, entries);
        }
    }

    /// Queues the batches added since the last call.
    pub fn stage(&mut self, chunk: Chunk) {
        let Chunk { buffer, len, needs_sync, admitted, .. } = chunk;
        self.outbound.push_back((buffer, 0..len));
        self.commits.push_back(Commit { end: self.staged, needs_sync, admitted });
    }

    /// Collects completions. A failed sync is reported before a failed write.
    pub fn poll_completions(&mut self, cx: &mut Context<'_>) -> Result<()> {
        self.space.poll(cx);
        let writes = self.poll_writes(cx);
        self.poll_sync(cx).and(writes)
    }

    fn poll_writes(&mut self, cx: &mut Context<'_>) -> Result<()> {
        for write in &mut self.writes {
            let _ = Pin::new(&mut write.outcome).poll(cx);
        }
        let mut result = Ok(());
        while let Some(write) = self.writes.front_mut()
            && let Some(outcome) = Pin::new(&mut write.outcome).take_output()
        {
            let (range, sync) = (write.range.clone(), write.sync);
            self.writes.pop_front();
            match outcome {
                Err(error) if error.is_failed_sync() => {
                    (self.is_broken, result) = (true, Err(error))
                }
                _ if self.is_broken => {}
                Ok(buffer) => {
                    self.note_written(range, &buffer);
                    if let Some(took) = sync.map(|sync| self.note_synced(sync)) {
                        self.durable_writes.note_durable_write(took);
                    }
                }
                Err(error) => (self.is_broken, result) = (true, Err(error)),
            }
        }
        result
    }

    fn note_written(&mut self, range: Range<u64>, buffer: &[u8]) {
        self.written = range.end;
        if let Some(tail) = &mut *self.live.tail() {
            tail.fit(
                self.log.tail_readers.load(Ordering::Relaxed) > 0,
                &self.log.resources.tail_budget,
            );
            tail.push(range.start, &buffer[..(range.end - range.start) as usize]);
        }
    }

    fn poll_sync(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let Some((pending, sync)) = &mut self.sync else { return Ok(()) };
        let Poll::Ready((_, result)) = Pin::new(pending).poll(cx) else { return Ok(()) };
        let sync = *sync;
        self.sync = None;
        result?;
        self.note_synced(sync);
        self.durable_writes.note_separate_sync();
        Ok(())
    }

    /// Gives how long it took.
    fn note_synced(&mut self, SyncScope { covers, started }: SyncScope) -> Duration {
        let took = self.disk.host().now() - started;
        self.log.resources.counters().synced(covers.end.offset - self.synced.end.offset, took);
        (self.synced, self.commit_time) = (covers, Some(took));
        took
    }

    /// The last batch boundary that is written.
    fn written_extent(&self) -> &Extent {
        let written =
            self.commits.partition_point(|commit| commit.end.end.position <= self.written);
        written.checked_sub(1).map_or(&self.acknowledged, |last| &self.commits[last].end)
    }

    /// Moves `acknowledged` over the chunks that are as safe as they asked to be, in order, and
    /// shows them to readers. Says whether it moved.
    pub fn acknowledge(&mut self, now: Duration) -> bool {
        let (written, synced) = (self.written, self.synced.end.position);
        let is_safe = |commit: &mut Commit| {
            commit.end.end.position <= if commit.needs_sync { synced } else { written }
        };
        if !self.commits.front_mut().is_some_and(is_safe) {
            return false;
        }
        let mut counters = self.log.resources.counters();
        while let Some(commit) = self.commits.pop_front_if(is_safe) {
            let (from, to) = (self.acknowledged.end, commit.end.end);
            let latency = now.saturating_sub(commit.admitted);
            counters.acknowledged(to.offset - from.offset, to.position - from.position, latency);
            self.acknowledged = commit.end;
        }
        drop(counters);
        self.live.acknowledge(self.acknowledged);
        true
    }

    /// Starts a sync if one would release a waiting chunk, or bring `flush_to` nearer. Whatever is
    /// written while it runs shares the next. Says whether it started one.
    pub fn start_sync(&mut self, flush_to: u64) -> bool {
        let covers = *self.written_extent();
        let chunk_waits = self
            .commits
            .front()
            .is_some_and(|front| front.needs_sync && front.end.end <= covers.end);
        let wanted = chunk_waits || flush_to > self.synced.end.offset;
        let start = wanted && self.sync.is_none() && covers.end > self.synced.end;
        if start {
            let pending = self.disk.submit(Op::SyncData { file: self.file.clone() });
            self.sync = Some((pending, SyncScope { covers, started: self.disk.host().now() }));
        }
        start
    }

    /// The file range of the next write, if it is time for one of at most `max_len` bytes.
    ///
    /// Under load, writes are whole blocks and overlap. A part-filled block is written only when
    /// nothing else is in flight, and the next write, which repeats it, waits for it.
    fn next_write(&self, max_len: usize) -> Option<Range<u64>> {
        let round_down = |position: u64| position - position % self.alignment;
        let (start, staged) = (round_down(self.submitted), self.staged.end.position);
        let unsubmitted = (staged - self.submitted) as usize;
        let limit = start + max_len as u64;
        let end = if self.is_broken || unsubmitted == 0 {
            return None;
        } else if !self.is_busy() {
            staged.min(limit)
        } else if self.writes.back().is_none_or(|last| last.padded_end <= start)
            && self.writes.len() < WRITES_IN_FLIGHT
            && unsubmitted >= self.smallest_overlapping_write()
        {
            round_down(staged).min(limit)
        } else {
            return None;
        };
        self.space.allows(end.next_multiple_of(self.alignment)).then_some(start..end)
    }

    /// Starts the next write, if it is time and there is a buffer. Says whether it started
    /// anything.
    pub fn start_write(&mut self, flush_to: u64, cx: &mut Context<'_>) -> Result<bool> {
        let resources = &self.log.resources;
        let growing = !self.is_broken
            && self.space.keep_ahead(&self.disk, &self.file, self.staged.end.position);
        let Some(planned) = self.next_write(resources.largest_write()) else {
            self.awaited_buffer = None;
            return Ok(growing);
        };
        let len = (self.padded_end(&planned, flush_to) - planned.start) as usize;
        let take = self.awaited_buffer.get_or_insert_with(|| resources.write_pool.take(len));
        let Poll::Ready(buffer) = Pin::new(take).poll(cx) else { return Ok(growing) };
        self.awaited_buffer = None;
        let mut buffer = buffer.map_err(|cause| {
            self.is_broken = true;
            Error::io(Operation::Allocate, self.file.path(), cause)
        })?;

        // More may have been staged since the buffer was asked for.
        let buffer_end = planned.start + buffer.len() as u64;
        let range = planned.start..planned.end.min(buffer_end);
        let padded_end = self.padded_end(&range, flush_to).min(buffer_end);
        let [len, padded_len] = [range.end, padded_end].map(|end| (end - range.start) as usize);
        let sync = self
            .can_be_durable(&range, flush_to)
            .then(|| SyncScope { covers: self.staged, started: self.disk.host().now() });
        self.gather(range.start, &mut buffer[..len]);
        buffer[len..padded_len].fill(0);
        let alignment = self.alignment as usize;
        let write =
            self.disk.write(&self.file, range.start, buffer, padded_len, alignment, sync.is_some());
        self.submitted = range.end;
        self.space.note_write(padded_end);
        self.writes.push_back(Write { range, padded_end, sync, outcome: maybe_done(write) });
        self.log.resources.counters().writes += 1;
        Ok(true)
    }

    /// Whether `range` is direct, is all that is unsynced, and is to be synced at once.
    fn is_whole_commit(&self, range: &Range<u64>, flush_to: u64) -> bool {
        let mut unsubmitted =
            self.commits.iter().rev().take_while(|commit| commit.end.end.position > self.submitted);
        self.log.resources.options.direct
            && self.synced.end.position == self.submitted
            && range.end == self.staged.end.position
            && (flush_to > self.synced.end.offset || unsubmitted.any(|commit| commit.needs_sync))
    }

    /// A durable write saves a trip through a kernel worker, and on some disks a flush. Kernels
    /// have failed to sync one that extends a file (ext4 before 6.7) or is a block's first (6.15,
    /// 6.16). A buffered one can run on the shard's own thread.
    fn can_be_durable(&self, range: &Range<u64>, flush_to: u64) -> bool {
        self.is_whole_commit(range, flush_to)
            && self.space.has_been_written(range.end)
            && self.durable_writes.are_worthwhile()
    }

    fn padded_end(&self, range: &Range<u64>, flush_to: u64) -> u64 {
        let end = range.end.next_multiple_of(self.alignment);
        let limit = range.start + self.log.resources.largest_write() as u64;
        match self.is_whole_commit(range, flush_to) {
            true => self.space.padding_for(self.submitted..range.end).min(limit).max(end),
            false => end,
        }
    }

    /// Fills `out` with the file's bytes from `start`: the repeated block, then outbound ones.
    fn gather(&mut self, start: u64, out: &mut [u8]) {
        let mut filled = 0;
        if let Some(tail) = self.live.tail().as_ref().filter(|_| start < self.submitted) {
            tail.copy(start..self.submitted, &mut |piece| {
                out[filled..filled + piece.len()].copy_from_slice(piece);
                filled += piece.len();
            });
        }
        assert_eq!(start + filled as u64, self.submitted, "the tail holds the last block");
        while filled < out.len()
            && let Some((buffer, range)) = self.outbound.front_mut()
        {
            let len = range.len().min(out.len() - filled);
            out[filled..filled + len].copy_from_slice(&buffer[range.start..range.start + len]);
            (filled, range.start) = (filled + len, range.start + len);
            if range.start == range.end {
                self.outbound.pop_front();
            }
        }
    }
}

impl Drop for SegmentWriter {
    fn drop(&mut self) {
        *self.live.tail() = None;
    }
}
