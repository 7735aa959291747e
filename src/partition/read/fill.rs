//! The reading that a scan needs when its window has run out, or holds damage.

use std::sync::Arc;

use super::prefetch::FULL_DISTANCE;
use super::refresh::{largest_read, refresh};
use super::scan::BatchScan;
use super::window::{Expected, ReadSpan, ReadWindow, SMALLEST_READ};
use crate::error::{Error, Result};
use crate::format::batch::{Flaw, HEADER_LEN};
use crate::partition::queue::Refresh;
use crate::partition::store::{FileWindow, SegmentReader, resume_after};
use crate::units::{FilePosition, Offset};

/// A batch that claims to be larger is checksummed in pieces before memory is found for it.
const LARGEST_TRUSTED_LEN: u64 = 2 * 1024 * 1024;
/// Once reads are this large the reader is sequential, and a cache miss starts prefetching.
const SEQUENTIAL_READ: u64 = 64 * 1024;

impl BatchScan {
    /// Reads a first window, from a batch at or before `next_offset`.
    #[inline]
    pub(super) async fn open_window(&mut self, span: ReadSpan) -> Result<()> {
        let already_open =
            self.log.store.segments().holding(self.next_offset).and_then(|it| it.reader());
        let reader = match already_open {
            Some(reader) => reader,
            None => Box::pin(self.open_segment(self.next_offset)).await?.0,
        };
        let window = ReadWindow::near(self.next_offset, span, &reader, &self.log.store).await?;
        refresh(&self.log, Refresh::History).await?;
        self.window = Some(window);
        Ok(())
    }

    /// The segment that holds `offset`, and the base offset of the segment after.
    async fn open_segment(&self, offset: Offset) -> Result<(Arc<SegmentReader>, Option<Offset>)> {
        let store = &self.log.store;
        let (segment, next_base) = {
            let segments = store.segments();
            (segments.holding(offset).cloned(), segments.next_base(offset))
        };
        let lost =
            || store.missing(self.log.offsets().start..next_base.unwrap_or(self.log.end.get()));
        Ok((store.open(&segment.ok_or_else(lost)?).await?, next_base))
    }

    /// Reads at least `needed` bytes into the window, or moves on to the next segment.
    pub(super) async fn fill(&mut self, needed: u64) -> Result<()> {
        let Some(&ReadWindow { segment, position, next_read_len, .. }) = self.window.as_ref()
        else {
            return Ok(());
        };
        if self.fill_from_write_cache(needed).is_some() {
            return Ok(());
        }
        let (reader, next_base) = self.open_segment(segment).await?;
        let end = reader.extent().end;
        if position >= end.position {
            return self.leave_segment(next_base);
        }
        if needed > LARGEST_TRUSTED_LEN
            && let Err(flaw) = Box::pin(self.check_in_pieces(&reader, position)).await?
        {
            return Box::pin(self.get_past(flaw)).await;
        }
        // A batch that is cut off is read again, so reads are sized for whole batches of this size.
        // The extra bytes allow for sizes that vary a little, and bring in the next header.
        let whole_batches = (next_read_len / needed).max(1) * needed;
        let wanted = whole_batches + whole_batches / 64 + HEADER_LEN as u64;
        let (store, range) = (&self.log.store, position..end.position.min(position + wanted));
        let (bytes, missed_cache) = reader.read(range, store).await?;
        refresh(&self.log, Refresh::History).await?;
        if (bytes.len() as u64) < needed {
            return Box::pin(self.get_past(Flaw::Incomplete)).await;
        }
        let Some(window) = &mut self.window else { return Ok(()) };
        window.bytes = bytes;
        window.gap_limit = end.offset;
        window.next_read_len = largest_read(&self.log).min(2 * next_read_len);
        if missed_cache && next_read_len >= SEQUENTIAL_READ {
            window.prefetcher.get_or_insert_default();
        }
        if let Some(prefetcher) = &mut window.prefetcher {
            let unread = (position + window.bytes.len() as u64, end.position);
            prefetcher.keep_ahead(&reader.file, unread, FULL_DISTANCE, &store.resources.remote);
        }
        Ok(())
    }

    /// A reader that keeps up needs no descriptor, however many partitions are followed.
    fn fill_from_write_cache(&mut self, needed: u64) -> Option<()> {
        let (store, window) = (&self.log.store, self.window.as_mut()?);
        let (segments, most) = (store.segments(), needed.max(largest_read(&self.log)));
        let segment = segments.last().filter(|last| last.base_offset == window.segment)?;
        let bytes = segment.read_write_cache(window.position, most)?;
        (bytes.len() as u64 >= needed).then(|| {
            store.read_hints.note_fresh_read();
            (window.bytes, window.gap_limit) = (bytes.into(), segment.end_offset());
        })
    }

    fn leave_segment(&mut self, next_base: Option<Offset>) -> Result<()> {
        let (store, Some(window)) = (&self.log.store, &mut self.window) else { return Ok(()) };
        let reached = window.expected.offset();
        match next_base {
            Some(base) if store.gaps().allows(reached, base) => {
                let read_len = window.next_read_len;
                *window =
                    ReadWindow::empty(base, FilePosition::ZERO, Expected::From(base), read_len);
                self.next_offset = self.next_offset.max(base);
                Ok(())
            }
            Some(base) if base < reached => {
                let (path, reason) =
                    (store.log_path(window.segment), "the segment overlaps the next one");
                Err(Error::corrupt(&path, window.position, base..reached, reason))
            }
            _ => Err(store.missing(reached..next_base.unwrap_or(self.log.end.get()))),
        }
    }

    async fn check_in_pieces(
        &self,
        reader: &SegmentReader,
        position: FilePosition,
    ) -> Result<Result<(), Flaw>> {
        let (file, end) = (reader.file.clone(), reader.extent().end.position);
        let checked = self.log.store.on_shard(async move |disk, _| {
            FileWindow::new(disk, &file, end).batch_at(position, |_| true).await
        });
        Ok(checked.await?.map(drop))
    }

    /// Moves past the damaged batch at the window's start, if none of its records are wanted.
    /// Otherwise fails, with the offsets that the damage takes away.
    pub(super) async fn get_past(&mut self, flaw: Flaw) -> Result<()> {
        let Some(&ReadWindow { segment, position, expected, .. }) = self.window.as_ref() else {
            return Ok(());
        };
        let (reader, next_base) = self.open_segment(segment).await?;
        let (file, end, first_lost) = (reader.file.clone(), reader.extent().end, expected.offset());
        let search = self.log.store.on_shard(async move |disk, _| {
            let mut bytes = FileWindow::new(disk, &file, end.position);
            resume_after(&mut bytes, position, first_lost..end.offset).await
        });
        match search.await? {
            Some((position, offset))
                if offset <= self.next_offset && first_lost < self.next_offset =>
            {
                self.window = Some(ReadWindow::empty(
                    segment,
                    position,
                    Expected::From(offset),
                    SMALLEST_READ,
                ));
                Ok(())
            }
            resume => {
                let resume =
                    resume.map(|(_, offset)| offset).or(next_base).unwrap_or(self.log.end.get());
                let offsets = first_lost.min(self.next_offset)..resume.max(self.next_offset + 1);
                Err(Error::corrupt(reader.file.path(), position, offsets, flaw.describe()))
            }
        }
    }
}
