//! Keeps an engine's large writes from holding up its syncs, and above all its journals' commits.
//!
//! A disk serves its queue in order, and a sync takes several turns in that queue. So the bytes in
//! flight are limited to those that keep the disk busy. While a journal is in use, large writes *give
//! way*: they go in small pieces, one at a time, and one for each commit.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::sync::{Acquire, Permit, Semaphore, unpoisoned};

/// A smaller write never waits.
const SMALLEST: usize = 256 << 10;
const MOST_BYTES: usize = 6 << 20;
/// Just large enough to be given a huge page, which the device takes in one piece.
const PIECE_LEN: usize = 288 << 10;
/// How long after a commit another is expected.
const COMMITS_EXPECTED_FOR: Duration = Duration::from_millis(200);

pub(crate) struct BulkWrites {
    bytes: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    commits_in_flight: usize,
    gives_way_until: Duration,
    /// The turns of writes that ended during a commit, which keep the next write back until that ends.
    ended_turns: Vec<Permit>,
}

impl BulkWrites {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { bytes: Semaphore::new(MOST_BYTES), state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    pub(super) fn expect_commits(&self, now: Duration) {
        self.state().gives_way_until = now + COMMITS_EXPECTED_FOR;
    }

    pub(super) fn begin_commit(&self, now: Duration) {
        let mut state = self.state();
        state.commits_in_flight += 1;
        state.gives_way_until = now + COMMITS_EXPECTED_FOR;
    }

    pub(super) fn end_commit(&self) {
        let mut state = self.state();
        state.commits_in_flight -= 1;
        let turns = std::mem::take(&mut state.ended_turns);
        drop(state);
        drop(turns);
    }

    /// The size of a large write, if those are giving way.
    pub fn piece_len(&self, now: Duration) -> Option<usize> {
        (now < self.state().gives_way_until).then_some(PIECE_LEN)
    }

    /// The turn of a write of `len` bytes, if it needs one.
    pub fn take_turn(&self, len: usize, now: Duration) -> Option<Acquire> {
        let units = || self.piece_len(now).map_or(len.min(MOST_BYTES), |_| MOST_BYTES);
        (len >= SMALLEST).then(|| self.bytes.acquire(units()))
    }

    /// For a write that has completed.
    pub fn end_turn(&self, turn: Permit) {
        let mut state = self.state();
        if state.commits_in_flight > 0 {
            state.ended_turns.push(turn);
        }
    }
}
