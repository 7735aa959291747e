//! What uringlog aims for.

use super::verdict::Against::{self, BestPeer, BestPeerOnThreads, EveryPeer, Named, Nothing};
use super::verdict::Goal::{self, Above, AtLeast, AtMost, Below, Report};
use super::verdict::Target;
use crate::measure::Figure::{self, *};

const DEFAULT: &str = "uringlog";
const BUFFERED: &str = "uringlog-buffered";
const FOUR_SHARDS: &str = "uringlog-4-shards";
const LATENCY: &str = "uringlog-latency";
const MAPPED: &str = "uringlog-mapped";
const ONE_SHARD: &str = "uringlog-1-shard";
const PACED: &str = "uringlog-50-mb-s";
const SYSCALL: &str = "uringlog-syscall";
const TASK: &str = "uringlog-task";
const TENFOLD: &str = "uringlog-10x";
const THREADS: &str = "uringlog-threads";
const TWO_SHARDS: &str = "uringlog-2-shards";

/// The default budget of 64 MiB, and 64 MiB more.
const WITHIN_MEMORY: Goal = AtMost(128.0);

const fn target(
    row: &'static str,
    ours: &'static str,
    figure: Figure,
    against: Against,
    goal: Goal,
) -> Target {
    Target { row, ours, figure, against, goal }
}

