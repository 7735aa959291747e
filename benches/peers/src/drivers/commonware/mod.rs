//! `commonware-storage`'s journal, on its io_uring runtime or its Tokio one.
//!
//! Durable writers all share one journal and its syncs. Pipelined ones have no syncs to share, so
//! they have a journal for each partition.

mod beside;
mod durable;
mod journal;
mod lanes;

use anyhow::{Result, bail};
use commonware_runtime::{Runner, Spawner, iouring, tokio};

use self::journal::{Journal, new_cache};
use self::lanes::Lanes;
use super::phases::{RandomRecords, WARM_UP, expect_records};
use super::schedule::Schedule;
use super::writer::Place;
use crate::job::{Job, Shape, Work};
use crate::measure::page_cache::Files;
use crate::measure::{Laps, Sample, Stopwatch};
use crate::payload::Payloads;

trait Runtime: commonware_storage::Context + Spawner {}

impl<Context: commonware_storage::Context + Spawner> Runtime for Context {}

pub fn run(job: &Job) -> Result<Sample> {
    if job.has_setting("runtime", "tokio") {
        let config = tokio::Config::new().with_storage_directory(&job.dir);
        tokio::Runner::new(config).start(|runtime| run_on(runtime, job))
    } else {
        let config = iouring::Config::new().with_storage_directory(&job.dir);
        iouring::Runner::new(config).start(|runtime| run_on(runtime, job))
    }
}

async fn run_on<R: Runtime>(runtime: R, job: &Job) -> Result<Sample> {
    if let Work::Write { shape, threads } = job.work {
        return write(&runtime, job, shape, threads).await;
    }
    if let Work::LoadAndSeek { shape, seconds } = job.work {
        return load_and_seek(&runtime, job, shape, seconds).await;
    }
    let mut journal = Journal::open(&runtime, 0, &new_cache(), Payloads::new(job)).await?;
    rustix::fs::sync();
    match job.work {
        Work::Durable { writers, as_tasks, seconds } => {
            durable::run(&mut journal, job, writers, as_tasks, seconds).await
        }
        Work::Paced { rate, seconds, .. } => {
            // It sleeps this thread between commits, when the runtime has nothing else to do.
            let mut schedule = Schedule::new(job, rate)?;
            let commit = async |places: &[Place]| journal.append_and_commit(places).await;
            let sample = schedule.commit_in_groups(job, seconds, commit).await?;
            expect_records(journal.records(), schedule.writer.sent)?;
            Ok(sample)
        }
        Work::Beside { neighbour, seconds } => {
            beside::run(&runtime, &mut journal, job, neighbour, seconds).await
        }
        work => bail!("commonware cannot do {work:?}"),
    }
}

async fn load_and_seek<R: Runtime>(
    runtime: &R,
    job: &Job,
    shape: Shape,
    seconds: f64,
) -> Result<Sample> {
    let mut lanes = Lanes::open(runtime, job, 0..job.partitions).await?;
    lanes.fill(shape.as_stored_by(job.subject).calls(job.partitions).collect()).await?;
    Files::under(&job.dir)?.read_in()?;
    let (mut records, mut sample) = (RandomRecords::new(job, shape, 0), Sample::default());
    for seconds in [seconds * WARM_UP, seconds] {
        let (mut laps, stopwatch) = (Laps::lasting(seconds), Stopwatch::start());
        while laps.running() {
            let (partition, index) = records.pick();
            lanes.0[partition].1.fetch(index).await?;
            laps.lap();
        }
        sample = laps.latencies.into_sample(stopwatch.stop(), job.value_len);
    }
    Ok(sample)
}

async fn write<R: Runtime>(runtime: &R, job: &Job, shape: Shape, threads: usize) -> Result<Sample> {
    let mut shares = Vec::new();
    for thread in 0..threads {
        let lanes = Lanes::open(runtime, job, (thread..job.partitions).step_by(threads)).await?;
        shares.push((lanes, shape.calls(job.partitions).collect()));
    }
    rustix::fs::sync();

    let stopwatch = Stopwatch::start();
    let spawn = |(mut lanes, calls): (Lanes<R>, _)| {
        let fill = |_| async move { lanes.fill(calls).await.map(|()| lanes) };
        runtime.child("writer").dedicated().spawn(fill)
    };
    let mut filled = Vec::new();
    for task in Vec::from_iter(shares.into_iter().map(spawn)) {
        filled.push(task.await??);
    }
    let timed = stopwatch.stop();
    expect_records(filled.iter().map(Lanes::records).sum(), shape.records)?;
    Ok(timed.counting(shape.records, job.value_len))
}
