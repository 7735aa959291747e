//! The in-memory side of the segment being appended to: its indexes and its tail.
//!
//! The writer fills index slots ahead of acknowledgement. Readers see only the entries that the
//! acknowledged extent counts, so taking appends back needs no undoing here.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

use memmap2::MmapMut;

use super::index_files::IndexContents;
use super::tail::Tail;
use crate::error::{Error, Operation, Result};
use crate::format::batch::HEADER_LEN;
use crate::format::extent::{Extent, NewEntries};
use crate::format::index::{Indexes, OFFSET_ENTRY_LEN, TIME_ENTRY_LEN};
use crate::io::{BLOCK_LEN, reserve_pages};
use crate::partition::{Log, LogSettings};
use crate::sync::unpoisoned;

pub(in crate::partition) struct LiveSegment {
    state: RwLock<State>,
    /// Present while the file is open for direct writes.
    tail: Mutex<Option<Tail>>,
}

struct State {
    acknowledged: Extent,
    offsets: MmapMut,
    times: MmapMut,
}

/// The most entries that appends can add to a segment before it rolls.
fn most_new_entries(settings: &LogSettings) -> usize {
    let spacing = if settings.index_interval_ms > 0 { 0 } else { settings.index_interval_bytes };
    let by_spacing = settings.segment_bytes / spacing.max(HEADER_LEN as u64) + 1;
    by_spacing.min(settings.segment_index_bytes / OFFSET_ENTRY_LEN as u64) as usize
}

impl LiveSegment {
    pub fn new(log: &Log, contents: &IndexContents) -> Result<Arc<Self>> {
        let buffer = |entries: &[u8], entry_len: usize| {
            let len = entries.len() + most_new_entries(&log.settings()) * entry_len;
            let mut buffer = reserve_pages(len)
                .map_err(|cause| Error::io(Operation::Allocate, &log.dir, cause))?;
            buffer[..entries.len()].copy_from_slice(entries);
            Ok(buffer)
        };
        let state = State {
            acknowledged: contents.extent,
            offsets: buffer(&contents.offsets, OFFSET_ENTRY_LEN)?,
            times: buffer(&contents.times, TIME_ENTRY_LEN)?,
        };
        Ok(Arc::new(Self { state: RwLock::new(state), tail: Mutex::new(None) }))
    }

    pub fn acknowledged(&self) -> Extent {
        unpoisoned(self.state.read()).acknowledged
    }

    pub fn acknowledge(&self, extent: Extent) {
        unpoisoned(self.state.write()).acknowledged = extent;
    }

    /// Always so for our own writer, which rolls in time.
    pub fn has_room_for(&self, extent: &Extent) -> bool {
        let state = unpoisoned(self.state.read());
        extent.offset_index_len() <= state.offsets.len()
            && extent.time_index_len() <= state.times.len()
    }

    /// Stores the entries that are the last of `extent`.
    pub fn put_entries(&self, extent: &Extent, entries: NewEntries) {
        let put_last = |buffer: &mut [u8], entry: &[u8]| {
            let at = buffer.len() - entry.len();
            buffer[at..].copy_from_slice(entry);
        };
        let (mut state, base_offset) = (unpoisoned(self.state.write()), extent.end.segment);
        put_last(
            &mut state.offsets[..extent.offset_index_len()],
            &entries.offset.encode(base_offset),
        );
        if let Some(entry) = entries.time {
            put_last(&mut state.times[..extent.time_index_len()], &entry.encode(base_offset));
        }
    }

    pub fn search<T>(&self, search: impl FnOnce(Indexes<'_>) -> T) -> T {
        let State { acknowledged, offsets, times } = &*unpoisoned(self.state.read());
        let offsets = &offsets[..acknowledged.offset_index_len()];
        search(Indexes::new(
            acknowledged.end.segment,
            offsets,
            &times[..acknowledged.time_index_len()],
        ))
    }

    /// A copy of the indexes as they were at `extent`.
    pub fn contents(&self, extent: Extent) -> IndexContents {
        let state = unpoisoned(self.state.read());
        let offsets = state.offsets[..extent.offset_index_len()].to_vec();
        IndexContents { extent, offsets, times: state.times[..extent.time_index_len()].to_vec() }
    }

    /// The pages that entries have been written to.
    pub fn index_memory(&self) -> usize {
        let extent = self.acknowledged();
        [extent.offset_index_len(), extent.time_index_len()]
            .map(|len| len.next_multiple_of(BLOCK_LEN))
            .iter()
            .sum()
    }

    pub fn tail(&self) -> MutexGuard<'_, Option<Tail>> {
        unpoisoned(self.tail.lock())
    }

    /// The end of an acknowledged range, as far back as memory reaches.
    pub fn read_tail(&self, range: Range<u64>) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Some(tail) = &*self.tail() {
            tail.copy(range, &mut |piece| bytes.extend_from_slice(piece));
        }
        bytes
    }
}
