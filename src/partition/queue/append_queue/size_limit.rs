//! Holds a partition to its `partition.max.bytes`, as appends are admitted.

use super::{AppendQueue, State};
use crate::error::{Error, Result};
use crate::partition::settings::UNLIMITED;

pub(super) struct SizeLimit {
    limit: u64,
    /// What the segments were last measured at, and every chunk that has been closed since. It is too high
    /// from a failure or a removal until the next measurement, and never too low.
    bytes: u64,
    /// The size of the last append, if that was refused.
    refused: Option<u64>,
}

impl Default for SizeLimit {
    fn default() -> Self {
        Self { limit: UNLIMITED, bytes: 0, refused: None }
    }
}

impl SizeLimit {
    pub fn set_limit(&mut self, limit: u64) {
        self.limit = limit;
    }

    #[inline]
    pub fn add(&mut self, len: usize) {
        self.bytes += len as u64;
    }
}

impl AppendQueue {
    fn refusal(&self, state: &State, len: u64) -> Option<Error> {
        let (bytes, limit) = (state.size.bytes + state.open_bytes() as u64, state.size.limit);
        (bytes + len > limit).then(|| Error::PartitionFull {
            path: self.dir.to_path_buf(),
            bytes,
            limit,
        })
    }

    #[inline]
    pub(super) fn check_room(&self, state: &mut State, len: usize) -> Result<()> {
        let refusal = self.refusal(state, len as u64);
        let was_refusing = state.size.refused.is_some();
        state.size.refused = refusal.is_some().then_some(len as u64);
        if refusal.is_some() && !was_refusing {
            self.resources.request_retention();
        }
        refusal.map_or(Ok(()), Err)
    }

    /// The refusal, if the last append had no room and still has none. One huge append that was turned
    /// away from a partition which is half empty does not make it full.
    pub fn fullness(&self) -> Option<Error> {
        let state = self.state();
        self.refusal(&state, state.size.refused?.min(state.size.limit / 2))
    }

    /// Whether the partition has a limit, and has used half of it or has refused an append.
    pub fn is_filling(&self) -> bool {
        let state = self.state();
        state.size.refused.is_some() || state.size.bytes > state.size.limit / 2
    }

    /// For the writer, while all that it has taken from the queue is stored or has failed.
    pub fn set_stored_bytes(&self, bytes: u64) {
        let state = &mut *self.state();
        state.size.bytes = bytes + state.full_bytes as u64;
    }
}
