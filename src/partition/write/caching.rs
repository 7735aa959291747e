//! Whether a pipeline writes through the page cache or past it, where `write.mode` leaves that open.
//!
//! Buffered writes leave fresh records cached for readers, at nearly three times the CPU time. So a
//! pipeline writes directly only while it is part of a bulk load that nobody reads. To change, it ends:
//! every block is then synced, so none is ever written both ways at once.

use std::time::Duration;

use crate::partition::store::SegmentStore;

/// After a bulk write, or a read of the active segment, more are expected for this long. It keeps
/// bursts from changing the mode back and forth.
const EXPECTED_FOR: Duration = Duration::from_secs(10);
/// A smaller write gains little by being direct. It is a share of the largest write.
const SMALL_WRITES_IN_THE_LARGEST: usize = 32;

#[derive(Default)]
pub(super) struct Caching {
    bulk_expected_until: Duration,
    reads_expected_until: Duration,
}

impl Caching {
    /// For a pipeline that is starting.
    pub fn is_direct(&mut self, store: &SegmentStore, now: Duration) -> bool {
        self.note_write(store, 0, now)
    }

    /// Counts a write, and says whether the next should be direct.
    pub fn note_write(&mut self, store: &SegmentStore, len: usize, now: Duration) -> bool {
        let resources = &store.resources;
        if !resources.options.direct || !resources.options.may_buffer {
            return resources.options.direct;
        }
        if store.read_hints.take_is_read_fresh() {
            self.reads_expected_until = now + EXPECTED_FOR;
        }
        let is_large = len >= resources.largest_write() / SMALL_WRITES_IN_THE_LARGEST;
        if resources.write_load.note(len as u64, now) && is_large {
            self.bulk_expected_until = now + EXPECTED_FOR;
        }
        self.reads_expected_until <= now && now < self.bulk_expected_until
    }
}
