//! Where records with no key go.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Kafka's `batch.size`.
pub(crate) const STICKY_BYTES: usize = 16 * 1024;

/// Keeps keyless records on one partition until they would fill a batch, then moves to the next.
#[derive(Default)]
pub(crate) struct Sticky {
    bytes_sent: AtomicUsize,
}

impl Sticky {
    /// The slot, out of `slots`, for an append of `len` bytes.
    #[inline]
    pub fn next(&self, len: usize, slots: usize) -> usize {
        // Capped, so that large appends of one size cannot keep striding over the same partitions.
        self.bytes_sent.fetch_add(len.min(STICKY_BYTES), Ordering::Relaxed) / STICKY_BYTES % slots
    }

    /// What `next` would give.
    #[inline]
    pub fn current(&mut self, slots: usize) -> usize {
        *self.bytes_sent.get_mut() / STICKY_BYTES % slots
    }

    /// Counts an append that went to the `current` slot.
    #[inline]
    pub fn count(&mut self, len: usize) {
        let sent = self.bytes_sent.get_mut();
        *sent = sent.wrapping_add(len.min(STICKY_BYTES));
    }

    /// A counter for a new producer, which starts on the next partition and shares no cache line.
    pub fn fork(&self) -> Self {
        Self { bytes_sent: self.bytes_sent.fetch_add(STICKY_BYTES, Ordering::Relaxed).into() }
    }
}
