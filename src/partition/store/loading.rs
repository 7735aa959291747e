//! Opens a segment's files and loads its indexes, rebuilding whatever the files lack.

use std::sync::Arc;

use bytes::Bytes;

use super::index_files::{IndexContents, LoadedIndexes, read_stored_indexes, read_summary};
use super::record_index::RecordIndexSlot;
use super::segment::{FileState, Kind, Segment};
use super::segment_list::SegmentList;
use super::segment_reader::{OpenIndexes, SegmentReader};
use super::segment_store::SegmentStore;
use super::walk::{Bounds, HeaderWalk, Step};
use crate::error::Result;
use crate::format::extent::Extent;
use crate::format::index_set::{INDEX_FILES, IndexSet};
use crate::format::names;
use crate::io::{Disk, File, OpenMode, if_found};
use crate::partition::resources::Mapping;
use crate::units::FilePosition;

/// A segment's `.log` file, and its indexes.
struct LoadedSegment {
    file: File,
    file_end: FilePosition,
    indexes: LoadedIndexes,
}

impl SegmentStore {
    /// The segment's reader. If the segment is not open, the shard opens it.
    pub async fn open(self: &Arc<Self>, segment: &Arc<Segment>) -> Result<Arc<SegmentReader>> {
        if let Some(reader) = segment.reader() {
            return Ok(reader);
        }
        let segment = Arc::clone(segment);
        self.on_shard(async move |disk, store| store.open_here(disk, &segment).await).await
    }

    async fn open_here(&self, disk: &Disk, segment: &Arc<Segment>) -> Result<Arc<SegmentReader>> {
        let files = segment.lock_files().await;
        if let Some(reader) = segment.reader() {
            return Ok(reader);
        }
        let _load = self.resources.loads.acquire(1).await;
        self.health.check_readable()?;
        let reader = Arc::new(match &segment.kind {
            Kind::Live(live) => SegmentReader {
                file: self.open_log_file(disk, segment, *files).await?,
                indexes: OpenIndexes::Live(Arc::clone(live)),
                mapped_log: None,
                record_index: RecordIndexSlot::default(),
            },
            Kind::Stored { .. } => self.open_stored(disk, segment, *files).await?,
        });
        self.health.check_readable()?;
        segment.set_reader(&reader);
        self.cache.insert(segment);
        Ok(reader)
    }

    async fn open_stored(
        &self,
        disk: &Disk,
        segment: &Segment,
        files: FileState,
    ) -> Result<SegmentReader> {
        let LoadedSegment { file, file_end, indexes } = self.load(disk, segment, files).await?;
        let LoadedIndexes { contents, mut is_stored, damage } = indexes;
        if let Some(error) = damage {
            tracing::error!(%error, "segment is damaged");
        } else if !is_stored {
            is_stored = self.store_rebuilt_indexes(disk, segment, files, &contents).await;
        }

        // Whatever cannot be mapped is served from the heap, or by reads.
        let (mapping, extent) = (self.resources.options.mapping, contents.extent);
        let mut entries = contents.entries.map(Bytes::from);
        if mapping != Mapping::Off && is_stored {
            self.map_indexes(disk, segment, &mut entries).await;
        }
        let maps_log =
            mapping == Mapping::All && !extent.is_empty() && extent.end.position <= file_end;
        let mapped_log =
            maps_log.then(|| disk.host().map(&file, FilePosition::ZERO..extent.end.position).ok());
        let indexes = OpenIndexes::Stored { extent, entries };
        let (mapped_log, record_index) = (mapped_log.flatten(), RecordIndexSlot::default());
        Ok(SegmentReader { file, indexes, mapped_log, record_index })
    }

    /// Says whether it wrote the index files. If not, the writer does when it is next idle.
    async fn store_rebuilt_indexes(
        &self,
        disk: &Disk,
        segment: &Segment,
        files: FileState,
        contents: &IndexContents,
    ) -> bool {
        if self.recovery_is_durable() && files == FileState::InPlace && !self.health.is_fenced() {
            match self.write_indexes(disk, contents).await {
                Ok(()) => {
                    let path = self.log_path(segment.base_offset);
                    tracing::info!(path = %path.display(), "indexes rebuilt");
                    return true;
                }
                Err(error) => tracing::warn!(%error, "rebuilt indexes stay in memory"),
            }
        }
        segment.mark_indexes_stale();
        false
    }

    /// Replaces each of `entries` by a mapping of its file, where that can be made.
    async fn map_indexes(&self, disk: &Disk, segment: &Segment, entries: &mut IndexSet<Bytes>) {
        for (kind, entries) in INDEX_FILES.zip(entries.as_mut()) {
            let (path, len) = (kind.path(&self.dir, segment.base_offset), entries.len());
            let map = async |file| {
                Ok(disk.host().map(&file, FilePosition::ZERO..FilePosition(len as u64)).ok())
            };
            if len > 0
                && let Ok(Some(mapped)) = disk.with_file(&path, OpenMode::Read, map).await
            {
                *entries = mapped;
            }
        }
    }

    /// The kernel's read-ahead is off: it would waste the disk on seeks, and pull in blocks that a
    /// direct write is about to change. Scans read ahead for themselves.
    async fn open_log_file(
        &self,
        disk: &Disk,
        segment: &Segment,
        files: FileState,
    ) -> Result<File> {
        let (base_offset, (known_end, end_offset)) = (segment.base_offset, segment.limits());
        // Cached reads of a file that another process is writing would slow that writer down.
        let may_be_growing = self.resources.options.is_read_only && known_end.is_some();
        let mode = if may_be_growing { OpenMode::ReadDirect } else { OpenMode::ReadRandom };
        let swap = match files {
            FileState::InPlace => None,
            FileState::InSwap => {
                if_found(disk.open(&names::swap_file(&self.dir, base_offset), mode).await)?
            }
            FileState::Gone => return Err(self.missing(base_offset..end_offset)),
        };
        match swap {
            Some(file) => Ok(file),
            None => disk.open(&self.log_path(base_offset), mode).await,
        }
    }

