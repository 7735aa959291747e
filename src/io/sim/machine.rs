//! The simulated machine: its clock, its file system, and the faults that befall them.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::LocalBoxFuture;
use libc::{EEXIST, EIO, EISDIR, EMFILE, ENOENT, ENOMEM, ENOSPC, ENOTDIR};

use super::inode::{DirChange, Entries, FileChange, Inode, InodeId, Journal, SECTOR, SimFile};
use crate::format::names::LOCK_FILE;
use crate::io::{
    Advice, BLOCK_LEN, Buffer, DirEntry, File, FileInfo, Host, LockOutcome, Op, OpenMode, Reply,
    Role,
};
use crate::sync::unpoisoned;
use crate::units::FilePosition;

const BOOT_TIME: i64 = 1_700_000_000_000;

/// What to do to one operation.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    /// Fail with this error number. With `EIO`, some of it may have happened all the same.
    Fail(i32),
    /// Transfer only part of it.
    Shorten,
    /// Complete only after this long.
    Delay(Duration),
}

/// Decides the fate of each operation as it is submitted.
pub(crate) type FaultPlan = Box<dyn FnMut(&Op, &mut Rng) -> Option<Fault> + Send>;

pub(crate) struct Machine {
    pub rng: Rng,
    pub now: Duration,
    pub plan: Option<FaultPlan>,
    /// The chances that a read finds its bytes cached, and that a mapping fails.
    pub cache_hit_chance: f64,
    pub map_failure_chance: f64,
    pub failed_operations: u64,
    /// Writes to the journal that stopped inside their first block, which the journal takes for a failure.
    pub short_journal_writes: u64,
    pub failed_syncs: u64,
    pub operations: u64,
    /// The durable writes that callers have made on their own threads.
    pub callers_writes: u64,
    /// The writes to a journal file that were neither its header nor zeros.
    pub frames_written: u64,
    pub files_opened: u64,
    pub bytes_read: u64,
    pub most_descriptors: usize,
    pub most_mappings: usize,
    /// Blocks that no read gets through, by file and position.
    bad_blocks: Vec<(InodeId, u64)>,
    /// The first is the root directory.
    inodes: Vec<Inode>,
    /// Numbers the changes, so that a sync covers just those made before it was submitted.
    pub(super) changes: u64,
    descriptors: Arc<()>,
    mappings: Arc<()>,
    locks: BTreeMap<PathBuf, Weak<()>>,
    roles: Vec<(InodeId, Role, Weak<()>)>,
    trace: DefaultHasher,
}

pub(super) struct Handle {
    pub inode: InodeId,
    direct: bool,
    _counted: Arc<()>,
}

struct Mapped {
    bytes: Vec<u8>,
    _len: Arc<usize>,
    _counted: Arc<()>,
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn errno<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

fn inode_of(file: &File) -> InodeId {
    file.handle::<Handle>().expect("a simulated file").inode
}

impl Fault {
    /// One that a real kernel could give for `op`.
    pub fn random(op: &Op, rng: &mut Rng) -> Option<Self> {
        let errors: &[i32] = match op {
            Op::Read { .. } | Op::Write { .. } if rng.bool() => return Some(Self::Shorten),
            Op::Open { mode: OpenMode::Create { .. }, .. } => &[EIO, ENOSPC, EMFILE],
            Op::Open { .. } | Op::List { .. } | Op::Lock { .. } => &[EIO, EMFILE],
            Op::Write { .. } | Op::Allocate { .. } | Op::Rename { .. } | Op::MakeDir { .. } => {
                &[EIO, ENOSPC]
            }
            Op::SyncData { .. } => &[EIO, ENOSPC],
            _ => &[EIO],
        };
        rng.choice(errors).map(|&code| Self::Fail(code))
    }
}

impl Machine {
    /// It sums up every operation so far, and its time and outcome.
    pub fn trace(&self) -> u64 {
        self.trace.finish()
    }

