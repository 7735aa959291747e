//! The jobs of the Rust peers, whose calls all block.

use std::ops::Range;

use anyhow::{Result, bail};

use super::phases::{RandomRecords, durable_on_threads, expect_records, replays, seeks, warmed};
use crate::job::{Job, Shape, Work};
use crate::measure::{Sample, on_threads};

/// A *lane* is one writer's series of records, indexed from 0. It belongs to the partition
/// `lane % partitions`, and only the durable rows have more lanes than partitions.
pub trait BlockingLog: Sized + Sync {
    /// Buffers that one writer reuses.
    type Scratch: Default + Send;

    fn open(job: &Job) -> Result<Self>;

    fn append(
        &self,
        scratch: &mut Self::Scratch,
        lane: usize,
        indexes: Range<u64>,
        durable: bool,
    ) -> Result<()>;

    fn sync(&self, lane: usize) -> Result<()>;

    /// In all partitions.
    fn records(&self) -> u64;

    /// Reads and checks one record.
    fn fetch(&mut self, partition: usize, index: u64) -> Result<()>;

    /// Reads and checks every record, and returns their number.
    fn replay(&mut self) -> Result<u64>;
}

pub fn run<Log: BlockingLog>(job: &Job) -> Result<Sample> {
    let mut log = Log::open(job)?;
    // Space that was zeroed ahead must not be written back in the timed phase.
    rustix::fs::sync();
    match job.work {
        Work::Write { shape, threads } => write(&log, job, shape, threads),
        Work::Load { shape } => load(&log, job, shape),
        Work::Durable { writers, seconds, .. } => durable(&log, job, writers, seconds),
        Work::Seek { shape, seconds } => {
            let mut records = RandomRecords::new(job, shape, 0);
            warmed(seconds, |seconds| {
                seeks(job, &mut records, seconds, |partition, index| log.fetch(partition, index))
            })
        }
        Work::Replay { shape, seconds } => {
            warmed(seconds, |seconds| replays(job, shape, seconds, || log.replay()))
        }
        Work::FreshSeek { shape, seconds } => {
            load(&log, job, shape)?;
            let mut records = RandomRecords::new(job, shape, 0);
            seeks(job, &mut records, seconds, |partition, index| log.fetch(partition, index))
        }
        Work::FreshReplay { shape } => {
            load(&log, job, shape)?;
            replays(job, shape, 0.0, || log.replay())
        }
        work => bail!("{} cannot do {work:?}", job.subject.name()),
    }
}

fn load<Log: BlockingLog>(log: &Log, job: &Job, shape: Shape) -> Result<Sample> {
    write(log, job, shape.as_stored_by(job.subject), 1)
}

fn write<Log: BlockingLog>(log: &Log, job: &Job, shape: Shape, threads: usize) -> Result<Sample> {
    let lanes_of = |thread| (thread..job.partitions).step_by(threads).collect::<Vec<_>>();
    let mut shares: Vec<_> = (0..threads).map(lanes_of).collect();
    let (timed, _) = on_threads(&mut shares, |lanes| {
        let mut scratch = Log::Scratch::default();
        for indexes in shape.calls(job.partitions) {
            for &lane in &*lanes {
                log.append(&mut scratch, lane, indexes.clone(), false)?;
            }
        }
        // All at once, as uringlog and Kafka sync theirs.
        on_threads(lanes, |lane| log.sync(*lane))
    })?;
    expect_records(log.records(), shape.records)?;
    Ok(timed.counting(shape.records, job.value_len))
}

fn durable<Log: BlockingLog>(log: &Log, job: &Job, writers: usize, seconds: f64) -> Result<Sample> {
    let mut writers: Vec<_> = (0..writers).map(|lane| (lane, 0, Log::Scratch::default())).collect();
    let sample = warmed(seconds, |seconds| {
        durable_on_threads(job, &mut writers, seconds, |(lane, sent, scratch)| {
            *sent += 1;
            log.append(scratch, *lane, *sent - 1..*sent, true)
        })
    })?;
    expect_records(log.records(), writers.iter().map(|(_, sent, _)| sent).sum())?;
    Ok(sample)
}
