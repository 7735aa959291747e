//! A segment that is open for reading.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::cache_probe::CacheProbe;
use super::live::LiveSegment;
use crate::error::Result;
use crate::format::extent::Extent;
use crate::format::index::Indexes;
use crate::format::index_set::IndexSet;
use crate::io::{Disk, File};
use crate::partition::resources::Resources;
use crate::units::FilePosition;

pub(crate) struct SegmentReader {
    pub file: File,
    pub(super) indexes: OpenIndexes,
    pub(super) mapped_log: Option<Bytes>,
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

    /// Reads part of the extent, and says whether the read missed the page cache. It gives fewer
    /// bytes only if the file has been cut short.
    ///
    /// Bytes in memory are copied on the caller's thread, and the rest are read by the shard.
    pub async fn read(
        &self,
        range: Range<FilePosition>,
        resources: &Resources,
        probe: &CacheProbe,
    ) -> Result<(Bytes, bool)> {
        if let Some(mapped) = &self.mapped_log {
            return Ok((mapped.slice(range.start.index()..range.end.index()), false));
        }
        let from_write_cache = match &self.indexes {
            OpenIndexes::Live(live) => live.read_cached(range.clone()),
            OpenIndexes::Stored { .. } => Vec::new(),
        };
        let file_part = (range.end - range.start) as usize - from_write_cache.len();
        if file_part == 0 {
            return Ok((from_write_cache.into(), false));
        }
        let mut bytes = Vec::with_capacity(file_part + from_write_cache.len());
        let is_cacheable = !self.file.is_read_directly();
        if is_cacheable {
            probe.attempt(|| {
                resources.host.read_cached(&self.file, range.start, file_part, &mut bytes);
                bytes.len() == file_part
            });
        }
        let missed = range.start + bytes.len() as u64..range.start + file_part as u64;
        let took_disk = !missed.is_empty();
        if took_disk {
            let file = self.file.clone();
            let read = async move |disk: Disk| disk.read(&file, missed, bytes).await;
            bytes = resources.remote.run(read).await?;
        }
        if bytes.len() == file_part {
            bytes.extend_from_slice(&from_write_cache);
        }
        Ok((bytes.into(), took_disk && is_cacheable))
    }
}