    pub fn wall_clock(&self) -> i64 {
        BOOT_TIME + self.now.as_millis() as i64
    }

    pub fn descriptors(&self) -> usize {
        Arc::strong_count(&self.descriptors) - 1
    }

    /// Whatever was not synced is dropped, kept or torn by sector, each change by itself.
    pub fn cut_power(&mut self) {
        for inode in &mut self.inodes {
            match inode {
                Inode::File(file) => file.bytes.cut_power(&mut self.rng),
                Inode::Dir(dir) => dir.cut_power(&mut self.rng),
            }
        }
    }

    fn dir(&mut self, id: InodeId) -> io::Result<&mut Journal<Entries, DirChange>> {
        if let Inode::Dir(dir) = &mut self.inodes[id] { Ok(dir) } else { errno(ENOTDIR) }
    }

    fn file(&mut self, id: InodeId) -> io::Result<&mut SimFile> {
        if let Inode::File(file) = &mut self.inodes[id] { Ok(file) } else { errno(EISDIR) }
    }

    fn resolve(&mut self, path: &Path) -> io::Result<InodeId> {
        let mut names = path.to_str().expect("a simulated path is text").split('/');
        names.try_fold(0, |dir, name| match name {
            "" | "." => Ok(dir),
            _ => self.dir(dir)?.cached.get(name).copied().map_or_else(|| errno(ENOENT), Ok),
        })
    }

    fn is_locked(&self, path: &Path) -> bool {
        self.locks.get(path).is_some_and(|lock| lock.strong_count() > 0)
    }

    fn name(path: &Path) -> String {
        path.file_name().expect("not the root").to_string_lossy().into_owned()
    }

    fn change_parent(&mut self, path: &Path, change: DirChange) -> io::Result<()> {
        let (parent, number) = (self.resolve(path.parent().expect("not the root"))?, self.changes);
        self.changes += 1;
        self.dir(parent).map(|dir| dir.change(number, change))
    }

    fn change_file(&mut self, id: InodeId, change: FileChange) -> io::Result<()> {
        let (number, now) = (self.changes, self.wall_clock());
        self.changes += 1;
        let file = self.file(id)?;
        if let FileChange::SetLen(len) = change {
            let mut mapped = file.mappings.iter().filter_map(Weak::upgrade);
            assert!(mapped.all(|mapped| *mapped <= len), "a mapped file was shrunk");
        }
        file.written_len = match &change {
            FileChange::SetLen(len) => file.written_len.min(*len),
            FileChange::Write { bytes, .. } if bytes.is_empty() => file.written_len,
            FileChange::Write { position, bytes } => file.written_len.max(position + bytes.len()),
        };
        file.bytes.change(number, change);
        file.modified = now;
        Ok(())
    }

    fn create(&mut self, path: &Path, inode: Inode) -> io::Result<InodeId> {
        if self.resolve(path).is_ok() {
            return errno(EEXIST);
        }
        let id = self.inodes.len();
        self.change_parent(path, DirChange { unlink: None, link: Some((Self::name(path), id)) })?;
        self.inodes.push(inode);
        Ok(id)
    }

    fn create_file(&mut self, path: &Path) -> io::Result<InodeId> {
        let file = SimFile {
            bytes: Journal::new(),
            modified: self.wall_clock(),
            written_len: 0,
            mappings: Vec::new(),
        };
        self.create(path, Inode::File(file))
    }

    pub fn list(&mut self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let id = self.resolve(path)?;
        let entries = self.dir(id)?.cached.clone().into_iter();
        Ok(entries
            .map(|(name, id)| DirEntry { name, is_dir: matches!(self.inodes[id], Inode::Dir(_)) })
            .collect())
    }

    /// A file's bytes, for a test to look at.
    pub fn contents(&mut self, path: &Path) -> Option<Vec<u8>> {
        let id = self.resolve(path).ok()?;
        Some(self.file(id).ok()?.bytes.cached.clone())
    }

