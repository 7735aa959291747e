//! `okaywal`: one log for all partitions, so that they all share its syncs. A call is an entry and
//! a record is a chunk: the partition's number, the key, the value. Reads check each chunk's CRC.
//!
//! It has no index, so the chunks' positions are kept in memory. Its only way to read in order is
//! recovery, so a replay opens it again.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use okaywal::{
    Configuration, Entry, EntryId, LogManager, LogPosition, ReadChunkResult, SegmentReader,
    WriteAheadLog,
};

use super::blocking::BlockingLog;
use crate::job::{Job, Work};
use crate::payload::{KEY_LEN, Payload, key};

/// More than a durable row writes.
const DURABLE_BYTES: u64 = 64 << 20;
/// A little more than is stored beside each value.
const OVERHEAD_BYTES: u64 = 24;
/// A call of 100 records goes out in one write.
const BUFFER_BYTES: usize = 256 << 10;

/// Each partition's chunks.
type Positions = Arc<Mutex<Vec<Vec<LogPosition>>>>;

pub struct Okaywal {
    wal: WriteAheadLog,
    configuration: Configuration,
    positions: Positions,
    partitions: usize,
    payload: Payload,
    chunk: Vec<u8>,
}

fn chunk_len(payload: Payload) -> usize {
    1 + KEY_LEN + payload.value_len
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
            let positions = &mut partitions[usize::from(self.chunk[0])];
            self.payload.check_joined(positions.len() as u64, &self.chunk[1..])?;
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

impl BlockingLog for Okaywal {
    type Scratch = Vec<LogPosition>;

    fn open(job: &Job) -> Result<Self> {
        // A checkpoint would discard the records.
        let mut configuration = Configuration::default_for(&job.dir)
            .checkpoint_after_bytes(u64::MAX)
            .buffer_bytes(BUFFER_BYTES);
        // In service it overwrites recycled files, so timed writes get space zeroed beforehand.
        let zeroed = match job.work {
            Work::Write { shape, .. } => shape.records * (job.value_len as u64 + OVERHEAD_BYTES),
            Work::Durable { .. } => DURABLE_BYTES,
            _ => configuration.preallocate_bytes.into(),
        };
        configuration.preallocate_bytes = zeroed.try_into()?;

        let payload = Payload::new(job.value_len);
        let positions = Arc::new(Mutex::new(vec![Vec::new(); job.partitions]));
        let wal = configuration.clone().open(Recoverer::new(&positions, payload))?;
        let chunk = vec![0; chunk_len(payload)];
        Ok(Self { wal, configuration, positions, partitions: job.partitions, payload, chunk })
    }

    /// Every commit syncs, whether or not that was asked for.
    fn append(
        &self,
        written: &mut Vec<LogPosition>,
        lane: usize,
        indexes: Range<u64>,
        _durable: bool,
    ) -> Result<()> {
        let partition = lane % self.partitions;
        let mut entry = self.wal.begin_entry()?;
        for index in indexes {
            let mut prefix = [partition as u8; 1 + KEY_LEN];
            prefix[1..].copy_from_slice(&key(index));
            let mut chunk = entry.begin_chunk(chunk_len(self.payload) as u32)?;
            chunk.write_all(&prefix)?;
            chunk.write_all(self.payload.value(index))?;
            written.push(chunk.finish()?.position);
        }
        entry.commit()?;
        self.positions.lock().unwrap()[partition].append(written);
        Ok(())
    }

    fn sync(&self, _lane: usize) -> Result<()> {
        Ok(())
    }

    fn records(&self) -> u64 {
        self.positions.lock().unwrap().iter().map(|positions| positions.len() as u64).sum()
    }

    fn fetch(&mut self, partition: usize, index: u64) -> Result<()> {
        let position = self.positions.lock().unwrap()[partition][index as usize];
        let mut reader = self.wal.read_at(position)?;
        reader.read_exact(&mut self.chunk)?;
        ensure!(reader.crc_is_valid()?, "a chunk fails its checksum");
        self.payload.check_joined(index, &self.chunk[1..])
    }

    fn replay(&mut self) -> Result<u64> {
        self.wal.clone().shutdown()?;
        let recoverer = Recoverer::new(&self.positions, self.payload);
        self.wal = self.configuration.clone().open(recoverer)?;
        Ok(self.records())
    }
}
