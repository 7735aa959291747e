//! The queue's side of an atomic append, which is never queued: it takes its offsets while the queue is
//! empty and locked, and goes straight into a frame.

use std::sync::atomic::Ordering;
use std::sync::{Arc, MutexGuard};
use std::task::Waker;

use super::{AppendQueue, ProducerProgress, State};
use crate::error::Result;
use crate::journal::Member;
use crate::units::Offset;

/// The place of the partition's next batch. Dropping it changes nothing.
pub(crate) struct Reservation<'a> {
    state: MutexGuard<'a, State>,
    len: usize,
    count: u32,
    /// The batch's time, if the log gives it one.
    pub append_time: Option<i64>,
}

impl Reservation<'_> {
    pub fn offset(&self) -> Offset {
        self.state.next_offset
    }

    pub fn take(mut self) {
        self.state.next_offset += u64::from(self.count);
        self.state.size.add(self.len);
    }
}

/// While one exists, senders wait, so that the queue empties and stays empty.
pub(crate) struct Hold<'a>(&'a AppendQueue);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.holds -= 1;
        let senders = std::mem::take(&mut state.held_senders);
        drop(state);
        senders.into_iter().for_each(Waker::wake);
    }
}

impl AppendQueue {
    /// The partition's member of the journal that takes atomic appends.
    pub fn atomic_member(&self) -> Option<Arc<dyn Member>> {
        let state = self.state();
        state.member.as_ref().filter(|_| state.is_in_atomic_journal).cloned()
    }

    /// For a batch of `len` bytes and `count` records. `None` if other appends are queued ahead of it.
    pub fn reserve(
        &self,
        expected: Option<Offset>,
        len: usize,
        count: u32,
    ) -> Result<Option<Reservation<'_>>> {
        self.check_batch_len(len)?;
        let mut state = self.state();
        self.check(&state, &mut ProducerProgress::default(), count)
            .inspect_err(|error| self.count_refusal(error, count))?;
        self.check_place(&mut state, expected, len, count)?;
        let (is_empty, append_time) =
            (state.open.is_none() && state.full.is_empty(), self.append_time(&state));
        Ok(is_empty.then_some(Reservation { state, len, count, append_time }))
    }

    pub fn hold(&self) -> Hold<'_> {
        let mut state = self.state();
        state.holds += 1;
        // With no open batch, every sender takes the route that looks at the holds.
        state.end_merging();
        self.has_enough.store(true, Ordering::Relaxed);
        Hold(self)
    }

    pub fn is_held(&self) -> bool {
        self.state().holds > 0
    }
}