    /// Creates or replaces a file, or removes a file or a whole directory, from outside and durably.
    pub fn tamper(&mut self, path: &Path, contents: Option<Vec<u8>>) {
        let id = self.resolve(path).or_else(|_| self.create_file(path)).unwrap();
        let parent = self.resolve(path.parent().unwrap()).unwrap();
        match contents {
            Some(bytes) => {
                self.change_file(id, FileChange::SetLen(0)).unwrap();
                self.change_file(id, FileChange::Write { position: 0, bytes }).unwrap();
                self.file(id).unwrap().bytes.sync_before(u64::MAX);
            }
            None => self
                .change_parent(path, DirChange { unlink: Some(Self::name(path)), link: None })
                .unwrap(),
        }
        self.dir(parent).unwrap().sync_before(u64::MAX);
    }

    /// Makes the block that holds `position` unreadable for good.
    pub fn spoil_block(&mut self, path: &Path, position: u64) {
        let id = self.resolve(path).unwrap();
        self.bad_blocks.push((id, position - position % BLOCK_LEN as u64));
    }

    fn open(&mut self, path: &Path, mode: OpenMode) -> io::Result<File> {
        let inode = match mode {
            OpenMode::Create { .. } => self.create_file(path)?,
            _ => self.resolve(path)?,
        };
        let direct = matches!(
            mode,
            OpenMode::Create { direct: true }
                | OpenMode::Write { direct: true }
                | OpenMode::ReadDirect
        );
        let handle = Handle { inode, direct, _counted: Arc::clone(&self.descriptors) };
        self.files_opened += 1;
        self.most_descriptors = self.most_descriptors.max(self.descriptors());
        Ok(File::new(handle, path))
    }

    fn read(
        &mut self,
        file: &File,
        position: u64,
        len: usize,
        buffer: &mut Vec<u8>,
    ) -> io::Result<usize> {
        let touches = |&(id, start): &(InodeId, u64)| {
            id == inode_of(file)
                && start < position + len as u64
                && position < start + BLOCK_LEN as u64
        };
        let &Handle { inode, direct, .. } = file.handle()?;
        if self.bad_blocks.iter().any(touches) {
            return errno(if direct { libc::ENODATA } else { EIO });
        }
        let stored = self.file(inode)?;
        // Bypassing the cache takes a copy, so it is left for the files that cannot be evicted.
        let uncached = (direct && stored.is_mapped()).then(|| stored.uncached());
        let bytes = uncached.as_ref().unwrap_or(&stored.bytes.cached);
        let bytes = bytes.get(position as usize..).unwrap_or_default();
        let count = len.min(bytes.len());
        buffer.extend_from_slice(&bytes[..count]);
        self.bytes_read += count as u64;
        Ok(count)
    }

    fn write(
        &mut self,
        file: &File,
        position: usize,
        bytes: &[u8],
        fault: Option<Fault>,
    ) -> io::Result<usize> {
        let &Handle { inode, direct, .. } = file.handle()?;
        let unit = if direct { BLOCK_LEN } else { 1 };
        let placement = [position, bytes.len(), bytes.as_ptr().addr()];
        assert!(placement.iter().all(|n| n % unit == 0), "a direct write is misaligned");
        let len = match fault {
            Some(Fault::Fail(_)) => {
                for sector in FileChange::sectors(position, bytes) {
                    if self.rng.u8(..4) > 0 {
                        self.change_file(inode, sector)?;
                    }
                }
                return Ok(0);
            }
            // A direct write stops on one of the device's sectors, which may be inside a block.
            Some(Fault::Shorten) if direct => {
                self.rng.usize(BLOCK_LEN..=bytes.len()) / SECTOR * SECTOR
            }
            Some(Fault::Shorten) => self.rng.usize(1..=bytes.len()),
            _ => bytes.len(),
        };
        self.change_file(inode, FileChange::Write { position, bytes: bytes[..len].to_vec() })?;
        Ok(len)
    }

