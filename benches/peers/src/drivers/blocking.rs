//! The writing jobs of the Rust peers whose calls all block.

use std::iter::once;
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use anyhow::{Result, bail};
use futures_executor::block_on;
use tokio::sync::oneshot;

use super::neighbour::{Stop, beside, calls_between_syncs, cold_data};
use super::phases::{
    RandomRecords, durable_in_tasks, durable_on_threads, expect_records, one_thread_runtime, seeks,
    warmed,
};
use super::schedule::Schedule;
use super::writer::{Place, Writer, widen};
use crate::job::{Activity, Job, Neighbour, Shape, Work};
use crate::measure::page_cache::Files;
use crate::measure::{Sample, on_threads};

/// More than a durable row writes.
const DURABLE_BYTES: u64 = 64 << 20;
/// A little more than is stored beside each value.
const OVERHEAD_BYTES: u64 = 24;
/// What a bulk neighbour is expected to write for each timed second, with its warm-up.
const STREAM_BYTES_PER_SECOND: f64 = 1.25e9;

/// Records go to [lanes](super::writer). Only the durable rows have more lanes than partitions.
pub trait BlockingLog: Sized + Sync {
    /// Buffers that one thread reuses.
    type Scratch: Default + Send;

    fn open(job: &Job) -> Result<Self>;

    fn append(
        &self,
        scratch: &mut Self::Scratch,
        lane: usize,
        indexes: Range<u64>,
        durable: bool,
    ) -> Result<()>;

    /// Makes records of several lanes durable. A log that they share needs only one sync.
    fn commit_group(&self, scratch: &mut Self::Scratch, places: &[Place]) -> Result<()> {
        places
            .iter()
            .try_for_each(|&(lane, index)| self.append(scratch, lane, index..index + 1, true))
    }

    /// Like `commit_group`, for a log that makes a group atomic, while other threads do the same.
    fn commit_atomic(&self, scratch: &mut Self::Scratch, places: &[Place]) -> Result<()> {
        self.commit_group(scratch, places)
    }

    fn sync(&self, lane: usize) -> Result<()>;

    /// In all partitions.
    fn records(&self) -> Result<u64>;

    /// Reads and checks one record.
    fn fetch(&self, scratch: &mut Self::Scratch, partition: usize, index: u64) -> Result<()>;

    /// Gets the records so far into files, and returns those files without any index.
    fn settle(&self, dir: &Path) -> Result<Files>;
}

/// The space that a job's timed writes need, for a peer that overwrites recycled files.
pub fn room_for(job: &Job) -> Option<u64> {
    let stored = |shape: Shape, value_len| shape.records * (value_len as u64 + OVERHEAD_BYTES);
    match job.work {
        Work::Write { shape, .. } => Some(stored(shape, job.value_len)),
        Work::Durable { .. } | Work::Paced { .. } => Some(DURABLE_BYTES),
        Work::Raft { .. } => Some(4 * DURABLE_BYTES),
        Work::Atomic { width, .. } => Some(DURABLE_BYTES * width as u64),
        Work::Beside { neighbour, seconds } => {
            let neighbours = match neighbour.activity {
                Activity::Bulk { .. } => (seconds * STREAM_BYTES_PER_SECOND) as u64,
                Activity::ColdReads { shape } => stored(shape, neighbour.value_len),
            };
            Some(DURABLE_BYTES + neighbours)
        }
        _ => None,
    }
}

pub fn open<Log: BlockingLog>(job: &Job) -> Result<Log> {
    let log = Log::open(job)?;
    // Space that was zeroed ahead must not be written back in the timed phase.
    rustix::fs::sync();
    Ok(log)
}

