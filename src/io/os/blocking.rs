//! Every operation as plain, blocking system calls.

use std::io;
use std::num::NonZeroU64;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FallocateFlags, Mode, OFlags, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags, pwrite, pwritev2};

use super::descriptor;
use super::lock::DirectoryLock;
use crate::io::{Advice, BLOCK_LEN, DirEntry, File, FileInfo, Op, OpenMode, Reply};

pub(super) fn execute(op: &mut Op) -> io::Result<Reply> {
    loop {
        match attempt(op) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

fn attempt(op: &mut Op) -> io::Result<Reply> {
    match op {
        Op::Open { path, mode } => return Ok(Reply::File(File::new(open(path, *mode)?, path))),
        Op::Read { file, position, len, buffer } => {
            buffer.reserve_exact(*len);
            let target = &mut buffer.spare_capacity_mut()[..*len];
            let count = rustix::io::pread(descriptor(file)?, target, *position)?.0.len();
            // SAFETY: the read has initialised the `count` bytes after the old length.
            unsafe { buffer.set_len(buffer.len() + count) };
            return Ok(Reply::Count(count));
        }
        Op::Write { file, position, buffer, range, durable } => {
            let (file, bytes) = (descriptor(file)?, &buffer[range.clone()]);
            let count = match durable {
                true => write_durably(file, bytes, *position)?,
                false => pwrite(file, bytes, *position)?,
            };
            return Ok(Reply::Count(count));
        }
        Op::CountHole { file, position } => {
            return Ok(Reply::Count(
                match fs::seek(descriptor(file)?, fs::SeekFrom::Data(*position)) {
                    Ok(data) => data.saturating_sub(*position) as usize,
                    Err(Errno::NXIO) => usize::MAX,
                    // Reading the bytes reports any real fault.
                    Err(_) => 0,
                },
            ));
        }
        Op::Stat { path } => {
            let metadata = std::fs::metadata(path)?;
            let modified = metadata
                .mtime()
                .saturating_mul(1000)
                .saturating_add(metadata.mtime_nsec() / 1_000_000);
            return Ok(Reply::Info(FileInfo { len: metadata.len(), modified }));
        }
        Op::List { path } => return list(path).map(Reply::Entries),
        Op::Lock { path } => return DirectoryLock::try_take(path).map(Reply::Lock),
        Op::SyncData { file } => fs::fdatasync(descriptor(file)?)?,
        Op::SyncDir { dir } => fs::fsync(descriptor(dir)?)?,
        Op::Allocate { file, range } => {
            let len = range.end - range.start;
            fs::fallocate(descriptor(file)?, FallocateFlags::empty(), range.start, len)?;
        }
        Op::Truncate { file, len } => fs::ftruncate(descriptor(file)?, *len)?,
        Op::Advise { file, advice: Advice::Prefetch(range) } => {
            let len = NonZeroU64::new(range.end - range.start);
            fs::fadvise(descriptor(file)?, range.start.get(), len, fs::Advice::WillNeed)?;
        }
        Op::Advise { file, advice: Advice::Evict } => {
            fs::fadvise(descriptor(file)?, 0, None, fs::Advice::DontNeed)?;
        }
        Op::Rename { from, to } => std::fs::rename(from, to)?,
        Op::Unlink { path } => std::fs::remove_file(path)?,
        Op::RemoveTree { path } => std::fs::remove_dir_all(path)?,
        Op::SetModified { file, modified } => {
            let time = |tv_sec, tv_nsec| fs::Timespec { tv_sec, tv_nsec };
            let times = fs::Timestamps {
                last_access: time(0, fs::UTIME_OMIT),
                last_modification: time(
                    modified.div_euclid(1000),
                    (modified.rem_euclid(1000) * 1_000_000) as _,
                ),
            };
            fs::futimens(descriptor(file)?, &times)?;
        }
        Op::ShareAccess { file, model } => {
            let (ours, model) = (fs::fstat(descriptor(file)?)?, fs::stat(&*model)?);
            let (owner, group) = (fs::Uid::from_raw(model.st_uid), fs::Gid::from_raw(model.st_gid));
            // If only the group differs it is left, since the file's owner may not be allowed to change it.
            if ours.st_uid != model.st_uid {
                fs::fchown(descriptor(file)?, Some(owner), Some(group))?;
            }
            fs::fchmod(descriptor(file)?, fs::Mode::from_raw_mode(model.st_mode))?;
        }
        Op::MakeDir { path } => std::fs::create_dir(path)?,
        // A thread in a system call keeps its process, and so the lock, alive.
        Op::Hold { .. } => {}
    }
    Ok(Reply::Done)
}

fn write_durably(file: BorrowedFd<'_>, bytes: &[u8], position: u64) -> io::Result<usize> {
    match pwritev2(file, &[io::IoSlice::new(bytes)], position, ReadWriteFlags::DSYNC) {
        // A sandbox that forbids io_uring may forbid this too.
        Err(Errno::NOSYS | Errno::OPNOTSUPP | Errno::PERM) => {
            let count = pwrite(file, bytes, position)?;
            // The error's kind is hidden, so that even `ENOSPC` counts as a failed sync.
            fs::fdatasync(file).map(|()| count).map_err(io::Error::other)
        }
        other => Ok(other?),
    }
}

fn open(path: &Path, mode: OpenMode) -> io::Result<OwnedFd> {
    match open_strictly(path, mode) {
        Err(error)
            if mode == OpenMode::ReadDirect && error.kind() == io::ErrorKind::InvalidInput =>
        {
            open_strictly(path, OpenMode::ReadRandom)
        }
        opened => opened,
    }
}

fn open_strictly(path: &Path, mode: OpenMode) -> io::Result<OwnedFd> {
    let (mut flags, direct) = match mode {
        OpenMode::ReadDirect => (OFlags::RDONLY, true),
        OpenMode::Read | OpenMode::ReadRandom => (OFlags::RDONLY, false),
        OpenMode::Write { direct } => (OFlags::RDWR, direct),
        OpenMode::Create { direct } => (OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, direct),
        OpenMode::Directory => (OFlags::RDONLY | OFlags::DIRECTORY, false),
    };
    flags.set(OFlags::DIRECT, direct);
    let file = fs::open(path, flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666))?;
    if direct && !takes_direct_blocks(&file) {
        return Err(io::Error::from_raw_os_error(libc::EINVAL));
    }
    if mode == OpenMode::ReadRandom {
        fs::fadvise(&file, 0, None, fs::Advice::Random)?;
    }
    Ok(file)
}

/// Where the kernel does not state an alignment, its having accepted `O_DIRECT` has to do.
fn takes_direct_blocks(file: &OwnedFd) -> bool {
    let fits = |alignment: u32| BLOCK_LEN.is_multiple_of(alignment as usize);
    match fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN) {
        Ok(info) if info.stx_mask & StatxFlags::DIOALIGN.bits() != 0 => {
            fits(info.stx_dio_mem_align) && fits(info.stx_dio_offset_align)
        }
        _ => true,
    }
}

fn list(path: &Path) -> io::Result<Vec<DirEntry>> {
    let mut entries = Vec::new();
    for entry in std::fs::read_dir(path)? {
        let entry = entry?;
        let Ok(name) = entry.file_name().into_string() else { continue };
        let kind = entry.file_type()?;
        let is_dir = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
        entries.push(DirEntry { name, is_dir });
    }
    Ok(entries)
}