    /// Carries out `op`, which was submitted when there had been `submitted_at` changes.
    pub(super) fn execute(
        &mut self,
        op: &mut Op,
        submitted_at: u64,
        fault: Option<Fault>,
    ) -> io::Result<Reply> {
        self.operations += 1;
        let result = match fault {
            Some(Fault::Fail(code)) => {
                self.fail(op, submitted_at, code);
                errno(code)
            }
            _ => self.succeed(op, submitted_at, fault),
        };
        let count = if let Ok(Reply::Count(count)) = result { count } else { 0 };
        (self.now, std::mem::discriminant(op), op.describe().1.as_os_str(), count, result.is_ok())
            .hash(&mut self.trace);
        result
    }

    fn fail(&mut self, op: &mut Op, submitted_at: u64, code: i32) {
        self.failed_operations += 1;
        match op {
            Op::SyncData { file } => {
                self.failed_syncs += 1;
                if let Inode::File(file) = &mut self.inodes[inode_of(file)] {
                    file.fail_sync_before(submitted_at, &mut self.rng);
                }
            }
            // Even for lack of space, it may have been its sync that failed.
            Op::Write { file, durable: true, .. } => {
                let inode = inode_of(file);
                self.failed_syncs += u64::from(code == EIO);
                drop(self.succeed(op, submitted_at, Some(Fault::Fail(code))));
                if let Inode::File(file) = &mut self.inodes[inode] {
                    file.fail_sync_before(u64::MAX, &mut self.rng);
                }
            }
            Op::SyncDir { .. } | Op::Read { .. } => {}
            _ if code == EIO && self.rng.bool() => {
                drop(self.succeed(op, submitted_at, Some(Fault::Fail(code))))
            }
            _ => {}
        }
    }

