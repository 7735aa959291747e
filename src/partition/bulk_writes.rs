//! Limits the large writes that an engine has in flight.
//!
//! A disk serves its queue in order, and a sync takes several turns in that queue. So every large write
//! beyond those that keep the disk busy only delays acknowledgements, above all the journals'.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::sync::{Acquire, Semaphore};

/// A smaller write never waits.
const SMALLEST: usize = 256 << 10;
const MOST_BYTES: usize = 4 << 20;
/// Beside small commits, large writes go one at a time, in pieces of this size.
const PIECE_LEN: usize = 512 << 10;
/// How long after a small commit another is expected.
const COMMITS_EXPECTED_FOR: Duration = Duration::from_millis(250);

pub(crate) struct BulkWrites {
    bytes: Arc<Semaphore>,
    /// In milliseconds of `Host::now`.
    gives_way_until: AtomicU64,
}

impl BulkWrites {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { bytes: Semaphore::new(MOST_BYTES), gives_way_until: AtomicU64::new(0) })
    }

    pub fn note_small_commit(&self, now: Duration) {
        let until = (now + COMMITS_EXPECTED_FOR).as_millis() as u64;
        // Looking first spares the other shards' caches.
        if self.gives_way_until.load(Ordering::Relaxed) < until {
            self.gives_way_until.store(until, Ordering::Relaxed);
        }
    }

    fn gives_way(&self, now: Duration) -> bool {
        (now.as_millis() as u64) < self.gives_way_until.load(Ordering::Relaxed)
    }

    pub fn largest_write(&self, now: Duration) -> usize {
        if self.gives_way(now) { PIECE_LEN } else { MOST_BYTES }
    }

    /// The turn of a write of `len` bytes, if it needs one. The permit lasts until it completes.
    pub fn take_turn(&self, len: usize, now: Duration) -> Option<Acquire> {
        let units = if self.gives_way(now) { MOST_BYTES } else { len.min(MOST_BYTES) };
        (len >= SMALLEST).then(|| self.bytes.acquire(units))
    }
}
