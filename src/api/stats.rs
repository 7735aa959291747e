//! A snapshot of what an engine has done.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::Health;
use crate::partition::counters::Counters;
use crate::runtime::Core;

/// Totals since the engine was opened, and its present load.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Records acknowledged.
    pub records: u64,
    /// The bytes that they take in segments.
    pub bytes: u64,
    /// Writes that appends waited for: to the journal, or to segments.
    pub writes: u64,
    /// Syncs of appended data, counting those that were part of a write.
    pub syncs: u64,
    /// Segments started by a roll.
    pub rolls: u64,
    /// Segments removed from the start of a log.
    pub segments_deleted: u64,
    /// Passes of compaction completed.
    pub compactions: u64,
    /// Runs of retention or compaction that failed.
    /// [`Partition::maintenance_error`](crate::Partition::maintenance_error) says why.
    pub maintenance_failures: u64,
    /// Records that a partition failed to store, or turned away because of a fault. Records that were
    /// invalid, found the memory budget full, or came after the close are not counted.
    pub failed_appends: u64,
    /// Partitions that now have a [`Problem`](crate::Problem) of their own.
    pub unhealthy_partitions: u64,
    /// Records admitted and not yet acknowledged.
    pub queue_depth: u64,
    /// The most that `memory_used` can be.
    pub memory_budget: usize,
    /// Bytes held for queued appends, writes and write caches, counting buffers kept for reuse.
    pub memory_used: usize,
    /// Bytes of indexes in memory or mapped. They are outside the budget.
    pub index_memory: usize,
    /// From admission to acknowledgement. Records that queued in one buffer all count the time
    /// of the first.
    pub append_latency: Latencies,
    /// From submitting a sync to its completion.
    pub sync_latency: Latencies,
    synced_records: u64,
}

impl Stats {
    pub(super) fn collect(core: &Core) -> Self {
        let mut total = Counters::default();
        for shard in &core.shards {
            // Copying is quicker than adding, and the shard waits for this lock.
            let counters = shard.counters().clone();
            total.add(&counters);
        }
        let partitions = core.topics.catalog.partitions();
        let mut unhealthy = Vec::from_iter(
            Health::of_engine(core).problems.into_iter().filter_map(|it| it.partition),
        );
        unhealthy.dedup();
        Self {
            records: total.records,
            bytes: total.bytes,
            writes: total.writes,
            syncs: total.syncs,
            rolls: total.rolls,
            segments_deleted: total.segments_deleted,
            compactions: total.compactions,
            maintenance_failures: total.maintenance_failures,
            failed_appends: total.failed_appends,
            unhealthy_partitions: unhealthy.len() as u64,
            queue_depth: partitions.iter().map(|it| it.log.queue.depth()).sum(),
            memory_budget: core.shards[0].options.memory_budget,
            memory_used: core.shards[0].memory_used(),
            index_memory: partitions.iter().map(|it| it.log.store.index_memory()).sum::<usize>()
                + core.segment_cache.index_memory(),
            append_latency: Latencies(total.append_latency),
            sync_latency: Latencies(total.sync_latency),
            synced_records: total.synced_records,
        }
    }

    /// How many records a sync has covered on average, or zero before the first.
    pub fn records_per_sync(&self) -> f64 {
        self.synced_records as f64 / self.syncs.max(1) as f64
    }
}

/// A histogram of durations.
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Latencies {
    /// How many were recorded. While it is zero, so is every other figure.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The duration that this percentage of them, from 0 to 100, did not exceed.
    pub fn percentile(&self, percent: f64) -> Duration {
        Duration::from_nanos(self.0.value_at_percentile(percent))
    }

    /// The mean.
    pub fn mean(&self) -> Duration {
        Duration::from_nanos(self.0.mean() as u64)
    }

    /// The longest.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.0.max())
    }

    /// Each occupied bucket's upper bound and count, in rising order, for export.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.0.iter_recorded().map(|bucket| {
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