    fn succeed(
        &mut self,
        op: &mut Op,
        submitted_at: u64,
        fault: Option<Fault>,
    ) -> io::Result<Reply> {
        match op {
            Op::Open { path, mode } => return self.open(path, *mode).map(Reply::File),
            Op::Read { file, position, len, buffer } => {
                let unit = if file.handle::<Handle>()?.direct { BLOCK_LEN } else { 1 };
                let placement = [*position as usize, *len, buffer.as_ptr_range().end.addr()];
                assert!(placement.iter().all(|n| n % unit == 0), "a direct read is misaligned");
                let len = match fault {
                    Some(Fault::Shorten) => self.rng.usize(1..=*len).next_multiple_of(unit),
                    _ => *len,
                };
                return self.read(file, *position, len, buffer).map(Reply::Count);
            }
            Op::Write { file, position, buffer, range, durable } => {
                let end = *position as usize + range.len();
                let overwrites = self.file(inode_of(file))?.is_overwritten_by(end);
                assert!(overwrites || !*durable, "a durable write changes the file's metadata");
                let is_journal = file.path().extension().is_some_and(|it| it == "journal");
                let has_bytes =
                    || buffer[range.clone()].iter().take(BLOCK_LEN).any(|&byte| byte != 0);
                self.frames_written += u64::from(is_journal && *position > 0 && has_bytes());
                let count = self.write(file, *position as usize, &buffer[range.clone()], fault)?;
                self.short_journal_writes +=
                    u64::from(is_journal && count < range.len().min(BLOCK_LEN));
                if *durable && count > 0 {
                    self.file(inode_of(file))?.bytes.make_last_change_durable();
                }
                return Ok(Reply::Count(count));
            }
            Op::CountHole { file, position } => {
                let rest = self
                    .file(inode_of(file))?
                    .bytes
                    .cached
                    .get(*position as usize..)
                    .unwrap_or_default();
                let zeros = rest.iter().position(|&byte| byte != 0).unwrap_or(usize::MAX);
                return Ok(Reply::Count(zeros - zeros % SECTOR));
            }
            Op::IsMapped { file } => {
                return Ok(Reply::Flag(self.file(inode_of(file))?.is_mapped()));
            }
            Op::Stat { path } => {
                let id = self.resolve(path)?;
                let info =
                    self.file(id).map_or((0, 0), |file| (file.bytes.cached.len(), file.modified));
                return Ok(Reply::Info(FileInfo { len: info.0 as u64, modified: info.1 }));
            }
            Op::List { path } => return self.list(path).map(Reply::Entries),
            Op::Lock { path } if self.is_locked(path) => {
                return Ok(Reply::Lock(LockOutcome::Busy));
            }
            Op::Lock { path } => {
                let held = Arc::new(());
                self.locks.insert(path.clone(), Arc::downgrade(&held));
                return Ok(Reply::Lock(LockOutcome::Held(File::new(held, path))));
            }
            Op::TakeRole { path, role } => {
                let (held, inode) = (Arc::new(()), self.resolve(path)?);
                self.roles.push((inode, *role, Arc::downgrade(&held)));
                return Ok(Reply::File(File::new(held, path)));
            }
            Op::IsRoleTaken { path, .. } if path.ends_with(LOCK_FILE) => {
                return Ok(Reply::Flag(self.is_locked(path)));
            }
            Op::IsRoleTaken { path, role } => {
                let wanted = (self.resolve(path)?, *role);
                self.roles.retain(|(.., held)| held.strong_count() > 0);
                return Ok(Reply::Flag(self.roles.iter().any(|it| (it.0, it.1) == wanted)));
            }
            Op::Publish { file, position, bytes } => {
                self.write(file, *position as usize, bytes, fault)?;
            }
            // Whoever cannot listen polls.
            Op::Listen { .. } | Op::AwaitChange { .. } | Op::StopListening { .. } => {
                return errno(libc::ENOSYS);
            }
            Op::SyncData { file } => self.file(inode_of(file))?.bytes.sync_before(submitted_at),
            Op::SyncDir { dir } => self.dir(inode_of(dir))?.sync_before(submitted_at),
            Op::Allocate { file, range } => {
                let grow = FileChange::Write { position: range.end as usize, bytes: Vec::new() };
                self.change_file(inode_of(file), grow)?;
            }
            Op::Truncate { file, len } => {
                self.change_file(inode_of(file), FileChange::SetLen(*len as usize))?
            }
            Op::Advise { file, advice: Advice::Evict } => self.file(inode_of(file))?.evict(),
            Op::Rename { from, to } => {
                assert_eq!(
                    from.parent(),
                    to.parent(),
                    "only a rename within a directory is atomic here"
                );
                let link = Some((Self::name(to), self.resolve(from)?));
                self.change_parent(from, DirChange { unlink: Some(Self::name(from)), link })?;
            }
            Op::Unlink { path } => {
                self.resolve(path)?;
                self.change_parent(path, DirChange { unlink: Some(Self::name(path)), link: None })?;
            }
            Op::RemoveTree { path } => {
                for entry in self.list(path)? {
                    let change = DirChange { unlink: Some(entry.name.clone()), link: None };
                    self.change_parent(&path.join(entry.name), change)?;
                }
                self.change_parent(path, DirChange { unlink: Some(Self::name(path)), link: None })?;
            }
            Op::SetModified { file, modified } => self.file(inode_of(file))?.modified = *modified,
            Op::MakeDir { path } => drop(self.create(path, Inode::Dir(Journal::new()))?),
            Op::Advise {
                advice: Advice::Prefetch(_) | Advice::WriteBack(_) | Advice::Uncache(_),
                ..
            }
            | Op::Hold { .. }
            | Op::Watch { .. }
            | Op::ShareAccess { .. } => {}
        }
        Ok(Reply::Done)
    }
}

/// The lock is for the sake of `Host: Sync`. A simulation has one thread.
pub(crate) struct SimHost(Mutex<Machine>);

impl SimHost {
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Machine {
            rng: Rng::with_seed(seed),
            now: Duration::ZERO,
            plan: None,
            cache_hit_chance: 0.5,
            map_failure_chance: 0.0,
            failed_operations: 0,
            short_journal_writes: 0,
            failed_syncs: 0,
            operations: 0,
            callers_writes: 0,
            frames_written: 0,
            files_opened: 0,
            bytes_read: 0,
            most_descriptors: 0,
            most_mappings: 0,
            bad_blocks: Vec::new(),
            inodes: vec![Inode::Dir(Journal::new())],
            changes: 0,
            descriptors: Arc::new(()),
            mappings: Arc::new(()),
            locks: BTreeMap::new(),
            roles: Vec::new(),
            trace: DefaultHasher::new(),
        })))
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        unpoisoned(self.0.lock())
    }
}

