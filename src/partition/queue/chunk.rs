//! The unit in which admitted batches pass from the queue to the writer.

use std::time::Duration;

use crate::format::batch::{self, BatchHeader};
use crate::io::Buffer;

/// Whole batches, back to back.
pub(crate) struct Chunk {
    pub buffer: Buffer,
    pub len: usize,
    /// Whether some record in the chunk is acknowledged only once synced.
    pub needs_sync: bool,
    pub checksummed: bool,
    /// When the first record was admitted.
    pub admitted: Duration,
}

impl Chunk {
    /// Moves the first `len` bytes to a chunk of their own, where a roll falls between batches.
    pub fn split_off_front(&mut self, len: usize) -> Self {
        let front = Self { buffer: self.buffer[..len].to_vec().into(), len, ..*self };
        if len > 0 {
            self.buffer.copy_within(len..self.len, 0);
            self.len -= len;
        }
        front
    }

    pub fn set_checksums(&mut self) {
        if std::mem::replace(&mut self.checksummed, true) {
            return;
        }
        let mut rest = &mut self.buffer[..self.len];
        while let Ok(header) = BatchHeader::parse(rest) {
            let batch;
            (batch, rest) = rest.split_at_mut(header.len);
            batch::set_checksum(batch);
        }
    }
}
