//! A segment that is open for reading.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::live::LiveSegment;
use super::record_index::RecordIndexSlot;
use super::segment_store::SegmentStore;
use crate::error::Result;
use crate::format::extent::Extent;
use crate::format::index::Indexes;
use crate::format::index_set::IndexSet;
use crate::io::{BLOCK_LEN, Disk, File};
use crate::units::FilePosition;

pub(crate) struct SegmentReader {
    pub file: File,
    pub(super) indexes: OpenIndexes,
    pub(super) mapped_log: Option<Bytes>,
    pub record_index: RecordIndexSlot,
}

pub(super) enum OpenIndexes {
    Live(Arc<LiveSegment>),
    Stored { extent: Extent, entries: IndexSet<Bytes> },
}

impl SegmentReader {
    /// All that may be read.
    #[inline]
    pub fn extent(&self) -> Extent {
        match &self.indexes {
            OpenIndexes::Live(live) => live.acknowledged(),
            OpenIndexes::Stored { extent, .. } => *extent,
        }
    }

    pub fn is_mapped(&self) -> bool {
        self.mapped_log.is_some()
    }

    pub fn search<T>(&self, search: impl FnOnce(Indexes<'_>) -> T) -> T {
        match &self.indexes {
            OpenIndexes::Live(live) => live.search(search),
            OpenIndexes::Stored { extent, entries } => {
                search(Indexes::new(extent.end.segment, entries.as_ref().map(|bytes| &bytes[..])))
            }
        }
    }

    /// How far the file has the extent's bytes, in blocks that no append will write again.
    pub fn settled_end(&self) -> FilePosition {
        let end = self.extent().end.position;
        let cached_from = match &self.indexes {
            OpenIndexes::Live(live) => live.write_cache().as_ref().map(|cache| cache.start()),
            OpenIndexes::Stored { .. } => None,
        };
        cached_from.unwrap_or(end).min(end).round_down(BLOCK_LEN)
    }

    /// Reads part of the extent, and says whether the read missed the page cache. It gives fewer
    /// bytes only if the file has been cut short.
    ///
    /// Bytes in memory are copied on the caller's thread, and the rest are read by the shard.
    pub async fn read(
        &self,
        range: Range<FilePosition>,
        store: &SegmentStore,
    ) -> Result<(Bytes, bool)> {
        if let Some(mapped) = self.mapped(&range) {
            return Ok((mapped, false));
        }
        let from_write_cache = match &self.indexes {
            OpenIndexes::Live(live) => {
                store.read_hints.note_fresh_read();
                live.read_cached(range.clone())
            }
            OpenIndexes::Stored { .. } => Vec::new(),
        };
        let file_part = (range.end - range.start) as usize - from_write_cache.len();
        if file_part == 0 {
            return Ok((from_write_cache.into(), false));
        }
        let mut bytes = Vec::with_capacity(file_part + from_write_cache.len());
        let is_cacheable = !self.file.is_read_directly();
        if is_cacheable {
            self.read_page_cache(range.start, file_part, &mut bytes, store);
        }
        let missed = range.start + bytes.len() as u64..range.start + file_part as u64;
        let took_disk = !missed.is_empty();
        if took_disk {
            bytes = self.read_on_shard(missed, bytes, store).await?;
        }
        if bytes.len() == file_part {
            bytes.extend_from_slice(&from_write_cache);
        }
        Ok((bytes.into(), took_disk && is_cacheable))
    }

    /// The bytes of a range that the file is known to have, if that takes no wait.
    #[inline]
    pub fn read_if_cached(
        &self,
        range: Range<FilePosition>,
        store: &SegmentStore,
    ) -> Option<Bytes> {
        if matches!(self.indexes, OpenIndexes::Live(_)) {
            store.read_hints.note_fresh_read();
        }
        self.mapped(&range).or_else(|| {
            let len = (range.end - range.start) as usize;
            let mut bytes = Vec::with_capacity(len);
            self.read_page_cache(range.start, len, &mut bytes, store);
            (bytes.len() == len).then(|| bytes.into())
        })
    }

    #[inline]
    fn mapped(&self, range: &Range<FilePosition>) -> Option<Bytes> {
        Some(self.mapped_log.as_ref()?.slice(range.start.index()..range.end.index()))
    }

    #[inline]
    fn read_page_cache(
        &self,
        start: FilePosition,
        len: usize,
        bytes: &mut Vec<u8>,
        store: &SegmentStore,
    ) {
        store.read_hints.cache_probe.attempt(|| {
            store.resources.host.read_cached(&self.file, start, len, bytes);
            bytes.len() == len
        });
    }

    /// Appends to `bytes` those that the file has in `range`.
    pub async fn read_on_shard(
        &self,
        range: Range<FilePosition>,
        bytes: Vec<u8>,
        store: &SegmentStore,
    ) -> Result<Vec<u8>> {
        let file = self.file.clone();
        store
            .resources
            .remote
            .run(async move |disk: Disk| disk.read(&file, range, bytes).await)
            .await
    }
}
