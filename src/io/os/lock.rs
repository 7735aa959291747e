//! The lock on a data directory.
//!
//! It is two one-byte `fcntl` locks on Kafka's `.lock` file, so a broker's whole-file lock
//! conflicts with it. The first ends with the process, so a second writer is refused at once. The
//! second is also held by each ring, so it outlives a killed process until the kernel has finished
//! that process's writes; recovery must not start before then.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::io::{File, LockOutcome};

pub(super) struct DirectoryLock {
    // In the order of release.
    writes: ByteLock,
    _owner: ByteLock,
}

impl DirectoryLock {
    pub fn try_take(path: &Path) -> io::Result<LockOutcome> {
        let Some(owner) = ByteLock::try_take(path, 0)? else { return Ok(LockOutcome::Busy) };
        let Some(writes) = ByteLock::try_take(path, 1)? else { return Ok(LockOutcome::Lingering) };
        Ok(LockOutcome::Held(File::new(Self { writes, _owner: owner }, path)))
    }

    /// The descriptor that a ring holds on to.
    pub fn writes_descriptor(&self) -> RawFd {
        self.writes.file.as_raw_fd()
    }
}

/// It belongs to the open file, not the process, so it also keeps out this process's other engines.
struct ByteLock {
    file: OwnedFd,
    byte: libc::off_t,
}

impl ByteLock {
    fn try_take(path: &Path, byte: libc::off_t) -> io::Result<Option<Self>> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC;
        let lock = Self { file: rustix::fs::open(path, flags, Mode::from_raw_mode(0o666))?, byte };
        match lock.set(libc::F_WRLCK) {
            Ok(()) => Ok(Some(lock)),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn set(&self, kind: libc::c_int) -> io::Result<()> {
        let request = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: self.byte,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and this command only reads the `flock` it is given.
        match unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_OFD_SETLK, &request) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

impl Drop for ByteLock {
    fn drop(&mut self) {
        // Closing is not enough: a ring being torn down, or a forked child, may share the file.
        let _ = self.set(libc::F_UNLCK);
    }
}
