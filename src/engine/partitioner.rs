//! Which partition a record goes to when it is appended to a topic.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Kafka's `batch.size`.
const STICKY_BYTES: usize = 16 * 1024;

/// The partition that Kafka's Java producer chooses for this key.
#[inline]
pub(super) fn by_key(key: &[u8], partitions: u32) -> u32 {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % partitions
}

/// Keeps keyless records on one partition until they would fill a batch, then takes the next.
#[derive(Default)]
pub(super) struct Sticky {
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

    /// One for a new producer, which starts on the next partition and shares no cache line.
    pub fn fork(&self) -> Self {
        Self { bytes_sent: self.bytes_sent.fetch_add(STICKY_BYTES, Ordering::Relaxed).into() }
    }
}
