//! Whether durable writes are, for now, the faster way to commit.
//!
//! The kernel syncs one on a worker that is tied to the CPU which took the disk's interrupt. Where
//! a busy thread has that CPU, each can wait a whole time slice, while a separate sync can run on
//! any. On a disk that is simply slow, little is lost by doing without them.

use std::time::Duration;

const SLOW: Duration = Duration::from_millis(1);
/// A stall of the disk makes one or two slow.
const SLOW_IN_A_ROW: u32 = 3;
/// In commits. The longest keeps the trials out of the 99.9th percentile.
const SHORTEST_PAUSE: u32 = 8;
const LONGEST_PAUSE: u32 = 2048;

#[derive(Default)]
pub(in crate::partition) struct DurableWrites {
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
