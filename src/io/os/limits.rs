//! The limits that the host sets on this process.

use std::io;
use std::mem::MaybeUninit;

use rustix::process::{Resource, getrlimit};

/// The soft limit on this process's descriptors.
pub(crate) fn descriptor_limit() -> usize {
    let limit = getrlimit(Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Has this thread, and those that it starts, get `EFBIG` past the file-size limit. The kernel also
/// sends `SIGXFSZ` to the thread that made the call, and by default that ends the process.
pub(crate) fn block_file_size_signal() {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before the other calls read it. They cannot fail,
    // since the signal and the command are valid.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), std::ptr::null_mut());
    }
}

/// Fails as a write up to `end` would, for a caller's thread, where `SIGXFSZ` is not blocked.
pub(super) fn check_file_size(end: u64) -> io::Result<()> {
    let is_past = getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < end);
    if is_past { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}

/// The true cause of a failed write that was to reach `end`. The kernel cuts a write off at the
/// file-size limit, so a direct one fails as misaligned, or makes no progress.
pub(crate) fn explain_failed_write(end: u64, cause: io::Error) -> io::Error {
    let may_be_cut = matches!(cause.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::WriteZero);
    may_be_cut.then(|| check_file_size(end).err()).flatten().unwrap_or(cause)
}

/// Whether a seccomp filter applies to this thread. Nothing can tell which calls it kills for.
pub(crate) fn has_call_filter() -> bool {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    status.lines().filter_map(|line| line.strip_prefix("Seccomp:")).any(|mode| mode.trim() != "0")
}
