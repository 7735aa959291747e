//! When a partition rolls by age, goes idle, or looks whether it can write again.

use std::time::Duration;

use super::roll::Lifetime;
use crate::io::Host;

/// How long to wait before trying again after a roll has failed.
const ROLL_RETRY: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Timers {
    quiet_after: Duration,
    /// `None` while the partition is idle.
    idle_at: Option<Duration>,
    roll_not_before: Duration,
    /// When to see whether writes work again, if the last one failed.
    probe_at: Option<Duration>,
}

impl Timers {
    pub fn new(quiet_after: Duration) -> Self {
        Self { quiet_after, idle_at: None, roll_not_before: Duration::ZERO, probe_at: None }
    }

    pub fn note_activity(&mut self, now: Duration) {
        self.idle_at = Some(now.saturating_add(self.quiet_after));
    }

    pub fn note_idle(&mut self) {
        self.idle_at = None;
    }

    /// When to give back the partition's files and memory.
    pub fn idle_deadline(&self) -> Option<Duration> {
        self.idle_at
    }

    pub fn probe_later(&mut self, now: Duration) {
        self.probe_at = Some(now + PROBE_INTERVAL);
    }

    pub fn cancel_probe(&mut self) {
        self.probe_at = None;
    }

    pub fn probe_deadline(&self) -> Option<Duration> {
        self.probe_at
    }

    /// When to roll a segment that has records.
    pub fn roll_deadline(&self, lifetime: Lifetime, now: Duration, host: &dyn Host) -> Duration {
        self.roll_not_before.max(now + lifetime.remaining(host.wall_clock()))
    }

    /// After a failed roll that no append needs, since trying again at once would spin.
    pub fn postpone_roll(&mut self, now: Duration) {
        self.roll_not_before = now + ROLL_RETRY;
    }

    pub fn roll_is_postponed(&self, now: Duration) -> bool {
        now < self.roll_not_before
    }
}
