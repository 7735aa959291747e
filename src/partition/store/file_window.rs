//! Gives the bytes, or the checked batch, at any position of a `.log` file that may be damaged.
//!
//! Checksums are streamed through one fixed window, so no length field can size an allocation.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::format::batch::{BatchHeader, Flaw, HEADER_LEN};
use crate::io::{BLOCK_LEN, Disk, File};
use crate::units::FilePosition;

/// Small enough that checksumming a window does not hold up the shard's other partitions.
const WINDOW_LEN: u64 = 256 * 1024;

pub(crate) struct FileWindow<'a> {
    disk: &'a Disk,
    file: &'a File,
    /// Nothing from here on is read.
    pub end: FilePosition,
    bytes: Vec<u8>,
    start: FilePosition,
    /// Where the batch starts that has passed its checksum as it is in `bytes`.
    checked: Option<FilePosition>,
}

impl<'a> FileWindow<'a> {
    pub fn new(disk: &'a Disk, file: &'a File, end: FilePosition) -> Self {
        Self { disk, file, end, bytes: Vec::new(), start: FilePosition::ZERO, checked: None }
    }

    /// The bytes from `position` on: at least `wanted`, unless the file ends first. `wanted` must
    /// not come from a batch that has yet to pass its checksum.
    pub async fn bytes_at(&mut self, position: FilePosition, wanted: usize) -> Result<&[u8]> {
        if position >= self.end {
            return Ok(&[]);
        }
        let held_to = self.start + self.bytes.len() as u64;
        if position < self.start || held_to < self.end.min(position + wanted as u64) {
            let mut bytes = std::mem::take(&mut self.bytes);
            bytes.clear();
            self.checked = None;
            // The read ends on a page, because a hole cannot start inside a cached page.
            let read_to = (position + WINDOW_LEN.max(wanted as u64)).round_up(BLOCK_LEN);
            self.bytes = self.disk.read(self.file, position..self.end.min(read_to), bytes).await?;
            self.start = position;
        }
        Ok(&self.bytes[(position - self.start) as usize..])
    }

    /// The batch at `position`, if it is whole, passes its checksum and `fits` its place.
    pub async fn batch_at(
        &mut self,
        position: FilePosition,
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
        let covered = position + header.checksummed_from() as u64..position + header.len as u64;
        let mut crc = 0;
        if !self.stream(covered, |bytes| crc = header.extend_checksum(crc, bytes)).await? {
            return Ok(Err(Flaw::Incomplete));
        }
        // Reading on has moved the window past the batch's start, if the batch was not all in it.
        self.checked = (crc == header.crc && self.start <= position).then_some(position);
        Ok(if crc == header.crc { Ok(header) } else { Err(Flaw::BadChecksum) })
    }

    /// The bytes of a batch that `batch_at` has found at `position`.
    pub async fn whole_batch(
        &mut self,
        position: FilePosition,
        batch: &BatchHeader,
    ) -> Result<&[u8]> {
        if self.checked == Some(position) {
            return Ok(&self.bytes[(position - self.start) as usize..][..batch.len]);
        }
        let path = self.file.path();
        let bytes = self.bytes_at(position, batch.len).await?;
        // Checked again, because the bytes have been read again, and a copy gets a new checksum.
        match batch.verify(bytes) {
            Ok(()) => Ok(&bytes[..batch.len]),
            Err(flaw) => Err(Error::corrupt(path, position, batch.offsets(), flaw.describe())),
        }
    }

    /// Gives `each` the bytes of `range` in pieces. Says whether all the bytes were there.
    async fn stream(
        &mut self,
        mut range: Range<FilePosition>,
        mut each: impl FnMut(&[u8]),
    ) -> Result<bool> {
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

    /// The position after the last byte, from `position` on, that is not zero.
    pub async fn end_of_data(&mut self, mut position: FilePosition) -> Result<FilePosition> {
        let mut end_of_data = position;
        loop {
            let bytes = self.bytes_at(position, 1).await?;
            if bytes.is_empty() {
                return Ok(end_of_data);
            }
            if let Some(last) = bytes.iter().rposition(|&byte| byte != 0) {
                end_of_data = position + (last as u64 + 1);
            }
            position += bytes.len() as u64;
            // Preallocated space can be large, so a hole is skipped and not read.
            if position < self.end {
                let hole_len = self.disk.count_hole(self.file, position).await?;
                position = position.saturating_add(hole_len as u64);
            }
        }
    }
}
