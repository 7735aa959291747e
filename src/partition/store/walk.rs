//! Steps through a segment's durable bytes, batch by batch, and past any damage.

use std::ops::Range;
use std::path::Path;

use super::scanner::Scanner;
use super::segment::Segment;
use crate::error::{Error, Result};
use crate::format::batch::{BatchHeader, Flaw};
use crate::format::checkpoint::Summary;
use crate::format::extent::{Extent, LogPoint, MOST_OFFSETS};
use crate::io::{Disk, File};
use crate::partition::log::GapRule;

pub(in crate::partition) enum Step {
    Batch(BatchHeader),
    Damage(Damage),
}

/// Bytes that are not batches, and the offsets that should have been there.
#[derive(Clone)]
pub(in crate::partition) struct Damage {
    pub bytes: Range<u64>,
    pub offsets: Range<u64>,
    pub flaw: Flaw,
}

impl Damage {
    pub fn error(&self, path: &Path) -> Error {
        Error::Corrupt {
            path: path.into(),
            position: self.bytes.start,
            offsets: self.offsets.clone(),
            reason: self.flaw.describe(),
        }
    }
}

/// What is known of a segment before reading it.
#[derive(Clone, Copy)]
pub(in crate::partition) struct Bounds {
    pub len: u64,
    /// Our batches reach this far, so zeros or the end of the file before it are damage.
    filled_len: u64,
    end_offset: u64,
    gaps: GapRule,
}

impl Bounds {
    pub fn of_unknown(base_offset: u64, file_len: u64, gaps: GapRule) -> Self {
        Self { len: file_len, filled_len: 0, end_offset: base_offset + MOST_OFFSETS, gaps }
    }

    pub fn new(segment: &Segment, file_len: u64, summary: Option<Summary>, gaps: GapRule) -> Self {
        let (known_len, end_offset) = segment.reach();
        let filled_len =
            known_len.or(summary.map(|summary| summary.extent.end.position)).unwrap_or(0);
        let end_offset = end_offset.min(segment.base_offset + MOST_OFFSETS);
        Self { len: known_len.unwrap_or(file_len.max(filled_len)), filled_len, end_offset, gaps }
    }
}

pub(in crate::partition) struct Walk<'a> {
    pub scanner: Scanner<'a>,
    pub at: LogPoint,
    bounds: Bounds,
}

impl<'a> Walk<'a> {
    pub fn new(disk: &'a Disk, file: &'a File, at: LogPoint, bounds: Bounds) -> Self {
        Self { scanner: Scanner::new(disk, file, bounds.len), at, bounds }
    }

    /// Whether the gap before `batch` is damage to its base offset: the batch after it overlaps it,
    /// and either closes the gap exactly or is backed by a third.
    async fn is_raised(&mut self, batch: &BatchHeader) -> Result<bool> {
        let unraised_end = self.at.offset + batch.next_offset() - batch.base_offset;
        let overlaps =
            |later: &BatchHeader| (unraised_end..batch.next_offset()).contains(&later.base_offset);
        let position = self.at.position + batch.len as u64;
        let Ok(second) = self.scanner.batch_at(position, overlaps).await? else { return Ok(false) };
        Ok(second.base_offset == unraised_end
            || self.scanner.batch_at(position + second.len as u64, overlaps).await?.is_ok())
    }

    pub async fn next(&mut self) -> Result<Option<Step>> {
        let (LogPoint { segment, position, offset }, Bounds { len, filled_len, end_offset, gaps }) =
            (self.at, self.bounds);
        if position >= len {
            return Ok(None);
        }
        let so_far = Extent { end: self.at, ..Extent::empty(segment) };
        let fits = |batch: &BatchHeader| {
            gaps.allows(offset, batch.base_offset)
                && batch.next_offset() <= end_offset
                && so_far.can_index(batch)
        };
        let flaw = match self.scanner.batch_at(position, fits).await? {
            Ok(batch) if batch.base_offset > offset && self.is_raised(&batch).await? => {
                Flaw::WrongOffset
            }
            Ok(batch) => {
                self.at = LogPoint {
                    segment,
                    position: position + batch.len as u64,
                    offset: batch.next_offset(),
                };
                return Ok(Some(Step::Batch(batch)));
            }
            Err(flaw) => flaw,
        };
        if position >= filled_len && self.scanner.end_of_data(position).await? == position {
            return Ok(None);
        }
        let resume = self.scanner.resume_after(position, offset..end_offset).await?;
        let (resume_position, resume_offset) =
            resume.map_or((len, end_offset.max(offset)), |(at, batch)| (at, batch.base_offset));
        self.at = LogPoint { segment, position: resume_position, offset: resume_offset };
        Ok(Some(Step::Damage(Damage {
            bytes: position..resume_position,
            offsets: offset..resume_offset,
            flaw,
        })))
    }
}