impl Host for SimHost {
    fn wall_clock(&self) -> i64 {
        self.machine().wall_clock()
    }

    fn now(&self) -> Duration {
        self.machine().now
    }

    fn random(&self) -> [u64; 2] {
        std::array::from_fn(|_| self.machine().rng.u64(..))
    }

    fn read_cached(&self, file: &File, position: FilePosition, len: usize, buffer: &mut Vec<u8>) {
        let machine = &mut *self.machine();
        let is_hit = machine.rng.f64() < machine.cache_hit_chance;
        let len = if is_hit { len } else { machine.rng.usize(..len) / BLOCK_LEN * BLOCK_LEN };
        // A failure is a miss.
        let _ = machine.read(file, position.get(), len, buffer);
    }

    /// Other threads get a few turns around each system call.
    fn write_durably<'a>(
        &'a self,
        file: &'a File,
        position: FilePosition,
        bytes: &'a [u8],
        is_one_write: bool,
    ) -> LocalBoxFuture<'a, io::Result<usize>> {
        let give_turns = async || {
            let turns = self.machine().rng.u8(..6);
            for _ in 0..turns {
                futures_lite::future::yield_now().await;
            }
        };
        Box::pin(async move {
            let mut buffer = Buffer::aligned(bytes.len())?;
            buffer[..bytes.len()].copy_from_slice(bytes);
            let call = async |mut op: Op| {
                give_turns().await;
                let machine = &mut *self.machine();
                let fault = machine.plan.as_mut().and_then(|plan| plan(&op, &mut machine.rng));
                machine.execute(&mut op, machine.changes, fault)
            };
            let (position, range, durable) = (position.get(), 0..bytes.len(), is_one_write);
            self.machine().callers_writes += 1;
            let reply =
                call(Op::Write { file: file.clone(), position, buffer, range, durable }).await?;
            if !is_one_write {
                call(Op::SyncData { file: file.clone() }).await?;
            }
            give_turns().await;
            Ok(if let Reply::Count(count) = reply { count } else { 0 })
        })
    }

    fn map(&self, file: &File, range: Range<FilePosition>) -> io::Result<Bytes> {
        let (machine, start, len) = (&mut *self.machine(), range.start.index(), range.end.index());
        if machine.rng.f64() < machine.map_failure_chance {
            return errno(ENOMEM);
        }
        let _counted = Arc::clone(&machine.mappings);
        machine.most_mappings = machine.most_mappings.max(Arc::strong_count(&_counted) - 1);
        let (file, _len) = (machine.file(inode_of(file))?, Arc::new(len));
        file.mappings.push(Arc::downgrade(&_len));
        let bytes =
            file.bytes.cached.get(start..len).expect("a mapping reaches past its file").to_vec();
        Ok(Bytes::from_owner(Mapped { bytes, _len, _counted }))
    }
}
