//! Every operation as plain, blocking system calls.

use std::io;
use std::num::NonZeroU64;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, FallocateFlags, OFlags, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags, pwrite, pwritev2, retry_on_intr};

use super::listener::Listener;
use super::lock::{self, DirectoryLock};
use super::root::{Intent, Root};
use super::{descriptor, entries, mapping, retry};
use crate::io::{Advice, BLOCK_LEN, File, FileInfo, Op, OpenMode, Reply};

pub(super) fn execute(root: &Root, op: &mut Op) -> io::Result<Reply> {
    let is_only_sync = retry::is_only_sync(op);
    retry::blocking(|error| retry::is_passing(is_only_sync, error, false), || attempt(root, op))
}

fn attempt(root: &Root, op: &mut Op) -> io::Result<Reply> {
    match op {
        Op::Open { path, mode } => {
            return Ok(Reply::File(File::new(open(root, path, *mode)?, path)));
        }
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
            let info = stat(root, path)?;
            let (seconds, nanoseconds) = (info.st_mtime as i64, info.st_mtime_nsec as i64);
            let modified = seconds.saturating_mul(1000).saturating_add(nanoseconds / 1_000_000);
            return Ok(Reply::Info(FileInfo { len: info.st_size as u64, modified }));
        }
        Op::List { path } => return entries::list(&root.directory(path)?).map(Reply::Entries),
        Op::Lock { path } => return DirectoryLock::try_take(root, path).map(Reply::Lock),
        Op::TakeRole { path, role } => return lock::take_role(root, path, *role).map(Reply::File),
        Op::IsRoleTaken { path, role } => {
            return lock::is_role_taken(root, path, *role).map(Reply::Flag);
        }
        Op::Listen { path } => return Ok(Reply::File(File::new(Listener::new(path)?, path))),
        Op::AwaitChange { listener, timeout } => listener.handle::<Listener>()?.wait(*timeout)?,
        Op::StopListening { listener } => listener.handle::<Listener>()?.stop()?,
        Op::Publish { file, position, bytes } => {
            if pwrite(descriptor(file)?, bytes, *position)? < bytes.len() {
                return Err(io::ErrorKind::WriteZero.into());
            }
        }
        Op::IsMapped { file } => return mapping::is_mapped(file).map(Reply::Flag),
        Op::Watch { path } => root.watch(path)?,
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
        Op::Advise { file, advice: Advice::WriteBack(range) } => {
            let (file, len) = (descriptor(file)?.as_raw_fd(), range.end - range.start);
            let (start, flags) = (range.start.get() as _, libc::SYNC_FILE_RANGE_WRITE);
            // SAFETY: the descriptor is open, and the call takes only numbers.
            if unsafe { libc::sync_file_range(file, start, len as _, flags) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Op::Advise { file, advice: Advice::Uncache(range) } => {
            let len = NonZeroU64::new(range.end - range.start);
            fs::fadvise(descriptor(file)?, range.start.get(), len, fs::Advice::DontNeed)?;
        }
        Op::Advise { file, advice: Advice::Evict } => {
            fs::fadvise(descriptor(file)?, 0, None, fs::Advice::DontNeed)?;
        }
        Op::Rename { from, to } => {
            let (from, to) = (root.place(from, Intent::Unname)?, root.place(to, Intent::Unname)?);
            fs::renameat(from.dir(), from.name, to.dir(), to.name)?;
        }
        Op::Unlink { path } => {
            let place = root.place(path, Intent::Unname)?;
            fs::unlinkat(place.dir(), place.name, AtFlags::empty())?;
        }
        Op::RemoveTree { path } => {
            let place = root.place(path, Intent::Unname)?;
            entries::remove_tree(place.dir(), place.name)?;
            // A read may have come to know the directory again meanwhile.
            root.forget(path);
        }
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
            let (ours, model) = (fs::fstat(descriptor(file)?)?, stat(root, model)?);
            let (owner, group) = (fs::Uid::from_raw(model.st_uid), fs::Gid::from_raw(model.st_gid));
            // If only the group differs it is left, since the file's owner may not be allowed to change it.
            if ours.st_uid != model.st_uid {
                fs::fchown(descriptor(file)?, Some(owner), Some(group))?;
            }
            fs::fchmod(descriptor(file)?, fs::Mode::from_raw_mode(model.st_mode))?;
        }
        Op::MakeDir { path } => {
            entries::make_dir(&root.new_directory(path)?)?;
            root.forget(path);
        }
        // A thread in a system call keeps its process, and so the lock, alive.
        Op::Hold { .. } => {}
    }
    Ok(Reply::Done)
}

pub(super) fn write_durably(
    file: BorrowedFd<'_>,
    bytes: &[u8],
    position: u64,
) -> io::Result<usize> {
    match pwritev2(file, &[io::IoSlice::new(bytes)], position, ReadWriteFlags::DSYNC) {
        // A sandbox that forbids io_uring may forbid this too.
        Err(Errno::NOSYS | Errno::OPNOTSUPP | Errno::PERM) => write_and_sync(file, bytes, position),
        other => Ok(other?),
    }
}

pub(super) fn write_and_sync(
    file: BorrowedFd<'_>,
    bytes: &[u8],
    position: u64,
) -> io::Result<usize> {
    let count = pwrite(file, bytes, position)?;
    // The error's kind is hidden, so that even `ENOSPC` counts as a failed sync, and none is retried.
    retry_on_intr(|| fs::fdatasync(file)).map(|()| count).map_err(io::Error::other)
}

fn stat(root: &Root, path: &Path) -> io::Result<fs::Stat> {
    let place = root.place(path, Intent::Read)?;
    Ok(fs::statat(place.dir(), place.name, AtFlags::empty())?)
}

fn open(root: &Root, path: &Path, mode: OpenMode) -> io::Result<OwnedFd> {
    match open_strictly(root, path, mode) {
        Err(error)
            if mode == OpenMode::ReadDirect && error.kind() == io::ErrorKind::InvalidInput =>
        {
            open_strictly(root, path, OpenMode::ReadRandom)
        }
        opened => opened,
    }
}

fn open_strictly(root: &Root, path: &Path, mode: OpenMode) -> io::Result<OwnedFd> {
    let (mut flags, direct) = match mode {
        OpenMode::ReadDirect => (OFlags::RDONLY, true),
        OpenMode::Read | OpenMode::ReadRandom => (OFlags::RDONLY, false),
        OpenMode::Write { direct } | OpenMode::Create { direct } => (OFlags::RDWR, direct),
        OpenMode::Directory => (OFlags::RDONLY | OFlags::DIRECTORY, false),
    };
    flags.set(OFlags::DIRECT, direct);
    let file = match mode {
        OpenMode::Create { .. } => entries::create_file(&root.place(path, Intent::Change)?, flags)?,
        OpenMode::Write { .. } => root.place(path, Intent::Change)?.open(flags)?,
        OpenMode::Directory => root.directory(path)?.open(flags)?,
        _ => root.place(path, Intent::Read)?.open(flags)?,
    };
    if direct && !takes_direct_blocks(&file) {
        return Err(io::Error::from_raw_os_error(libc::EINVAL));
    }
    if mode == OpenMode::ReadRandom {
        fs::fadvise(&file, 0, None, fs::Advice::Random)?;
        // Keeping the access time takes a twentieth of a cached read. Only the owner may stop that.
        let _ = fs::fcntl_setfl(&file, OFlags::NOATIME);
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
