//! `raft-engine`: all regions share one file and its syncs. Reads check the CRC of the whole call
//! that holds an entry.
//!
//! A region takes one writer at a time, so each lane gets its own. Purging happens only when it is
//! asked for, which is never.

use std::ops::Range;

use anyhow::{Context, Result};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Config, Engine, LogBatch, MessageExt, ReadableSize};

use super::blocking::BlockingLog;
use crate::job::{Job, Work};
use crate::payload::{Payload, key};

/// Holds what is not a record. Lanes' regions come after it.
const SPARE_REGION: u64 = 1;
const RECYCLED_FILE: ReadableSize = ReadableSize::mb(32);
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
    partitions: usize,
    payload: Payload,
}

fn write_filler(engine: &Engine, len: usize) -> Result<()> {
    let mut batch = LogBatch::default();
    batch.put(SPARE_REGION, b"filler".into(), vec![0; len])?;
    engine.write(&mut batch, true)?;
    Ok(())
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
        let recycle = matches!(job.work, Work::Durable { .. });
        if recycle {
            config.target_file_size = RECYCLED_FILE;
            config.prefill_for_recycle = true;
            config.prefill_limit = Some(ReadableSize(2 * RECYCLED_FILE.0));
        }
        let engine = Engine::open(config)?;
        if recycle {
            // The first file is never a recycled one, so fill it.
            write_filler(&engine, RECYCLED_FILE.0 as usize)?;
        }
        Ok(Self { engine, partitions: job.partitions, payload: Payload::new(job.value_len) })
    }

    fn append(
        &self,
        (batch, entries): &mut Self::Scratch,
        lane: usize,
        indexes: Range<u64>,
        durable: bool,
    ) -> Result<()> {
        entries.resize_with((indexes.end - indexes.start) as usize, BytesValue::new);
        for (entry, index) in entries.iter_mut().zip(indexes) {
            entry.value.clear();
            entry.value.extend_from_slice(&key(index));
            entry.value.extend_from_slice(self.payload.value(index));
        }
        batch.add_entries::<Keyed>(region(lane), entries)?;
        self.engine.write(batch, durable)?;
        Ok(())
    }

    /// In 0.4.2, `Engine::sync` writes an empty batch, which returns before it syncs.
    fn sync(&self, _lane: usize) -> Result<()> {
        write_filler(&self.engine, 1)
    }

    fn records(&self) -> u64 {
        let regions = self.engine.raft_groups().into_iter();
        regions.filter_map(|region| self.engine.last_index(region)).sum()
    }

    fn fetch(&mut self, partition: usize, index: u64) -> Result<()> {
        let entry = self.engine.get_entry::<Keyed>(region(partition), index + 1)?;
        self.payload.check_joined(index, &entry.context("a record is missing")?.value)
    }

    fn replay(&mut self) -> Result<u64> {
        let mut entries = Vec::new();
        let mut records = 0;
        for region in (0..self.partitions).map(region) {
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
                    self.payload.check_joined(index, &entry.value)?;
                    records += 1;
                }
            }
        }
        Ok(records)
    }
}
