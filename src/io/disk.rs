//! File work as `async fn`s, for tasks on a shard's thread.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::{
    Advice, BLOCK_LEN, Buffer, DISPLACED, DirEntry, File, FileInfo, Host, LockOutcome, Op,
    OpenMode, Overlay, Patch, Pending, Reactor, Reply, Role, SyncObserver, Timer,
};
use crate::error::Result;
use crate::sync::Semaphore;
use crate::units::FilePosition;

const READ_RETRIES: u32 = 3;
const LARGEST_FIRST_READ: u64 = 2 * 1024 * 1024;

/// Turns "no such file" into `None`.
pub(crate) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_io(ErrorKind::NotFound) => Ok(None),
        other => other.map(Some),
    }
}

/// Runs an operation and unwraps the one kind of reply that it has.
macro_rules! reply {
    ($disk:expr, $op:expr, $kind:path) => {
        match $disk.submit($op).await.1? {
            $kind(value) => Ok(value),
            _ => unreachable!("a driver gave the wrong kind of reply"),
        }
    };
}

#[derive(Clone)]
pub(crate) struct Disk {
    reactor: Rc<Reactor>,
    /// One unit for each descriptor that a call here opens and closes again.
    brief_descriptors: Arc<Semaphore>,
    salvages: bool,
    sees_overlay: bool,
    observer: Option<Arc<dyn SyncObserver>>,
}

impl Disk {
    /// How many of a shard's calls may hold a descriptor of their own at once.
    pub const BRIEF_DESCRIPTORS: usize = 8;

    pub fn new(reactor: Rc<Reactor>) -> Self {
        Self {
            reactor,
            brief_descriptors: Semaphore::new(Self::BRIEF_DESCRIPTORS),
            salvages: false,
            sees_overlay: true,
            observer: None,
        }
    }

    /// The same disk, except that a block which cannot be read is read as zeros. It is for finding
    /// and keeping damage, never for copying what is believed to be intact.
    pub fn salvaging(&self) -> Self {
        Self { salvages: true, ..self.clone() }
    }

    pub fn strict(&self) -> Self {
        Self { salvages: false, ..self.clone() }
    }

    /// The same disk, with every sync made through the new handle reported to `observer`.
    pub fn observed_by(&self, observer: Arc<dyn SyncObserver>) -> Self {
        Self { observer: Some(observer), ..self.clone() }
    }

    /// The same disk with no observer, for a new file that is thrown away if its sync fails.
    pub fn for_scratch_file(&self) -> Self {
        Self { observer: None, ..self.clone() }
    }

    /// Has every handle on this shard's disk read files as `overlay` patches them.
    pub fn set_overlay(&self, overlay: &Arc<Overlay>) {
        self.reactor.overlay.replace(Some(Arc::clone(overlay)));
    }

    pub fn without_overlay(&self) -> Self {
        Self { sees_overlay: false, ..self.clone() }
    }

    /// It is taken before the file is looked at, since a patch goes only once the file has its bytes.
    fn patch_for(&self, path: &Path) -> Option<Arc<Patch>> {
        self.reactor.overlay.borrow().as_ref().filter(|_| self.sees_overlay)?.get(path)
    }

    pub fn host(&self) -> &dyn Host {
        &*self.reactor.host
    }

    pub fn timer(&self) -> Timer {
        Timer::new(&self.reactor)
    }

    pub async fn sleep(&self, duration: Duration) {
        let (deadline, mut timer) = (self.host().now().saturating_add(duration), self.timer());
        poll_fn(|cx| {
            if self.host().now() >= deadline {
                return Poll::Ready(());
            }
            timer.wake_by(deadline, cx);
            Poll::Pending
        })
        .await
    }

    fn submit(&self, op: Op) -> Pending {
        self.reactor.submit(op, self.observer.as_ref())
    }

    async fn run(&self, op: Op) -> Result<()> {
        self.submit(op).await.1.map(drop)
    }

    pub async fn open(&self, path: &Path, mode: OpenMode) -> Result<File> {
        let opened: Result<File> = reply!(self, Op::Open { path: path.into(), mode }, Reply::File);
        let mut file = opened?;
        file.reads_whole_blocks = mode == OpenMode::ReadDirect;
        Ok(file)
    }

