//! The writer's side of the queue: taking chunks, and failing the appends that are in them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Waker};

use super::{AppendQueue, Chunk, ENOUGH_QUEUED, WakeWhen, report_losses};
use crate::error::Result;
use crate::partition::queue::ticket::{Failure, Generation};
use crate::partition::settings::{LogSettings, TimestampType, UNLIMITED};
use crate::units::Offset;

/// A flush reports one failure, but tickets that are still held may yet report any of the others.
const MOST_FAILURES_KEPT: usize = 64;

/// Wakes the senders of failed appends when it is dropped, which must be outside any lock.
pub(crate) struct WakeOnDrop {
    chunks: VecDeque<Chunk>,
    failed: Arc<Generation>,
    held_senders: Vec<Waker>,
}

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.chunks.clear();
        self.failed.wake_failed();
        self.held_senders.drain(..).for_each(Waker::wake);
    }
}

impl AppendQueue {
    pub fn set_limits(&self, settings: &LogSettings) {
        let size_limit = (settings.max_message_bytes, "max.message.bytes")
            .min((settings.segment_bytes, "segment.bytes"))
            .min((settings.max_bytes, "partition.max.bytes"))
            .min((self.resources.largest_batch() as u64, "memory.budget"));
        let mut state = self.state();
        state.end_merging();
        state.size_limit = size_limit;
        state.size.set_limit(settings.max_bytes);
        state.uses_log_clock = settings.timestamp_type == TimestampType::LogAppendTime;
        state.merges_freely = !state.uses_log_clock && settings.max_bytes == UNLIMITED;
        state.merge_limit = self.resources.options.merge_bytes.min(size_limit.0 as usize);
        self.largest_batch.store(size_limit.0, Ordering::Relaxed);
    }

    /// Fails if records have been lost and no caller has been told.
    pub fn report_losses(&self) -> Result<()> {
        report_losses(&self.state().failed)
    }

    pub fn generation(&self) -> Arc<Generation> {
        Arc::clone(&self.state().generation)
    }

    /// Whether anything is queued. If not, the writer is woken when something is.
    pub fn poll_queued(&self, cx: &Context<'_>) -> bool {
        let mut state = self.state();
        state.wake_when = WakeWhen::AnyRecord;
        state.writer = Some(cx.waker().clone());
        state.open.is_some() || !state.full.is_empty()
    }

    /// Moves chunks to `out` until they total `max_bytes`, and arranges the writer's next wake-up.
    /// Returns the offset up to which a sync has been asked for.
    pub fn take(
        &self,
        wake_when: WakeWhen,
        max_bytes: usize,
        out: &mut VecDeque<Chunk>,
        cx: &Context<'_>,
    ) -> Offset {
        let mut state = self.state();
        if matches!(wake_when, WakeWhen::AnyRecord) && state.full_bytes < max_bytes {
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
        state.wake_when = wake_when;
        state.writer.get_or_insert_with(|| cx.waker().clone());
        let has_room = state.full_bytes < ENOUGH_QUEUED && state.holds == 0;
        let senders = if has_room { std::mem::take(&mut state.held_senders) } else { Vec::new() };
        let flush_to = state.flush_to;
        drop(state);
        senders.into_iter().for_each(Waker::wake);
        flush_to
    }

    /// Fails every append that is not acknowledged, and gives their offsets out again.
    pub fn fail_unacknowledged(&self, failure: Failure) {
        drop(self.start_new_generation(failure, || ()));
    }

    /// Like `fail_unacknowledged`. `move_end` runs once the outcome of every ticket is decided,
    /// and before another ticket is issued.
    pub fn start_new_generation(&self, failure: Failure, move_end: impl FnOnce()) -> WakeOnDrop {
        let mut state = self.state();
        state.end_chunk();
        let chunks = std::mem::take(&mut state.full);
        state.full_bytes = 0;
        state.flush_to = Offset::ZERO;
        let failed = Arc::clone(&state.generation);
        if !failed.has_failed() {
            let lost = state.next_offset.checked_since(failed.acknowledged());
            self.resources.counters().failed_records += lost.unwrap_or(0);
        }
        failed.fail(failure, state.next_offset);
        move_end();
        state.failed.retain(|earlier| earlier.unreported_loss().is_some());
        if state.failed.len() < MOST_FAILURES_KEPT {
            state.failed.push(Arc::clone(&failed));
        } else {
            state.failed[0].insist_on_reporting();
        }
        // A closed or fenced partition keeps its failed generation, so that later flushes fail too.
        if self.health.is_writable() {
            state.generation = failed.successor();
            state.next_offset = state.generation.acknowledged();
        }
        WakeOnDrop { chunks, failed, held_senders: std::mem::take(&mut state.held_senders) }
    }

    /// Gives back the room that a burst made the queue take.
    pub fn shrink(&self) {
        self.state().full.shrink_to_fit();
    }
}
