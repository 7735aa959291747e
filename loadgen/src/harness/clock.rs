//! A phase's clock: nanoseconds spent running, without the pauses between rounds.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Built on the system's monotonic clock, so a follower in another process can read a copy.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Clock {
    resumes_at: u64,
    elapsed_before: u64,
}

impl Clock {
    /// Reads `elapsed_before` for as long as `delay`, and runs from then on.
    pub fn new(elapsed_before: u64, delay: Duration) -> Self {
        Self { resumes_at: monotonic() + nanos(delay), elapsed_before }
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.elapsed_before + monotonic().saturating_sub(self.resumes_at)
    }

    /// The monotonic time at which this clock read `reading`, had it never paused.
    pub fn to_monotonic(self, reading: u64) -> u64 {
        (self.resumes_at + reading).saturating_sub(self.elapsed_before)
    }

    pub fn until_running(&self) -> Duration {
        Duration::from_nanos(self.resumes_at.saturating_sub(monotonic()))
    }
}

#[inline]
pub fn monotonic() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[inline]
pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}
