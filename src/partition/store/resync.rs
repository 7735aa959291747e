//! Finds where a log goes on after a damaged batch.
//!
//! The first intact batch found need not be the log's own: it may lie inside a value, or have been
//! written to the wrong place. Believing that batch would make the real batches behind it look out
//! of order. So candidates are compared by the run of batches that each one starts.

use std::ops::Range;

use super::file_window::FileWindow;
use crate::error::Result;
use crate::format::batch::{self, BatchHeader, Flaw, HEADER_LEN};
use crate::format::codec;
use crate::partition::settings::LogSettings;
use crate::units::{FilePosition, Offset};

/// A run this long is more than one value or one stray write is likely to hold.
const CONVINCING_LEN: u64 = 4 * 1024 * 1024;

/// Intact batches, back to back, with rising offsets.
#[derive(Clone, Copy)]
struct Run {
    start: FilePosition,
    first: BatchHeader,
    end: FilePosition,
    next_offset: Offset,
}

impl Run {
    fn len(&self) -> u64 {
        self.end - self.start
    }
}

fn lies_in(batch: &BatchHeader, offsets: &Range<Offset>) -> bool {
    batch.base_offset >= offsets.start && batch.last_offset < offsets.end
}

/// The position and base offset at which the log goes on, within `offsets`, after the damaged batch
/// at `position`.
pub(crate) async fn resume_after(
    file: &mut FileWindow<'_>,
    position: FilePosition,
    offsets: Range<Offset>,
) -> Result<Option<(FilePosition, Offset)>> {
    let declared_len = batch::declared_len(file.bytes_at(position, HEADER_LEN).await?);
    let mut best = next_run(file, position + 1, &offsets).await?;
    if let Some(end) = declared_len.map(|len| position + len)
        && (end == file.end || run_from(file, end, &offsets).await?.is_some())
    {
        // Only a run that reaches the declared end shows the declared length to be wrong.
        while let Some(nested) = best.filter(|run| run.end < end && run.len() < CONVINCING_LEN) {
            best = next_run(file, nested.end, &offsets).await?;
        }
        // The search finds no old-format message if the segment's first message is the damaged one.
        if best.is_none_or(|run| run.start > end) {
            best = run_from(file, end, &offsets).await?.or(best);
        }
    }
    while let Some(run) = best.filter(|run| run.len() < CONVINCING_LEN)
        && let Some(rival) = next_run(file, run.end, &offsets).await?
        && rival.first.base_offset < run.next_offset
        && rival.len() >= run.len()
    {
        best = Some(rival);
    }
    let Some(Run { start, first, .. }) = best else { return Ok(None) };
    if !first.is_legacy() {
        return Ok(Some((start, first.base_offset)));
    }
    // An old-format header has only the last of the offsets that the message wraps.
    let limit = LogSettings::default().max_uncompressed_bytes;
    let unwrapped = codec::plain_form(&first, file.whole_batch(start, &first).await?, limit);
    let base_offset = unwrapped.map_or(first.base_offset, |(header, _)| header.base_offset);
    Ok(Some((start, base_offset.max(offsets.start))))
}

/// The first run that starts at or after `from`.
async fn next_run(
    file: &mut FileWindow<'_>,
    mut from: FilePosition,
    offsets: &Range<Offset>,
) -> Result<Option<Run>> {
    // Many bytes look like an old-format message, so those are sought only in an old segment.
    let first = BatchHeader::parse(file.bytes_at(FilePosition::ZERO, HEADER_LEN).await?);
    let parse =
        if first == Err(Flaw::OldFormat) { BatchHeader::parse_stored } else { BatchHeader::parse };
    let is_plausible = |header: &[u8]| parse(header).is_ok_and(|batch| lies_in(&batch, offsets));
    loop {
        let bytes = file.bytes_at(from, HEADER_LEN).await?;
        if bytes.len() < HEADER_LEN {
            return Ok(None);
        }
        let Some(skipped) = bytes.windows(HEADER_LEN).position(is_plausible) else {
            from += (bytes.len() + 1 - HEADER_LEN) as u64;
            continue;
        };
        from += skipped as u64;
        if let Some(run) = run_from(file, from, offsets).await? {
            return Ok(Some(run));
        }
        from += 1;
    }
}

/// Follows intact batches from `start` until they break off, or are convincing.
async fn run_from(
    file: &mut FileWindow<'_>,
    start: FilePosition,
    offsets: &Range<Offset>,
) -> Result<Option<Run>> {
    let Ok(first) = file.batch_at(start, |batch| lies_in(batch, offsets)).await? else {
        return Ok(None);
    };
    let mut run =
        Run { start, first, end: start + first.len as u64, next_offset: first.next_offset() };
    while run.len() < CONVINCING_LEN {
        let later = run.next_offset..offsets.end;
        let Ok(next) = file.batch_at(run.end, |batch| lies_in(batch, &later)).await? else { break };
        run.end += next.len as u64;
        run.next_offset = next.next_offset();
    }
    Ok(Some(run))
}
