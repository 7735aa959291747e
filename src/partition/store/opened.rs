//! A segment that is open for reading.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::live::LiveSegment;
use crate::error::Result;
use crate::format::extent::Extent;
use crate::format::index::Indexes;
use crate::io::File;
use crate::partition::Log;

/// A segment's open file, and what goes with it.
pub(in crate::partition) struct Opened {
    pub file: File,
    pub index: Index,
    pub mapped_log: Option<Bytes>,
}

pub(in crate::partition) enum Index {
    Live(Arc<LiveSegment>),
    Stored { extent: Extent, offsets: Bytes, times: Bytes },
}

impl Opened {
    /// All that may be read.
    #[inline]
    pub fn extent(&self) -> Extent {
        match &self.index {
            Index::Live(live) => live.acknowledged(),
            Index::Stored { extent, .. } => *extent,
        }
    }

    pub fn is_mapped(&self) -> bool {
        self.mapped_log.is_some()
    }

    pub fn search<T>(&self, search: impl FnOnce(Indexes<'_>) -> T) -> T {
        match &self.index {
            Index::Live(live) => live.search(search),
            Index::Stored { extent, offsets, times } => {
                search(Indexes::new(extent.end.segment, offsets, times))
            }
        }
    }

    /// Reads part of the extent, and says whether that missed the cache. It gives fewer bytes only
    /// if the file has been cut short.
    pub async fn read(&self, range: Range<u64>, log: &Log) -> Result<(Bytes, bool)> {
        if let Some(mapped) = &self.mapped_log {
            return Ok((mapped.slice(range.start as usize..range.end as usize), false));
        }
        let tail = match &self.index {
            Index::Live(live) => live.read_tail(range.clone()),
            Index::Stored { .. } => Vec::new(),
        };
        let file_part = (range.end - range.start) as usize - tail.len();
        if file_part == 0 {
            return Ok((tail.into(), false));
        }
        let mut bytes = Vec::with_capacity(file_part + tail.len());
        let is_cacheable = !self.file.is_read_directly();
        if is_cacheable {
            log.cache_probe.attempt(|| {
                log.resources.host.read_cached(&self.file, range.start, file_part, &mut bytes);
                bytes.len() == file_part
            });
        }
        let missed = range.start + bytes.len() as u64..range.start + file_part as u64;
        let took_disk = !missed.is_empty();
        if took_disk {
            let file = self.file.clone();
            bytes = log
                .resources
                .remote
                .run(async move |disk| disk.read(&file, missed, bytes).await)
                .await?;
        }
        if bytes.len() == file_part {
            bytes.extend_from_slice(&tail);
        }
        Ok((bytes.into(), took_disk && is_cacheable))
    }
}
