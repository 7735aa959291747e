//! `wal-db`: writers share a log, and its own group commit. Each append is a system call, so a
//! whole call goes in one of its records: for each of ours, the lane, the key and the value.
//!
//! It has no index, so a job that reads keeps the positions in memory.

use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use wal_db::{Lsn, Wal};

use super::blocking::BlockingLog;
use super::writer::Place;
use crate::job::{Activity, Job, Work};
use crate::measure::page_cache::Files;
use crate::payload::{KEY_LEN, Payloads, key};

const LANE_LEN: usize = 2;

pub struct WalDb {
    logs: Vec<Wal>,
    /// Each partition's calls. Those that are read hold one record.
    positions: Option<Vec<Mutex<Vec<Lsn>>>>,
    payloads: Payloads,
}

impl WalDb {
    fn log(&self, lane: usize) -> &Wal {
        &self.logs[lane % self.logs.len()]
    }

    fn encode(&self, call: &mut Vec<u8>, places: impl Iterator<Item = Place>) {
        call.clear();
        for (lane, index) in places {
            call.extend_from_slice(&(lane as u16).to_be_bytes());
            call.extend_from_slice(&key(index));
            call.extend_from_slice(self.payloads.of(lane).value(index));
        }
    }

    fn count(&self, mut call: &[u8]) -> Result<u64> {
        let mut records = 0;
        while let Some((&lane, rest)) = call.split_first_chunk::<LANE_LEN>() {
            let len = KEY_LEN + self.payloads.of(u16::from_be_bytes(lane).into()).value_len;
            call = rest.get(len..).context("a record is cut short")?;
            records += 1;
        }
        Ok(records)
    }
}

impl BlockingLog for WalDb {
    type Scratch = Vec<u8>;

    fn open(job: &Job) -> Result<Self> {
        // With no syncs to share, one file would only make the writers queue for its lock.
        let logs = if matches!(job.work, Work::Write { .. }) { job.partitions } else { 1 };
        let open = |number| Wal::open(job.dir.join(format!("{number}.wal")));
        let logs = (0..logs).map(open).collect::<Result<_, _>>()?;
        let reads = matches!(job.work, Work::LoadAndSeek { .. })
            || job.neighbour().is_some_and(|it| matches!(it.activity, Activity::ColdReads { .. }));
        let positions =
            reads.then(|| (0..job.all_partitions()).map(|_| Mutex::default()).collect());
        Ok(Self { logs, positions, payloads: Payloads::new(job) })
    }

    fn append(
        &self,
        call: &mut Vec<u8>,
        lane: usize,
        indexes: Range<u64>,
        durable: bool,
    ) -> Result<()> {
        self.encode(call, indexes.map(|index| (lane, index)));
        let log = self.log(lane);
        let position = if durable { log.append_and_sync(call)? } else { log.append(call)? };
        if let Some(positions) = &self.positions {
            positions[lane].lock().unwrap().push(position);
        }
        Ok(())
    }

    fn commit_group(&self, call: &mut Vec<u8>, places: &[Place]) -> Result<()> {
        self.encode(call, places.iter().copied());
        Ok(self.log(0).append_and_sync(call).map(drop)?)
    }

    fn sync(&self, lane: usize) -> Result<()> {
        Ok(self.log(lane).sync()?)
    }

    fn records(&self) -> Result<u64> {
        let in_log =
            |log: &Wal| log.iter()?.map(|call| self.count(call?.data())).sum::<Result<u64>>();
        self.logs.iter().map(in_log).sum()
    }

    fn fetch(&self, _: &mut Vec<u8>, partition: usize, index: u64) -> Result<()> {
        let positions = self.positions.as_ref().context("no positions were kept")?;
        let position = positions[partition].lock().unwrap()[index as usize];
        let call =
            self.log(partition).iter_from(position)?.next().context("a record is missing")??;
        self.payloads.of(partition).check_joined(index, &call.data()[LANE_LEN..])
    }

    fn settle(&self, dir: &Path) -> Result<Files> {
        Files::under(dir)
    }
}
