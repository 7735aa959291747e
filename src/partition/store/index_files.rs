//! A segment's `.index`, `.timeindex` and `.summary` files.
//!
//! The log is the truth. Index entries are believed only as far as the summary's checksums vouch
//! for them, and the rest are rebuilt from the log. Entries are only ever added, so after a crash
//! between renames an older summary still matches the start of newer indexes.
//!
//! Callers hold the segment's `files_lock`.

use std::path::Path;

use super::segment::Segment;
use super::walk::{Bounds, Step, Walk};
use crate::error::{Error, Result};
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::Summary;
use crate::format::extent::{Extent, IndexRule};
use crate::format::index::TIME_ENTRY_LEN;
use crate::format::names::SegmentFile;
use crate::io::{Disk, File};
use crate::partition::Log;

/// The entries for a prefix of a segment, without the closing one.
pub(in crate::partition) struct IndexContents {
    pub extent: Extent,
    pub offsets: Vec<u8>,
    pub times: Vec<u8>,
}

pub(in crate::partition) struct Loaded {
    pub contents: IndexContents,
    /// Whether the files hold exactly these contents.
    pub is_stored: bool,
    /// The first damage that a scan ran into. Indexes over damage are never stored.
    pub damage: Option<Error>,
}

impl IndexContents {
    pub fn empty(base_offset: u64) -> Self {
        Self { extent: Extent::empty(base_offset), offsets: Vec::new(), times: Vec::new() }
    }

    /// Extends them over `batch`, for which the extent's `can_index` holds.
    pub fn add(&mut self, batch: &BatchHeader, rule: IndexRule) {
        let base_offset = self.extent.end.segment;
        if let Some(entries) = self.extent.add(batch, rule) {
            self.offsets.extend(entries.offset.encode(base_offset));
            self.times.extend(entries.time.into_iter().flat_map(|time| time.encode(base_offset)));
        }
    }

    fn summary(&self, gapless_from: u64) -> Summary {
        let (offset_index_crc, time_index_crc) =
            (crc32c::crc32c(&self.offsets), crc32c::crc32c(&self.times));
        Summary { extent: self.extent, offset_index_crc, time_index_crc, gapless_from }
    }

    fn closing_entry(&self) -> Vec<u8> {
        let entry = self.extent.closing_entry();
        entry.map_or_else(Vec::new, |entry| entry.encode(self.extent.end.segment).to_vec())
    }

    /// Replaces the three files. The log must be durable as far as the extent reaches, because
    /// recovery takes a summary as proof of that.
    pub async fn store(&self, disk: &Disk, log: &Log) -> Result<()> {
        let stored = self.replace_files(disk, &log.dir, log.gaps().gapless_from).await;
        if stored.is_err() {
            // Kafka trusts stale indexes, but like the next open here, it rebuilds a missing one.
            let _ = disk
                .remove(&SegmentFile::OffsetIndex.path(&log.dir, self.extent.end.segment))
                .await;
        }
        stored
    }

    async fn replace_files(&self, disk: &Disk, dir: &Path, gapless_from: u64) -> Result<()> {
        let path = |kind: SegmentFile| kind.path(dir, self.extent.end.segment);
        disk.replace_files(vec![
            (path(SegmentFile::OffsetIndex), self.offsets.clone()),
            (path(SegmentFile::TimeIndex), [&self.times[..], &self.closing_entry()].concat()),
            (path(SegmentFile::Summary), self.summary(gapless_from).encode()),
        ])
        .await?;
        disk.sync_dir(dir).await
    }
}

/// `None` if it is absent or unusable.
pub(in crate::partition) async fn read_summary(
    disk: &Disk,
    dir: &Path,
    base_offset: u64,
) -> Result<Option<Summary>> {
    let bytes =
        disk.read_file(&SegmentFile::Summary.path(dir, base_offset), Summary::FILE_LEN).await?;
    let summary = bytes.and_then(|bytes| Summary::decode(&bytes).ok());
    Ok(summary.filter(|summary| summary.extent.end.segment == base_offset))
}

/// The stored entries, if they match their summary.
pub(in crate::partition) async fn read_stored(
    disk: &Disk,
    dir: &Path,
    summary: Summary,
) -> Result<Option<Loaded>> {
    let extent = summary.extent;
    // Reading a little too far shows whether a file is longer than it should be.
    let read = async |kind: SegmentFile, len: usize| {
        let path = kind.path(dir, extent.end.segment);
        let mut entries = disk.read_file(&path, len + TIME_ENTRY_LEN + 1).await?;
        let rest = entries.as_mut().map(|entries| entries.split_off(len.min(entries.len())));
        Ok::<_, Error>((entries.unwrap_or_default(), rest))
    };
    let (offsets, after_offsets) =
        read(SegmentFile::OffsetIndex, extent.offset_index_len()).await?;
    let (times, after_times) = read(SegmentFile::TimeIndex, extent.time_index_len()).await?;
    let whole =
        offsets.len() == extent.offset_index_len() && times.len() == extent.time_index_len();
    let contents = IndexContents { extent, offsets, times };
    let is_stored =
        after_offsets == Some(Vec::new()) && after_times == Some(contents.closing_entry());
    Ok((whole && contents.summary(summary.gapless_from) == summary).then_some(Loaded {
        contents,
        is_stored,
        damage: None,
    }))
}

/// Indexes a segment, scanning only what the stored files do not cover.
pub(in crate::partition) async fn load(
    disk: &Disk,
    log: &Log,
    segment: &Segment,
    file: &File,
    file_len: u64,
    summary: Option<Summary>,
) -> Result<Loaded> {
    let (base_offset, rule) = (segment.base_offset, log.settings().index_rule());
    let stored = match summary {
        Some(summary) => read_stored(disk, &log.dir, summary).await?,
        None => None,
    };
    let contents = IndexContents::empty(base_offset);
    let mut loaded = stored.unwrap_or(Loaded { contents, is_stored: false, damage: None });

    let bounds = Bounds::new(segment, file_len, summary, log.gaps());
    let mut walk = Walk::new(disk, file, loaded.contents.extent.end, bounds);
    while let Some(step) = walk.next().await? {
        loaded.is_stored = false;
        match step {
            Step::Batch(batch) => loaded.contents.add(&batch, rule),
            Step::Damage(damage) => {
                loaded.damage.get_or_insert_with(|| damage.error(file.path()));
                loaded.contents.extent.add_damage(walk.at);
            }
        }
    }
    Ok(loaded)
}
