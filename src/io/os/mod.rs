//! The `Host` and the two `Driver`s for a real Linux kernel.
#![allow(unsafe_code)]

mod alarm;
mod blocking;
mod cpus;
mod entries;
mod file_system;
mod host;
mod identity;
mod limits;
mod listener;
mod lock;
mod mapping;
mod prefetch;
mod process;
mod retry;
mod root;
mod syscall;
mod uring;
mod workers;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub(crate) use cpus::{allowed_cpus, pin_this_thread};
pub(crate) use host::OsHost;
pub(crate) use limits::{
    block_file_size_signal, descriptor_limit, explain_failed_write, has_call_filter,
};
pub(crate) use prefetch::prefetch;
pub(crate) use process::Process;
pub(crate) use root::Root;
pub(crate) use syscall::SyscallDriver;
pub(crate) use uring::UringDriver;

use super::File;

/// Lets other threads go first, for this thread and those that it starts.
pub(crate) fn lower_this_threads_priority() {
    // A failure is ignored, since priority affects only speed.
    let _ = rustix::process::nice(10);
}

fn descriptor(file: &File) -> io::Result<BorrowedFd<'_>> {
    file.handle::<OwnedFd>().map(AsFd::as_fd)
}
