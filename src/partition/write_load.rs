//! Whether an engine's pipelines are writing in bulk.

use std::sync::Mutex;
use std::time::Duration;

use crate::sync::unpoisoned;

/// A load is *bulk* while it is `burst` bytes ahead of this rate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BulkThreshold {
    pub bytes_per_second: u64,
    pub burst: u64,
}

pub(crate) struct WriteLoad {
    threshold: BulkThreshold,
    /// When the bytes so far would all have been written at the threshold's rate.
    caught_up_at: Mutex<Duration>,
}

impl WriteLoad {
    pub fn new(threshold: BulkThreshold) -> Self {
        Self { threshold, caught_up_at: Mutex::default() }
    }

    /// Counts a write, and says whether the load is bulk.
    pub fn note(&self, bytes: u64, now: Duration) -> bool {
        let BulkThreshold { bytes_per_second, burst } = self.threshold;
        let time_for = |bytes: u64| Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64);
        let caught_up_at = &mut *unpoisoned(self.caught_up_at.lock());
        // The limit keeps a long load from counting long after it has ended.
        let lead = (caught_up_at.saturating_sub(now) + time_for(bytes)).min(2 * time_for(burst));
        *caught_up_at = now + lead;
        lead >= time_for(burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_is_bulk_from_a_burst_above_the_rate_until_soon_after_it_stops() {
        let load = WriteLoad::new(BulkThreshold { bytes_per_second: 1000, burst: 100 });
        let mut now = Duration::ZERO;
        let mut bulk_writes_among = |writes, bytes_each_millisecond| {
            let write = |_: &_| {
                now += Duration::from_millis(1);
                load.note(bytes_each_millisecond, now)
            };
            (0..writes).filter(write).count()
        };
        assert_eq!(bulk_writes_among(5000, 1), 0);
        assert_eq!(bulk_writes_among(5000, 2), 4902);
        assert_eq!(bulk_writes_among(5000, 0), 100);
    }
}
