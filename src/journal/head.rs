//! The file that frames go to, and the frame that is being put together.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::pins::{FileUse, Pins};
use crate::error::{Error, Operation, Result};
use crate::format::journal::{Entry, FIRST_FRAME, FRAME_HEADER_LEN, FileHeader, Frame, SECTOR_LEN};
use crate::io::{BLOCK_LEN, Buffer, Disk, File, Host};
use crate::units::FilePosition;

/// Its blocks have all been written and synced before, so that a durable write changes no metadata.
pub(super) struct Head {
    file: File,
    pub header: FileHeader,
    pub usage: Arc<FileUse>,
    pub pin: Pins,
    /// Where the next frame starts.
    pub position: FilePosition,
    /// Where the frames of the file before this one ended.
    pub previous_end: FilePosition,
    /// It starts with the frames that share the next frame's first block.
    buffer: Buffer,
}

/// The room for one frame's entries.
pub(crate) struct FrameBuilder<'a> {
    entries: &'a mut [u8],
    len: usize,
}

impl FrameBuilder<'_> {
    pub fn room(&self) -> usize {
        self.entries.len() - self.len
    }

    pub fn push(&mut self, entry: &Entry<'_>) {
        self.len += entry.encode(&mut self.entries[self.len..]);
    }
}

/// A frame that is ready to be written.
#[derive(Clone)]
pub(super) struct Sealed {
    /// The whole blocks that hold it.
    blocks: Range<FilePosition>,
    end: FilePosition,
}

impl Sealed {
    fn len(&self) -> usize {
        (self.blocks.end - self.blocks.start) as usize
    }
}

impl Head {
    pub fn new(file: File, header: FileHeader, usage: &Arc<FileUse>, buffer: Buffer) -> Self {
        let (mut pin, usage) = (Pins::default(), Arc::clone(usage));
        pin.add(&usage);
        let (position, previous_end) = (FIRST_FRAME, FilePosition::ZERO);
        Self { file, header, usage, pin, position, previous_end, buffer }
    }

    pub fn room(&self) -> usize {
        (self.header.end - self.position) as usize
    }

    pub fn is_half_full(&self) -> bool {
        2 * self.position.get() >= self.header.end.get()
    }

    /// Makes a frame of at most `limit` bytes from what `fill` pushes, if it pushes anything.
    pub fn build(
        &mut self,
        limit: usize,
        fill: impl FnOnce(&mut FrameBuilder<'_>),
    ) -> Option<Sealed> {
        let (start, limit) = (self.position.round_down(BLOCK_LEN), limit.min(self.room()));
        let frame = &mut self.buffer[(self.position - start) as usize..];
        let mut builder = FrameBuilder { entries: &mut frame[FRAME_HEADER_LEN..limit], len: 0 };
        fill(&mut builder);
        let len = FRAME_HEADER_LEN + Some(builder.len).filter(|&len| len > 0)?;
        Frame::seal(&mut frame[..len], self.header.salt, self.position, self.previous_end);
        let end = (self.position + len as u64).round_up(SECTOR_LEN);
        let blocks = start..end.round_up(BLOCK_LEN);
        frame[len..(blocks.end - self.position) as usize].fill(0);
        Some(Sealed { blocks, end })
    }

    /// Through the shard's driver, as one durable write or else as a write and a sync.
    pub async fn write(&mut self, disk: &Disk, frame: &Sealed, is_one_write: bool) -> Result<()> {
        let buffer = std::mem::replace(&mut self.buffer, Vec::new().into());
        let (file, start) = (&self.file, frame.blocks.start);
        self.buffer = disk.write(file, start, buffer, frame.len(), BLOCK_LEN, is_one_write).await?;
        if is_one_write { Ok(()) } else { disk.sync(file).await }
    }

    /// On the calling thread, which it blocks.
    pub async fn write_here(
        &self,
        host: &dyn Host,
        frame: &Sealed,
        is_one_write: bool,
    ) -> Result<()> {
        let failed = |cause| Error::io(Operation::Sync, self.file.path(), cause);
        let mut done = 0;
        while done < frame.len() {
            let (position, rest) =
                (frame.blocks.start + done as u64, &self.buffer[done..frame.len()]);
            let count = host
                .write_durably(&self.file, position, rest, is_one_write)
                .await
                .map_err(failed)?;
            if count < BLOCK_LEN {
                return Err(failed(io::ErrorKind::WriteZero.into()));
            }
            done += count - count % BLOCK_LEN;
        }
        Ok(())
    }

    /// Moves past a frame that is durable.
    pub fn advance(&mut self, frame: &Sealed) {
        let index = |position: FilePosition| (position - frame.blocks.start) as usize;
        self.buffer.copy_within(index(frame.end.round_down(BLOCK_LEN))..index(frame.end), 0);
        self.position = frame.end;
    }
}
