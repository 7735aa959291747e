//! Copies what a backup lacks of one segment, checking and indexing each batch on the way.

use std::path::Path;
use std::sync::Arc;

use super::meter::Meter;
use crate::error::{Error, Result};
use crate::format::batch::{BatchHeader, Flaw};
use crate::format::extent::LogPoint;
use crate::format::mark::Mark;
use crate::format::names::{self, MARK_FILE, SegmentFile};
use crate::format::summary::Summary;
use crate::io::{Advice, Disk, File, OpenMode, if_found};
use crate::partition::store::{
    IndexContents, Segment, SegmentReader, SegmentStore, read_stored_indexes,
};
use crate::units::{FilePosition, Offset};

/// A copy is a prefix of its segment if this many last bytes agree, since compaction moves all that
/// follows a record which it drops.
const COMPARED_LEN: u64 = 4096;
/// The copy is synced this often, so that no large flush holds up a commit on the same disk.
const SYNC_EVERY: u64 = 4 << 20;

/// What the segment's temporary file holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SegmentCopy {
    /// There is none: the backup has the segment.
    Kept,
    Whole,
    From(FilePosition),
}

/// Writes the temporary file of `path`.
pub(super) async fn stage_file(disk: &Disk, path: &Path, bytes: Vec<u8>) -> Result<()> {
    let fill = async |file: &File| disk.write_bytes(file, FilePosition::ZERO, bytes).await;
    disk.prepare_replacement(path, fill).await
}

pub(super) struct Staging<'a> {
    pub disk: &'a Disk,
    pub store: &'a Arc<SegmentStore>,
    /// The partition's directory in the backup.
    pub dir: &'a Path,
    pub cut: Offset,
    /// No offset below this has been given out again since the last backup.
    pub kept_below: Offset,
    /// Whether the temporary files are from this epoch, and so may be whole segments to keep.
    pub can_resume: bool,
    /// It is written before any segment is.
    pub pending_mark: Option<Mark>,
}

