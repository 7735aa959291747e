//! Decides when staged chunks are acknowledged, and which syncs they wait for.
//!
//! - Chunks are acknowledged in order, each once it is as safe as it asked to be.
//! - durable <= acknowledged, and neither moves back while a pipeline runs.
//!
//! The tracker deals in offsets and does no I/O: it is told what is written and synced.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::format::extent::Extent;
use crate::partition::counters::Milestones;
use crate::partition::log::Log;
use crate::partition::queue::{Chunk, Generation};
use crate::partition::settings::LogSettings;
use crate::partition::store::LiveSegment;
use crate::units::Offset;

/// Written chunks are outside the memory budget, so a stalled sync needs a bound of its own.
const MOST_WAITING_CHUNKS: usize = 4096;

struct WaitingChunk {
    /// The chunk's segment, up to the end of the chunk.
    extent: Extent,
    len: usize,
    needs_sync: bool,
    admitted: Duration,
}

/// When the write that completed the chunks up to `end` began and ended.
pub(super) struct WriteTimes {
    pub end: Offset,
    pub began: Duration,
    pub ended: Duration,
}

/// How far the active segment has got.
pub(super) struct Progress<'a> {
    pub written: Offset,
    pub synced: Offset,
    /// The bytes that have been synced since the last report.
    pub newly_synced: u64,
    /// Oldest first. The tracker removes those that it has no more use for.
    pub writes: &'a mut VecDeque<WriteTimes>,
}

/// Which syncs of one segment are awaited.
#[derive(Clone, Copy)]
pub(super) struct SyncDemand {
    /// The end of the segment's oldest waiting chunk, if that chunk needs a sync.
    pub first_waiter: Option<Offset>,
    /// A sync is wanted up to this offset, whether or not a chunk waits for it.
    pub flush_to: Offset,
}

pub(super) struct CommitTracker {
    log: Arc<Log>,
    generation: Arc<Generation>,
    waiting: VecDeque<WaitingChunk>,
    acknowledged: Offset,
    /// The end of the newest chunk that needs a sync.
    last_waiter: Offset,
    flush_to: Offset,
    /// When `flush.ms` runs out for records that are acknowledged and not yet synced.
    flush_deadline: Option<Duration>,
    /// Whether nothing has been acknowledged since the last reset, which may have followed a failure.
    is_fresh: bool,
}

impl CommitTracker {
    pub fn new(log: &Arc<Log>) -> Self {
        Self {
            log: Arc::clone(log),
            generation: log.queue.generation(),
            waiting: VecDeque::new(),
            acknowledged: log.end.get(),
            last_waiter: Offset::ZERO,
            flush_to: Offset::ZERO,
            flush_deadline: None,
            is_fresh: true,
        }
    }

    /// Starts again from the log's end, which a failure or a truncation may have moved.
    pub fn reset(&mut self) {
        *self = Self::new(&self.log);
    }

    pub fn acknowledged(&self) -> Offset {
        self.acknowledged
    }

    /// Whether a chunk that needs a sync ends above `offset`.
    pub fn has_waiter_above(&self, offset: Offset) -> bool {
        self.last_waiter > offset
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MOST_WAITING_CHUNKS
    }

    /// Takes on a chunk that ends `extent`, in a segment that is synced up to `synced`.
    pub fn track(&mut self, chunk: &Chunk, extent: Extent, synced: Offset, settings: &LogSettings) {
        let end = extent.end.offset;
        debug_assert!(
            end > self.waiting.back().map_or(self.acknowledged, |it| it.extent.end.offset)
        );
        let unsynced = end - self.last_waiter.max(synced);
        let needs_sync = chunk.needs_sync || unsynced >= settings.flush_messages;
        if needs_sync {
            self.last_waiter = end;
        }
        let Chunk { len, admitted, .. } = *chunk;
        self.waiting.push_back(WaitingChunk { extent, len, needs_sync, admitted });
    }

    /// Asks for a sync of everything below `offset`.
    pub fn flush_to(&mut self, offset: Offset) {
        self.flush_to = self.flush_to.max(offset);
    }

    pub fn demand(&self, base_offset: Offset) -> SyncDemand {
        let earlier = self.waiting.partition_point(|chunk| chunk.extent.end.segment < base_offset);
        let first = self.waiting.get(earlier).filter(|it| it.extent.end.segment == base_offset);
        let first_waiter = first.filter(|chunk| chunk.needs_sync).map(|it| it.extent.end.offset);
        SyncDemand { first_waiter, flush_to: self.flush_to }
    }

    /// Acknowledges the chunks that `progress` has made safe, and shows them to the readers of
    /// `live`, the active segment. Says whether there were any.
    pub fn acknowledge(
        &mut self,
        live: &LiveSegment,
        mut progress: Progress<'_>,
        settings: &LogSettings,
        now: Duration,
    ) -> bool {
        debug_assert!(progress.synced <= progress.written);
        self.generation.note_synced(progress.synced);
        let released = self.release(&mut progress, now);
        if let Some(extent) = released {
            debug_assert!(live.acknowledged().end.segment == extent.end.segment);
            live.acknowledge(extent);
            if std::mem::take(&mut self.is_fresh) {
                self.log.health().note_write(None);
            }
            self.generation.wake_probe.note_acknowledged(self.acknowledged, now);
            self.log.end.advance(self.acknowledged);
            self.log.announce();
        }

        debug_assert!(progress.synced <= self.acknowledged);
        debug_assert!(self.generation.durable.get() <= progress.synced);
        self.generation.durable.advance(progress.synced);
        if progress.synced == self.acknowledged {
            self.flush_deadline = None;
        } else if self.flush_to < self.acknowledged {
            self.flush_deadline.get_or_insert(now + Duration::from_millis(settings.flush_ms));
        }
        released.is_some()
    }

    /// Drops the leading chunks that are safe, and gives the extent that the last of them ends.
    fn release(&mut self, progress: &mut Progress<'_>, now: Duration) -> Option<Extent> {
        let is_safe = |chunk: &mut WaitingChunk| {
            let reached = if chunk.needs_sync { progress.synced } else { progress.written };
            chunk.extent.end.offset <= reached
        };
        let (mut counters, mut released) = (None, None);
        while let Some(chunk) = self.waiting.pop_front_if(is_safe) {
            let end = chunk.extent.end.offset;
            let (write_began, written) =
                progress.writes.front().map_or((now, now), |write| (write.began, write.ended));
            progress.writes.pop_front_if(|write| write.end <= end);
            let at =
                Milestones { admitted: chunk.admitted, write_began, written, acknowledged: now };
            let counters = counters.get_or_insert_with(|| self.log.store.resources.counters());
            counters.acknowledged(end - self.acknowledged, chunk.len as u64, at);
            self.log.usage.appended(end - self.acknowledged, chunk.len as u64);
            self.acknowledged = end;
            released = Some(chunk.extent);
        }
        released
    }

    /// Asks for a sync if `flush.ms` has run out.
    pub fn check_flush_deadline(&mut self, now: Duration) {
        if self.flush_deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.flush_to(self.acknowledged);
        }
    }

    /// When the tracker next has something to decide.
    pub fn deadline(&self) -> Option<Duration> {
        self.flush_deadline
    }
}
