//! One entry of the segment list. Its files are opened, and its indexes loaded, on first use.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwapOption, Guard};

use super::live::LiveSegment;
use super::segment_reader::{OpenIndexes, SegmentReader};
use crate::format::extent::{Extent, LogPoint};
use crate::sync::{FairGuard, FairMutex};
use crate::units::{FilePosition, Offset};

pub(crate) struct Segment {
    pub base_offset: Offset,
    pub(super) kind: Kind,
    files: Arc<Files>,
    reader: ArcSwapOption<SegmentReader>,
    recently_used: AtomicBool,
    // Each of these costs a read, so the first answer is kept.
    pub(super) largest_timestamp: OnceLock<i64>,
    pub(super) extent: OnceLock<Box<Extent>>,
    pub(super) first_file_end: OnceLock<FilePosition>,
}

pub(super) enum Kind {
    Live(Arc<LiveSegment>),
    /// Not being written. With no `end`, the segment is as long as its file.
    Stored {
        end: Option<FilePosition>,
        end_offset: Offset,
    },
}

/// What a segment's live and stored forms share.
#[derive(Default)]
struct Files {
    state: FairMutex<FileState>,
    indexes_are_stale: AtomicBool,
    /// Whether this engine has appended to the segment.
    is_fresh: AtomicBool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum FileState {
    #[default]
    InPlace,
    /// The segment has yet to get its `.log` name. Index files of that name are another segment's.
    InSwap,
    /// The segment has left the log. Any files of its name are another segment's.
    Gone,
}

impl Segment {
    fn new(base_offset: Offset, kind: Kind, files: Arc<Files>) -> Arc<Self> {
        files.is_fresh.fetch_or(matches!(kind, Kind::Live(_)), Ordering::Relaxed);
        Arc::new(Self {
            base_offset,
            kind,
            files,
            reader: ArcSwapOption::empty(),
            recently_used: AtomicBool::new(false),
            largest_timestamp: OnceLock::new(),
            extent: OnceLock::new(),
            first_file_end: OnceLock::new(),
        })
    }

    pub fn stored(offsets: Range<Offset>, end: Option<FilePosition>) -> Arc<Self> {
        Self::new(offsets.start, Kind::Stored { end, end_offset: offsets.end }, Arc::default())
    }

    pub fn in_swap(offsets: Range<Offset>) -> Arc<Self> {
        let files = Files { state: FairMutex::new(FileState::InSwap), ..Files::default() };
        Self::new(offsets.start, Kind::Stored { end: None, end_offset: offsets.end }, files.into())
    }

    pub fn live(live: Arc<LiveSegment>) -> Arc<Self> {
        Self::new(live.acknowledged().end.segment, Kind::Live(live), Arc::default())
    }

    pub fn to_live(&self, live: Arc<LiveSegment>) -> Arc<Self> {
        Self::new(self.base_offset, Kind::Live(live), Arc::clone(&self.files))
    }

    pub fn to_stored(&self, end: LogPoint) -> Arc<Self> {
        let kind = Kind::Stored { end: Some(end.position), end_offset: end.offset };
        Self::new(self.base_offset, kind, Arc::clone(&self.files))
    }

    /// Where the segment ends, unless that is where its file does, and its `end_offset`.
    pub fn limits(&self) -> (Option<FilePosition>, Offset) {
        match &self.kind {
            Kind::Stored { end, end_offset } => (*end, *end_offset),
            Kind::Live(live) => {
                let end = live.acknowledged().end;
                (Some(end.position), end.offset)
            }
        }
    }

    /// The offset that all of the segment's records are below.
    pub fn end_offset(&self) -> Offset {
        self.limits().1
    }

    /// Held while the index files are read or replaced, or the `.log` file is renamed.
    pub async fn lock_files(&self) -> FairGuard<'_, FileState> {
        self.files.state.lock().await
    }

    /// After this, nothing opens or writes the segment's files. Reads in progress keep theirs.
    pub async fn retire(&self) {
        *self.lock_files().await = FileState::Gone;
        self.close_files();
    }

    /// Has the writer rewrite the index files when the partition is next idle.
    pub fn mark_indexes_stale(&self) {
        self.files.indexes_are_stale.store(true, Ordering::Relaxed);
    }

    pub fn take_indexes_stale(&self) -> bool {
        self.files.indexes_are_stale.swap(false, Ordering::Relaxed)
    }

    /// The segment's reader, if its files are open.
    #[inline]
    pub fn reader(&self) -> Option<Arc<SegmentReader>> {
        Guard::into_inner(self.borrow_reader())
    }

    /// Like `reader`, for a brief use. It changes no count that other threads share.
    #[inline]
    pub fn borrow_reader(&self) -> Guard<Option<Arc<SegmentReader>>> {
        let reader = self.reader.load();
        // Checked first, so that readers do not pass the cache line back and forth.
        if reader.is_some() && !self.recently_used.load(Ordering::Relaxed) {
            self.recently_used.store(true, Ordering::Relaxed);
        }
        reader
    }

    /// The acknowledged bytes from `start` on, up to `most`, if the write cache has them.
    pub fn read_write_cache(&self, start: FilePosition, most: u64) -> Option<Vec<u8>> {
        let Kind::Live(live) = &self.kind else { return None };
        let end = live.acknowledged().end.position.min(start.saturating_add(most));
        live.write_cache().as_ref().filter(|cache| cache.start() <= start && start < end).map(
            |cache| {
                let mut bytes = Vec::with_capacity((end - start) as usize);
                cache.copy(start..end, &mut |piece| bytes.extend_from_slice(piece));
                bytes
            },
        )
    }

    pub fn is_fresh(&self) -> bool {
        self.files.is_fresh.load(Ordering::Relaxed)
    }

    pub(super) fn set_reader(&self, reader: &Arc<SegmentReader>) {
        self.reader.store(Some(Arc::clone(reader)));
    }

    pub fn close_files(&self) {
        self.reader.store(None);
    }

    pub(super) fn take_recently_used(&self) -> bool {
        self.recently_used.swap(false, Ordering::Relaxed)
    }

    pub(super) fn live_index_memory(&self) -> usize {
        if let Kind::Live(live) = &self.kind { live.index_memory() } else { 0 }
    }

    pub(super) fn loaded_index_memory(&self) -> usize {
        match self.reader.load().as_deref().map(|reader| &reader.indexes) {
            Some(OpenIndexes::Stored { extent, .. }) => extent.index_lens().into_iter().sum(),
            _ => 0,
        }
    }
}
