//! Finds and reads batches, on the caller's thread while the bytes are cached.
//!
//! - Every batch returned has passed its checksum, and its offsets follow its neighbour's.
//! - A scan changes only between waits, so any of its futures may be dropped.
//! - It holds no file open between calls.
//! - What it gives is worthless if the log's edition has changed. `Cursor` sees to that.

use std::sync::Arc;

use bytes::Buf;

use super::follow::Look;
use super::place::{Aim, Expected, LARGEST_READ, Place, SMALLEST_READ};
use crate::error::{Error, Result};
use crate::format::batch::{BatchHeader, Flaw, HEADER_LEN};
use crate::format::extent::LogPoint;
use crate::format::legacy;
use crate::format::names::SegmentFile;
use crate::io::Advice;
use crate::partition::Log;
use crate::partition::store::opened::Opened;
use crate::partition::store::scanner::Scanner;
use crate::partition::store::unpack::StoredBatch;

/// A batch that claims to be larger is checksummed in pieces before memory is found for it.
const LARGEST_TRUSTED_LEN: u64 = 2 * 1024 * 1024;
/// In a read-only engine, each read also costs a look at the mark, and may go to the disk.
const LARGEST_OUTSIDE_READ: u64 = 1024 * 1024;
/// The kernel honours only so much of one prefetch request.
const PREFETCH_STEP: u64 = 512 * 1024;
const PREFETCH_DISTANCE: u64 = 8 * PREFETCH_STEP;

/// What is wanted of each batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// Its records. One that has none for an application is passed over.
    Records,
    /// Only its stored bytes, whatever it holds.
    Encoded,
}

pub(in crate::partition) struct Scan {
    pub log: Arc<Log>,
    /// No record below this is returned.
    pub next_offset: u64,
    place: Option<Place>,
    /// A batch that a time seek has read already.
    found: Option<StoredBatch>,
    /// Set on meeting damage, which may lie in a batch that was stepped over unchecked.
    checks_every_batch: bool,
}

impl Scan {
    pub fn new(log: &Arc<Log>, next_offset: u64) -> Self {
        let log = Arc::clone(log);
        Self { log, next_offset, place: None, found: None, checks_every_batch: false }
    }

    pub fn restart_at(&mut self, offset: u64) {
        (self.next_offset, self.place, self.found) = (offset, None, None);
    }

    /// Moves a new scan to the first record with a timestamp of at least `timestamp`, or the end.
    pub async fn find_timestamp(&mut self, timestamp: i64) -> Result<()> {
        let (log, start) = (&self.log, self.next_offset);
        let end = log.end.get().max(start);
        let segments = log.segments.load_full();
        // If the first segments are lost, the scan starts among them and says so.
        if segments.around(start).0.is_some()
            && let Some(segment) = segments.first_reaching(timestamp, log).await?
        {
            let opened = segment.open(log).await?;
            let candidate = opened.search(|index| index.first_candidate(timestamp));
            self.next_offset = candidate.clamp(start, end);
            if self.next_offset < end.min(opened.extent().end.offset) {
                self.place = Some(self.locate_in(&opened, Aim::NextEntry).await?);
            }
        }
        loop {
            let peeked = match self.peek_in_window(end) {
                None => self.peek(end).await?,
                read_already => read_already,
            };
            let Some(header) = peeked else { break };
            if header.max_timestamp >= timestamp
                && let Some(mut batch) = self.decode(header)?
                && let Some(offset) = first_at_or_after(&batch, timestamp)
            {
                self.step_over(&header);
                (self.next_offset, batch.from_offset) = (offset, offset);
                self.found = Some(batch);
                break;
            }
            self.step_over(&header);
        }
        Ok(())
    }

    /// The next batch, or `None` at the end.
    pub async fn next(&mut self, form: Form) -> Result<Option<StoredBatch>> {
        if let Some(batch) = self.found.take() {
            self.next_offset = batch.header.next_offset();
            return Ok(Some(batch));
        }
        let end = self.log.end.get();
        // `peek` would do this too, but a seek that avoids its nested futures is a fifth faster.
        if self.place.is_none() && !self.checks_every_batch && self.next_offset < end {
            match self.locate(Aim::Batch).await {
                Ok(place) => self.place = Some(place),
                Err(error) => self.start_over_carefully(error)?,
            }
            if form == Form::Records
                && let Some(header) = self.skip_in_window(end)
                && let Some(batch) = self.take_if_plain(header)
            {
                self.log.note_batch_width(header.record_count.into());
                return Ok(Some(batch));
            }
        }
        while let Some(header) = self.peek(end).await? {
            let batch = match form {
                Form::Records => self.decode(header)?,
                Form::Encoded => self.leave_encoded(header)?,
            };
            self.step_over(&header);
            if batch.is_some() {
                return Ok(batch);
            }
        }
        Ok(None)
    }

