//! Yields a log's batches in order, from any offset and across segments.
//!
//! There is one way to reach the next batch: `step` goes through the bytes already read, and says
//! what it needs if those run out. `fill.rs` then does the reading.
//!
//! - Every batch returned has passed its checksum, and its offsets follow its neighbour's.
//! - A scan changes only between waits, so any of its futures may be dropped.
//! - A scan holds no file open between calls.
//! - Its results are worthless once the segment list's version has changed. `Cursor` checks that.

use std::sync::Arc;

use super::window::{Expected, ReadSpan, ReadWindow};
use crate::error::{Error, Result};
use crate::format::batch::{BatchHeader, Flaw};
use crate::format::legacy;
use crate::partition::log::Log;
use crate::partition::store::StoredBatch;
use crate::units::Offset;

/// How much of each batch to decode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decode {
    /// Its records. A batch that has none for an application is passed over.
    Records,
    /// Only the stored bytes are wanted, whatever they hold.
    Nothing,
}

/// What stepping through the window came to.
enum Step {
    /// The window starts with this batch, which reaches `next_offset` and has passed its checksum.
    Found(BatchHeader),
    End,
    NeedsWindow,
    /// The window must hold at least this many bytes.
    NeedsBytes(usize),
    Flawed(Flaw),
}

pub(crate) struct BatchScan {
    pub(super) log: Arc<Log>,
    /// No record below this offset is returned.
    pub(super) next_offset: Offset,
    pub(super) window: Option<ReadWindow>,
    /// A batch that a time seek has read already.
    found: Option<StoredBatch>,
    /// Set on meeting damage, which may lie in a batch that was stepped over unchecked.
    checks_every_batch: bool,
}

impl BatchScan {
    pub fn new(log: &Arc<Log>, next_offset: Offset) -> Self {
        let log = Arc::clone(log);
        Self { log, next_offset, window: None, found: None, checks_every_batch: false }
    }

    pub(super) fn restart_at(&mut self, offset: Offset) {
        self.next_offset = offset;
        self.window = None;
        self.found = None;
    }

    /// The next batch, or `None` at the end.
    #[inline]
    pub(super) fn next(
        &mut self,
        decode: Decode,
    ) -> impl Future<Output = Result<Option<StoredBatch>>> {
        self.next_taken(self.log.end.get(), move |scan, header| match decode {
            Decode::Records => scan.decode_records(header),
            Decode::Nothing => scan.leave_encoded(header),
        })
    }

    /// The next batch below `end` that is `wanted`, even if it is a control batch or is empty.
    pub fn next_of(
        &mut self,
        end: Offset,
        wanted: impl Fn(&BatchHeader) -> bool,
    ) -> impl Future<Output = Result<Option<StoredBatch>>> {
        self.next_taken(end, move |scan, header| match wanted(&header) {
            true => scan.unpack(header),
            false => Ok(None),
        })
    }

    /// The records of the next batch, if that takes no read, error or deciding of a transaction.
    #[inline]
    pub(super) fn next_in_window(&mut self) -> Option<StoredBatch> {
        if self.found.is_some() {
            return None;
        }
        let Step::Found(header) = self.step(self.log.end.get()) else { return None };
        let batch = match self.is_plain(&header) {
            true => self.as_stored(header),
            false if header.is_transactional() => None,
            false => self.unpack_records(header).ok()?,
        };
        if batch.is_some() {
            self.step_over(&header);
        }
        batch
    }

    /// Moves a new scan to the first record with a timestamp of at least `timestamp`, or to the end.
    pub(super) async fn find_timestamp(&mut self, timestamp: i64) -> Result<()> {
        let (store, start) = (&self.log.store, self.next_offset);
        let (end, segments) = (self.log.end.get().max(start), store.snapshot());
        // If the first segments are lost, the scan starts among them and says so.
        if segments.holding(start).is_some()
            && let Some(segment) = store.first_reaching(&segments, timestamp).await?
        {
            let reader = store.open(segment).await?;
            let candidate = reader.search(|index| index.first_candidate(timestamp));
            self.next_offset = candidate.clamp(start, end);
            if self.next_offset < end.min(reader.extent().end.offset) {
                self.open_window(ReadSpan::NextEntry).await?;
            }
        }
        let from_first_match = |scan: &Self, header: BatchHeader| {
            let batch =
                if header.max_timestamp >= timestamp { scan.decode_records(header)? } else { None };
            Ok(batch.and_then(|batch| {
                let from_offset = batch.records().find(|it| it.timestamp >= timestamp)?.offset;
                Some(StoredBatch { from_offset, ..batch })
            }))
        };
        if let Some(batch) = self.next_taken(end, from_first_match).await? {
            self.next_offset = batch.from_offset;
            self.found = Some(batch);
        }
        Ok(())
    }

    /// Offers `take` each batch below `end`, reading as needed, until it takes one.
    async fn next_taken(
        &mut self,
        end: Offset,
        take: impl Fn(&Self, BatchHeader) -> Result<Option<StoredBatch>>,
    ) -> Result<Option<StoredBatch>> {
        if let Some(batch) = self.found.take() {
            self.next_offset = batch.header.next_offset();
            return Ok(Some(batch));
        }
        loop {
            let read = match self.step(end) {
                Step::Found(header) => {
                    let taken = take(self, header)?;
                    self.step_over(&header);
                    match taken {
                        Some(batch) => return Ok(Some(batch)),
                        None => continue,
                    }
                }
                Step::End => return Ok(None),
                Step::NeedsWindow => {
                    let is_careful = self.checks_every_batch;
                    self.open_window(if is_careful {
                        ReadSpan::Everything
                    } else {
                        ReadSpan::Batch
                    })
                    .await
                }
                Step::NeedsBytes(len) => self.fill(len as u64).await,
                Step::Flawed(flaw) => Box::pin(self.get_past(flaw)).await,
            };
            if let Err(error) = read {
                self.start_over_carefully(error)?;
            }
        }
    }

