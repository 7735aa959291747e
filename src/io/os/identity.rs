//! Tells a file from another that has taken its name.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, StatxFlags};
use rustix::io::{Errno, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    device: u64,
    inode: u64,
    /// In nanoseconds, or 0 if unknown. ext4 gives a removed file's inode to the next new file.
    born: i64,
}

impl Identity {
    /// Of `name` in `dir`, after following links. An empty name is `dir` itself.
    pub fn at(dir: impl AsFd, name: impl AsRef<Path>) -> Result<Self> {
        let (name, flags) = (name.as_ref(), AtFlags::EMPTY_PATH);
        match fs::statx(&dir, name, flags, StatxFlags::INO | StatxFlags::BTIME) {
            Ok(info) => {
                let has_birth = info.stx_mask & StatxFlags::BTIME.bits() != 0;
                let seconds = info.stx_btime.tv_sec.wrapping_mul(1_000_000_000);
                let born = seconds.wrapping_add(info.stx_btime.tv_nsec.into());
                let device = fs::makedev(info.stx_dev_major, info.stx_dev_minor);
                Ok(Self { device, inode: info.stx_ino, born: if has_birth { born } else { 0 } })
            }
            Err(Errno::NOSYS | Errno::PERM) => {
                let info = fs::statat(&dir, name, flags)?;
                Ok(Self { device: info.st_dev as _, inode: info.st_ino as _, born: 0 })
            }
            Err(error) => Err(error),
        }
    }

    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::at(file, "")
    }

    /// A birth time counts only if both have one, since a sandbox may forbid `statx` at any time.
    pub fn matches(self, other: Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
            && (self.born == other.born || self.born == 0 || other.born == 0)
    }
}