    /// Opens a file for the length of `work`, which must not call `with_file` again, directly or through
    /// `sync_dir` and the like. A shard has only a few such descriptors, so nested calls can deadlock.
    pub async fn with_file<T>(
        &self,
        path: &Path,
        mode: OpenMode,
        work: impl AsyncFnOnce(File) -> Result<T>,
    ) -> Result<T> {
        let _descriptor = self.brief_descriptors.acquire(1).await;
        work(self.open(path, mode).await?).await
    }

    /// Appends the bytes of `range` to `buffer`: fewer only if the file ends first.
    pub async fn read(
        &self,
        file: &File,
        range: Range<FilePosition>,
        buffer: Vec<u8>,
    ) -> Result<Vec<u8>> {
        self.read_noting_bad_blocks(file, range, buffer, &mut None).await
    }

    /// Like `read`. If salvaging takes any block for zeros, sets `bad_end` to where the last one ends.
    pub async fn read_noting_bad_blocks(
        &self,
        file: &File,
        range: Range<FilePosition>,
        buffer: Vec<u8>,
        bad_end: &mut Option<FilePosition>,
    ) -> Result<Vec<u8>> {
        let (patch, start) = (self.patch_for(file.path()), buffer.len());
        let mut buffer = match self.salvages {
            true => self.salvage(file, range.clone(), buffer, bad_end).await?,
            false => self.read_strictly(file, range.clone(), buffer).await?,
        };
        if let Some(patch) = patch.filter(|_| !range.is_empty()) {
            patch.apply(range, &mut buffer, start);
        }
        Ok(buffer)
    }

    async fn salvage(
        &self,
        file: &File,
        range: Range<FilePosition>,
        mut buffer: Vec<u8>,
        bad_end: &mut Option<FilePosition>,
    ) -> Result<Vec<u8>> {
        let (mut position, mut step, mut failures) = (range.start, u64::MAX, 0);
        let mut end = range.end;
        while position < end {
            let piece = position..end.min(position.round_down(BLOCK_LEN).saturating_add(step));
            let len = (piece.end - piece.start) as usize;
            match self.read_strictly(file, piece.clone(), Vec::new()).await {
                Ok(bytes) if bytes.len() < len => return Ok([buffer, bytes].concat()),
                Ok(bytes) => buffer.extend(bytes),
                Err(error) if !error.is_bad_sector() => return Err(error),
                Err(_) if failures < READ_RETRIES => {
                    (step, failures) = (BLOCK_LEN as u64, failures + 1);
                    end = end.min(self.stat(file.path()).await?.end());
                    continue;
                }
                Err(_) => {
                    buffer.resize(buffer.len() + len, 0);
                    *bad_end = Some(piece.end);
                }
            }
            (position, failures) = (piece.end, 0);
        }
        Ok(buffer)
    }

    async fn read_strictly(
        &self,
        file: &File,
        range: Range<FilePosition>,
        mut buffer: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let mut position = range.start;
        while position < range.end {
            // Memory is reserved only as the file proves to be that long.
            let len =
                (range.end - position).min(LARGEST_FIRST_READ.max(buffer.len() as u64)) as usize;
            let before = buffer.len();
            buffer = match file.reads_whole_blocks {
                true => self.read_blocks(file, position, len, buffer).await?,
                false => self.read_some(file, position, len, buffer).await?,
            };
            let count = (buffer.len() - before) as u64;
            position = if count == 0 { range.end } else { position + count };
        }
        Ok(buffer)
    }

    async fn read_some(
        &self,
        file: &File,
        position: FilePosition,
        len: usize,
        buffer: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let read = Op::Read { file: file.clone(), position: position.get(), len, buffer };
        let (op, reply) = self.submit(read).await;
        let Op::Read { buffer, .. } = op else {
            unreachable!("a driver gave back another operation")
        };
        reply.map(|_| buffer)
    }

