//! The real clock, page cache and mappings.

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use rustix::io::{Errno, ReadWriteFlags, preadv2};
use rustix::time::{ClockId, clock_gettime};

use super::blocking::{write_and_sync, write_durably};
use super::file_system::FileSystem;
use super::{descriptor, limits, mapping, retry};
use crate::io::{CachedReads, File, Host};
use crate::units::FilePosition;

pub(crate) struct OsHost {
    started: Instant,
    is_in_memory: AtomicBool,
}

impl OsHost {
    pub fn new() -> Self {
        Self { started: Instant::now(), is_in_memory: AtomicBool::new(false) }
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
        let (fd, at) = (libc::c_long::from(fd.as_raw_fd()), position.get() as libc::c_long);
        // Not through the C library, whose handling of thread cancellation costs two atomic operations.
        // SAFETY: the kernel writes at most `len` bytes, into spare capacity that we own. A position in
        // a segment fits the lower of the call's two words for it.
        let read_with = |flags: libc::c_int| unsafe {
            libc::syscall(
                libc::SYS_preadv2,
                fd,
                &target,
                1usize,
                at,
                0usize,
                libc::c_long::from(flags),
            )
        };
        let mut read = read_with(libc::RWF_NOWAIT);
        // Only after a refusal, since a partition can be a link to another file system.
        if read < 0
            && self.is_in_memory.load(Ordering::Relaxed)
            && io::Error::last_os_error().raw_os_error() == Some(libc::EOPNOTSUPP)
        {
            read = read_with(0);
        }
        // Any failure counts as a miss: the read that follows on the shard reports real ones.
        if let Ok(count) = usize::try_from(read) {
            // SAFETY: the kernel has initialised the `count` bytes after the old length.
            unsafe { buffer.set_len(buffer.len() + count) };
        }
    }

    fn write_durably<'a>(
        &'a self,
        file: &'a File,
        position: FilePosition,
        bytes: &'a [u8],
        is_one_write: bool,
    ) -> LocalBoxFuture<'a, io::Result<usize>> {
        Box::pin(async move {
            limits::check_file_size(position.get() + bytes.len() as u64)?;
            let is_passing = |error: &io::Error| retry::is_passing(false, error, false);
            let write = if is_one_write { write_durably } else { write_and_sync };
            retry::blocking(is_passing, || write(descriptor(file)?, bytes, position.get()))
        })
    }

    fn adapt_cached_reads(&self, file: &File) -> CachedReads {
        let Ok(fd) = descriptor(file) else { return CachedReads::Refused };
        match preadv2(fd, &mut [io::IoSliceMut::new(&mut [0])], 0, ReadWriteFlags::NOWAIT) {
            Err(Errno::OPNOTSUPP) if FileSystem::of(fd) == FileSystem::Memory => {
                self.is_in_memory.store(true, Ordering::Relaxed);
                CachedReads::Plain
            }
            Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::PERM) => CachedReads::Refused,
            _ => CachedReads::Checked,
        }
    }

    fn map(&self, file: &File, range: Range<FilePosition>) -> io::Result<Bytes> {
        mapping::map(file, range)
    }
}
