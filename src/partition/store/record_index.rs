//! What an open segment has of its record index, and when more of it is worth having.
//!
//! Nothing is indexed for a segment that gets no point reads. Those that do get them count the bytes
//! that they *overread*, and the index is loaded or extended once that has paid for a share of the work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arc_swap::ArcSwapOption;
use bytes::Bytes;

use crate::format::record_index::{IndexHeader, Span};
use crate::units::{FilePosition, Offset};

/// Extending the index reads at most this many times the bytes that were overread.
const BYTES_INDEXED_FOR_EACH_OVERREAD: u64 = 16;
/// The same, for loading it. An index is about a fiftieth of its segment.
const BYTES_LOADED_FOR_EACH_OVERREAD: u64 = 512;

pub(crate) struct RecordIndex {
    pub header: IndexHeader,
    /// A mapping of the file's entries. It is empty if the file could not be mapped.
    pub entries: Bytes,
}

#[derive(Default)]
pub(crate) struct RecordIndexSlot {
    /// Absent until the file has been looked at.
    index: ArcSwapOption<RecordIndex>,
    overread: AtomicU64,
    is_updating: AtomicBool,
}

impl RecordIndexSlot {
    #[inline]
    pub fn find(&self, offset: Offset) -> Option<Span> {
        let index = self.index.load();
        let RecordIndex { header, entries } = index.as_deref()?;
        let span = Span::find(header.end.segment, entries, offset)?;
        (span.bytes.end <= header.end.position).then_some(span)
    }

    pub fn is_loaded(&self) -> bool {
        self.index.load().is_some()
    }

    /// Counts a point read of `offset` that the index did not serve, in a segment that ends at `end`.
    /// If this gives true, the caller updates the index, and then calls `end_update`.
    pub fn note_overread(&self, offset: Offset, bytes: u64, end: FilePosition, least: u64) -> bool {
        let price = match self.index.load().as_deref() {
            None => end.get() / BYTES_LOADED_FOR_EACH_OVERREAD,
            Some(index) if offset < index.header.end.offset && !index.entries.is_empty() => {
                return false;
            }
            // The entries so far are read and mapped again.
            Some(RecordIndex { header, .. }) => {
                let unindexed = end.get().saturating_sub(header.end.position.get());
                unindexed / BYTES_INDEXED_FOR_EACH_OVERREAD + header.entry_bytes().end.get()
            }
        };
        let overread = self.overread.fetch_add(bytes, Ordering::Relaxed) + bytes;
        overread >= price.max(least) && !self.is_updating.swap(true, Ordering::Acquire)
    }

    /// With no `index`, the update has failed.
    pub fn end_update(&self, index: Option<RecordIndex>) {
        // What paid for loading also goes towards extending.
        if index.is_none() || self.is_loaded() {
            self.overread.store(0, Ordering::Relaxed);
        }
        if let Some(index) = index {
            self.index.store(Some(Arc::new(index)));
        }
        self.is_updating.store(false, Ordering::Release);
    }

    /// For a span that has failed its check. Loading the file again shows whether it is the damaged one.
    pub fn unload(&self) {
        self.overread.store(0, Ordering::Relaxed);
        self.index.store(None);
    }
}
