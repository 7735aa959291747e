//! The `Host` and the two `Driver`s for a real Linux kernel.
#![allow(unsafe_code)]

mod blocking;
mod cpus;
mod host;
mod lock;
mod prefetch;
mod syscall;
mod uring;
mod workers;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub(crate) use cpus::{allowed_cpus, pin_this_thread};
pub(crate) use host::OsHost;
pub(crate) use prefetch::prefetch;
pub(crate) use syscall::SyscallDriver;
pub(crate) use uring::UringDriver;

use super::File;

/// The soft limit on this process's descriptors.
pub(crate) fn descriptor_limit() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Lets other threads go first, for this thread and those that it starts.
pub(crate) fn lower_this_threads_priority() {
    // A failure is ignored, since priority affects only speed.
    let _ = rustix::process::nice(10);
}

fn descriptor(file: &File) -> io::Result<BorrowedFd<'_>> {
    file.handle::<OwnedFd>().map(AsFd::as_fd)
}