    /// What `next` would give, if it has been read already and is a plain batch of records that
    /// starts at the cursor. A replay of small batches spends most of its time here.
    #[inline]
    pub fn next_in_window(&mut self) -> Option<StoredBatch> {
        let place = self.place.as_ref().filter(|_| self.found.is_none())?;
        let header = BatchHeader::parse(&place.window).ok()?;
        let is_next = header.base_offset == self.next_offset
            && matches!(place.expected, Expected::From(offset) if offset == self.next_offset)
            && self.next_offset < self.log.end.get();
        if is_next { self.take_if_plain(header) } else { None }
    }

    /// Checks and takes the batch at the front of the window, which holds `next_offset`.
    #[inline(always)]
    fn take_if_plain(&mut self, header: BatchHeader) -> Option<StoredBatch> {
        let is_plain = header.is_full() && !header.is_transactional() && !header.is_compressed();
        let place = self.place.as_mut().filter(|_| is_plain)?;
        header.verify(&place.window).and_then(|()| header.check_records(&place.window)).ok()?;
        let from_offset = std::mem::replace(&mut self.next_offset, header.next_offset());
        place.position += header.len as u64;
        place.expected = Expected::From(self.next_offset);
        let bytes = place.window.split_to(header.len);
        Some(StoredBatch { header, bytes, compressed: None, from_offset })
    }

    /// The usual case of `peek`, with no wait, gap or old format. The checksum is left to the caller.
    #[inline(always)]
    fn skip_in_window(&mut self, end: u64) -> Option<BatchHeader> {
        loop {
            let place = self.place.as_ref().filter(|_| self.next_offset < end)?;
            let header = BatchHeader::parse(&place.window).ok()?;
            if !place.expected.is_exactly(&header) || header.len > place.window.len() {
                return None;
            }
            if header.last_offset >= self.next_offset {
                return (header.base_offset <= self.next_offset).then_some(header);
            }
            if !self.is_vouched_for(&header) {
                return None;
            }
            self.step_over(&header);
        }
    }

    /// What `peek` would give, if that is the usual case.
    #[inline(always)]
    fn peek_in_window(&mut self, end: u64) -> Option<BatchHeader> {
        let header = self.skip_in_window(end)?;
        header.verify(&self.place.as_ref()?.window).ok().map(|()| header)
    }

    /// Brings the first batch that reaches `next_offset` to the front of the window.
    async fn peek(&mut self, end: u64) -> Result<Option<BatchHeader>> {
        loop {
            match self.scan(end).await {
                Err(error) => self.start_over_carefully(error)?,
                settled => return settled,
            }
        }
    }

    /// Fails with `error`, unless checking every batch may get around it.
    #[cold]
    fn start_over_carefully(&mut self, error: Error) -> Result<()> {
        let is_damage = matches!(error, Error::Corrupt { .. } | Error::MissingOffsets { .. });
        if !is_damage || self.checks_every_batch {
            return Err(error);
        }
        (self.checks_every_batch, self.place) = (true, None);
        Ok(())
    }

    async fn scan(&mut self, end: u64) -> Result<Option<BatchHeader>> {
        while self.next_offset < end {
            let Some(place) = &self.place else {
                let aim = if self.checks_every_batch { Aim::Everything } else { Aim::Batch };
                self.place = Some(self.locate(aim).await?);
                continue;
            };
            let available = place.window.len();
            let checked = BatchHeader::parse_stored(&place.window)
                .and_then(|header| self.check(place, header));
            match checked {
                Ok(header) if header.len > available => self.fill(header.len as u64).await?,
                Ok(header) if header.last_offset < self.next_offset => self.step_over(&header),
                // Only after a gap: the batch is published, but its acknowledgement is not.
                Ok(header) if header.base_offset >= end => self.next_offset = end,
                Ok(header) => return Ok(Some(header)),
                Err(Flaw::Incomplete) => {
                    self.fill(legacy::PREFIX_LEN.max(available + 1) as u64).await?
                }
                Err(flaw) => Box::pin(self.get_past(flaw)).await?,
            }
        }
        Ok(None)
    }

