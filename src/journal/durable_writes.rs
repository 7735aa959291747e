//! Whether durable writes are, for now, the faster way to commit.
//!
//! The kernel syncs a durable (`RWF_DSYNC`) write on a worker that is tied to the CPU which took the
//! disk's interrupt. Where a busy thread has that CPU, each write can wait a whole time slice, while
//! a separate sync can run on any CPU. On a disk that is simply slow, separate syncs cost little.

use std::time::Duration;

const SLOW: Duration = Duration::from_millis(1);
/// A stall of the disk makes one or two writes slow.
const SLOW_IN_A_ROW: u32 = 3;
/// How many commits use a separate sync before a durable write is tried again. The longest pause
/// keeps those trials out of the 99.9th percentile.
const SHORTEST_PAUSE: u32 = 8;
const LONGEST_PAUSE: u32 = 2048;

#[derive(Default)]
pub(super) struct DurableWrites {
    slow_in_a_row: u32,
    left_of_pause: u32,
}

impl DurableWrites {
    pub fn are_worthwhile(&self) -> bool {
        self.left_of_pause == 0
    }

    pub fn note_durable_write(&mut self, took: Duration) {
        self.slow_in_a_row = if took > SLOW { self.slow_in_a_row.saturating_add(1) } else { 0 };
        if let Some(trials) = self.slow_in_a_row.checked_sub(SLOW_IN_A_ROW) {
            let pause = SHORTEST_PAUSE.saturating_mul(4u32.saturating_pow(trials));
            self.left_of_pause = pause.min(LONGEST_PAUSE);
        }
    }

    pub fn note_separate_sync(&mut self) {
        self.left_of_pause = self.left_of_pause.saturating_sub(1);
    }
}
