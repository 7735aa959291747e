//! The timed loops that uringlog and the Rust peers share, so that all are measured alike.

use anyhow::{Result, ensure};
use futures_executor::block_on;
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;

use super::writer::{Place, Writer};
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
pub fn durable_on_threads<State: Send>(
    job: &Job,
    writers: &mut [State],
    seconds: f64,
    append: impl Fn(&mut State) -> Result<()> + Sync,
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

/// A task for each writer, calling `append` back to back.
pub async fn durable_in_tasks(
    job: &Job,
    writers: &mut [Writer],
    seconds: f64,
    append: impl AsyncFn(Place) -> Result<()>,
) -> Result<Sample> {
    let (stopwatch, append) = (Stopwatch::start(), &append);
    let latencies = all_of(writers.iter_mut().map(|writer| async move {
        let mut laps = Laps::lasting(seconds);
        while laps.running() {
            append(writer.next_place()).await?;
            laps.lap();
        }
        Ok(laps.latencies)
    }))
    .await?;
    let timed = stopwatch.stop();
    Ok(Latencies::merged(latencies).into_sample(timed, job.value_len))
}

/// Runs the tasks on this thread, under an executor. uringlog's `wait` would not do: it lets a
/// future block the thread, which a task must never do.
pub fn as_tasks<Output>(
    tasks: impl Iterator<Item = impl Future<Output = Result<Output>>>,
) -> Result<Vec<Output>> {
    block_on(all_of(tasks))
}

/// For the Raft rows, since openraft runs on Tokio.
pub fn one_thread_runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_time().build()?)
}

/// Polls only the tasks that were woken.
async fn all_of<Output>(
    tasks: impl Iterator<Item = impl Future<Output = Result<Output>>>,
) -> Result<Vec<Output>> {
    tasks.collect::<FuturesUnordered<_>>().try_collect().await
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