    #[inline]
    fn check(&self, place: &Place, header: BatchHeader) -> Result<BatchHeader, Flaw> {
        let follows_gap = || {
            matches!(place.expected, Expected::From(offset)
                if self.log.gaps().allows(offset, header.base_offset)
                    && header.next_offset() <= place.gap_limit)
        };
        if !place.expected.is_exactly(&header) && !follows_gap() {
            return Err(Flaw::WrongOffset);
        }
        if !self.is_vouched_for(&header) && header.len <= place.window.len() {
            header.verify(&place.window)?;
        }
        Ok(header)
    }

    /// A batch before the wanted one is checksummed only where a gap may follow it. Elsewhere the
    /// next one's offset vouches for it.
    #[inline]
    fn is_vouched_for(&self, header: &BatchHeader) -> bool {
        !self.checks_every_batch
            && header.last_offset < self.next_offset
            && header.base_offset >= self.log.gaps().gapless_from
    }

    /// The batch that `peek` found, unless it has nothing for an application.
    #[inline]
    fn decode(&self, header: BatchHeader) -> Result<Option<StoredBatch>> {
        let batch = if header.is_control() { None } else { self.unpack(header)? };
        Ok(batch.filter(|batch| batch.header.is_full() || batch.records().next().is_some()))
    }

    /// An old format has to be converted. A transaction's batch may be kept until it is decided,
    /// and then be asked for its records.
    fn leave_encoded(&self, header: BatchHeader) -> Result<Option<StoredBatch>> {
        if header.is_legacy() || header.awaits_marker() {
            return self.unpack(header);
        }
        self.log.note_batch_width(header.record_count.into());
        let bytes = self.place.as_ref().map(|place| place.window.slice(..header.len));
        Ok(bytes.map(|bytes| StoredBatch {
            header,
            bytes,
            compressed: None,
            from_offset: self.next_offset,
        }))
    }

    #[inline]
    fn unpack(&self, header: BatchHeader) -> Result<Option<StoredBatch>> {
        let (log, Some(place)) = (&self.log, &self.place) else { return Ok(None) };
        let limit = if header.is_compressed() { log.settings().max_uncompressed_bytes } else { 0 };
        let whereabouts = || (SegmentFile::Log.path(&log.dir, place.segment), place.position);
        let mut batch =
            StoredBatch::new(header, place.window.slice(..header.len), limit, whereabouts)?;
        log.note_batch_width(batch.header.record_count.into());
        batch.from_offset = self.next_offset;
        Ok(Some(batch))
    }

    /// The next batch below `end` that is `wanted`, even if it is a control batch or is empty.
    pub async fn next_of(
        &mut self,
        end: u64,
        wanted: impl Fn(&BatchHeader) -> bool,
    ) -> Result<Option<StoredBatch>> {
        while let Some(header) = self.peek(end).await? {
            let batch = if wanted(&header) { self.unpack(header)? } else { None };
            self.step_over(&header);
            if batch.is_some() {
                return Ok(batch);
            }
        }
        Ok(None)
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
                .missing(self.log.offsets().start..next_base.unwrap_or(self.log.end.get())));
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
        self.locate_in(&opened, aim).await
    }

    #[inline]
    async fn locate_in(&self, opened: &Opened, aim: Aim) -> Result<Place> {
        let place = Place::near(self.next_offset, aim, opened, &self.log).await?;
        self.look_back().await.map(|()| place)
    }

    /// After each read, in case a writer in another process has put other records there.
    #[inline]
    async fn look_back(&self) -> Result<()> {
        if self.log.follower.is_some() { Box::pin(self.log.look(Look::Back)).await } else { Ok(()) }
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
        self.look_back().await?;
        if (window.len() as u64) < needed {
            return Box::pin(self.get_past(Flaw::Incomplete)).await;
        }
        let Some(place) = &mut self.place else { return Ok(()) };
        place.gap_limit = gap_limit;
        let read_to = position + window.len() as u64;
        let largest = if self.log.follower.is_some() { LARGEST_OUTSIDE_READ } else { LARGEST_READ };
        (place.window, place.next_read_len) = (window, largest.min(2 * next_read_len));
        if took_disk && next_read_len >= LARGEST_READ {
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
            Some(base) if self.log.gaps().allows(reached, base) => {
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
