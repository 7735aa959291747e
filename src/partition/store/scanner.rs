//! Walks a `.log` file that may be torn or damaged.
//!
//! Checksums are streamed through one fixed window, so no length field can size an allocation.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::format::batch::{self, BatchHeader, Flaw, HEADER_LEN};
use crate::format::codec;
use crate::io::{BLOCK_LEN, Disk, File};
use crate::partition::LogSettings;

/// Small enough that checksumming it does not hold up the shard's other partitions.
const WINDOW_LEN: u64 = 256 * 1024;

/// More than one value or one stray write is likely to hold.
const CONVINCING_LEN: u64 = 4 * 1024 * 1024;

/// Intact batches, back to back, with rising offsets.
#[derive(Clone, Copy)]
struct Run {
    start: u64,
    first: BatchHeader,
    end: u64,
    next_offset: u64,
}

impl Run {
    fn len(&self) -> u64 {
        self.end - self.start
    }
}

fn lies_in(batch: &BatchHeader, offsets: &Range<u64>) -> bool {
    batch.base_offset >= offsets.start && batch.last_offset < offsets.end
}

pub(in crate::partition) struct Scanner<'a> {
    disk: &'a Disk,
    file: &'a File,
    /// Nothing from here on is looked at.
    end: u64,
    window: Vec<u8>,
    window_start: u64,
}

impl<'a> Scanner<'a> {
    pub fn new(disk: &'a Disk, file: &'a File, end: u64) -> Self {
        Self { disk, file, end, window: Vec::new(), window_start: 0 }
    }

    /// The bytes from `position` on: at least `wanted`, unless the file ends first. `wanted` must
    /// not come from a batch that has yet to pass its checksum.
    pub async fn bytes_at(&mut self, position: u64, wanted: usize) -> Result<&[u8]> {
        if position >= self.end {
            return Ok(&[]);
        }
        let window_end = self.window_start + self.window.len() as u64;
        if position < self.window_start || window_end < self.end.min(position + wanted as u64) {
            let mut window = std::mem::take(&mut self.window);
            window.clear();
            // It ends on a page, because a hole cannot start inside one that is cached.
            let window_end =
                (position + WINDOW_LEN.max(wanted as u64)).next_multiple_of(BLOCK_LEN as u64);
            let range = position..self.end.min(window_end);
            (self.window, self.window_start) =
                (self.disk.read(self.file, range, window).await?, position);
        }
        Ok(&self.window[(position - self.window_start) as usize..])
    }

    /// The batch at `position`, if it is whole, passes its checksum and is one that `fits`.
    pub async fn batch_at(
        &mut self,
        position: u64,
        fits: impl Fn(&BatchHeader) -> bool,
    ) -> Result<Result<BatchHeader, Flaw>> {
        let header = match BatchHeader::parse_stored(self.bytes_at(position, HEADER_LEN).await?) {
            Ok(header) if position + header.len as u64 > self.end => {
                return Ok(Err(Flaw::Incomplete));
            }
            Ok(header) if !fits(&header) => return Ok(Err(Flaw::WrongOffset)),
            Ok(header) => header,
            flawed => return Ok(flawed),
        };
        let (covered, mut crc) =
            (position + header.checksummed_from() as u64..position + header.len as u64, 0);
        if !self.stream(covered, |bytes| crc = header.extend_checksum(crc, bytes)).await? {
            return Ok(Err(Flaw::Incomplete));
        }
        Ok(if crc == header.crc { Ok(header) } else { Err(Flaw::BadChecksum) })
    }

    /// The bytes of a batch that `batch_at` has found at `position`.
    pub async fn whole_batch(&mut self, position: u64, batch: &BatchHeader) -> Result<&[u8]> {
        let path = self.file.path();
        let bytes = self.bytes_at(position, batch.len).await?;
        // They may have been read again, and what is copied gets a new checksum.
        batch.verify(bytes).map(|()| &bytes[..batch.len]).map_err(|flaw| Error::Corrupt {
            path: path.into(),
            position,
            offsets: batch.base_offset..batch.next_offset(),
            reason: flaw.describe(),
        })
    }

    /// Gives `each` the bytes of `range` in pieces. Says whether they were all there.
    async fn stream(&mut self, mut range: Range<u64>, mut each: impl FnMut(&[u8])) -> Result<bool> {
        while !range.is_empty() && range.end <= self.end {
            let bytes = self.bytes_at(range.start, 1).await?;
            let bytes = &bytes[..bytes.len().min((range.end - range.start) as usize)];
            if bytes.is_empty() {
                break;
            }
            each(bytes);
            range.start += bytes.len() as u64;
        }
        Ok(range.is_empty())
    }

