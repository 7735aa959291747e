//! The real clock, page cache and mappings.

use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use bytes::Bytes;
use memmap2::MmapOptions;
use rustix::time::{ClockId, clock_gettime};

use super::descriptor;
use crate::io::{File, Host};
use crate::units::FilePosition;

pub(crate) struct OsHost {
    started: Instant,
}

impl OsHost {
    pub fn new() -> Self {
        Self { started: Instant::now() }
    }
}

impl Host for OsHost {
    fn wall_clock(&self) -> i64 {
        let now = clock_gettime(ClockId::Realtime);
        (now.tv_sec * 1000 + now.tv_nsec / 1_000_000).max(0)
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn random(&self) -> [u64; 2] {
        uuid::Uuid::new_v4().as_u64_pair().into()
    }

    fn read_cached(&self, file: &File, position: FilePosition, len: usize, buffer: &mut Vec<u8>) {
        let Ok(fd) = descriptor(file) else { return };
        buffer.reserve(len);
        let spare = &mut buffer.spare_capacity_mut()[..len];
        let target = libc::iovec { iov_base: spare.as_mut_ptr().cast(), iov_len: spare.len() };
        // SAFETY: the kernel writes at most `len` bytes, into spare capacity that we own.
        let read = unsafe {
            libc::preadv2(fd.as_raw_fd(), &target, 1, position.get() as _, libc::RWF_NOWAIT)
        };
        // Any failure counts as a miss: the read that follows on the shard reports real ones.
        if let Ok(count) = usize::try_from(read) {
            // SAFETY: the kernel has initialised the `count` bytes after the old length.
            unsafe { buffer.set_len(buffer.len() + count) };
        }
    }

    fn map(&self, file: &File, len: usize) -> io::Result<Bytes> {
        // SAFETY: the mapping is read-only and covers bytes that the engine never changes or cuts
        // off; index files are replaced by rename, a truncation copies a segment that may be
        // mapped, and a read-only engine, whose files another process writes, maps nothing.
        // `Mapping` documents changes from outside.
        let mapping = unsafe { MmapOptions::new().len(len).map(&descriptor(file)?) }?;
        Ok(Bytes::from_owner(mapping))
    }
}
