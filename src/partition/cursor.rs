//! Finds and reads batches, on the caller's thread while the bytes are cached.
//!
//! - Every batch returned has passed its checksum, and its offsets follow its neighbour's.
//! - The cursor changes only between waits, so any of its futures may be dropped.
//! - It holds no file open between calls.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{Buf, Bytes};

use super::Log;
use super::place::{Aim, Expected, LARGEST_READ, Place, SMALLEST_READ};
use super::scanner::Scanner;
use super::segment::Opened;
use crate::error::{Error, Result};
use crate::format::batch::{BatchHeader, Flaw, HEADER_LEN};
use crate::format::extent::LogPoint;

use crate::format::names::SegmentFile;
use crate::format::record::RecordRef;
use crate::io::Advice;

/// A batch that claims to be larger is checksummed in pieces before memory is found for it.
const LARGEST_TRUSTED_LEN: u64 = 2 * 1024 * 1024;
/// The kernel honours only so much of one prefetch request.
const PREFETCH_STEP: u64 = 512 * 1024;
const PREFETCH_DISTANCE: u64 = 8 * PREFETCH_STEP;

/// A batch whose checksum and records have been checked.
#[derive(Clone)]
pub(crate) struct StoredBatch {
    pub header: BatchHeader,
    pub bytes: Bytes,
    /// Records below this offset were before the cursor.
    from_offset: u64,
}

impl StoredBatch {
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = RecordRef<'_>> {
        let mut records = self.header.records(&self.bytes);
        records.skip_below(self.from_offset);
        records
    }
}

pub(crate) struct Cursor {
    log: Arc<Log>,
    /// No record below this is returned.
    next_offset: u64,
    place: Option<Place>,
    /// A batch that a time seek has read already.
    found: Option<StoredBatch>,
    is_following: bool,
    /// Set on meeting damage, which may lie in a batch that was stepped over unchecked.
    checks_every_batch: bool,
}

impl Cursor {
    /// `offset` may be the end of the log.
    pub fn at_offset(log: &Arc<Log>, offset: u64) -> Result<Self> {
        log.check_readable()?;
        let valid = log.offsets();
        if offset < valid.start || offset > valid.end {
            return Err(Error::OffsetOutOfRange { path: log.dir.to_path_buf(), offset, valid });
        }
        Ok(Self {
            log: Arc::clone(log),
            next_offset: offset,
            place: None,
            found: None,
            is_following: false,
            checks_every_batch: false,
        })
    }

    /// At the first record with a timestamp of at least `timestamp`, or else at the end.
    pub async fn at_timestamp(log: &Arc<Log>, timestamp: i64) -> Result<Self> {
        if timestamp < 0 {
            return Err(Error::InvalidTimestamp { timestamp });
        }
        let mut cursor = Self::at_offset(log, log.start_offset)?;
        let end = log.end.get();
        let segments = log.segments.load_full();
        // If the first segments are lost, the scan starts among them and says so.
        if segments.around(log.start_offset).0.is_some()
            && let Some(segment) = segments.first_reaching(timestamp, log).await?
        {
            let candidate =
                segment.open(log).await?.search(|index| index.first_candidate(timestamp));
            cursor.next_offset = candidate.clamp(log.start_offset, end);
            if cursor.next_offset < end {
                cursor.place = Some(cursor.locate(Aim::NextEntry).await?);
            }
        }
        while let Some(header) = cursor.peek(end).await? {
            if header.max_timestamp >= timestamp
                && let Some(mut batch) = cursor.decode(header)?
                && let Some(offset) = first_at_or_after(&batch, timestamp)
            {
                cursor.step_over(&header);
                (cursor.next_offset, batch.from_offset) = (offset, offset);
                cursor.found = Some(batch);
                break;
            }
            cursor.step_over(&header);
        }
        Ok(cursor)
    }

    pub fn next_offset(&self) -> u64 {
        self.next_offset
    }

