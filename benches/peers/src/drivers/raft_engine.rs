//! `raft-engine`: all regions share one file and its syncs. Reads check the CRC of the whole call
//! that holds an entry.
//!
//! A region takes one writer at a time, so each lane gets its own. Purging happens only when it is
//! asked for, which is never.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Config, Engine, LogBatch, MessageExt, ReadableSize};

use super::blocking::{BlockingLog, room_for};
use super::stored::StoredLog;
use super::writer::Place;
use crate::job::{Activity, Job, Work};
use crate::measure::page_cache::Files;
use crate::payload::{Payloads, key};

/// Holds what is not a record. Lanes' regions come after it.
const SPARE_REGION: u64 = 1;
const RECYCLED_FILE: ReadableSize = ReadableSize::mb(32);
/// Small, so that filling a file adds little to the peak memory.
const FILLER_BYTES: u64 = 1 << 20;
const REPLAY_ENTRIES: u64 = 100;

/// An entry is the key and then the value. Raft's indexes start at 1.
struct Keyed;

impl MessageExt for Keyed {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        entry.value.first_chunk().map_or(0, |key| u64::from_be_bytes(*key) + 1)
    }
}

fn region(lane: usize) -> u64 {
    SPARE_REGION + 1 + lane as u64
}

pub struct RaftEngine {
    engine: Engine,
    file_bytes: u64,
    partitions: usize,
    payloads: Payloads,
}

fn write_filler(engine: &Engine, len: usize) -> Result<()> {
    let mut batch = LogBatch::default();
    batch.put(SPARE_REGION, b"filler".into(), vec![0; len])?;
    engine.write(&mut batch, true)?;
    Ok(())
}

impl RaftEngine {
    fn add(
        &self,
        (batch, entries): &mut (LogBatch, Vec<BytesValue>),
        lane: usize,
        indexes: Range<u64>,
    ) -> Result<()> {
        let payload = self.payloads.of(lane);
        entries.resize_with((indexes.end - indexes.start) as usize, BytesValue::new);
        for (entry, index) in entries.iter_mut().zip(indexes) {
            entry.value.clear();
            entry.value.extend_from_slice(&key(index));
            entry.value.extend_from_slice(payload.value(index));
        }
        Ok(batch.add_entries::<Keyed>(region(lane), entries)?)
    }

    /// Writes enough that what follows goes to another file.
    fn leave_file(&self) -> Result<()> {
        (0..self.file_bytes / FILLER_BYTES)
            .try_for_each(|_| write_filler(&self.engine, FILLER_BYTES as usize))
    }
}

impl BlockingLog for RaftEngine {
    type Scratch = (LogBatch, Vec<BytesValue>);

    fn open(job: &Job) -> Result<Self> {
        let mut config = Config {
            dir: job.dir.to_str().context("the directory's name is not UTF-8")?.into(),
            // Off, since the values do not compress.
            batch_compression_threshold: ReadableSize(0),
            ..Config::default()
        };
        // In service it overwrites recycled files, which makes small syncs cheaper.
        let room = room_for(job).filter(|_| !matches!(job.work, Work::Write { .. }));
        if let Some(bytes) = room {
            // A bulk stream keeps the larger default, which rotates less often.
            if !job.neighbour().is_some_and(|it| matches!(it.activity, Activity::Bulk { .. })) {
                config.target_file_size = RECYCLED_FILE;
            }
            config.prefill_for_recycle = true;
            // One more, for `settle` to fill.
            config.prefill_limit = Some(ReadableSize(bytes + config.target_file_size.0));
        }
        let (file_bytes, payloads) = (config.target_file_size.0, Payloads::new(job));
        let engine = Engine::open(config)?;
        let log = Self { engine, file_bytes, partitions: job.partitions, payloads };
        if room.is_some() {
            // The first file is never a recycled one.
            log.leave_file()?;
        }
        Ok(log)
    }

    fn append(
        &self,
        scratch: &mut Self::Scratch,
        lane: usize,
        indexes: Range<u64>,
        durable: bool,
    ) -> Result<()> {
        self.add(scratch, lane, indexes)?;
        self.engine.write(&mut scratch.0, durable)?;
        Ok(())
    }

    fn commit_group(&self, scratch: &mut Self::Scratch, places: &[Place]) -> Result<()> {
        for &(lane, index) in places {
            self.add(scratch, lane, index..index + 1)?;
        }
        self.engine.write(&mut scratch.0, true)?;
        Ok(())
    }

    /// In 0.4.2, `Engine::sync` writes an empty batch, which returns before it syncs.
    fn sync(&self, _lane: usize) -> Result<()> {
        write_filler(&self.engine, 1)
    }

    fn records(&self) -> Result<u64> {
        let regions = self.engine.raft_groups().into_iter();
        Ok(regions.filter_map(|region| self.engine.last_index(region)).sum())
    }

    fn fetch(&self, _: &mut Self::Scratch, partition: usize, index: u64) -> Result<()> {
        let entry = self.engine.get_entry::<Keyed>(region(partition), index + 1)?;
        let entry = entry.context("a record is missing")?;
        self.payloads.of(partition).check_joined(index, &entry.value)
    }

    fn settle(&self, dir: &Path) -> Result<Files> {
        self.leave_file()?;
        let is_log = |path: &Path| path.extension().is_some_and(|ending| ending == "raftlog");
        Ok(Files::under(dir)?.only(is_log).but_the_last_by_name())
    }
}

impl StoredLog for RaftEngine {
    fn replay(&mut self) -> Result<u64> {
        let mut entries = Vec::new();
        let mut records = 0;
        for lane in 0..self.partitions {
            let (region, payload) = (region(lane), self.payloads.of(lane));
            let end = self.engine.last_index(region).unwrap_or(0);
            for first in (0..end).step_by(REPLAY_ENTRIES as usize) {
                let last = end.min(first + REPLAY_ENTRIES);
                self.engine.fetch_entries_to::<Keyed>(
                    region,
                    first + 1,
                    last + 1,
                    None,
                    &mut entries,
                )?;
                for (index, entry) in (first..).zip(entries.drain(..)) {
                    payload.check_joined(index, &entry.value)?;
                    records += 1;
                }
            }
        }
        Ok(records)
    }
}
