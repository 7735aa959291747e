//! `okaywal`: one log for all partitions, so that they all share its syncs. A call is an entry and
//! a record is a chunk: the partition's number, the key, the value. Reads check each chunk's CRC.
//!
//! It has no index, so the chunks' positions are kept in memory. Its only way to read in order is
//! recovery, so a replay opens it again.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use okaywal::{
    Configuration, Entry, EntryId, LogManager, LogPosition, ReadChunkResult, SegmentReader,
    WriteAheadLog,
};

use super::blocking::{BlockingLog, room_for};
use super::stored::StoredLog;
use super::writer::Place;
use crate::job::Job;
use crate::measure::page_cache::Files;
use crate::payload::{KEY_LEN, Payload, Payloads, key};

/// A partition's number, at the start of a chunk.
const PARTITION_LEN: usize = 2;
/// A call of 100 records goes out in one write.
const BUFFER_BYTES: usize = 256 << 10;

/// Each partition's chunks.
type Positions = Arc<Mutex<Vec<Vec<LogPosition>>>>;

pub struct Okaywal {
    wal: WriteAheadLog,
    configuration: Configuration,
    positions: Positions,
    partitions: usize,
    payloads: Payloads,
}

#[derive(Default)]
pub struct Scratch {
    written: Vec<LogPosition>,
    chunk: Vec<u8>,
}

fn chunk_len(payload: Payload) -> usize {
    PARTITION_LEN + KEY_LEN + payload.value_len
}

/// Checks every record at recovery, and notes where it is.
#[derive(Debug)]
struct Recoverer {
    positions: Positions,
    payload: Payload,
    chunk: Vec<u8>,
}

impl Recoverer {
    fn new(positions: &Positions, payload: Payload) -> Self {
        positions.lock().unwrap().iter_mut().for_each(Vec::clear);
        Self { positions: positions.clone(), payload, chunk: vec![0; chunk_len(payload)] }
    }

    fn visit(&mut self, entry: &mut Entry<'_>) -> Result<()> {
        let mut partitions = self.positions.lock().unwrap();
        loop {
            let mut chunk = match entry.read_chunk()? {
                ReadChunkResult::Chunk(chunk) => chunk,
                ReadChunkResult::EndOfEntry => return Ok(()),
                ReadChunkResult::AbortedEntry => bail!("an entry is incomplete"),
            };
            chunk.read_exact(&mut self.chunk)?;
            ensure!(chunk.check_crc()?, "a chunk fails its checksum");
            let partition = u16::from_be_bytes([self.chunk[0], self.chunk[1]]);
            let positions = &mut partitions[usize::from(partition)];
            self.payload.check_joined(positions.len() as u64, &self.chunk[PARTITION_LEN..])?;
            positions.push(chunk.log_position());
        }
    }
}

impl LogManager for Recoverer {
    fn recover(&mut self, entry: &mut Entry<'_>) -> io::Result<()> {
        self.visit(entry).map_err(io::Error::other)
    }

    fn checkpoint_to(
        &mut self,
        _: EntryId,
        _: &mut SegmentReader,
        _: &WriteAheadLog,
    ) -> io::Result<()> {
        Err(io::Error::other("checkpoints are turned off"))
    }
}

impl Okaywal {
    /// Writes one entry, and adds its chunks' positions to `written`.
    fn commit(
        &self,
        written: &mut Vec<LogPosition>,
        places: impl Iterator<Item = Place>,
    ) -> Result<()> {
        let mut entry = self.wal.begin_entry()?;
        for (lane, index) in places {
            let (partition, payload) = ((lane % self.partitions) as u16, self.payloads.of(lane));
            let mut prefix = [0; PARTITION_LEN + KEY_LEN];
            prefix[..PARTITION_LEN].copy_from_slice(&partition.to_be_bytes());
            prefix[PARTITION_LEN..].copy_from_slice(&key(index));
            let mut chunk = entry.begin_chunk(chunk_len(payload) as u32)?;
            chunk.write_all(&prefix)?;
            chunk.write_all(payload.value(index))?;
            written.push(chunk.finish()?.position);
        }
        entry.commit()?;
        Ok(())
    }
}

impl BlockingLog for Okaywal {
    type Scratch = Scratch;

    fn open(job: &Job) -> Result<Self> {
        // A checkpoint would discard the records.
        let mut configuration = Configuration::default_for(&job.dir)
            .checkpoint_after_bytes(u64::MAX)
            .buffer_bytes(BUFFER_BYTES);
        // In service it overwrites recycled files, so timed writes get space zeroed beforehand.
        if let Some(bytes) = room_for(job) {
            configuration.preallocate_bytes = bytes.try_into().unwrap_or(u32::MAX);
        }

        let (payloads, partitions) = (Payloads::new(job), job.all_partitions());
        let positions = Arc::new(Mutex::new(vec![Vec::new(); partitions]));
        let wal = configuration.clone().open(Recoverer::new(&positions, payloads.of(0)))?;
        Ok(Self { wal, configuration, positions, partitions, payloads })
    }

    /// Every commit syncs, whether or not that was asked for.
    fn append(
        &self,
        Scratch { written, .. }: &mut Scratch,
        lane: usize,
        indexes: Range<u64>,
        _durable: bool,
    ) -> Result<()> {
        self.commit(written, indexes.map(|index| (lane, index)))?;
        self.positions.lock().unwrap()[lane % self.partitions].append(written);
        Ok(())
    }

    fn commit_group(&self, Scratch { written, .. }: &mut Scratch, places: &[Place]) -> Result<()> {
        self.commit(written, places.iter().copied())?;
        let mut positions = self.positions.lock().unwrap();
        for ((lane, _), position) in places.iter().zip(written.drain(..)) {
            positions[lane % self.partitions].push(position);
        }
        Ok(())
    }

    fn sync(&self, _lane: usize) -> Result<()> {
        Ok(())
    }

    fn records(&self) -> Result<u64> {
        Ok(self.positions.lock().unwrap().iter().map(|positions| positions.len() as u64).sum())
    }

    fn fetch(
        &self,
        Scratch { chunk, .. }: &mut Scratch,
        partition: usize,
        index: u64,
    ) -> Result<()> {
        let position = self.positions.lock().unwrap()[partition][index as usize];
        let payload = self.payloads.of(partition);
        chunk.resize(chunk_len(payload), 0);
        let mut reader = self.wal.read_at(position)?;
        reader.read_exact(chunk)?;
        ensure!(reader.crc_is_valid()?, "a chunk fails its checksum");
        payload.check_joined(index, &chunk[PARTITION_LEN..])
    }

    fn settle(&self, dir: &Path) -> Result<Files> {
        Files::under(dir)
    }
}

impl StoredLog for Okaywal {
    fn replay(&mut self) -> Result<u64> {
        self.wal.clone().shutdown()?;
        let recoverer = Recoverer::new(&self.positions, self.payloads.of(0));
        self.wal = self.configuration.clone().open(recoverer)?;
        self.records()
    }
}