    /// Where the log goes on, within `offsets`, after the damaged batch at `position`.
    ///
    /// The first intact batch found need not be the log's own: it may lie inside a value, or have
    /// been written to the wrong place. Believing it would condemn the real ones behind it.
    pub async fn resume_after(
        &mut self,
        position: u64,
        offsets: Range<u64>,
    ) -> Result<Option<(u64, BatchHeader)>> {
        let declared_end = batch::declared_len(self.bytes_at(position, HEADER_LEN).await?)
            .map(|len| position + len);
        let mut best = self.next_run(position + 1, &offsets).await?;
        if let Some(end) = declared_end
            && (end == self.end || self.run_from(end, &offsets).await?.is_some())
        {
            // Only a run that reaches the declared end shows the declared length to be wrong.
            while let Some(nested) = best.filter(|run| run.end < end && run.len() < CONVINCING_LEN)
            {
                best = self.next_run(nested.end, &offsets).await?;
            }
            // The search finds no old message if the first of the segment is the damaged one.
            if best.is_none_or(|run| run.start > end) {
                best = self.run_from(end, &offsets).await?.or(best);
            }
        }
        while let Some(run) = best.filter(|run| run.len() < CONVINCING_LEN)
            && let Some(rival) = self.next_run(run.end, &offsets).await?
            && rival.first.base_offset < run.next_offset
            && rival.len() >= run.len()
        {
            best = Some(rival);
        }
        let Some(Run { start, mut first, .. }) = best else { return Ok(None) };
        if first.is_legacy() {
            // Its header has only the last of the offsets that it wraps.
            let (stored, limit) = (
                self.whole_batch(start, &first).await?,
                LogSettings::default().max_uncompressed_bytes,
            );
            let unwrapped = codec::plain_form(&first, stored, limit).map(|(it, _)| it.base_offset);
            first.base_offset = unwrapped.unwrap_or(first.base_offset).max(offsets.start);
        }
        Ok(Some((start, first)))
    }

    /// The first run that starts at or after `from`.
    async fn next_run(&mut self, mut from: u64, offsets: &Range<u64>) -> Result<Option<Run>> {
        // So much looks like an old message that they are sought only among their own kind.
        let starts_old =
            BatchHeader::parse(self.bytes_at(0, HEADER_LEN).await?) == Err(Flaw::OldFormat);
        let parse = if starts_old { BatchHeader::parse_stored } else { BatchHeader::parse };
        loop {
            let bytes = self.bytes_at(from, HEADER_LEN).await?;
            if bytes.len() < HEADER_LEN {
                return Ok(None);
            }
            let plausible =
                |header: &[u8]| parse(header).is_ok_and(|batch| lies_in(&batch, offsets));
            let Some(skipped) = bytes.windows(HEADER_LEN).position(plausible) else {
                from += (bytes.len() + 1 - HEADER_LEN) as u64;
                continue;
            };
            from += skipped as u64;
            if let Some(run) = self.run_from(from, offsets).await? {
                return Ok(Some(run));
            }
            from += 1;
        }
    }

    /// Follows intact batches from `start` until they break off, or are convincing.
    async fn run_from(&mut self, start: u64, offsets: &Range<u64>) -> Result<Option<Run>> {
        let Ok(first) = self.batch_at(start, |batch| lies_in(batch, offsets)).await? else {
            return Ok(None);
        };
        let mut run =
            Run { start, first, end: start + first.len as u64, next_offset: first.next_offset() };
        while run.len() < CONVINCING_LEN
            && let Ok(next) = self
                .batch_at(run.end, |batch| lies_in(batch, &(run.next_offset..offsets.end)))
                .await?
        {
            (run.end, run.next_offset) = (run.end + next.len as u64, next.next_offset());
        }
        Ok(Some(run))
    }

    /// The position after the last byte from `position` on that is not zero.
    pub async fn end_of_data(&mut self, mut position: u64) -> Result<u64> {
        let mut end_of_data = position;
        loop {
            let bytes = self.bytes_at(position, 1).await?;
            if bytes.is_empty() {
                return Ok(end_of_data);
            }
            let data_len = bytes.iter().rposition(|&byte| byte != 0).map(|last| last as u64 + 1);
            end_of_data = data_len.map_or(end_of_data, |len| position + len);
            position += bytes.len() as u64;
            // Preallocated space can be large, and was never written.
            if position < self.end {
                position = position
                    .saturating_add(self.disk.count_hole(self.file, position).await? as u64);
            }
        }
    }
}
