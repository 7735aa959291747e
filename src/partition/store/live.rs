//! The in-memory side of a segment that is being appended to: its indexes and its write cache.
//!
//! The writer fills index slots ahead of acknowledgement. Readers see only the entries that the
//! acknowledged extent counts, so taking appends back needs no undoing here.
//!
//! The indexes grow with their entries, so that a little-used partition takes little address space.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

use super::index_files::IndexContents;
use super::write_cache::WriteCache;
use crate::error::{Error, Operation, Result};
use crate::format::extent::{Extent, NewEntries};
use crate::format::index::Indexes;
use crate::format::index_set::IndexSet;
use crate::sync::unpoisoned;
use crate::units::FilePosition;

pub(crate) struct LiveSegment {
    dir: Arc<Path>,
    state: RwLock<State>,
    /// Present while the file is open for direct writes, or lacks batches that the journal has.
    write_cache: Mutex<Option<WriteCache>>,
}

struct State {
    acknowledged: Extent,
    buffers: IndexSet<Vec<u8>>,
}

impl State {
    #[inline]
    fn entries(&self, extent: &Extent) -> IndexSet<&[u8]> {
        self.buffers.as_ref().zip(extent.index_lens()).map(|(buffer, len)| &buffer[..len])
    }
}

/// Puts `entries` just before byte `end` of `buffer`, which grows if need be.
fn put_before(buffer: &mut Vec<u8>, end: usize, entries: &[u8], dir: &Path) -> Result<()> {
    if let Some(more) = end.checked_sub(buffer.len()) {
        let refused = |_| Error::io(Operation::Allocate, dir, io::ErrorKind::OutOfMemory.into());
        buffer.try_reserve(more).map_err(refused)?;
        buffer.resize(end, 0);
    }
    buffer[end - entries.len()..end].copy_from_slice(entries);
    Ok(())
}

impl LiveSegment {
    pub fn new(dir: &Arc<Path>, contents: &IndexContents) -> Result<Arc<Self>> {
        let buffers = contents.entries.as_ref().try_map(|entries| {
            let mut buffer = Vec::new();
            put_before(&mut buffer, entries.len(), entries, dir).map(|()| buffer)
        })?;
        let state = RwLock::new(State { acknowledged: contents.extent, buffers });
        Ok(Arc::new(Self { dir: Arc::clone(dir), state, write_cache: Mutex::new(None) }))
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

    /// Stores the entries that are the last of `extent`. It fails only for want of memory.
    pub fn put_entries(&self, extent: &Extent, new: NewEntries) -> Result<()> {
        let (base_offset, lens) = (extent.end.segment, extent.index_lens());
        let buffers = &mut unpoisoned(self.state.write()).buffers;
        put_before(&mut buffers.offsets, lens.offsets, &new.offset.encode(base_offset), &self.dir)?;
        new.time.map_or(Ok(()), |time| {
            put_before(&mut buffers.times, lens.times, &time.encode(base_offset), &self.dir)
        })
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

    pub fn index_memory(&self) -> usize {
        unpoisoned(self.state.read()).buffers.as_ref().map(Vec::capacity).into_iter().sum()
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