    /// Like `read_some`, through memory that is aligned as the file is.
    async fn read_blocks(
        &self,
        file: &File,
        position: FilePosition,
        len: usize,
        mut buffer: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let start = position.round_down(BLOCK_LEN);
        let skipped = (position - start) as usize;
        let blocks_len = (skipped + len).next_multiple_of(BLOCK_LEN);
        let mut blocks = Vec::<u8>::with_capacity(blocks_len + BLOCK_LEN);
        let padding = blocks.as_ptr().addr().wrapping_neg() % BLOCK_LEN;
        blocks.resize(padding, 0);
        let blocks = self.read_some(file, start, blocks_len, blocks).await?;
        let read = blocks.get(padding + skipped..).unwrap_or_default();
        buffer.extend_from_slice(&read[..len.min(read.len())]);
        Ok(buffer)
    }

    pub async fn count_hole(&self, file: &File, position: FilePosition) -> Result<usize> {
        let most = self.patch_for(file.path()).map_or(usize::MAX, |it| it.untouched_from(position));
        let count = Op::CountHole { file: file.clone(), position: position.get() };
        reply!(self, count, Reply::Count).map(|count| count.min(most))
    }

    /// Up to `max_len` bytes from the start of a small file, or `None` if there is no such file.
    pub async fn read_file(&self, path: &Path, max_len: usize) -> Result<Option<Vec<u8>>> {
        let read = async |file| {
            self.read(&file, FilePosition::ZERO..FilePosition(max_len as u64), Vec::new()).await
        };
        if_found(self.with_file(path, OpenMode::Read, read).await)
    }

    /// Starts writing `buffer[..len]`. `alignment` is what the file needs of positions and sizes.
    pub fn write(
        &self,
        file: &File,
        position: FilePosition,
        buffer: Buffer,
        len: usize,
        alignment: usize,
        durable: bool,
    ) -> WriteAll {
        let (file, position) = (file.clone(), position.get());
        let pending = self.submit(Op::Write { file, position, buffer, range: 0..len, durable });
        WriteAll { disk: self.clone(), pending, alignment }
    }

    pub async fn write_bytes(
        &self,
        file: &File,
        position: FilePosition,
        bytes: Vec<u8>,
    ) -> Result<()> {
        let len = bytes.len();
        if len > 0 {
            self.write(file, position, bytes.into(), len, 1, false).await?;
        }
        Ok(())
    }

    pub fn start_sync(&self, file: &File) -> Pending {
        self.submit(Op::SyncData { file: file.clone() })
    }

    pub async fn sync(&self, file: &File) -> Result<()> {
        self.start_sync(file).await.1.map(drop)
    }

    pub async fn sync_dir(&self, path: &Path) -> Result<()> {
        self.with_file(path, OpenMode::Directory, async |dir| self.run(Op::SyncDir { dir }).await)
            .await
    }

    /// Starts reserving space for `range`.
    pub fn allocate(&self, file: &File, range: Range<FilePosition>) -> Pending {
        self.submit(Op::Allocate { file: file.clone(), range: range.start.get()..range.end.get() })
    }

    pub async fn truncate(&self, file: &File, end: FilePosition) -> Result<()> {
        self.run(Op::Truncate { file: file.clone(), len: end.get() }).await
    }

    pub async fn set_modified(&self, file: &File, modified: i64) -> Result<()> {
        self.run(Op::SetModified { file: file.clone(), modified }).await
    }

    pub async fn share_access(&self, file: &File, model: &Path) -> Result<()> {
        self.run(Op::ShareAccess { file: file.clone(), model: model.into() }).await
    }

    pub async fn advise(&self, file: &File, advice: Advice) -> Result<()> {
        self.run(Op::Advise { file: file.clone(), advice }).await
    }

    pub async fn is_mapped(&self, file: &File) -> Result<bool> {
        reply!(self, Op::IsMapped { file: file.clone() }, Reply::Flag)
    }

    pub async fn stat(&self, path: &Path) -> Result<FileInfo> {
        let least = self.patch_for(path).map_or(0, |patch| patch.end().get());
        reply!(self, Op::Stat { path: path.into() }, Reply::Info)
            .map(|info| FileInfo { len: info.len.max(least), ..info })
    }

