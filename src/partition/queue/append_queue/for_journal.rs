//! The queue's side of a partition's membership of the journal.

use std::collections::VecDeque;
use std::sync::{Arc, MutexGuard};

use super::{AppendQueue, Chunk, State};
use crate::journal::{Journal, Member};

/// What the journal has left in the queue.
#[derive(Clone, Copy)]
pub(crate) enum Backlog {
    None,
    /// It is for the next frame.
    Small,
    /// It is too much to write twice.
    Large,
}

impl AppendQueue {
    fn is_large(&self, state: &State) -> bool {
        let limit = self.resources.journal.as_ref().map_or(0, |it| it.limits.largest_entry);
        let open = state.open_bytes();
        state.full.front().map_or(open, |chunk| chunk.len) > limit || state.full_bytes > 2 * limit
    }

    /// Whether a little is queued, and waits for a sync.
    pub fn suits_journal(&self) -> bool {
        let state = self.state();
        !self.is_large(&state) && state.full.iter().chain(&state.open).any(|it| it.needs_sync)
    }

    /// The caller makes `member` ready.
    pub fn join_journal(&self, member: Arc<dyn Member>, journal: &Arc<Journal>) {
        let (mut state, atomic) = (self.state(), self.resources.atomic.as_ref());
        state.is_in_atomic_journal = atomic.is_some_and(|it| Arc::ptr_eq(&it.journal, journal));
        (state.member, state.is_known_ready, state.writer) = (Some(member), true, None);
    }

    pub fn leave_journal(&self) {
        let _member = self.state().member.take();
    }

    fn journal(&self, state: &State) -> Option<&Arc<Journal>> {
        match state.is_in_atomic_journal {
            true => self.resources.atomic.as_ref().map(|it| &it.journal),
            false => self.resources.journal.as_ref(),
        }
    }

    /// The journal that the partition is in, or was last in.
    pub fn last_journal(&self) -> Option<&Arc<Journal>> {
        self.journal(&self.state())
    }

    #[inline(never)]
    pub(super) fn tell_journal(&self, mut state: MutexGuard<'_, State>, will_block: bool) {
        let is_known = std::mem::replace(&mut state.is_known_ready, true);
        let newly_ready = if is_known { None } else { state.member.clone() };
        let journal = self.journal(&state);
        drop(state);
        if let Some(journal) = journal {
            journal.admitted(newly_ready, will_block);
        }
    }

    /// Moves to `out` the chunks that fit in `room`, where each also takes `overhead` bytes. Unless
    /// that empties the queue, it is for the caller to make the member ready again.
    pub fn take_for_journal(
        &self,
        mut room: usize,
        overhead: usize,
        out: &mut VecDeque<Chunk>,
    ) -> Backlog {
        let mut state = self.state();
        if self.is_large(&state) {
            return Backlog::Large;
        }
        state.end_chunk();
        while let Some(chunk) = state.full.pop_front_if(|chunk| chunk.len + overhead <= room) {
            room -= chunk.len + overhead;
            state.full_bytes -= chunk.len;
            out.push_back(chunk);
        }
        state.is_known_ready = !state.full.is_empty();
        if state.is_known_ready { Backlog::Small } else { Backlog::None }
    }

    /// Undoes the taking of `chunks`. It is for the caller to make the member ready again.
    pub fn put_back(&self, chunks: &mut VecDeque<Chunk>) {
        let mut state = self.state();
        state.is_known_ready = true;
        while let Some(chunk) = chunks.pop_back() {
            state.full_bytes += chunk.len;
            state.full.push_front(chunk);
        }
    }
}
