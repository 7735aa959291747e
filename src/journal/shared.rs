//! What a shard's journal, its members and their callers share.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use super::bulk_writes::BulkWrites;
use super::checkpoints::{CheckpointTurn, Checkpoints};
use super::durable_writes::DurableWrites;
use super::head::{FrameBuilder, Head};
use super::linger::Linger;
use super::pins::{FileUse, Pins};
use crate::error::Error;
use crate::format::journal::{
    FIRST_FRAME, FRAME_HEADER_LEN, LARGEST_ENTRY_HEADER, LARGEST_FILE, LARGEST_FRAME,
};
use crate::io::{BLOCK_LEN, Host};
use crate::sync::{self, unpoisoned};
use crate::units::FilePosition;

/// A program that makes fewer small commits than this, such as a one-line `produce`, gets no journal.
const INVITATIONS_TO_START: u32 = 4;

/// A partition, or an atomic append to several, as the journal sees it. Any thread may make these calls.
pub(crate) trait Member: Any + Send + Sync {
    /// Pushes as many queued batches as it can. If it pushes any, `settle` follows.
    fn contribute(self: Arc<Self>, frame: &mut FrameBuilder<'_>, now: Duration);

    /// Tells the member of the frame's fate. It wakes the senders, which runs foreign code.
    fn settle(self: Arc<Self>, outcome: Result<Committed<'_>, &Error>);

    /// Asks for the member's entries to be synced in its segment. False if it has none.
    fn request_checkpoint(&self, turn: CheckpointTurn) -> bool;

    /// Tells the member that there is no file to write to, and none to wait for.
    fn evict(&self, cause: &Error);
}

/// A frame that is durable.
#[derive(Clone, Copy)]
pub(crate) struct Committed<'a> {
    pub file: &'a Arc<FileUse>,
    /// When the commit began, and when its frame was ready to write.
    pub began: Duration,
    pub framed: Duration,
    pub now: Duration,
    /// How long the write took. Only the first member is told, so that the write is counted once.
    pub took: Option<Duration>,
}

/// The sizes that follow from `journal.bytes`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(super) largest_file: u64,
    pub(super) largest_frame: usize,
    /// The most bytes of batches that are sure to fit in an empty frame.
    pub largest_entry: usize,
}

impl Limits {
    pub(super) const FILES: usize = 4;
    pub const JOURNAL_BYTES: RangeInclusive<u64> = 64 << 10..=Self::FILES as u64 * LARGEST_FILE;

    /// `None` for a journal of no bytes, which is none.
    pub fn new(journal_bytes: u64) -> Option<Self> {
        let largest_file = FilePosition(journal_bytes / Self::FILES as u64).round_down(BLOCK_LEN);
        let room = largest_file.get().checked_sub(FIRST_FRAME.get())?;
        let largest_frame = LARGEST_FRAME.min(room as usize);
        Some(Self {
            largest_file: largest_file.get(),
            largest_frame,
            largest_entry: largest_frame / 2,
        })
    }

    /// A file with less room than this is full.
    pub(super) fn least_room(&self) -> usize {
        FRAME_HEADER_LEN + LARGEST_ENTRY_HEADER + self.largest_entry
    }
}

pub(crate) struct Journal {
    pub(super) host: Arc<dyn Host>,
    pub limits: Limits,
    /// Whether the files are written directly.
    pub(super) direct: bool,
    pub(super) bulk_writes: Arc<BulkWrites>,
    members: AtomicUsize,
    /// Held while the members of a frame are told of it.
    pub(super) settling: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The members that have batches queued.
    pub ready: VecDeque<Arc<dyn Member>>,
    /// The appends that have been admitted since the last commit began.
    pub admitted: u64,
    pub linger: Linger,
    pub durable_writes: DurableWrites,
    /// A commit takes the head for as long as it runs.
    pub head: Option<Head>,
    pub is_committing: bool,
    pub next: Option<Head>,
    /// The salt of the last file to fill, and where its frames ended.
    pub last_filled: (u64, FilePosition),
    /// Whether `next` is to be prepared.
    pub needs_file: bool,
    pub invitations: u32,
    pub checkpoints: Checkpoints,
    /// Whether a blocking caller has come since the shard last looked.
    pub has_blocking_callers: bool,
    /// Whether the shard will look again soon by itself, in case such a caller is held up.
    pub has_backstop: bool,
    /// A commit has been left unfinished.
    pub is_poisoned: bool,
    pub is_closed: bool,
    pub committer: Option<Waker>,
    pub file_keeper: Option<Waker>,
}