    /// Steps over the batches in the window that lie before `next_offset`.
    #[inline(always)]
    fn step(&mut self, end: Offset) -> Step {
        while self.next_offset < end {
            let Some(window) = &self.window else { return Step::NeedsWindow };
            let available = window.bytes.len();
            let header = match BatchHeader::parse_stored(&window.bytes) {
                Ok(header) => header,
                Err(Flaw::Incomplete) => {
                    return Step::NeedsBytes(legacy::PREFIX_LEN.max(available + 1));
                }
                Err(flaw) => return Step::Flawed(flaw),
            };
            if !window.expected.is_exactly(&header) && !self.follows_legal_gap(window, &header) {
                return Step::Flawed(Flaw::WrongOffset);
            }
            if header.len > available {
                return Step::NeedsBytes(header.len);
            }
            if !self.is_vouched_for(&header)
                && let Err(flaw) = header.verify(&window.bytes)
            {
                return Step::Flawed(flaw);
            }
            if header.last_offset < self.next_offset {
                self.step_over(&header);
            } else if header.base_offset >= end {
                // Only after a gap: the batch is in the segment, but not yet acknowledged.
                self.next_offset = end;
            } else {
                return Step::Found(header);
            }
        }
        Step::End
    }

    #[cold]
    fn follows_legal_gap(&self, window: &ReadWindow, header: &BatchHeader) -> bool {
        matches!(window.expected, Expected::From(offset)
            if self.log.store.gaps().allows(offset, header.base_offset)
                && header.next_offset() <= window.gap_limit)
    }

    /// A batch before the wanted batch is checksummed only where a gap may follow it. Elsewhere the
    /// next batch's offset vouches for it.
    #[inline]
    fn is_vouched_for(&self, header: &BatchHeader) -> bool {
        header.last_offset < self.next_offset
            && !self.checks_every_batch
            && header.base_offset >= self.log.store.gaps().gapless_from
    }

    #[inline]
    fn step_over(&mut self, header: &BatchHeader) {
        self.next_offset = self.next_offset.max(header.next_offset());
        if let Some(window) = &mut self.window {
            window.advance(header);
        }
    }

    /// Fails with `error`, unless checking every batch may get around it.
    #[cold]
    fn start_over_carefully(&mut self, error: Error) -> Result<()> {
        let is_damage = matches!(error, Error::Corrupt { .. } | Error::MissingOffsets { .. });
        if !is_damage || self.checks_every_batch {
            return Err(error);
        }
        self.checks_every_batch = true;
        self.window = None;
        Ok(())
    }

    /// The batch that `step` found, unless it has nothing for an application.
    #[inline(always)]
    fn decode_records(&self, header: BatchHeader) -> Result<Option<StoredBatch>> {
        if self.is_plain(&header) {
            Ok(self.as_stored(header))
        } else {
            self.unpack_records(header)
        }
    }

    /// Whether the batch's stored bytes are its records, well formed and with none missing.
    #[inline(always)]
    fn is_plain(&self, header: &BatchHeader) -> bool {
        let is_special = header.is_transactional() || header.is_compressed() || header.is_legacy();
        let has_records = |window: &ReadWindow| header.check_records(&window.bytes).is_ok();
        !is_special && header.is_full() && self.window.as_ref().is_some_and(has_records)
    }

    #[inline(never)]
    fn unpack_records(&self, header: BatchHeader) -> Result<Option<StoredBatch>> {
        let batch = if header.is_control() { None } else { self.unpack(header)? };
        Ok(batch.filter(|batch| batch.header.is_full() || batch.records().next().is_some()))
    }

    /// An old format has to be converted. A transaction's batch may be kept until it is decided,
    /// and then be asked for its records.
    fn leave_encoded(&self, header: BatchHeader) -> Result<Option<StoredBatch>> {
        let must_unpack = header.is_legacy() || header.awaits_marker();
        if must_unpack { self.unpack(header) } else { Ok(self.as_stored(header)) }
    }

    #[inline(always)]
    fn as_stored(&self, header: BatchHeader) -> Option<StoredBatch> {
        debug_assert!(!self.is_vouched_for(&header), "a batch that is returned is checksummed");
        self.log.store.read_hints.note_batch_width(header.record_count);
        let bytes = self.window.as_ref()?.bytes.slice(..header.len);
        Some(StoredBatch { header, bytes, compressed: None, from_offset: self.next_offset })
    }

    fn unpack(&self, header: BatchHeader) -> Result<Option<StoredBatch>> {
        let (store, Some(window)) = (&self.log.store, &self.window) else { return Ok(None) };
        debug_assert!(!self.is_vouched_for(&header), "a batch that is returned is checksummed");
        let limit =
            if header.is_compressed() { store.settings().max_uncompressed_bytes } else { 0 };
        let location = || (store.log_path(window.segment), window.position);
        let batch = StoredBatch::new(header, window.bytes.slice(..header.len), limit, location)?;
        store.read_hints.note_batch_width(batch.header.record_count);
        Ok(Some(StoredBatch { from_offset: self.next_offset, ..batch }))
    }
}
