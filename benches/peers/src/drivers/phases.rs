//! The timed loops that uringlog and the Rust peers share, so that all are measured alike.

use anyhow::{Result, ensure};

use crate::job::{Job, Shape};
use crate::measure::{Laps, Latencies, Sample, Stopwatch, on_threads};

/// The length of an untimed warm-up, as a share of the timed phase.
pub const WARM_UP: f64 = 0.25;

/// Runs `phase` briefly, then for `seconds`.
pub fn warmed(seconds: f64, mut phase: impl FnMut(f64) -> Result<Sample>) -> Result<Sample> {
    phase(seconds * WARM_UP)?;
    phase(seconds)
}

/// A thread for each writer, calling `append` back to back.
pub fn durable_on_threads<Writer: Send>(
    job: &Job,
    writers: &mut [Writer],
    seconds: f64,
    append: impl Fn(&mut Writer) -> Result<()> + Sync,
) -> Result<Sample> {
    let (timed, latencies) = on_threads(writers, |writer| {
        let mut laps = Laps::lasting(seconds);
        while laps.running() {
            append(writer)?;
            laps.lap();
        }
        Ok(laps.latencies)
    })?;
    Ok(Latencies::merged(latencies).into_sample(timed, job.value_len))
}

/// Uniformly random records: the same series for every contender.
pub struct RandomRecords {
    random: fastrand::Rng,
    partitions: usize,
    per_partition: u64,
}

impl RandomRecords {
    pub fn new(job: &Job, shape: Shape, seed: u64) -> Self {
        let per_partition = shape.per_partition(job.partitions);
        Self { random: fastrand::Rng::with_seed(seed), partitions: job.partitions, per_partition }
    }

    /// A partition and an index in it.
    #[inline]
    pub fn pick(&mut self) -> (usize, u64) {
        (self.random.usize(..self.partitions), self.random.u64(..self.per_partition))
    }
}

pub fn seeks(
    job: &Job,
    records: &mut RandomRecords,
    seconds: f64,
    mut fetch: impl FnMut(usize, u64) -> Result<()>,
) -> Result<Sample> {
    let mut laps = Laps::lasting(seconds);
    let stopwatch = Stopwatch::start();
    while laps.running() {
        let (partition, index) = records.pick();
        fetch(partition, index)?;
        laps.lap();
    }
    Ok(laps.latencies.into_sample(stopwatch.stop(), job.value_len))
}

/// Whole passes for `seconds`, and at least one. A pass returns how many records it visited.
pub fn replays(
    job: &Job,
    shape: Shape,
    seconds: f64,
    mut pass: impl FnMut() -> Result<u64>,
) -> Result<Sample> {
    let stopwatch = Stopwatch::start();
    let mut records = 0;
    while records == 0 || stopwatch.seconds() < seconds {
        expect_records(pass()?, shape.records)?;
        records += shape.records;
    }
    Ok(stopwatch.stop().counting(records, job.value_len))
}

pub fn expect_records(found: u64, expected: u64) -> Result<()> {
    ensure!(found == expected, "found {found} records, not {expected}");
    Ok(())
}
