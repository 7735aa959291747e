//! The lock on a data directory, and the locks that stand for roles.
//!
//! The first is two one-byte `fcntl` locks on Kafka's `.lock` file, so a broker's whole-file lock
//! conflicts with it. The first ends with the process, so a second writer is refused at once. The
//! second is also held by each ring, so it outlives a killed process until the kernel has finished
//! that process's writes; recovery must not start before then.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::path::Path;

use rustix::fs::OFlags;

use super::entries;
use super::root::{Intent, Place, Root};
use crate::io::{File, LockOutcome, Role};

pub(super) struct DirectoryLock {
    // In the order of release.
    writes: ByteLock,
    _owner: ByteLock,
}

impl DirectoryLock {
    pub fn try_take(root: &Root, path: &Path) -> io::Result<LockOutcome> {
        let place = root.place(path, Intent::Change)?;
        let Some(owner) = ByteLock::try_take(&place, 0)? else { return Ok(LockOutcome::Busy) };
        let Some(writes) = ByteLock::try_take(&place, 1)? else {
            return Ok(LockOutcome::Lingering);
        };
        root.note_lock(path, owner.file.as_fd())?;
        Ok(LockOutcome::Held(File::new(Self { writes, _owner: owner }, path)))
    }

    /// The descriptor that a ring holds on to.
    pub fn writes_descriptor(&self) -> RawFd {
        self.writes.file.as_raw_fd()
    }
}

/// Carries out `Op::TakeRole`.
pub(super) fn take_role(root: &Root, path: &Path, role: Role) -> io::Result<File> {
    let file = root.place(path, Intent::Read)?.open(OFlags::RDONLY)?;
    let lock = ByteLock { file, byte: role as _ };
    lock.set(libc::F_RDLCK).map(|()| File::new(lock, path))
}

/// Carries out `Op::IsRoleTaken`.
pub(super) fn is_role_taken(root: &Root, path: &Path, role: Role) -> io::Result<bool> {
    let file = root.place(path, Intent::Read)?.open(OFlags::RDONLY)?;
    let mut request = request(libc::F_WRLCK, role as _);
    // SAFETY: the descriptor is open, and this command only reads and writes the `flock` it is given.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &mut request) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(libc::c_int::from(request.l_type) != libc::F_UNLCK),
    }
}

fn request(kind: libc::c_int, byte: libc::off_t) -> libc::flock {
    let l_whence = libc::SEEK_SET as _;
    libc::flock { l_type: kind as _, l_whence, l_start: byte, l_len: 1, l_pid: 0 }
}

/// It belongs to the open file, not the process, so it also keeps out this process's other engines.
struct ByteLock {
    file: OwnedFd,
    byte: libc::off_t,
}

impl ByteLock {
    fn try_take(place: &Place<'_>, byte: libc::off_t) -> io::Result<Option<Self>> {
        let file = match entries::create_file(place, OFlags::RDWR) {
            // Only a file that we have made is given away: an old name could be a link to any file.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                place.open(OFlags::RDWR | OFlags::CREATE)?
            }
            created => created?,
        };
        let lock = Self { file, byte };
        match lock.set(libc::F_WRLCK) {
            Ok(()) => Ok(Some(lock)),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn set(&self, kind: libc::c_int) -> io::Result<()> {
        let request = request(kind, self.byte);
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
