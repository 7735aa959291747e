//! Loads and extends a segment's record index, in the background on its shard.
//!
//! - The file is a cache. It is never synced, and on any doubt it is made anew.
//! - Only batches that are durable, and have passed their checksums, are indexed.
//! - The file is mapped, so it only grows. It is made anew by removing it first.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::prefetch::{self, Prefetcher};
use crate::error::{Error, Result};
use crate::format::batch::{BatchHeader, HEADER_LEN};
use crate::format::checksum;
use crate::format::names::SegmentFile;
use crate::format::record_index::{IndexHeader, SpanBuilder};
use crate::io::{Disk, File, OpenMode, if_found};
use crate::partition::log::Log;
use crate::partition::store::{
    Bounds, FileState, GapRule, HeaderWalk, RecordIndex, Segment, SegmentReader, Step,
};
use crate::units::{FilePosition, Offset};

/// Entries are read and written in pieces of this size.
const PIECE_LEN: u64 = 256 << 10;

/// For a reader whose `note_overread` has asked for it.
pub(super) fn start_update(log: &Arc<Log>, segment: &Arc<Segment>, reader: &Arc<SegmentReader>) {
    // An update that waits its turn keeps no file open.
    let (waiting, segment, reader) =
        (Arc::clone(log), Arc::downgrade(segment), Arc::downgrade(reader));
    log.store.resources.remote.spawn(async move |disk| {
        update_in_turn(&waiting.store.health.guard(&disk), &waiting, segment, reader).await;
    });
}

async fn update_in_turn(
    disk: &Disk,
    log: &Log,
    segment: Weak<Segment>,
    reader: Weak<SegmentReader>,
) {
    let resources = &log.store.resources;
    let _turn = resources.indexing.acquire(1).await;
    let _descriptor = resources.loads.acquire(1).await;
    let (Some(segment), Some(reader)) = (segment.upgrade(), reader.upgrade()) else { return };
    let path = SegmentFile::RecordIndex.path(&log.store.dir, segment.base_offset);
    let updated = Indexer { disk, log, segment: &segment, reader: &reader, path }.update().await;
    let updated = updated.inspect_err(|error| tracing::debug!(%error, "no record index for now"));
    reader.record_index.end_update(updated.ok());
}

struct Indexer<'a> {
    disk: &'a Disk,
    log: &'a Log,
    segment: &'a Segment,
    reader: &'a SegmentReader,
    path: PathBuf,
}