pub fn run<Log: BlockingLog>(job: &Job) -> Result<Sample> {
    let log: Log = open(job)?;
    match job.work {
        Work::Write { shape, threads } => write(&log, job, shape, threads),
        Work::Durable { writers, seconds, .. } => durable(&log, job, writers, seconds),
        Work::Atomic { writers, width, seconds } => atomic(&log, job, writers, width, seconds),
        Work::Raft { seconds, .. } => behind_mailbox(&log, job, seconds),
        Work::Paced { rate, seconds, .. } => paced(&log, job, rate, seconds),
        Work::Beside { neighbour, seconds } => durable_beside(&log, job, neighbour, seconds),
        Work::LoadAndSeek { shape, seconds } => load_and_seek(&log, job, shape, seconds),
        work => bail!("{} cannot do {work:?}", job.subject.name()),
    }
}

pub fn write<Log: BlockingLog>(
    log: &Log,
    job: &Job,
    shape: Shape,
    threads: usize,
) -> Result<Sample> {
    let lanes_of = |thread| (thread..job.partitions).step_by(threads).collect::<Vec<_>>();
    let mut shares: Vec<_> = (0..threads).map(lanes_of).collect();
    let (timed, _) =
        on_threads(&mut shares, |lanes| fill(log, lanes, shape.calls(job.partitions)))?;
    expect_records(log.records()?, shape.records)?;
    Ok(timed.counting(shape.records, job.value_len))
}

fn load_and_seek<Log: BlockingLog>(
    log: &Log,
    job: &Job,
    shape: Shape,
    seconds: f64,
) -> Result<Sample> {
    write(log, job, shape.as_stored_by(job.subject), 1)?;
    log.settle(&job.dir)?.read_in()?;
    let (mut records, mut scratch) = (RandomRecords::new(job, shape, 0), Log::Scratch::default());
    warmed(seconds, |seconds| {
        seeks(job, &mut records, seconds, |partition, index| {
            log.fetch(&mut scratch, partition, index)
        })
    })
}

/// Makes each call on every lane, then syncs.
fn fill<Log: BlockingLog>(
    log: &Log,
    lanes: &mut [usize],
    calls: impl Iterator<Item = Range<u64>>,
) -> Result<()> {
    let mut scratch = Log::Scratch::default();
    for indexes in calls {
        for &lane in &*lanes {
            log.append(&mut scratch, lane, indexes.clone(), false)?;
        }
    }
    // All at once, as uringlog and Kafka sync theirs.
    on_threads(lanes, |lane| log.sync(*lane)).map(drop)
}

fn append_next<Log: BlockingLog>(
    log: &Log,
    (writer, scratch): &mut (Writer, Log::Scratch),
) -> Result<()> {
    let (lane, index) = writer.next_place();
    log.append(scratch, lane, index..index + 1, true)
}

fn durable<Log: BlockingLog>(log: &Log, job: &Job, writers: usize, seconds: f64) -> Result<Sample> {
    let writers = Writer::all(writers, job.partitions).into_iter();
    let mut writers: Vec<_> = writers.map(|writer| (writer, Log::Scratch::default())).collect();
    let sample = warmed(seconds, |seconds| {
        durable_on_threads(job, &mut writers, seconds, |writer| append_next(log, writer))
    })?;
    expect_records(log.records()?, writers.iter().map(|(writer, _)| writer.sent).sum())?;
    Ok(sample)
}

fn atomic<Log: BlockingLog>(
    log: &Log,
    job: &Job,
    writers: usize,
    width: usize,
    seconds: f64,
) -> Result<Sample> {
    let writers = Writer::all(writers, job.partitions).into_iter();
    let mut writers: Vec<_> = writers.map(|writer| (writer, Log::Scratch::default())).collect();
    let sample = warmed(seconds, |seconds| {
        durable_on_threads(job, &mut writers, seconds, |(writer, scratch)| {
            log.commit_atomic(scratch, &Vec::from_iter(widen(writer.next_place(), width)))
        })
    })?;
    let calls: u64 = writers.iter().map(|(writer, _)| writer.sent).sum();
    expect_records(log.records()?, calls * width as u64).map(|()| sample)
}

