//! Every row of the comparison.

use anyhow::Result;

use super::Row;
use super::contenders::{Variant, job};
use super::reads::Dataset::{Batches, Merged};
use crate::job::{Shape, Work};
use crate::measure::Figure::CorePercent;
use crate::settings::{Setting, profile};

pub const PARTITIONS: usize = 4;
pub const LARGE: usize = 1024;
pub const SMALL: usize = 100;
/// A count of `LARGE` records.
pub const GIBIBYTE: u64 = 1 << 20;

pub fn all(scale: f64) -> Result<Vec<Row>> {
    let plan = Plan { scale, latency: profile("latency")?, throughput: profile("throughput")? };
    Ok(vec![
        plan.bulk(),
        plan.per_record(),
        plan.durable_1(),
        plan.durable_64(),
        plan.partitions_64(),
        plan.partitions_1024(),
        plan.atomic_64(),
        plan.raft("raft-1", "Raft entries of 100 B, one group, one in flight", 1),
        plan.raft("raft-256", "Raft entries of 100 B, 256 groups, one in flight each", 256),
        plan.paced_64(),
        plan.beside_bulk(),
        plan.beside_cold_reads(),
        plan.open_after_kill(),
        plan.rolls(),
        plan.seek("seek-1", "Cached random seek by offset, 1 GB of one-record batches", Batches(1)),
        plan.seek("seek-16", "Cached random seek by offset, 1 GB in batches of 16", Batches(16)),
        plan.seek("seek-100", "Cached random seek by offset, 1 GB in batches of 100", Batches(100)),
        plan.seek(
            "seek-merged",
            "Cached random seek by offset, 250 MB of 100 B sent singly",
            Merged,
        ),
        plan.seek_time("seek-time", "Cached random seek by time, as in seek-1", Batches(1)),
        plan.seek_time("seek-time-16", "Cached random seek by time, as in seek-16", Batches(16)),
        plan.seek_time("seek-time-100", "Cached random seek by time, as in seek-100", Batches(100)),
        plan.seek_time("seek-time-merged", "Cached random seek by time, as in seek-merged", Merged),
        plan.replay("replay-100", "Cached replay, 1 GB in batches of 100", 100),
        plan.replay("replay-1", "Cached replay, 1 GB of one-record batches", 1),
        plan.cold_seek(),
        plan.fresh_seek(),
        plan.fresh_replay(),
        plan.two_readers(),
        plan.followers(),
        plan.growth(),
        plan.idle(),
    ])
}

pub struct Plan {
    pub scale: f64,
    latency: Vec<Setting>,
    throughput: Vec<Setting>,
}

impl Plan {
    pub fn latency(&self) -> Variant {
        ("latency", self.latency.clone())
    }

    pub fn throughput(&self) -> Variant {
        ("throughput", self.throughput.clone())
    }

    pub fn seconds(&self, seconds: f64) -> f64 {
        seconds * self.scale
    }

    /// Rounded up to whole calls of 16 and of 100 for every partition.
    pub fn shape(&self, records: u64, batch: u64) -> Shape {
        let records = (records as f64 * self.scale) as u64;
        Shape::new(records.next_multiple_of(400 * PARTITIONS as u64), batch)
    }

    fn idle(&self) -> Row {
        let job = job(PARTITIONS, SMALL, Work::Idle { seconds: self.seconds(3.0) });
        Row::new("idle", "Idle, from a second after a burst of writes", &[CorePercent], job)
            .variants([self.latency()])
    }
}