impl Indexer<'_> {
    /// A reader's first update only loads.
    async fn update(&self) -> Result<RecordIndex> {
        self.check_may_go_on()?;
        let stamp = self.log.stamp().ok_or(Error::Closed)?;
        let stored = self.with_file(OpenMode::Read, async |file| self.load(&file).await).await;
        let stored = if_found(stored)?.flatten();
        let mut header = stored.unwrap_or(IndexHeader::empty(stamp, self.segment.base_offset));
        if self.reader.record_index.is_loaded() {
            header = self.extend(IndexHeader { stamp, ..header }).await?;
        }
        Ok(RecordIndex { header, entries: self.map(header).await? })
    }

    fn check_may_go_on(&self) -> Result<()> {
        self.log.health().check_writable()?;
        if self.log.store.resources.remote.is_stopping() { Err(Error::Closed) } else { Ok(()) }
    }

    /// Fails if the segment has left the log, since the file's name may then be another segment's.
    async fn with_file<T>(
        &self,
        mode: OpenMode,
        work: impl AsyncFnOnce(File) -> Result<T>,
    ) -> Result<T> {
        let files = self.segment.lock_files().await;
        if *files != FileState::InPlace {
            return Err(self
                .log
                .store
                .missing(self.segment.base_offset..self.segment.end_offset()));
        }
        if matches!(mode, OpenMode::Create { .. }) {
            self.disk.remove(&self.path).await?;
        }
        let open_and_work = async |file| {
            drop(files);
            work(file).await
        };
        self.disk.with_file(&self.path, mode, open_and_work).await
    }

    async fn read(&self, file: &File, start: FilePosition, len: u64) -> Result<Vec<u8>> {
        self.disk.read(file, start..start + len, Vec::new()).await
    }

    /// The file's header, if the file is whole and is for what the segment now holds. Reading it all
    /// also brings it into the page cache, so that its mapping makes no caller wait.
    async fn load(&self, file: &File) -> Result<Option<IndexHeader>> {
        let bytes = self.read(file, FilePosition::ZERO, IndexHeader::LEN as u64).await?;
        let Ok(header) = IndexHeader::decode(&bytes) else { return Ok(None) };
        let Range { start, end } = header.entry_bytes();
        if self.disk.stat(&self.path).await?.end() < end {
            return Ok(None);
        }
        if !self.is_for_this_segment(&header).await? {
            return Ok(None);
        }
        let mut crc = 0;
        for position in (start.get()..end.get()).step_by(PIECE_LEN as usize).map(FilePosition) {
            crc = checksum::extend(
                crc,
                &self.read(file, position, PIECE_LEN.min(end - position)).await?,
            );
        }
        Ok((crc == header.entries_crc).then_some(header))
    }

    /// The epochs show our own truncations and repairs. The last batch shows a compaction, and what
    /// Kafka or an older release has done.
    async fn is_for_this_segment(&self, header: &IndexHeader) -> Result<bool> {
        let (identity, end) = (self.log.store.mark.get().identity, self.reader.extent().end);
        let fits = header.end.segment == end.segment
            && header.end.position <= end.position
            && header.end.offset <= identity.unchanged_below(header.stamp);
        if !fits {
            return Ok(false);
        }
        let bytes =
            self.read(&self.reader.file, header.last_batch_position, HEADER_LEN as u64).await?;
        Ok(BatchHeader::parse_stored(&bytes).is_ok_and(|batch| header.ends_with(&batch)))
    }

    /// What may be indexed: how far the file will not change, and below which offset it is durable.
    fn limits(&self) -> (Bounds, Offset) {
        let (store, base_offset) = (&self.log.store, self.segment.base_offset);
        let is_sealed = store.segments().next_base(base_offset).is_some();
        let end = self.reader.extent().end;
        // A gap is believed only if the batch after it can be read too.
        let bounds = match is_sealed {
            true => Bounds::of_file(base_offset, end.position, store.gaps()),
            false => Bounds::of_file(base_offset, self.reader.settled_end(), GapRule::NO_GAPS),
        };
        (bounds, self.log.queue.generation().durable.get().min(end.offset))
    }

    /// Indexes as far as it can, which is up to any damage.
    async fn extend(&self, mut stored: IndexHeader) -> Result<IndexHeader> {
        self.log.health().write_failure().map_or(Ok(()), Err)?;
        let (resources, (bounds, end_offset)) = (&self.log.store.resources, self.limits());
        let mut walk = HeaderWalk::new(self.disk, &self.reader.file, stored.end, bounds);
        let (mut builder, mut prefetcher) = (SpanBuilder::new(stored), Prefetcher::default());
        while let Some(Step::Batch(batch, position)) = walk.next().await?
            && batch.next_offset() <= end_offset
        {
            builder.add(&batch, walk.file.whole_batch(position, &batch).await?);
            if walk.at.position.get() / prefetch::STEP > position.get() / prefetch::STEP {
                self.check_may_go_on()?;
                // The disk serves its queue in order, so reading far ahead would hold up commits.
                if resources.bulk_writes.piece_len(self.disk.host().now()).is_none() {
                    let (file, unread) = (&self.reader.file, (walk.at.position, bounds.end));
                    prefetcher.keep_ahead(file, unread, prefetch::FULL_DISTANCE, &resources.remote);
                }
            }
            if builder.pending_len() as u64 >= PIECE_LEN {
                stored = self.append(stored, &mut builder).await?;
            }
        }
        self.append(stored, &mut builder).await
    }

    async fn append(&self, stored: IndexHeader, builder: &mut SpanBuilder) -> Result<IndexHeader> {
        let (entries, header) = builder.take();
        let mode = match stored.entries {
            _ if entries.is_empty() => return Ok(stored),
            0 => OpenMode::Create { direct: false },
            _ => OpenMode::Write { direct: false },
        };
        let write = async |file| {
            self.disk.write_bytes(&file, stored.entry_bytes().end, entries).await?;
            self.disk.write_bytes(&file, FilePosition::ZERO, header.encode()).await
        };
        self.with_file(mode, write).await.map(|()| header)
    }

    async fn map(&self, header: IndexHeader) -> Result<Bytes> {
        if header.entries == 0 {
            return Ok(Bytes::new());
        }
        let map = async |file| Ok(self.disk.host().map(&file, header.entry_bytes()));
        Ok(self.with_file(OpenMode::Read, map).await?.unwrap_or_default())
    }
}