pub static TARGETS: &[Target] = &[
    target("bulk", DEFAULT, Megabytes, Named("fio"), AtLeast(0.9)),
    target("bulk", ONE_SHARD, Megabytes, Named("fio-huge-pages"), AtLeast(0.9)),
    target("bulk", FOUR_SHARDS, Megabytes, Named("fio-huge-pages"), AtLeast(0.9)),
    target("bulk", ONE_SHARD, WrittenPerStored, Nothing, AtMost(1.05)),
    target("bulk", FOUR_SHARDS, WrittenPerStored, Nothing, AtMost(1.05)),
    target("bulk", DEFAULT, Megabytes, BestPeer, Above(1.0)),
    target("bulk", DEFAULT, CpuPerGigabyte, Named("kafka"), AtMost(0.5)),
    target("per-record", DEFAULT, Rate, BestPeer, Above(1.0)),
    // "None per record" leaves room for buffers, and for a few allocations per write.
    target("per-record", DEFAULT, AllocationsPerRecord, Nothing, Below(0.01)),
    target("durable-1", DEFAULT, Rate, BestPeer, AtLeast(0.95)),
    target("durable-1", DEFAULT, P999, BestPeer, AtMost(1.5)),
    target("durable-1", TASK, Rate, BestPeer, AtLeast(0.8)),
    target("durable-1", LATENCY, Rate, BestPeer, AtLeast(0.9)),
    target("durable-1", LATENCY, P99, BestPeer, AtMost(1.25)),
    target("durable-64", DEFAULT, Rate, BestPeer, AtLeast(2.5)),
    target("durable-64", DEFAULT, P99, BestPeer, Below(1.0)),
    target("durable-64", DEFAULT, P999, BestPeer, Below(1.0)),
    target("durable-64", THREADS, Rate, BestPeerOnThreads, AtLeast(1.25)),
    target("durable-64", THREADS, P99, BestPeerOnThreads, Below(1.0)),
    target("partitions-64", DEFAULT, Rate, BestPeer, AtLeast(2.0)),
    target("partitions-64", DEFAULT, P99, BestPeer, Below(1.0)),
    target("partitions-64", DEFAULT, P999, BestPeer, Below(1.0)),
    target("partitions-64", THREADS, Rate, BestPeerOnThreads, AtLeast(1.25)),
    target("partitions-64", DEFAULT, Rate, Named("fio"), AtLeast(0.9)),
    target("partitions-64", DEFAULT, Rate, Named("fio-overwriting"), Report),
    target("partitions-1024", DEFAULT, Rate, BestPeer, AtLeast(1.5)),
    target("partitions-1024", DEFAULT, P99, BestPeer, Below(1.0)),
    target("partitions-1024", DEFAULT, P999, BestPeer, Below(1.0)),
    target("atomic-64", DEFAULT, Rate, BestPeer, AtLeast(1.5)),
    target("raft-1", DEFAULT, Rate, BestPeer, AtLeast(1.0)),
    target("raft-1", DEFAULT, Rate, Named("raft-engine-mailbox"), Report),
    target("raft-256", DEFAULT, Rate, BestPeer, AtLeast(1.5)),
    target("raft-256", DEFAULT, Rate, Named("raft-engine"), Report),
    target("paced-64", DEFAULT, P99, EveryPeer, Below(1.0)),
    target("paced-64", DEFAULT, P999, EveryPeer, Below(1.0)),
    target("beside-bulk", DEFAULT, P99, EveryPeer, Below(1.0)),
    target("beside-bulk", DEFAULT, NeighbourMegabytes, BestPeer, Report),
    target("beside-cold-reads", DEFAULT, P99, EveryPeer, Below(1.0)),
    target("beside-cold-reads", DEFAULT, NeighbourRate, BestPeer, Report),
    target("open-after-kill", DEFAULT, OpenMillis, Nothing, Report),
    // The time follows the journal's size, not the data's.
    target("open-after-kill", TENFOLD, OpenMillis, Named(DEFAULT), AtMost(1.5)),
    target("durable-1", DEFAULT, PeakMebibytes, Nothing, WITHIN_MEMORY),
    target("durable-64", DEFAULT, PeakMebibytes, Nothing, WITHIN_MEMORY),
    target("partitions-64", DEFAULT, PeakMebibytes, Nothing, WITHIN_MEMORY),
    target("partitions-1024", DEFAULT, PeakMebibytes, Nothing, WITHIN_MEMORY),
    target("paced-64", DEFAULT, PeakMebibytes, Nothing, WITHIN_MEMORY),
    target("beside-bulk", DEFAULT, PeakMebibytes, Nothing, WITHIN_MEMORY),
    target("beside-cold-reads", DEFAULT, PeakMebibytes, Nothing, WITHIN_MEMORY),
    target("rolls", "uringlog-rolling", P999, Named(DEFAULT), AtMost(2.0)),
    target("seek-1", DEFAULT, Rate, BestPeer, AtLeast(1.0)),
    target("seek-1", MAPPED, Rate, BestPeer, AtLeast(2.0)),
    target("seek-16", DEFAULT, Rate, BestPeer, AtLeast(1.0)),
    target("seek-16", MAPPED, Rate, BestPeer, AtLeast(2.0)),
    target("seek-100", DEFAULT, Rate, BestPeer, AtLeast(1.0)),
    target("seek-100", MAPPED, Rate, BestPeer, AtLeast(2.0)),
    target("seek-merged", DEFAULT, Rate, BestPeer, AtLeast(1.0)),
    target("seek-merged", MAPPED, Rate, BestPeer, AtLeast(2.0)),
    target("seek-time", DEFAULT, Rate, Named("kafka"), AtLeast(3.0)),
    target("seek-time-16", DEFAULT, Rate, Named("kafka"), AtLeast(3.0)),
    target("seek-time-100", DEFAULT, Rate, Named("kafka"), AtLeast(3.0)),
    target("seek-time-merged", DEFAULT, Rate, Named("kafka"), AtLeast(3.0)),
    target("replay-100", DEFAULT, Megabytes, BestPeer, AtLeast(1.25)),
    target("replay-100", MAPPED, Megabytes, BestPeer, Report),
    target("replay-1", DEFAULT, Megabytes, BestPeer, AtLeast(1.0)),
    target("replay-1", MAPPED, Megabytes, BestPeer, Report),
    target("cold-seek", DEFAULT, Rate, Named("fio"), AtLeast(0.85)),
    // "One read", with a margin for the device's other users.
    target("cold-seek", DEFAULT, ReadsPerSeek, Nothing, AtMost(1.05)),
    target("fresh-seek", DEFAULT, Rate, BestPeer, AtLeast(0.5)),
    target("fresh-seek", PACED, Rate, Named("uringlog-cached"), AtLeast(0.9)),
    target("fresh-replay", DEFAULT, Megabytes, BestPeer, AtLeast(1.0)),
    target("fresh-replay", PACED, Megabytes, BestPeer, AtLeast(1.0)),
    target("fresh-replay", BUFFERED, Megabytes, BestPeer, Report),
    target("two-readers", "uringlog-2-readers", Rate, Named(DEFAULT), AtLeast(1.7)),
    target("followers-1024", DEFAULT, DeviceReads, Nothing, AtMost(0.0)),
    target("followers-1024", DEFAULT, AddedP99, Nothing, AtMost(100.0)),
    target("growth", TENFOLD, MeanMicros, Named(DEFAULT), AtMost(1.5)),
    target("growth", TENFOLD, OpenMillis, Named(DEFAULT), AtMost(1.5)),
    // "Flat" leaves room for the list of segments.
    target("growth", TENFOLD, HeapKibibytes, Named(DEFAULT), AtMost(1.25)),
    target("idle", DEFAULT, CorePercent, Nothing, Below(0.5)),
    target("idle", LATENCY, CorePercent, Nothing, Below(0.5)),
    // What io_uring gains, and what a second shard does.
    target("bulk", DEFAULT, Megabytes, Named(SYSCALL), Report),
    target("per-record", DEFAULT, Rate, Named(SYSCALL), Report),
    target("durable-1", DEFAULT, Rate, Named(SYSCALL), Report),
    target("durable-64", DEFAULT, Rate, Named(SYSCALL), Report),
    target("partitions-64", DEFAULT, Rate, Named(SYSCALL), Report),
    target("cold-seek", DEFAULT, Rate, Named(SYSCALL), Report),
    target("bulk", TWO_SHARDS, Megabytes, Named(DEFAULT), Report),
    target("per-record", TWO_SHARDS, Rate, Named(DEFAULT), Report),
    target("durable-1", TWO_SHARDS, Rate, Named(DEFAULT), Report),
    target("durable-64", TWO_SHARDS, Rate, Named(DEFAULT), Report),
    target("partitions-64", TWO_SHARDS, Rate, Named(DEFAULT), Report),
];

#[cfg(test)]
mod tests {
    use super::*;

    /// A misspelt name would drop its target from the table without a word.
    #[test]
    fn every_target_names_what_the_plan_measures() {
        let rows = crate::plan::every_row();
        for target in TARGETS {
            let row = rows.iter().find(|row| row.name == target.row).expect(target.row);
            let has = |name| row.contenders.iter().any(|contender| contender.name == name);
            assert!(has(target.ours) && row.columns.contains(&target.figure), "{target:?}");
            assert!(!matches!(target.against, Named(name) if !has(name)), "{target:?}");
        }
    }
}