/// Tasks post their records to a thread that commits all that it finds, as an async store must.
fn behind_mailbox<Log: BlockingLog>(log: &Log, job: &Job, seconds: f64) -> Result<Sample> {
    let (mailbox, posted) = mpsc::channel::<(Place, oneshot::Sender<()>)>();
    let commit_all = move || {
        let mut scratch = Log::Scratch::default();
        while let Ok(first) = posted.recv() {
            let (places, replies): (Vec<_>, Vec<_>) = once(first).chain(posted.try_iter()).unzip();
            log.commit_group(&mut scratch, &places)?;
            replies.into_iter().for_each(|reply| _ = reply.send(()));
        }
        anyhow::Ok(())
    };
    let mut writers = Writer::all(job.partitions, job.partitions);
    let sample = thread::scope(|scope| {
        let committer = scope.spawn(commit_all);
        let append = async move |place| {
            let (reply, is_synced) = oneshot::channel();
            mailbox.send((place, reply))?;
            Ok(is_synced.await?)
        };
        let runtime = one_thread_runtime()?;
        let sample = warmed(seconds, |seconds| {
            runtime.block_on(durable_in_tasks(job, &mut writers, seconds, &append))
        });
        drop(append);
        committer.join().expect("the committer panicked").and(sample)
    })?;
    expect_records(log.records()?, Writer::total(&writers)).map(|()| sample)
}

fn paced<Log: BlockingLog>(log: &Log, job: &Job, rate: f64, seconds: f64) -> Result<Sample> {
    let (mut schedule, mut scratch) = (Schedule::new(job, rate)?, Log::Scratch::default());
    let commit = async |places: &[Place]| log.commit_group(&mut scratch, places);
    let sample = block_on(schedule.commit_in_groups(job, seconds, commit))?;
    expect_records(log.records()?, schedule.writer.sent)?;
    Ok(sample)
}

fn durable_beside<Log: BlockingLog>(
    log: &Log,
    job: &Job,
    neighbour: Neighbour,
    seconds: f64,
) -> Result<Sample> {
    let mut lanes = Vec::from_iter(job.partitions..job.all_partitions());
    let mut writer = [(Writer::all(1, job.partitions).remove(0), Log::Scratch::default())];
    let write =
        |seconds| durable_on_threads(job, &mut writer, seconds, |writer| append_next(log, writer));
    let (sample, neighbours_records) = match neighbour.activity {
        Activity::Bulk { batch } => {
            let mut calls = 0;
            let records_in = |calls| calls * batch * neighbour.partitions as u64;
            let stream = |stop: &Stop| {
                let before = calls;
                while !stop.is_asked() {
                    let turns = 0..calls_between_syncs(neighbour, batch);
                    let indexes = turns.take_while(|_| !stop.is_asked()).map(|_| {
                        calls += 1;
                        (calls - 1) * batch..calls * batch
                    });
                    fill(log, &mut lanes, indexes)?;
                }
                Ok(records_in(calls - before))
            };
            (beside(job, neighbour, None, seconds, stream, write)?, records_in(calls))
        }
        Activity::ColdReads { shape } => {
            fill(log, &mut lanes, shape.as_stored_by(job.subject).calls(neighbour.partitions))?;
            let cold = cold_data(&log.settle(&job.dir)?, neighbour, shape)?;
            let indexes = 0..shape.per_partition(neighbour.partitions);
            let reader = |&lane: &usize| (lane, fastrand::Rng::with_seed(lane as u64));
            let mut readers: Vec<_> = lanes.iter().map(reader).collect();
            let read = |stop: &Stop| {
                let (_, seeks) = on_threads(&mut readers, |(lane, random)| {
                    let (mut scratch, mut seeks) = (Log::Scratch::default(), 0);
                    while !stop.is_asked() {
                        log.fetch(&mut scratch, *lane, random.u64(indexes.clone()))?;
                        seeks += 1;
                    }
                    Ok(seeks)
                })?;
                Ok(seeks.iter().sum())
            };
            (beside(job, neighbour, Some(cold), seconds, read, write)?, shape.records)
        }
    };
    expect_records(log.records()?, writer[0].0.sent + neighbours_records)?;
    Ok(sample)
}
