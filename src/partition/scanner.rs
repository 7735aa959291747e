//! Walks a `.log` file that may be torn or damaged.
//!
//! Checksums are streamed through one fixed window, so no length field can size an allocation.

use std::ops::Range;

use crate::error::Result;
use crate::format::batch::{BatchHeader, CHECKSUMMED_FROM, Flaw, HEADER_LEN};
use crate::io::{BLOCK_LEN, Disk, File};

/// Small enough that checksumming it does not hold up the shard's other partitions.
const WINDOW_LEN: u64 = 256 * 1024;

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
            flawed => return Ok(flawed),
        };
        let mut rest = position + CHECKSUMMED_FROM as u64..position + header.len as u64;
        let mut crc = 0;
        while !rest.is_empty() {
            let bytes = self.bytes_at(rest.start, 1).await?;
            let bytes = &bytes[..bytes.len().min((rest.end - rest.start) as usize)];
            if bytes.is_empty() {
                return Ok(Err(Flaw::Incomplete));
            }
            crc = crc32c::crc32c_append(crc, bytes);
            rest.start += bytes.len() as u64;
        }
        Ok(if crc == header.crc { Ok(header) } else { Err(Flaw::BadChecksum) })
    }

    /// The first intact batch after the damaged one at `position` that lies within `offsets`.
    pub async fn resume_after(
        &mut self,
        position: u64,
        offsets: Range<u64>,
    ) -> Result<Option<(u64, BatchHeader)>> {
        let fits = |batch: &BatchHeader| {
            batch.base_offset >= offsets.start && batch.last_offset < offsets.end
        };
        // Its own length is tried first: a search could stop at a batch stored inside a value.
        if let Ok(damaged) = BatchHeader::parse(self.bytes_at(position, HEADER_LEN).await?) {
            let next = position + damaged.len as u64;
            if next == self.end {
                return Ok(None);
            }
            if let Ok(batch) = self.batch_at(next, fits).await? {
                return Ok(Some((next, batch)));
            }
        }
        let mut from = position + 1;
        loop {
            let bytes = self.bytes_at(from, HEADER_LEN).await?;
            if bytes.len() < HEADER_LEN {
                return Ok(None);
            }
            let plausible =
                |header: &[u8]| BatchHeader::parse(header).is_ok_and(|batch| fits(&batch));
            let Some(skipped) = bytes.windows(HEADER_LEN).position(plausible) else {
                from += (bytes.len() + 1 - HEADER_LEN) as u64;
                continue;
            };
            from += skipped as u64;
            if let Ok(batch) = self.batch_at(from, fits).await? {
                return Ok(Some((from, batch)));
            }
            from += 1;
        }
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