    pub async fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.run(Op::Rename { from: from.into(), to: to.into() }).await
    }

    /// Removes the file if there is one.
    pub async fn remove(&self, path: &Path) -> Result<()> {
        if_found(self.run(Op::Unlink { path: path.into() }).await).map(drop)
    }

    /// Removes the directory, and all in it, if there is one.
    pub async fn remove_tree(&self, path: &Path) -> Result<()> {
        let _descriptor = self.brief_descriptors.acquire(1).await;
        if_found(self.run(Op::RemoveTree { path: path.into() }).await).map(drop)
    }

    /// Creates the directory unless the name is taken.
    pub async fn make_dir(&self, path: &Path) -> Result<()> {
        match self.run(Op::MakeDir { path: path.into() }).await {
            Err(error) if error.is_io(ErrorKind::AlreadyExists) => Ok(()),
            other => other,
        }
    }

    /// Sorted by name, so that the file system's order decides nothing.
    pub async fn list(&self, path: &Path) -> Result<Vec<DirEntry>> {
        let _descriptor = self.brief_descriptors.acquire(1).await;
        let listed: Result<_> = reply!(self, Op::List { path: path.into() }, Reply::Entries);
        let mut entries = listed?;
        entries.sort_unstable();
        Ok(entries)
    }

    /// Makes `path` the file that its directory's writer appends to; see `Op::Watch`. It fails only
    /// if something is displaced, since any other failure says nothing of that.
    pub async fn watch(&self, path: &Path) -> Result<()> {
        match self.run(Op::Watch { path: path.into() }).await {
            Err(error) if error.is_io(DISPLACED) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn lock(&self, path: &Path) -> Result<LockOutcome> {
        reply!(self, Op::Lock { path: path.into() }, Reply::Lock)
    }

    pub async fn hold(&self, lock: File) -> Result<()> {
        self.run(Op::Hold { lock }).await
    }

    pub async fn take_role(&self, path: &Path, role: Role) -> Result<File> {
        reply!(self, Op::TakeRole { path: path.into(), role }, Reply::File)
    }

    /// False if there is no such file.
    pub async fn is_role_taken(&self, path: &Path, role: Role) -> Result<bool> {
        let _descriptor = self.brief_descriptors.acquire(1).await;
        let ask = async { reply!(self, Op::IsRoleTaken { path: path.into(), role }, Reply::Flag) };
        Ok(if_found(ask.await)?.unwrap_or(false))
    }

    pub async fn publish(&self, file: &File, position: FilePosition, bytes: Vec<u8>) -> Result<()> {
        self.run(Op::Publish { file: file.clone(), position: position.get(), bytes }).await
    }

    pub async fn listen(&self, path: &Path) -> Result<File> {
        reply!(self, Op::Listen { path: path.into() }, Reply::File)
    }

    /// It takes up one of the driver's workers meanwhile.
    pub async fn await_change(&self, listener: &File, timeout: Duration) -> Result<()> {
        self.run(Op::AwaitChange { listener: listener.clone(), timeout }).await
    }

    pub async fn stop_listening(&self, listener: &File) -> Result<()> {
        self.run(Op::StopListening { listener: listener.clone() }).await
    }
}

/// A write that carries on after a short transfer, and gives its buffer back.
pub(crate) struct WriteAll {
    disk: Disk,
    pending: Pending,
    alignment: usize,
}

impl Future for WriteAll {
    type Output = Result<Buffer>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let (op, reply) = ready!(Pin::new(&mut self.pending).poll(cx));
            let Reply::Count(count) = reply? else {
                unreachable!("a driver gave the wrong kind of reply")
            };
            let done = count - count % self.alignment;
            if done == 0 {
                let error = op.error(ErrorKind::WriteZero.into());
                if let Some(observer) = self.disk.observer.as_ref().filter(|_| op.is_sync()) {
                    observer.sync_failed(&error);
                }
                return Poll::Ready(Err(error));
            }
            let Op::Write { file, position, buffer, range, durable } = op else {
                unreachable!("a driver gave back another operation")
            };
            if done >= range.len() {
                return Poll::Ready(Ok(buffer));
            }
            let (position, range) = (position + done as u64, range.start + done..range.end);
            self.pending = self.disk.submit(Op::Write { file, position, buffer, range, durable });
        }
    }
}