    /// The next batch that has records for an application, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<StoredBatch>> {
        self.log.check_readable()?;
        if let Some(batch) = self.found.take() {
            self.next_offset = batch.header.next_offset();
            return Ok(Some(batch));
        }
        let end = self.log.end.get();
        while let Some(header) = self.peek(end).await? {
            let batch = self.decode(header)?;
            self.step_over(&header);
            if batch.is_some() {
                return Ok(batch);
            }
        }
        if !std::mem::replace(&mut self.is_following, true) {
            self.log.followers.fetch_add(1, Ordering::Relaxed);
        }
        Ok(None)
    }

    pub async fn next_or_wait(&mut self) -> Result<StoredBatch> {
        loop {
            if let Some(batch) = self.next().await? {
                return Ok(batch);
            }
            // If the log closes instead, `next` says why.
            let _closed = self.log.end.reach(self.next_offset + 1).await;
        }
    }

    /// What `next` would give, if it has been read already and is a plain batch of records that
    /// starts at the cursor. A replay of small batches spends most of its time here.
    #[inline]
    pub fn next_in_window(&mut self) -> Option<StoredBatch> {
        let place = self.place.as_mut().filter(|_| self.found.is_none())?;
        let header = BatchHeader::parse(&place.window).ok()?;
        let is_next = header.base_offset == self.next_offset
            && matches!(place.expected, Expected::From(offset) if offset == self.next_offset)
            && self.next_offset < self.log.end.get()
            && self.log.is_readable();
        let is_plain = header.is_full() && !header.is_control() && header.codec().is_none();
        if !(is_next && is_plain) {
            return None;
        }
        header.verify(&place.window).and_then(|()| header.check_records(&place.window)).ok()?;
        self.next_offset = header.next_offset();
        place.position += header.len as u64;
        place.expected = Expected::From(self.next_offset);
        let bytes = place.window.split_to(header.len);
        Some(StoredBatch { header, bytes, from_offset: header.base_offset })
    }

    /// Brings the first batch that reaches `next_offset` to the front of the window.
    async fn peek(&mut self, end: u64) -> Result<Option<BatchHeader>> {
        loop {
            match self.scan(end).await {
                Err(Error::Corrupt { .. } | Error::MissingOffsets { .. })
                    if !self.checks_every_batch =>
                {
                    (self.checks_every_batch, self.place) = (true, None);
                }
                settled => return settled,
            }
        }
    }

    async fn scan(&mut self, end: u64) -> Result<Option<BatchHeader>> {
        while self.next_offset < end {
            let Some(place) = &self.place else {
                let aim = if self.checks_every_batch { Aim::Everything } else { Aim::Batch };
                self.place = Some(self.locate(aim).await?);
                continue;
            };
            let available = place.window.len();
            let checked =
                BatchHeader::parse(&place.window).and_then(|header| self.check(place, header));
            match checked {
                Ok(header) if header.len > available => self.fill(header.len as u64).await?,
                Ok(header) if header.last_offset < self.next_offset => self.step_over(&header),
                // Only after a gap: the batch is published, but its acknowledgement is not.
                Ok(header) if header.base_offset >= end => self.next_offset = end,
                Ok(header) => return Ok(Some(header)),
                Err(Flaw::Incomplete) => self.fill(HEADER_LEN as u64).await?,
                Err(flaw) => Box::pin(self.get_past(flaw)).await?,
            }
        }
        Ok(None)
    }

    /// A batch before the wanted one is checksummed only where a gap may follow it. Elsewhere the
    /// next one's offset vouches for it.
    #[inline]
    fn check(&self, place: &Place, header: BatchHeader) -> Result<BatchHeader, Flaw> {
        let fits = match place.expected {
            Expected::From(offset) if offset == header.base_offset => true,
            Expected::From(offset) => {
                self.log.gaps.allows(offset, header.base_offset)
                    && header.next_offset() <= place.gap_limit
            }
            Expected::EndingOn(offset) => header.last_offset == offset,
        };
        if !fits {
            return Err(Flaw::WrongOffset);
        }
        let is_vouched_for = !self.checks_every_batch
            && header.last_offset < self.next_offset
            && header.base_offset >= self.log.gaps.gapless_from;
        if !is_vouched_for && header.len <= place.window.len() {
            header.verify(&place.window)?;
        }
        Ok(header)
    }

    /// The batch that `peek` found, unless it has nothing for an application.
    #[inline]
    fn decode(&self, header: BatchHeader) -> Result<Option<StoredBatch>> {
        let Some(place) = self.place.as_ref().filter(|_| !header.is_control()) else {
            return Ok(None);
        };
        let path = || SegmentFile::Log.path(&self.log.dir, place.segment);
        if let Some(codec) = header.codec() {
            let what = format!("compression with {codec} (at offset {})", header.base_offset);
            return Err(Error::Unsupported { path: path(), what });
        }
        header.check_records(&place.window).map_err(|flaw| Error::Corrupt {
            path: path(),
            position: place.position,
            offsets: header.base_offset..header.next_offset(),
            reason: flaw.describe(),
        })?;
        self.log.note_batch_width(header.next_offset() - header.base_offset);
        let bytes = place.window.slice(..header.len);
        let batch = StoredBatch { header, bytes, from_offset: self.next_offset };
        Ok((header.is_full() || batch.records().next().is_some()).then_some(batch))
    }

    #[inline]
    fn step_over(&mut self, header: &BatchHeader) {
        self.next_offset = self.next_offset.max(header.next_offset());
        if let Some(place) = &mut self.place {
            place.window.advance(header.len);
            place.position += header.len as u64;
            place.expected = Expected::From(header.next_offset());
        }
    }

    /// The segment that holds `offset`, and the base offset of the one after.
    async fn open_segment(&self, offset: u64) -> Result<(Arc<Opened>, Option<u64>)> {
        let (segment, next_base) = {
            let segments = self.log.segments.load();
            let (segment, next) = segments.around(offset);
            (segment.cloned(), next.map(|next| next.base_offset))
        };
        let Some(segment) = segment else {
            return Err(self
                .log
                .missing(self.log.start_offset..next_base.unwrap_or(self.log.end.get())));
        };
        Ok((segment.open(&self.log).await?, next_base))
    }

    async fn locate(&self, aim: Aim) -> Result<Place> {
        let already_open = self
            .log
            .segments
            .load()
            .around(self.next_offset)
            .0
            .and_then(|segment| segment.opened());
        let opened = match already_open {
            Some(opened) => opened,
            None => Box::pin(self.open_segment(self.next_offset)).await?.0,
        };
        Place::near(self.next_offset, aim, &opened, &self.log).await
    }

    /// Reads at least `needed` bytes into the window, or moves on to the next segment.
    async fn fill(&mut self, needed: u64) -> Result<()> {
        let Some(&Place { segment, position, next_read_len, .. }) = self.place.as_ref() else {
            return Ok(());
        };
        let (opened, next_base) = self.open_segment(segment).await?;
        let LogPoint { position: len, offset: gap_limit, .. } = opened.extent().end;
        if position >= len {
            return self.leave_segment(next_base);
        }
        if needed > LARGEST_TRUSTED_LEN
            && let Err(flaw) = Box::pin(self.check_in_pieces(&opened, position)).await?
        {
            return Box::pin(self.get_past(flaw)).await;
        }
        // A batch that is cut off is read again, so reads are sized for whole ones like this one.
        // The extra bytes allow for sizes that vary a little, and bring in the next header.
        let whole_batches = (next_read_len / needed).max(1) * needed;
        let wanted = whole_batches + whole_batches / 64 + HEADER_LEN as u64;
        let (window, took_disk) =
            opened.read(position..len.min(position + wanted), &self.log).await?;
        if (window.len() as u64) < needed {
            return Box::pin(self.get_past(Flaw::Incomplete)).await;
        }
        let Some(place) = &mut self.place else { return Ok(()) };
        place.gap_limit = gap_limit;
        let read_to = position + window.len() as u64;
        (place.window, place.next_read_len) = (window, LARGEST_READ.min(2 * next_read_len));
        if took_disk && next_read_len == LARGEST_READ {
            place.prefetched_to.get_or_insert(read_to);
        }
        // It stops short of the end, whose last block a direct write may still change.
        while let Some(from) = place.prefetched_to.map(|to| to.max(read_to))
            && from + 2 * PREFETCH_STEP <= len.min(read_to + PREFETCH_DISTANCE)
        {
            let (file, range) = (opened.file.clone(), from..from + PREFETCH_STEP);
            place.prefetched_to = Some(range.end);
            self.log
                .resources
                .remote
                .spawn(async move |disk| drop(disk.advise(&file, Advice::Prefetch(range)).await));
        }
        Ok(())
    }

    fn leave_segment(&mut self, next_base: Option<u64>) -> Result<()> {
        let Some(place) = &mut self.place else { return Ok(()) };
        let reached = place.expected.offset();
        match next_base {
            Some(base) if self.log.gaps.allows(reached, base) => {
                *place = Place::new(base, 0, Expected::From(base), place.next_read_len);
                self.next_offset = self.next_offset.max(base);
                Ok(())
            }
            Some(base) if base < reached => Err(Error::Corrupt {
                path: SegmentFile::Log.path(&self.log.dir, place.segment),
                position: place.position,
                offsets: base..reached,
                reason: "the segment overlaps the next one",
            }),
            _ => Err(self.log.missing(reached..next_base.unwrap_or(self.log.end.get()))),
        }
    }

    async fn check_in_pieces(
        &self,
        opened: &Opened,
        position: u64,
    ) -> Result<Result<BatchHeader, Flaw>> {
        let (file, len) = (opened.file.clone(), opened.extent().end.position);
        let check =
            async move |disk| Scanner::new(&disk, &file, len).batch_at(position, |_| true).await;
        self.log.resources.remote.run(check).await
    }

    /// Moves past the damaged batch here if none of its records are wanted. Otherwise fails, with
    /// the offsets that it takes away.
    async fn get_past(&mut self, flaw: Flaw) -> Result<()> {
        let Some(&Place { segment, position, expected, .. }) = self.place.as_ref() else {
            return Ok(());
        };
        let (opened, next_base) = self.open_segment(segment).await?;
        let (file, end) = (opened.file.clone(), opened.extent().end);
        let first_lost = expected.offset();
        let search = async move |disk| {
            Scanner::new(&disk, &file, end.position)
                .resume_after(position, first_lost..end.offset)
                .await
        };
        match self.log.resources.remote.run(search).await? {
            Some((position, batch))
                if batch.base_offset <= self.next_offset && first_lost < self.next_offset =>
            {
                self.place = Some(Place::new(
                    segment,
                    position,
                    Expected::From(batch.base_offset),
                    SMALLEST_READ,
                ));
                Ok(())
            }
            resume => {
                let resume = resume
                    .map_or(next_base.unwrap_or(self.log.end.get()), |(_, batch)| {
                        batch.base_offset
                    });
                let offsets = first_lost.min(self.next_offset)..resume.max(self.next_offset + 1);
                Err(Error::Corrupt {
                    path: opened.file.path().into(),
                    position,
                    offsets,
                    reason: flaw.describe(),
                })
            }
        }
    }
}

fn first_at_or_after(batch: &StoredBatch, timestamp: i64) -> Option<u64> {
    batch.records().find(|record| record.timestamp >= timestamp).map(|record| record.offset)
}

impl Drop for Cursor {
    fn drop(&mut self) {
        if self.is_following {
            self.log.followers.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
