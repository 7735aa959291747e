//! How fast compaction may go, and when it must give way.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::guard::Maintenance;
use crate::error::{Error, Result};
use crate::io::{Disk, Remote};

/// Shorter waits are saved up. Longer waits are split, so that the pass can give way between them.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// Holds a pass to a rate, and breaks it off with `Closed` when the pass is in the way.
pub(super) struct Throttle<'a> {
    pub disk: &'a Disk,
    pub partition: &'a Maintenance,
    pub thread: &'a Remote,
    /// In bytes a second. With none, a caller is waiting for the pass.
    pub rate: Option<u64>,
    /// Whether the pass breaks off for a caller who wants this log. If not, it runs at full speed.
    pub gives_way: bool,
    /// Callers who are waiting to compact some other log.
    pub waiting_callers: &'a AtomicUsize,
    pub resume_at: Duration,
}

impl Throttle<'_> {
    pub async fn spend(&mut self, bytes: u64) -> Result<()> {
        let is_awaited =
            || self.waiting_callers.load(Ordering::Relaxed) > 0 || self.partition.is_wanted();
        let rate = || self.rate.filter(|_| !is_awaited());
        let cost = rate().map_or(0, |rate| bytes.saturating_mul(1_000_000_000) / rate);
        // Time spent waiting for the disk earns no burst.
        let earliest = self.disk.host().now().saturating_sub(SHORTEST_SLEEP);
        self.resume_at = self.resume_at.max(earliest) + Duration::from_nanos(cost);
        let store = &self.partition.log.store;
        loop {
            store.health.check_readable()?;
            if self.thread.is_stopping()
                || !store.settings().compacts()
                || (self.gives_way && self.partition.is_wanted())
            {
                return Err(Error::Closed);
            }
            let left = self.resume_at.saturating_sub(self.disk.host().now());
            if left < SHORTEST_SLEEP || rate().is_none() {
                return Ok(());
            }
            self.disk.sleep(left.min(LONGEST_SLEEP)).await;
        }
    }
}
