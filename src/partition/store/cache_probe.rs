//! Whether a read should first try the page cache on the caller's thread.
//!
//! An attempt that misses starts its own device request, while the shard starts many with one call. So
//! once nearly every read misses, most reads skip the attempt.

use std::sync::atomic::{AtomicU32, Ordering};

const MISSES_BEFORE_SKIPPING: u32 = 32;
/// One read in this many still tries, to notice when the data has become cached.
const TRY_ONE_IN: u32 = 8;

#[derive(Default)]
pub(crate) struct CacheProbe {
    reads_since_hit: AtomicU32,
}

impl CacheProbe {
    /// Whether any of the latest reads has found its bytes cached.
    #[inline]
    pub fn expects_hit(&self) -> bool {
        self.reads_since_hit.load(Ordering::Relaxed) < MISSES_BEFORE_SKIPPING
    }

    pub fn has_just_hit(&self) -> bool {
        self.reads_since_hit.load(Ordering::Relaxed) == 0
    }

    /// Runs `read` unless a hit is unlikely. `read` says whether it found all its bytes.
    #[inline]
    pub fn attempt(&self, read: impl FnOnce() -> bool) {
        // Races only blur the count. Hits after hits write nothing, so readers can share the line.
        let count = self.reads_since_hit.load(Ordering::Relaxed);
        let is_hit = (count < MISSES_BEFORE_SKIPPING || count.is_multiple_of(TRY_ONE_IN)) && read();
        let new_count = if is_hit { 0 } else { count.wrapping_add(1) };
        if new_count != count {
            self.reads_since_hit.store(new_count, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_tries_are_skipped_while_all_miss_and_none_once_one_hits() {
        let probe = CacheProbe::default();
        let tries_in = |reads, is_cached| {
            let mut tries = 0;
            for _ in 0..reads {
                probe.attempt(|| {
                    tries += 1;
                    is_cached
                });
            }
            tries
        };
        assert_eq!(tries_in(32, false), 32);
        assert_eq!(tries_in(81, false), 11);
        assert_eq!(tries_in(100, true), 93);
    }
}
