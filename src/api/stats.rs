//! A snapshot of what an engine has done.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Health, Lag, Latencies};
use crate::format::names::INTERNAL_PREFIX;
use crate::partition::counters::{Counters, StageTimings, Tally};
use crate::runtime::Core;
use crate::topics::OpenTopic;
use crate::units::Offset;

/// One topic's totals since the engine was opened, or the topic created.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicStats {
    /// Records acknowledged.
    pub records: u64,
    /// The bytes that they take in segments.
    pub bytes: u64,
    /// Records given to readers, consumers and `fetch`. A batch counts whole, and a busy reader's last
    /// few count late.
    pub records_read: u64,
    /// The bytes that were read for them.
    pub bytes_read: u64,
    /// The offsets of each partition that can be read, by its number.
    pub offsets: BTreeMap<u32, Range<u64>>,
}

impl TopicStats {
    fn of(topic: &OpenTopic) -> Self {
        let (mut appended, mut read, mut offsets) =
            (Tally::default(), Tally::default(), BTreeMap::new());
        for partition in &topic.layout.load().partitions {
            let (log, totals) = (&partition.log, partition.log.usage.totals());
            appended.add(totals.0);
            read.add(totals.1);
            if log.health().is_readable() {
                offsets.insert(partition.number, Offset::plain(log.offsets()));
            }
        }
        let Tally { records, bytes } = appended;
        Self { records, bytes, records_read: read.records, bytes_read: read.bytes, offsets }
    }

    fn counters(&mut self) -> [&mut u64; 4] {
        [&mut self.records, &mut self.bytes, &mut self.records_read, &mut self.bytes_read]
    }
}

/// A counter that has fallen has started again from zero.
fn subtract<const N: usize>(counters: [&mut u64; N], earlier: [&mut u64; N]) {
    for (counter, earlier) in counters.into_iter().zip(earlier) {
        *counter = counter.checked_sub(*earlier).unwrap_or(*counter);
    }
}

/// Where appends spend their time. The first three stages count every record, and their sums add up to
/// that of [`Stats::append_latency`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stages {
    /// From admission until the write begins: the wait for the shard, and for earlier writes.
    pub queue: Latencies,
    /// Copying the records and writing them to their segment. In the journal, copying alone.
    pub write: Latencies,
    /// From then until the acknowledgement: the wait for a sync, or the journal's durable write.
    pub sync: Latencies,
    /// From the acknowledgement until a caller that was waiting runs again. It counts a sample of waits.
    pub wake: Latencies,
}

impl Stages {
    fn since(&self, earlier: &Self) -> Self {
        Self {
            queue: self.queue.since(&earlier.queue),
            write: self.write.since(&earlier.write),
            sync: self.sync.since(&earlier.sync),
            wake: self.wake.since(&earlier.wake),
        }
    }
}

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
    pub failed_records: u64,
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
    /// Where appends spend their time.
    pub stages: Stages,
    /// By name, the topics that [`Engine::topics`](crate::Engine::topics) gives.
    pub topics: BTreeMap<String, TopicStats>,
    /// By name, how far each group is behind. Only
    /// [`Engine::stats_with_lag`](crate::Engine::stats_with_lag) fills it in.
    pub groups: BTreeMap<String, Vec<Lag>>,
    synced_records: u64,
}

impl Stats {
    pub(super) fn collect(core: &Core) -> Self {
        let (mut total, mut wake) = (Counters::default(), StageTimings::default());
        for shard in &core.shards {
            // Copying is quicker than adding, and the shard waits for this lock.
            let counters = shard.counters().clone();
            total.add(&counters);
            wake.add(&shard.wake_times.timings());
        }
        let partitions = core.topics.catalog.partitions();
        let mut unhealthy = Vec::from_iter(
            Health::of_engine(core).problems.into_iter().filter_map(|it| it.partition),
        );
        unhealthy.dedup();
        let topics = core.topics.catalog.all();
        let topics = topics.iter().filter(|topic| !topic.name.starts_with(INTERNAL_PREFIX));
        Self {
            records: total.records,
            bytes: total.bytes,
            writes: total.writes,
            syncs: total.syncs,
            rolls: total.rolls,
            segments_deleted: total.segments_deleted,
            compactions: total.compactions,
            maintenance_failures: total.maintenance_failures,
            failed_records: total.failed_records,
            unhealthy_partitions: unhealthy.len() as u64,
            queue_depth: partitions.iter().map(|it| it.log.queue.depth()).sum(),
            memory_budget: core.shards[0].options.memory_budget,
            memory_used: core.shards[0].memory_used(),
            index_memory: partitions.iter().map(|it| it.log.store.index_memory()).sum::<usize>()
                + core.segment_cache.index_memory(),
            append_latency: Latencies::of(total.append_latency),
            sync_latency: Latencies::of(total.sync_latency),
            stages: Stages {
                queue: Latencies::of(total.queue_stage),
                write: Latencies::of(total.write_stage),
                sync: Latencies::of(total.sync_stage),
                wake: Latencies::of(wake),
            },
            topics: topics.map(|topic| (topic.name.clone(), TopicStats::of(topic))).collect(),
            groups: BTreeMap::new(),
            synced_records: total.synced_records,
        }
    }

    /// What has happened since `earlier`, a snapshot of the same engine. Totals and latencies become
    /// differences, and figures of the present, such as the queue's depth, stay as they are.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let (mut stats, mut earlier) = (self.clone(), earlier.clone());
        subtract(stats.counters(), earlier.counters());
        for (name, topic) in &mut stats.topics {
            subtract(topic.counters(), earlier.topics.remove(name).unwrap_or_default().counters());
        }
        stats.append_latency = stats.append_latency.since(&earlier.append_latency);
        stats.sync_latency = stats.sync_latency.since(&earlier.sync_latency);
        stats.stages = stats.stages.since(&earlier.stages);
        stats
    }

    fn counters(&mut self) -> [&mut u64; 10] {
        [
            &mut self.records,
            &mut self.bytes,
            &mut self.writes,
            &mut self.syncs,
            &mut self.rolls,
            &mut self.segments_deleted,
            &mut self.compactions,
            &mut self.maintenance_failures,
            &mut self.failed_records,
            &mut self.synced_records,
        ]
    }

    /// How many records a sync has covered on average, or zero before the first.
    pub fn records_per_sync(&self) -> f64 {
        self.synced_records as f64 / self.syncs.max(1) as f64
    }
}