impl State {
    pub fn has_file(&self) -> bool {
        self.head.is_some() || self.is_committing || self.next.is_some()
    }

    /// Both tasks run on the shard, so waking them runs no foreign code and can be done under the lock.
    pub fn wake_committer(&self) {
        self.committer.iter().for_each(Waker::wake_by_ref);
    }

    pub fn wake_file_keeper(&self) {
        self.file_keeper.iter().for_each(Waker::wake_by_ref);
    }

    pub fn ask_for_file(&mut self) {
        if !std::mem::replace(&mut self.needs_file, true) {
            self.wake_file_keeper();
        }
    }
}

impl Journal {
    /// The file in use, and the next.
    pub const DESCRIPTORS: usize = 2;

    pub fn new(
        host: &Arc<dyn Host>,
        limits: Limits,
        direct: bool,
        bulk_writes: &Arc<BulkWrites>,
    ) -> Arc<Self> {
        let bulk_writes = Arc::clone(bulk_writes);
        let (host, (members, settling, state)) = (Arc::clone(host), Default::default());
        Arc::new(Self { host, limits, direct, bulk_writes, members, settling, state })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    /// Whether a partition that joined now would be served.
    pub fn is_ready(&self) -> bool {
        let state = self.state();
        !state.is_closed && (state.has_file() || state.checkpoints.is_short_of_files)
    }

    /// Like `is_ready`, for a partition that has made a small commit by itself. A few such calls start
    /// the journal, in the background.
    pub fn invite(&self) -> bool {
        self.bulk_writes.expect_commits(self.host.now());
        let is_ready = self.is_ready();
        if !is_ready {
            let mut state = self.state();
            state.invitations = state.invitations.saturating_add(1);
            if state.invitations >= INVITATIONS_TO_START {
                state.ask_for_file();
            }
        }
        is_ready
    }

    /// Unless this gives false, the journal stays open until `leave` is called.
    pub fn join(&self) -> bool {
        let state = self.state();
        self.members.fetch_add((!state.is_closed).into(), Ordering::Relaxed);
        !state.is_closed
    }

    /// Runs `look` while no frame is acknowledged in some of its partitions and not yet in the rest.
    pub fn between_frames<T>(&self, look: impl FnOnce() -> T) -> T {
        let _settling = unpoisoned(self.settling.lock());
        look()
    }

    pub fn leave(&self) {
        if self.members.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.state().wake_file_keeper();
        }
    }

    pub fn members(&self) -> usize {
        self.members.load(Ordering::Relaxed)
    }

    /// Notes an append, and its partition unless that was ready already. If the sender `will_block`
    /// on the append, the sender may be left to make the commit.
    pub fn admitted(self: &Arc<Self>, newly_ready: Option<Arc<dyn Member>>, will_block: bool) {
        let mut state = self.state();
        if state.is_closed {
            return;
        }
        state.ready.extend(newly_ready);
        // Appends that one caller has joined count once, so that its next commit waits for no others.
        if will_block && sync::has_deferred(self) {
            return;
        }
        state.admitted += 1;
        state.has_blocking_callers |= will_block;
        // The end of a commit, or the shard's timer, sees to the append.
        if state.is_committing || state.linger.expects_more_than(state.admitted) {
            return;
        }
        if !(will_block && sync::defer(self) && state.has_backstop) {
            state.wake_committer();
        }
    }

    /// For a member whose batches have been waiting, so that the commit need wait for no others. Here
    /// and in `admitted`, a journal that has closed drops the member.
    pub fn make_ready(&self, member: Arc<dyn Member>) {
        let mut state = self.state();
        if state.is_closed {
            return;
        }
        state.ready.push_back(member);
        state.linger.cancel();
        state.wake_committer();
    }

    /// For a member that has just taken its first pin since its last checkpoint.
    pub fn schedule_checkpoint(&self, member: &Arc<dyn Member>, now: Duration) {
        let mut state = self.state();
        if state.checkpoints.schedule(member, now) {
            state.wake_file_keeper();
        }
    }

    /// For entries that are synced in their segment.
    pub fn release(&self, pins: Pins) {
        if pins.release() {
            self.state().wake_file_keeper();
        }
    }

    /// For entries that could not be synced in their segment. The journal goes on in other files.
    pub fn keep(&self, pins: &mut Pins) {
        pins.set_stuck();
        self.state().wake_file_keeper();
    }
}
