//! The in-memory side of a segment that is being appended to: its indexes and its write cache.
//!
//! The writer fills index slots ahead of acknowledgement. Readers see only the entries that the
//! acknowledged extent counts, so taking appends back needs no undoing here.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

use memmap2::MmapMut;

use super::index_files::IndexContents;
use super::write_cache::WriteCache;
use crate::error::{Error, Operation, Result};
use crate::format::batch::HEADER_LEN;
use crate::format::extent::{Extent, NewEntries};
use crate::format::index::{ENTRY_LENS, Indexes, OFFSET_ENTRY_LEN};
use crate::format::index_set::IndexSet;
use crate::io::{BLOCK_LEN, reserve_pages};
use crate::partition::settings::LogSettings;
use crate::sync::unpoisoned;
use crate::units::FilePosition;

pub(crate) struct LiveSegment {
    state: RwLock<State>,
    /// Present while the file is open for direct writes.
    write_cache: Mutex<Option<WriteCache>>,
}

struct State {
    acknowledged: Extent,
    buffers: IndexSet<MmapMut>,
}

impl State {
    #[inline]
    fn entries(&self, extent: &Extent) -> IndexSet<&[u8]> {
        self.buffers.as_ref().zip(extent.index_lens()).map(|(buffer, len)| &buffer[..len])
    }
}

/// The most entries that appends can add to a segment before it rolls.
fn most_new_entries(settings: &LogSettings) -> usize {
    let spacing = if settings.index_interval_ms > 0 { 0 } else { settings.index_interval_bytes };
    let by_spacing = settings.segment_bytes / spacing.max(HEADER_LEN as u64) + 1;
    by_spacing.min(settings.segment_index_bytes / OFFSET_ENTRY_LEN as u64) as usize
}

impl LiveSegment {
    pub fn new(dir: &Path, settings: &LogSettings, contents: &IndexContents) -> Result<Arc<Self>> {
        let buffers =
            contents.entries.as_ref().zip(ENTRY_LENS).try_map(|(entries, entry_len)| {
                let mut buffer =
                    reserve_pages(entries.len() + most_new_entries(settings) * entry_len)
                        .map_err(|cause| Error::io(Operation::Allocate, dir, cause))?;
                buffer[..entries.len()].copy_from_slice(entries);
                Ok::<_, Error>(buffer)
            })?;
        let state = RwLock::new(State { acknowledged: contents.extent, buffers });
        Ok(Arc::new(Self { state, write_cache: Mutex::new(None) }))
    }

    pub fn acknowledged(&self) -> Extent {
        unpoisoned(self.state.read()).acknowledged
    }

    /// Shows readers the segment up to `extent`.
    pub fn acknowledge(&self, extent: Extent) {
        let mut state = unpoisoned(self.state.write());
        debug_assert!(state.acknowledged.end <= extent.end, "readers' view only grows");
        state.acknowledged = extent;
    }

    /// Always true for our own writer, which rolls in time. Another process may have other settings.
    pub fn has_room_for(&self, extent: &Extent) -> bool {
        let state = unpoisoned(self.state.read());
        let mut buffers = state.buffers.as_ref().zip(extent.index_lens()).into_iter();
        buffers.all(|(buffer, len)| len <= buffer.len())
    }

    /// Stores the entries that are the last of `extent`.
    pub fn put_entries(&self, extent: &Extent, new: NewEntries) {
        let put_last = |buffer: &mut [u8], len: usize, entry: &[u8]| {
            buffer[len - entry.len()..len].copy_from_slice(entry);
        };
        let (base_offset, lens) = (extent.end.segment, extent.index_lens());
        let buffers = &mut unpoisoned(self.state.write()).buffers;
        put_last(&mut buffers.offsets, lens.offsets, &new.offset.encode(base_offset));
        if let Some(time) = new.time {
            put_last(&mut buffers.times, lens.times, &time.encode(base_offset));
        }
    }

    pub fn search<T>(&self, search: impl FnOnce(Indexes<'_>) -> T) -> T {
        let state = unpoisoned(self.state.read());
        search(Indexes::new(state.acknowledged.end.segment, state.entries(&state.acknowledged)))
    }

    /// A copy of the indexes as they were at `extent`.
    pub fn contents(&self, extent: Extent) -> IndexContents {
        let entries = unpoisoned(self.state.read()).entries(&extent).map(Vec::from);
        IndexContents { extent, entries }
    }

    /// The size of the pages that entries have been written to.
    pub fn index_memory(&self) -> usize {
        let lens = self.acknowledged().index_lens();
        lens.map(|len| len.next_multiple_of(BLOCK_LEN)).into_iter().sum()
    }

    pub fn write_cache(&self) -> MutexGuard<'_, Option<WriteCache>> {
        unpoisoned(self.write_cache.lock())
    }

    /// The end of an acknowledged range, as far back as the write cache reaches.
    pub fn read_cached(&self, range: Range<FilePosition>) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Some(cache) = &*self.write_cache() {
            cache.copy(range, &mut |piece| bytes.extend_from_slice(piece));
        }
        bytes
    }
}
