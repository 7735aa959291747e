//! The active segment: the one that holds the end of the acknowledged log.

use std::sync::Arc;

use super::roll::{self, Lifetime};
use super::segment_writer::SegmentWriter;
use crate::error::{Error, Result};
use crate::format::extent::LogPoint;
use crate::io::{BLOCK_LEN, Disk, OpenMode};
use crate::partition::store::{LiveSegment, Segment, SegmentStore, WriteCache};
use crate::units::FilePosition;

pub(super) struct ActiveSegment {
    pub segment: Arc<Segment>,
    /// While no pipeline runs, the log is acknowledged and durable up to here.
    pub end: LogPoint,
    /// The indexes, while they are in memory.
    pub live: Option<Arc<LiveSegment>>,
    pub lifetime: Lifetime,
    /// How far the index files cover the segment.
    pub indexed_to: Option<FilePosition>,
}

impl ActiveSegment {
    /// For a segment that has no index files yet. The caller publishes `segment`.
    pub fn from_live(live: &Arc<LiveSegment>, lifetime: Lifetime) -> Self {
        let (segment, end) = (Segment::live(Arc::clone(live)), live.acknowledged().end);
        Self { segment, end, live: Some(Arc::clone(live)), lifetime, indexed_to: None }
    }

    pub fn has_records(&self) -> bool {
        self.end.position > FilePosition::ZERO
    }

    pub async fn open_for_writing(
        &mut self,
        disk: &Disk,
        store: &Arc<SegmentStore>,
        direct: bool,
    ) -> Result<SegmentWriter> {
        let live = self.load_unless_live(disk, store).await?;
        let path = store.log_path(self.end.segment);
        let end = self.end.position;
        let file = disk.open(&path, OpenMode::Write { direct }).await?;
        if direct {
            // The next direct write has to repeat the part-filled last block.
            let start = end.round_down(BLOCK_LEN);
            let read = async |file| disk.read(&file, start..end, Vec::new()).await;
            let last_block = disk.with_file(&path, OpenMode::ReadRandom, read).await?;
            let position = start + last_block.len() as u64;
            self.check_is_end(store, LogPoint { position, ..self.end })?;
            *live.write_cache() = Some(WriteCache::new(start, last_block));
        }
        Ok(SegmentWriter::new(store, disk, file, live, end))
    }

    /// Brings the indexes into buffers that can grow.
    pub async fn load_unless_live(
        &mut self,
        disk: &Disk,
        store: &SegmentStore,
    ) -> Result<Arc<LiveSegment>> {
        if let Some(live) = &self.live {
            return Ok(Arc::clone(live));
        }
        let loaded = store.load_indexes(disk, &self.segment).await?;
        let (is_stored, contents) = (loaded.is_stored, loaded.intact()?);
        self.check_is_end(store, contents.extent.end)?;
        let live = store.make_live(&contents)?;
        self.indexed_to = is_stored.then_some(self.end.position);
        self.set_live(store, Arc::clone(&live));
        Ok(live)
    }

    fn check_is_end(&self, store: &SegmentStore, found: LogPoint) -> Result<()> {
        if found == self.end {
            return Ok(());
        }
        let (path, offsets) = (store.log_path(self.end.segment), self.end.segment..self.end.offset);
        Err(Error::corrupt(
            &path,
            found.position,
            offsets,
            "the batches do not end where the log does",
        ))
    }

    fn set_live(&mut self, store: &SegmentStore, live: Arc<LiveSegment>) {
        self.segment = self.segment.to_live(Arc::clone(&live));
        store.publish(Arc::clone(&self.segment));
        self.live = Some(live);
    }

    /// Frees the indexes' memory. Readers go to the index files from then on.
    pub fn unload(&mut self, store: &SegmentStore) {
        if self.live.take().is_some() {
            self.segment = self.segment.to_stored(self.end);
            store.publish(Arc::clone(&self.segment));
        }
    }

    /// Brings the index files up to the end of the log.
    pub async fn write_indexes(&mut self, disk: &Disk, store: &SegmentStore) -> Result<()> {
        if self.indexed_to != Some(self.end.position) {
            match &self.live {
                Some(live) => {
                    roll::write_indexes(disk, store, &self.segment, live, live.acknowledged())
                        .await?
                }
                None => drop(store.repair_indexes(disk, &self.segment).await?),
            }
            self.indexed_to = Some(self.end.position);
        }
        Ok(())
    }

    /// Follows a change of the store's settings, which set the age limit.
    pub fn apply_settings(&mut self, store: &SegmentStore) {
        self.lifetime = Lifetime::new(store, self.end.segment, self.lifetime.created);
    }
}