impl Staging<'_> {
    /// Makes the temporary mark this epoch's, once no other epoch's segment can pass under it.
    pub async fn stage_mark(&mut self) -> Result<()> {
        let Some(mark) = self.pending_mark.take() else { return Ok(()) };
        let entries = self.disk.list(self.dir).await?;
        for stale in entries.iter().filter(|entry| entry.name.ends_with('~')) {
            self.disk.remove(&self.dir.join(&stale.name)).await?;
        }
        // A backup that was stopped may have removed temporary files, and not synced that.
        self.disk.sync_dir(self.dir).await?;
        stage_file(self.disk, &self.dir.join(MARK_FILE), mark.encode_file()).await
    }

    /// Gives what it has done, and where the copy ends.
    pub async fn copy_segment(
        &mut self,
        segment: &Arc<Segment>,
        meter: &mut Meter<'_>,
    ) -> Result<(SegmentCopy, LogPoint)> {
        let (disk, base, reader) =
            (self.disk, segment.base_offset, self.store.open(segment).await?);
        let [log, summary] =
            [SegmentFile::Log, SegmentFile::Summary].map(|it| it.path(self.dir, base));
        let is_complete = |end: LogPoint| end.offset == self.cut || end == reader.extent().end;

        let kept = self.prefix_in(&log, &summary, &reader).await?;
        let kept = kept.filter(|it| it.extent.end.offset <= self.kept_below);
        let kept = match kept {
            Some(summary) => read_stored_indexes(disk, self.dir, summary).await?,
            None => None,
        };
        let kept = kept.filter(|it| it.is_stored).map(|it| it.contents);
        if let Some(end) = kept.as_ref().map(|it| it.extent.end).filter(|&end| is_complete(end)) {
            return meter.keep(end.position.get()).map(|()| (SegmentCopy::Kept, end));
        }
        let (staged_log, staged_summary) = (names::temporary(&log), names::temporary(&summary));
        if self.can_resume
            && let Some(staged) = self.prefix_in(&staged_log, &staged_summary, &reader).await?
            && is_complete(staged.extent.end)
        {
            // The summary was written last, and may be only cached.
            stage_file(disk, &summary, staged.encode()).await?;
            let end = staged.extent.end;
            return meter.keep(end.position.get()).map(|()| (SegmentCopy::Whole, end));
        }

        self.stage_mark().await?;
        // The summary says that the other three files are whole. Even if it is not there, a backup that
        // was stopped may have left its removal unsynced.
        disk.remove(&staged_summary).await?;
        disk.sync_dir(self.dir).await?;
        let mut indexes = kept.unwrap_or_else(|| IndexContents::empty(base));
        let from = indexes.extent.end.position;
        meter.keep(from.get())?;
        let modified = disk.stat(reader.file.path()).await?.modified;
        let fill = async |file: &File| {
            self.copy_batches(&reader, file, &mut indexes, meter).await?;
            // Retention goes by the file's time where records have no timestamps.
            disk.set_modified(file, modified).await
        };
        disk.prepare_replacement(&log, fill).await?;
        let end = indexes.extent.end;
        for (path, bytes) in indexes.files(self.dir, self.store.gaps().gapless_from.min(self.cut)) {
            if path == summary {
                disk.sync_dir(self.dir).await?;
            }
            stage_file(disk, &path, bytes).await?;
        }
        Ok((
            if from == FilePosition::ZERO { SegmentCopy::Whole } else { SegmentCopy::From(from) },
            end,
        ))
    }

    /// The summary, if `log` is a prefix of the segment that ends there, within the cut.
    async fn prefix_in(
        &self,
        log: &Path,
        summary: &Path,
        reader: &SegmentReader,
    ) -> Result<Option<Summary>> {
        let (disk, source) = (self.disk, reader.extent().end);
        let summary = disk.read_file(summary, Summary::FILE_LEN).await?;
        let Some(summary) = summary.and_then(|it| Summary::decode(&it).ok()) else {
            return Ok(None);
        };
        let (end, file_end) =
            (summary.extent.end, if_found(disk.stat(log).await)?.map(|it| it.end()));
        let fits = end.segment == source.segment && end <= source && end.offset <= self.cut;
        if !fits || file_end != Some(end.position) {
            return Ok(None);
        }
        let range = end.position.saturating_sub(COMPARED_LEN)..end.position;
        let read = async |file| disk.read(&file, range.clone(), Vec::new()).await;
        let ours = disk.with_file(log, OpenMode::Read, read).await?;
        Ok((reader.read(range, self.store).await?.0 == ours).then_some(summary))
    }

    /// Copies the batches from the end of `indexes` to the end of the segment or the cut.
    async fn copy_batches(
        &self,
        reader: &SegmentReader,
        file: &File,
        indexes: &mut IndexContents,
        meter: &mut Meter<'_>,
    ) -> Result<()> {
        let (disk, start, end) = (self.disk, indexes.extent.end.position, reader.extent().end);
        let (mut needed, mut synced) = (0, FilePosition::ZERO);
        while indexes.extent.end.position < end.position && indexes.extent.end.offset < self.cut {
            let at = indexes.extent.end.position;
            let wanted = at..end.position.min(at + meter.piece_len().max(needed));
            let bytes = reader.read(wanted.clone(), self.store).await?.0;
            let (len, flaw) = self.index_batches(&bytes, indexes);
            needed = BatchHeader::parse_stored(&bytes[len..]).map_or(0, |next| next.len as u64);
            let is_cut_off = wanted.end < end.position && bytes.len() as u64 == wanted.end - at;
            if let Some(flaw) = flaw.filter(|&it| it != Flaw::Incomplete || !is_cut_off) {
                let LogPoint { position, offset, .. } = indexes.extent.end;
                let offsets = offset..end.offset.max(offset);
                return Err(Error::corrupt(reader.file.path(), position, offsets, flaw.describe()));
            }
            let position = FilePosition(at - start);
            disk.write_bytes(file, position, bytes[..len].to_vec()).await?;
            if position - synced >= SYNC_EVERY {
                disk.sync(file).await?;
                // Nobody is about to read the copy.
                let _only_frees_memory = disk.advise(file, Advice::Uncache(synced..position)).await;
                synced = position;
            }
            meter.spend(len as u64).await?;
        }
        Ok(())
    }

    /// Indexes the good batches that `bytes` start with, within the cut. Gives their size, and what is
    /// wrong with the next.
    fn index_batches(&self, bytes: &[u8], indexes: &mut IndexContents) -> (usize, Option<Flaw>) {
        let (rule, gaps, mut len) = (self.store.settings().index_rule(), self.store.gaps(), 0);
        while (len == 0 || len < bytes.len()) && indexes.extent.end.offset < self.cut {
            let (at, rest) = (indexes.extent.end, &bytes[len..]);
            let checked = BatchHeader::parse_stored(rest).and_then(|batch| {
                let fits = gaps.allows(at.offset, batch.base_offset) && at.can_index(&batch);
                if fits { batch.verify(rest).map(|()| batch) } else { Err(Flaw::WrongOffset) }
            });
            match checked {
                Ok(batch) => {
                    indexes.add(&batch, rule);
                    len += batch.len;
                }
                Err(flaw) => return (len, Some(flaw)),
            }
        }
        (len, None)
    }
}
