//! When calls are due, and when they stop.

use std::time::Duration;

use super::nanos;

/// How long past the deadline calls that were due before it are still made. Dropping them at once
/// would hide a stall at the end of the run; never dropping them would let an overload run on.
const CATCH_UP_NANOS: u64 = 1_000_000_000;

/// When each of a series of evenly spaced calls is due.
#[derive(Clone, Copy)]
pub struct Schedule {
    nanos_per_call: f64,
}

impl Schedule {
    pub fn new(calls_per_second: f64) -> Self {
        Self { nanos_per_call: 1e9 / calls_per_second }
    }

    #[inline]
    pub fn due(&self, call: u64) -> u64 {
        (call as f64 * self.nanos_per_call).round() as u64
    }
}

/// The clock's reading at which a phase stops making calls.
#[derive(Clone, Copy)]
pub struct Deadline(u64);

impl Deadline {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn new(warmup: Duration, duration: Option<Duration>) -> Self {
        duration.map_or(Self::NEVER, |duration| Self(nanos(warmup + duration)))
    }

    /// Whether a call that is `due` should no longer be made `now`.
    #[inline]
    pub fn excludes(&self, due: u64, now: u64) -> bool {
        due >= self.0 || now >= self.0.saturating_add(CATCH_UP_NANOS)
    }
}
