//! Walks a `.log` file that may be torn or damaged.
//!
//! Checksums are streamed through one fixed window, so no length field can size an allocation.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::format::batch::{self, BatchHeader, CHECKSUMMED_FROM, Flaw, HEADER_LEN};
use crate::io::{BLOCK_LEN, Disk, File};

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

pub(super) struct Scanner<'a> {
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
        let header = match BatchHeader::parse(self.bytes_at(position, HEADER_LEN).await?) {
            Ok(header) if position + header.len as u64 > self.end => {
                return Ok(Err(Flaw::Incomplete));
            }
            Ok(header) if !fits(&header) => return Ok(Err(Flaw::WrongOffset)),
            Ok(header) => header,
            Err(Flaw::OldFormat) if !self.holds_old_messages(position).await? => {
                return Ok(Err(Flaw::BadHeader));
            }
            flawed => return Ok(flawed),
        };
        let (covered, mut crc) =
            (position + CHECKSUMMED_FROM as u64..position + header.len as u64, 0);
        if !self.stream(covered, |bytes| crc = crc32c::crc32c_append(crc, bytes)).await? {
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

    /// Tells message formats 0 and 1 from a damaged header. The first message may be damaged too.
    async fn holds_old_messages(&mut self, mut position: u64) -> Result<bool> {
        for _ in 0..2 {
            let Some((crc, covered)) =
                batch::old_message_checksum(self.bytes_at(position, HEADER_LEN).await?)
            else {
                break;
            };
            let (covered, mut hasher) =
                (position + covered.start..position + covered.end, crc32fast::Hasher::new());
            position = covered.end;
            if self.stream(covered, |bytes| hasher.update(bytes)).await? && hasher.finalize() == crc
            {
                return Ok(true);
            }
        }
        Ok(false)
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
        }
        while let Some(run) = best.filter(|run| run.len() < CONVINCING_LEN)
            && let Some(rival) = self.next_run(run.end, &offsets).await?
            && rival.first.base_offset < run.next_offset
            && rival.len() >= run.len()
        {
            best = Some(rival);
        }
        Ok(best.map(|run| (run.start, run.first)))
    }

    /// The first run that starts at or after `from`.
    async fn next_run(&mut self, mut from: u64, offsets: &Range<u64>) -> Result<Option<Run>> {
        loop {
            let bytes = self.bytes_at(from, HEADER_LEN).await?;
            if bytes.len() < HEADER_LEN {
                return Ok(None);
            }
            let plausible = |header: &[u8]| {
                BatchHeader::parse(header).is_ok_and(|batch| lies_in(&batch, offsets))
            };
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
