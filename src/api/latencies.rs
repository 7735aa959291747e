//! A histogram of durations.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::partition::counters::Timings;

/// A histogram of durations.
#[derive(Clone)]
pub struct Latencies {
    /// In nanoseconds.
    histogram: Histogram<u64>,
    sum: Duration,
}

impl Latencies {
    pub(super) fn of<const DIGITS: u8>(Timings { histogram, sum }: Timings<DIGITS>) -> Self {
        Self { histogram, sum }
    }

    /// How many were recorded. While it is zero, so is every other figure.
    pub fn count(&self) -> u64 {
        self.histogram.len()
    }

    /// The duration that this percentage of them, from 0 to 100, did not exceed.
    pub fn percentile(&self, percent: f64) -> Duration {
        Duration::from_nanos(self.histogram.value_at_percentile(percent))
    }

    /// The mean.
    pub fn mean(&self) -> Duration {
        Duration::from_nanos((self.sum.as_nanos() / u128::from(self.count().max(1))) as u64)
    }

    /// All of them added up, exactly. The other figures are good to three digits, or in
    /// [`Stages`](crate::Stages) to two.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// How many did not exceed `bound`: one of a fixed set of cumulative buckets, as Prometheus has.
    pub fn count_up_to(&self, bound: Duration) -> u64 {
        self.histogram.count_between(0, bound.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    /// Those that have been recorded since `earlier`, a snapshot of the same engine. If `earlier` has
    /// any that this lacks, as after reopening, this gives all of its own.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let mut histogram = self.histogram.clone();
        match histogram.subtract(&earlier.histogram) {
            Ok(()) => Self { histogram, sum: self.sum.saturating_sub(earlier.sum) },
            Err(_) => self.clone(),
        }
    }

    /// The nanoseconds in HdrHistogram's V2 encoding, which its libraries in every language read.
    #[cfg(feature = "metrics")]
    pub fn to_hdr_histogram(&self) -> Vec<u8> {
        use hdrhistogram::serialization::{Serializer, V2Serializer};
        let mut bytes = Vec::new();
        let _a_vector_cannot_fail = V2Serializer::new().serialize(&self.histogram, &mut bytes);
        bytes
    }

    /// The longest.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.histogram.max())
    }

    /// Each occupied bucket's upper bound and count, in rising order, for export.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.histogram.iter_recorded().map(|bucket| {
            (Duration::from_nanos(bucket.value_iterated_to()), bucket.count_at_value())
        })
    }
}

impl fmt::Debug for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latencies")
            .field("count", &self.count())
            .field("p50", &self.percentile(50.0))
            .field("p99", &self.percentile(99.0))
            .field("max", &self.max())
            .finish()
    }
}