    /// Indexes a segment, walking only the batches that the stored indexes do not cover.
    async fn load(
        &self,
        disk: &Disk,
        segment: &Segment,
        files: FileState,
    ) -> Result<LoadedSegment> {
        let base_offset = segment.base_offset;
        let file = self.open_log_file(disk, segment, files).await?;
        let file_end = disk.stat(file.path()).await?.end();
        // Another process may have compacted the segment since a reader took a position in it.
        if self.resources.options.is_read_only
            && let (None, end_offset) = segment.limits()
            && *segment.first_file_end.get_or_init(|| file_end) != file_end
        {
            return Err(self.missing(base_offset..end_offset));
        }

        let summary = match files {
            FileState::InPlace => read_summary(disk, &self.dir, base_offset).await?,
            FileState::InSwap | FileState::Gone => None,
        };
        let stored = match summary {
            Some(summary) => read_stored_indexes(disk, &self.dir, summary).await?,
            None => None,
        };
        let mut indexes = stored.unwrap_or_else(|| LoadedIndexes {
            contents: IndexContents::empty(base_offset),
            is_stored: false,
            damage: None,
        });

        let rule = self.settings().index_rule();
        let bounds = Bounds::of_segment(segment, file_end, summary, self.gaps());
        let mut walk = HeaderWalk::new(disk, &file, indexes.contents.extent.end, bounds);
        while let Some(step) = walk.next().await? {
            indexes.is_stored = false;
            match step {
                Step::Batch(batch, _) => indexes.contents.add(&batch, rule),
                Step::Damage(damage) => {
                    indexes.damage.get_or_insert_with(|| damage.error(file.path()));
                    indexes.contents.extent.add_damage(walk.at);
                }
            }
        }
        Ok(LoadedSegment { file, file_end, indexes })
    }

    /// The indexes of all that the segment holds, whether or not its files have them.
    pub async fn load_indexes(&self, disk: &Disk, segment: &Segment) -> Result<LoadedIndexes> {
        let files = segment.lock_files().await;
        let _load = self.resources.loads.acquire(1).await;
        Ok(self.load(disk, segment, *files).await?.indexes)
    }

    /// Brings the segment's index files up to date. Says whether they were out of date.
    pub async fn repair_indexes(&self, disk: &Disk, segment: &Segment) -> Result<bool> {
        let files = segment.lock_files().await;
        if *files != FileState::InPlace {
            return Ok(false);
        }
        let _load = self.resources.loads.acquire(1).await;
        let indexes = self.load(disk, segment, *files).await?.indexes;
        if indexes.is_stored {
            return Ok(false);
        }
        self.write_indexes(disk, &indexes.intact()?).await.map(|()| true)
    }

    /// The segment's extent from its summary, if the summary covers the whole segment.
    async fn summarised_extent(&self, disk: &Disk, segment: &Segment) -> Result<Option<Extent>> {
        let summary = read_summary(disk, &self.dir, segment.base_offset).await?;
        let extent = summary.map(|summary| summary.extent);
        Ok(extent.filter(|extent| extent.end.offset == segment.end_offset()))
    }

    /// What the segment holds.
    pub async fn extent(&self, disk: &Disk, segment: &Segment) -> Result<Extent> {
        if let Kind::Live(live) = &segment.kind {
            return Ok(live.acknowledged());
        }
        if let Some(extent) = segment.extent.get() {
            return Ok(**extent);
        }
        let extent = match self.summarised_extent(disk, segment).await? {
            Some(extent) => extent,
            None => self.load_indexes(disk, segment).await?.contents.extent,
        };
        Ok(**segment.extent.get_or_init(|| extent.into()))
    }

    /// The bytes of all the batches in the segments.
    pub async fn size(&self, disk: &Disk) -> Result<u64> {
        loop {
            let segments = self.newest_snapshot();
            let sum = async {
                let mut total = 0;
                for segment in segments.iter() {
                    total += self.extent(disk, segment).await?.log_bytes();
                }
                Ok(total)
            };
            match sum.await {
                // Maintenance has removed a segment meanwhile.
                Err(_) if self.version() != segments.version => {}
                total => return total,
            }
        }
    }

    /// The first segment of `list` that can hold a record at or after `timestamp`, or else the last.
    pub async fn first_reaching<'a>(
        self: &Arc<Self>,
        list: &'a SegmentList,
        timestamp: i64,
    ) -> Result<Option<&'a Arc<Segment>>> {
        list.first_reaching(timestamp, |segment| self.largest_timestamp(segment)).await
    }

    /// For a segment that is not the last. If records are lost in or after the segment, they could
    /// have any timestamp.
    async fn largest_timestamp(self: &Arc<Self>, segment: Arc<Segment>) -> Result<i64> {
        if let Kind::Live(live) = &segment.kind {
            return Ok(live.acknowledged().largest.timestamp);
        }
        if let Some(&largest) = segment.largest_timestamp.get() {
            return Ok(largest);
        }
        let asked = Arc::clone(&segment);
        let read =
            self.on_shard(async move |disk, store| store.summarised_extent(disk, &asked).await);
        let extent = match read.await? {
            Some(extent) => extent,
            None => self.open(&segment).await?.extent(),
        };
        let is_whole = self.gaps().allows(extent.end.offset, segment.end_offset());
        let largest = if is_whole { extent.largest.timestamp } else { i64::MAX };
        Ok(*segment.largest_timestamp.get_or_init(|| largest))
    }
}
