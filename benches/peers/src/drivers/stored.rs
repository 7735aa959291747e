//! The reading jobs of the Rust peers that are in the read rows.

use anyhow::Result;

use super::blocking::{self, BlockingLog, open, write};
use super::phases::{RandomRecords, replays, seeks, warmed};
use crate::job::{Job, Shape, Work};
use crate::measure::Sample;

/// A log whose driver can open a dataset and replay it.
pub trait StoredLog: BlockingLog {
    /// `fetch`, without any lock that only the driver needs.
    fn fetch_alone(
        &mut self,
        scratch: &mut Self::Scratch,
        partition: usize,
        index: u64,
    ) -> Result<()> {
        self.fetch(scratch, partition, index)
    }

    /// Reads and checks every record, and returns their number.
    fn replay(&mut self) -> Result<u64>;
}

pub fn run<Log: StoredLog>(job: &Job) -> Result<Sample> {
    match job.work {
        Work::Load { shape } => load(&open::<Log>(job)?, job, shape),
        Work::Seek { shape, seconds } => {
            let (mut log, mut records) = (open::<Log>(job)?, RandomRecords::new(job, shape, 0));
            warmed(seconds, |seconds| seek(&mut log, job, &mut records, seconds))
        }
        Work::Replay { shape, seconds } => {
            let mut log: Log = open(job)?;
            warmed(seconds, |seconds| replays(job, shape, seconds, || log.replay()))
        }
        Work::FreshSeek { shape, seconds, .. } => {
            let mut log: Log = open(job)?;
            load(&log, job, shape)?;
            seek(&mut log, job, &mut RandomRecords::new(job, shape, 0), seconds)
        }
        Work::FreshReplay { shape, .. } => {
            let mut log: Log = open(job)?;
            load(&log, job, shape)?;
            replays(job, shape, 0.0, || log.replay())
        }
        _ => blocking::run::<Log>(job),
    }
}

fn load<Log: StoredLog>(log: &Log, job: &Job, shape: Shape) -> Result<Sample> {
    write(log, job, shape.as_stored_by(job.subject), 1)
}

fn seek<Log: StoredLog>(
    log: &mut Log,
    job: &Job,
    records: &mut RandomRecords,
    seconds: f64,
) -> Result<Sample> {
    let mut scratch = Log::Scratch::default();
    seeks(job, records, seconds, |partition, index| log.fetch_alone(&mut scratch, partition, index))
}
