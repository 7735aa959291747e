//! Consecutive entries, encoded, that go into the log as one batch.

use std::io;
use std::ops::Range;

use openraft::entry::RaftEntry;

use crate::Codec;

/// A batch ends before the entry that would take it past this. The engine's journal, which lets groups
/// share syncs, takes batches of up to twice as much.
const BATCH_BYTES: usize = 64 * 1024;

pub(crate) struct EncodedEntries {
    first_index: u64,
    bytes: Vec<u8>,
    /// Where each entry ends in `bytes`.
    ends: Vec<usize>,
}

impl EncodedEntries {
    /// Fails unless the entries' indexes are consecutive.
    pub fn batches<T: RaftEntry>(
        codec: &impl Codec<T>,
        entries: impl IntoIterator<Item = T>,
    ) -> io::Result<Vec<Self>> {
        let mut entries = entries.into_iter().peekable();
        let Some(first_index) = entries.peek().map(T::index) else { return Ok(Vec::new()) };
        let mut batch = Self { first_index, bytes: Vec::with_capacity(256), ends: Vec::new() };
        let mut batches = Vec::new();
        for entry in entries {
            let (index, start) = (entry.index(), batch.bytes.len());
            check_index(index, batch.indexes().end)?;
            codec.encode(&entry, &mut batch.bytes)?;
            if batch.bytes.len() > BATCH_BYTES && !batch.ends.is_empty() {
                let bytes = batch.bytes.split_off(start);
                let next = Self { first_index: index, bytes, ends: Vec::new() };
                batches.push(std::mem::replace(&mut batch, next));
            }
            batch.ends.push(batch.bytes.len());
        }
        batches.push(batch);
        Ok(batches)
    }

    pub fn indexes(&self) -> Range<u64> {
        self.first_index..self.first_index.saturating_add(self.ends.len() as u64)
    }

    /// Each entry's index and bytes.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let starts = [&0].into_iter().chain(&self.ends);
        self.indexes().zip(starts.zip(&self.ends).map(|(&start, &end)| &self.bytes[start..end]))
    }
}

/// Raft's log has no holes, and an entry is replaced only after a truncation.
pub(crate) fn check_index(index: u64, next: u64) -> io::Result<()> {
    if index == next {
        return Ok(());
    }
    let reason = format!("cannot append entry {index}, since the log's next index is {next}");
    Err(io::Error::new(io::ErrorKind::InvalidInput, reason))
}
