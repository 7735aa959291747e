//! A segment's `.index`, `.timeindex` and `.summary` files.
//!
//! The log is the truth. Index entries are believed only as far as the summary's checksums vouch
//! for them, and the rest are rebuilt from the log. Entries are only ever added, so after a crash
//! between renames an older summary still matches the start of newer indexes.
//!
//! Callers hold the lock on the segment's files.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::format::batch::BatchHeader;
use crate::format::extent::{Extent, IndexRule};
use crate::format::index::{Indexes, TIME_ENTRY_LEN};
use crate::format::index_set::{INDEX_FILES, IndexSet};
use crate::format::names::SegmentFile;
use crate::format::summary::Summary;
use crate::io::Disk;
use crate::units::Offset;

/// The index entries for a prefix of a segment, without the time index's closing entry.
pub(crate) struct IndexContents {
    pub extent: Extent,
    pub entries: IndexSet<Vec<u8>>,
}

pub(crate) struct LoadedIndexes {
    pub contents: IndexContents,
    /// Whether the files hold exactly these contents.
    pub is_stored: bool,
    /// The first damage that indexing ran into. Indexes over damage are never stored.
    pub damage: Option<Error>,
}

impl LoadedIndexes {
    /// The contents, unless the segment is damaged.
    pub fn intact(self) -> Result<IndexContents> {
        self.damage.map_or(Ok(self.contents), Err)
    }
}

impl IndexContents {
    pub fn empty(base_offset: Offset) -> Self {
        Self { extent: Extent::empty(base_offset), entries: IndexSet::default() }
    }

    fn base_offset(&self) -> Offset {
        self.extent.end.segment
    }

    pub fn search(&self) -> Indexes<'_> {
        Indexes::new(self.base_offset(), self.entries.as_ref().map(Vec::as_slice))
    }

    /// Extends the indexes over `batch`, for which `LogPoint::can_index` holds.
    pub fn add(&mut self, batch: &BatchHeader, rule: IndexRule) {
        let base_offset = self.base_offset();
        let Some(new) = self.extent.add(batch, rule) else { return };
        self.entries.offsets.extend(new.offset.encode(base_offset));
        if let Some(time) = new.time {
            self.entries.times.extend(time.encode(base_offset));
        }
    }

    /// Goes back to a shorter prefix of the segment.
    pub fn rewind(&mut self, extent: Extent) {
        self.extent = extent;
        for (entries, len) in self.entries.as_mut().zip(extent.index_lens()) {
            entries.truncate(len);
        }
    }

    fn summary(&self, gapless_from: Offset) -> Summary {
        let crcs = self.entries.as_ref().map(|entries| crc32c::crc32c(entries));
        Summary {
            extent: self.extent,
            offset_index_crc: crcs.offsets,
            time_index_crc: crcs.times,
            gapless_from,
        }
    }

    /// What follows the entries in each finished file.
    fn trailers(&self) -> IndexSet<Vec<u8>> {
        let closing = self.extent.closing_entry().map(|entry| entry.encode(self.base_offset()));
        IndexSet { offsets: Vec::new(), times: closing.map_or_else(Vec::new, Vec::from) }
    }

    /// The paths and contents of the three files, with the summary last.
    pub fn files(&self, dir: &Path, gapless_from: Offset) -> Vec<(PathBuf, Vec<u8>)> {
        let path = |kind: SegmentFile| kind.path(dir, self.base_offset());
        let contents = self.entries.as_ref().zip(self.trailers());
        let contents = contents.map(|(entries, trailer)| [&entries[..], &trailer].concat());
        let mut files = Vec::from_iter(INDEX_FILES.map(path).zip(contents));
        files.push((path(SegmentFile::Summary), self.summary(gapless_from).encode()));
        files
    }

    /// Replaces the three files. The log must be durable as far as the extent reaches, because
    /// recovery takes a summary as proof of that.
    pub async fn write(&self, disk: &Disk, dir: &Path, gapless_from: Offset) -> Result<()> {
        let path = |kind: SegmentFile| kind.path(dir, self.base_offset());
        let written = async {
            disk.replace_files(self.files(dir, gapless_from)).await?;
            disk.sync_dir(dir).await
        };
        let written = written.await;
        if written.is_err() {
            // Kafka trusts a stale index, but rebuilds a missing one, as our next open does.
            let _ = disk.remove(&path(SegmentFile::OffsetIndex)).await;
        }
        written
    }
}

/// `None` if the summary is absent or unusable.
pub(crate) async fn read_summary(
    disk: &Disk,
    dir: &Path,
    base_offset: Offset,
) -> Result<Option<Summary>> {
    let path = SegmentFile::Summary.path(dir, base_offset);
    let bytes = disk.read_file(&path, Summary::FILE_LEN).await?;
    let summary = bytes.and_then(|bytes| Summary::decode(&bytes).ok());
    Ok(summary.filter(|summary| summary.extent.end.segment == base_offset))
}

/// The stored entries, if they match their summary.
pub(crate) async fn read_stored_indexes(
    disk: &Disk,
    dir: &Path,
    summary: Summary,
) -> Result<Option<LoadedIndexes>> {
    let extent = summary.extent;
    let (mut contents, mut trailers) = (IndexContents::empty(extent.end.segment), Vec::new());
    contents.extent = extent;
    let mut is_whole = true;
    for ((kind, len), entries) in
        INDEX_FILES.zip(extent.index_lens()).zip(contents.entries.as_mut())
    {
        // Reading a little too far shows whether the file is longer than it should be.
        let path = kind.path(dir, extent.end.segment);
        let mut file = disk.read_file(&path, len + TIME_ENTRY_LEN + 1).await?;
        trailers.push(file.as_mut().map(|file| file.split_off(len.min(file.len()))));
        *entries = file.unwrap_or_default();
        is_whole &= entries.len() == len;
    }
    let is_stored = trailers.into_iter().eq(contents.trailers().map(Some));
    let matches = is_whole && contents.summary(summary.gapless_from) == summary;
    Ok(matches.then_some(LoadedIndexes { contents, is_stored, damage: None }))
}
