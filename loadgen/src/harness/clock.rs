//! A phase's clock: nanoseconds spent running, without the pauses between rounds.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Clock {
    resumes_at: Instant,
    elapsed_before: u64,
}

impl Clock {
    /// Reads `elapsed_before` until `resumes_at`, and runs from then on.
    pub fn new(elapsed_before: u64, resumes_at: Instant) -> Self {
        Self { resumes_at, elapsed_before }
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.elapsed_before + nanos(self.resumes_at.elapsed())
    }

    pub fn spin_until_running(&self) {
        while Instant::now() < self.resumes_at {
            std::hint::spin_loop();
        }
    }
}

#[inline]
pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}
