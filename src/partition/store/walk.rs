//! Yields the checked header of each batch in one segment file, in order.
//!
//! Recovery, indexing, truncation, compaction, `verify` and a read-only engine all walk stored
//! batches this way, so they agree on what counts as the next batch.

use std::ops::Range;
use std::path::Path;

use super::file_window::FileWindow;
use super::resync::resume_after;
use super::segment::Segment;
use crate::error::{Error, Result};
use crate::format::batch::{BatchHeader, Flaw};
use crate::format::extent::{LogPoint, MOST_OFFSETS};
use crate::format::summary::Summary;
use crate::io::{Disk, File};
use crate::units::{FilePosition, Offset};

/// Where offsets may skip. Kafka's compacted logs have gaps; what we write has none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GapRule {
    pub gapless_from: Offset,
}

impl GapRule {
    pub const NO_GAPS: Self = Self { gapless_from: Offset::ZERO };
    pub const ANY_GAP: Self = Self { gapless_from: Offset::MAX };

    /// Whether the log may go on at `offset` after ending at `expected`.
    #[inline]
    pub fn allows(self, expected: Offset, offset: Offset) -> bool {
        offset == expected || (expected < offset && offset <= self.gapless_from)
    }
}

pub(crate) enum Step {
    /// A batch, and the position that it starts at.
    Batch(BatchHeader, FilePosition),
    Damage(Damage),
}

/// Bytes that are not batches, and the offsets that should have been there.
#[derive(Clone)]
pub(crate) struct Damage {
    pub bytes: Range<FilePosition>,
    pub offsets: Range<Offset>,
    pub flaw: Flaw,
}

impl Damage {
    pub fn error(&self, path: &Path) -> Error {
        Error::corrupt(path, self.bytes.start, self.offsets.clone(), self.flaw.describe())
    }
}

/// What is known of a segment before reading it.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub end: FilePosition,
    /// Our batches reach this far, so zeros or the end of the file before here are damage.
    filled_to: FilePosition,
    end_offset: Offset,
    gaps: GapRule,
}

impl Bounds {
    /// For a segment of which only the file's length is known.
    pub fn of_file(base_offset: Offset, file_end: FilePosition, gaps: GapRule) -> Self {
        let end_offset = base_offset + MOST_OFFSETS;
        Self { end: file_end, filled_to: FilePosition::ZERO, end_offset, gaps }
    }

    pub fn of_segment(
        segment: &Segment,
        file_end: FilePosition,
        summary: Option<Summary>,
        gaps: GapRule,
    ) -> Self {
        let (known_end, end_offset) = segment.limits();
        let summarised = summary.map(|summary| summary.extent.end.position);
        let filled_to = known_end.or(summarised).unwrap_or_default();
        let end_offset = end_offset.min(segment.base_offset + MOST_OFFSETS);
        Self { end: known_end.unwrap_or(file_end.max(filled_to)), filled_to, end_offset, gaps }
    }
}

pub(crate) struct HeaderWalk<'a> {
    pub file: FileWindow<'a>,
    /// The point after all that has been yielded.
    pub at: LogPoint,
    bounds: Bounds,
}

impl<'a> HeaderWalk<'a> {
    pub fn new(disk: &'a Disk, file: &'a File, at: LogPoint, bounds: Bounds) -> Self {
        Self { file: FileWindow::new(disk, file, bounds.end), at, bounds }
    }

    async fn peek(&mut self) -> Result<Result<BatchHeader, Flaw>> {
        let (at, Bounds { end_offset, gaps, .. }) = (self.at, self.bounds);
        let fits = |batch: &BatchHeader| {
            gaps.allows(at.offset, batch.base_offset)
                && batch.next_offset() <= end_offset
                && at.can_index(batch)
        };
        self.file.batch_at(at.position, fits).await
    }

    /// The next batch. If there is none, the walk stays where it is and says what it found instead.
    pub async fn next_intact(&mut self) -> Result<Result<BatchHeader, Flaw>> {
        let found = self.peek().await?;
        Ok(found.inspect(|batch| self.at = self.at.after(batch)))
    }

    /// The next batch or stretch of damage, or `None` at the end of the segment.
    pub async fn next(&mut self) -> Result<Option<Step>> {
        let LogPoint { segment, position, offset } = self.at;
        let Bounds { end, filled_to, end_offset, .. } = self.bounds;
        if position >= end {
            return Ok(None);
        }
        let flaw = match self.peek().await? {
            Ok(batch) if batch.base_offset > offset && self.has_raised_offset(&batch).await? => {
                Flaw::WrongOffset
            }
            Ok(batch) => {
                self.at = self.at.after(&batch);
                return Ok(Some(Step::Batch(batch, position)));
            }
            Err(flaw) => flaw,
        };
        if position >= filled_to && self.file.end_of_data(position).await? == position {
            return Ok(None);
        }
        let resume = resume_after(&mut self.file, position, offset..end_offset).await?;
        let (resume_position, resume_offset) = resume.unwrap_or((end, end_offset.max(offset)));
        self.at = LogPoint { segment, position: resume_position, offset: resume_offset };
        let (bytes, offsets) = (position..resume_position, offset..resume_offset);
        Ok(Some(Step::Damage(Damage { bytes, offsets, flaw })))
    }

    /// Walks to the end of the segment, past any damage. Gives the point after the last good batch.
    pub async fn end_of_last_batch(&mut self) -> Result<LogPoint> {
        let mut end = self.at;
        while let Some(step) = self.next().await? {
            if let Step::Batch(..) = step {
                end = self.at;
            }
        }
        Ok(end)
    }

    /// Whether the gap before `batch` is damage to its base offset. That shows as a second batch
    /// which overlaps `batch`, and either closes the gap exactly or is backed by a third.
    async fn has_raised_offset(&mut self, batch: &BatchHeader) -> Result<bool> {
        let unraised_end = self.at.offset + (batch.next_offset() - batch.base_offset);
        let overlaps =
            |later: &BatchHeader| (unraised_end..batch.next_offset()).contains(&later.base_offset);
        let position = self.at.position + batch.len as u64;
        let Ok(second) = self.file.batch_at(position, overlaps).await? else { return Ok(false) };
        Ok(second.base_offset == unraised_end
            || self.file.batch_at(position + second.len as u64, overlaps).await?.is_ok())
    }
}
