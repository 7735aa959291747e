//! `commitlog`: a log for each partition. Reads check each message's CRC.
//!
//! It never syncs a segment, so this adds `fdatasync` through a second descriptor, with group
//! commit: appends go on during a sync and share the next.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex};

use anyhow::{Context, Result, anyhow};
use commitlog::message::{HEADER_SIZE, MessageBuf, MessageSet};
use commitlog::{CommitLog, LogOptions, ReadLimit};

use super::blocking::BlockingLog;
use super::stored::StoredLog;
use crate::job::Job;
use crate::measure::page_cache::Files;
use crate::payload::{KEY_LEN, Payload, Payloads, key};

/// Its default.
const SEGMENT_BYTES: u64 = 1_000_000_000;
/// Enough that no index is grown and mapped again in a timed phase.
const INDEX_ENTRIES: usize = 1 << 20;
/// Few system calls, into a buffer that stays in the CPU's cache.
const REPLAY_BYTES: usize = 128 << 10;

pub struct Commitlog {
    partitions: Vec<Partition>,
    payloads: Payloads,
}

struct Partition {
    dir: PathBuf,
    state: Mutex<State>,
    sync_ended: Condvar,
}

struct State {
    log: CommitLog,
    segment: Arc<File>,
    segment_len: u64,
    synced_end: u64,
    syncing: bool,
}

/// Opens a segment that the log has made, and makes its name durable.
fn open_segment(dir: &Path, base_offset: u64) -> Result<Arc<File>> {
    File::open(dir)?.sync_all()?;
    Ok(File::open(dir.join(format!("{base_offset:020}.log")))?.into())
}

impl Partition {
    fn open(dir: PathBuf) -> Result<Self> {
        let mut options = LogOptions::new(&dir);
        options.segment_max_bytes(SEGMENT_BYTES as usize).index_max_items(INDEX_ENTRIES);
        let log = CommitLog::new(options)?;
        // Only new logs are written to, so the first segment is the active one.
        let segment = open_segment(&dir, 0)?;
        let segment_len = segment.metadata()?.len();
        let state = State { log, segment, segment_len, synced_end: 0, syncing: false };
        Ok(Self { dir, state: state.into(), sync_ended: Condvar::new() })
    }

    /// Returns the offset after the messages.
    fn append(&self, messages: &mut MessageBuf) -> Result<u64> {
        let mut state = self.state.lock().unwrap();
        let offsets = state.log.append(messages)?;
        state.segment_len += messages.bytes().len() as u64;
        // The log does not say when it rolls, so this repeats its rule.
        if state.segment_len > SEGMENT_BYTES {
            state.segment.sync_data()?;
            state.segment = open_segment(&self.dir, offsets.first())?;
            state.segment_len = state.segment.metadata()?.len();
        }
        Ok(offsets.first() + offsets.len() as u64)
    }

    fn sync_to(&self, end: u64) -> Result<()> {
        let must_wait = |state: &mut State| state.syncing && state.synced_end < end;
        let mut state = self.sync_ended.wait_while(self.state.lock().unwrap(), must_wait).unwrap();
        if state.synced_end >= end {
            return Ok(());
        }
        state.syncing = true;
        let (segment, covered) = (state.segment.clone(), state.log.next_offset());
        drop(state);

        let synced = segment.sync_data();
        let mut state = self.state.lock().unwrap();
        state.syncing = false;
        if synced.is_ok() {
            state.synced_end = covered;
        }
        drop(state);
        self.sync_ended.notify_all();
        Ok(synced?)
    }
}

impl BlockingLog for Commitlog {
    type Scratch = MessageBuf;

    fn open(job: &Job) -> Result<Self> {
        let open = |index| Partition::open(job.dir.join(format!("partition-{index}")));
        let partitions = (0..job.all_partitions()).map(open).collect::<Result<_>>()?;
        Ok(Self { partitions, payloads: Payloads::new(job) })
    }

    fn append(
        &self,
        messages: &mut MessageBuf,
        lane: usize,
        indexes: Range<u64>,
        durable: bool,
    ) -> Result<()> {
        messages.clear();
        let payload = self.payloads.of(lane);
        for index in indexes {
            let pushed = messages.push_with_metadata(key(index), payload.value(index));
            pushed.map_err(|error| anyhow!("cannot encode a message: {error:?}"))?;
        }
        let partition = &self.partitions[lane % self.partitions.len()];
        let end = partition.append(messages)?;
        if durable { partition.sync_to(end) } else { Ok(()) }
    }

    fn sync(&self, lane: usize) -> Result<()> {
        let partition = &self.partitions[lane % self.partitions.len()];
        let end = partition.state.lock().unwrap().log.next_offset();
        partition.sync_to(end)
    }

    fn records(&self) -> Result<u64> {
        Ok(self.partitions.iter().map(|each| each.state.lock().unwrap().log.next_offset()).sum())
    }

    fn fetch(&self, _: &mut MessageBuf, partition: usize, index: u64) -> Result<()> {
        let state = self.partitions[partition].state.lock().unwrap();
        read_one(&state.log, self.payloads.of(partition), index)
    }

    fn settle(&self, dir: &Path) -> Result<Files> {
        Ok(Files::under(dir)?.split_logs().0)
    }
}

fn read_one(log: &CommitLog, payload: Payload, index: u64) -> Result<()> {
    // Exactly one message is read. A segment's last one needs the extra byte.
    let limit = ReadLimit::max_bytes(HEADER_SIZE + KEY_LEN + payload.value_len + 1);
    let messages = log.read(index, limit)?;
    let message = messages.iter().next().context("a record is missing")?;
    payload.check(index, message.metadata(), message.payload())
}

impl StoredLog for Commitlog {
    fn fetch_alone(&mut self, _: &mut MessageBuf, partition: usize, index: u64) -> Result<()> {
        let state = self.partitions[partition].state.get_mut().unwrap();
        read_one(&state.log, self.payloads.of(partition), index)
    }

    fn replay(&mut self) -> Result<u64> {
        let mut records = 0;
        for (lane, partition) in self.partitions.iter_mut().enumerate() {
            let payload = self.payloads.of(lane);
            let log = &partition.state.get_mut().unwrap().log;
            let mut index = 0;
            loop {
                let messages = log.read(index, ReadLimit::max_bytes(REPLAY_BYTES))?;
                if messages.is_empty() {
                    break;
                }
                for message in messages.iter() {
                    payload.check(index, message.metadata(), message.payload())?;
                    index += 1;
                }
            }
            records += index;
        }
        Ok(records)
    }
}
