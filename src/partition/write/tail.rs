//! The end of a partition's log while its appends go through the journal.
//!
//! Whichever thread makes a commit takes batches from the queue, indexes them, and acknowledges them
//! here. The `Writer` does the file work that this asks for, on the shard.
//!
//! - in the segment <= acknowledged <= staged, and at most one frame lies between the last two.
//! - All that is not yet in the segment is in the write cache, where readers find it.
//! - The tail never rolls, so all its entries are for the segment that the durable mark is in.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::atomic_attempt::Attempt;
use super::lease;
use super::roll::{self, Lifetime};
use crate::error::{Error, Result};
use crate::format::batch::BatchHeader;
use crate::format::extent::Extent;
use crate::format::journal::{Destination, Entry};
use crate::journal::{CheckpointTurn, Committed, FrameBuilder, Journal, Member, Pins};
use crate::partition::counters::Milestones;
use crate::partition::log::Log;
use crate::partition::queue::{Backlog, Chunk, Generation};
use crate::partition::settings::LogSettings;
use crate::partition::store::LiveSegment;
use crate::sync::unpoisoned;
use crate::units::{FilePosition, Offset};

/// `Written` appends among synced ones share their commits. After this many commits of nothing else,
/// they are better off waiting for no sync.
const MOST_NEEDLESS_COMMITS: u32 = 8;
/// Larger pieces take less CPU time, but hold up the commit that follows them to the disk.
const LARGEST_WRITE_BEHIND: usize = 32 << 10;
/// Beyond this, appends wait for the segment.
const MOST_UNWRITTEN: u64 = 2 << 20;

pub(super) struct Tail {
    pub log: Arc<Log>,
    pub journal: Arc<Journal>,
    pub live: Arc<LiveSegment>,
    /// The name of the partition's directory.
    name: Box<str>,
    destination: Destination,
    settings: Arc<LogSettings>,
    lifetime: Lifetime,
    generation: Arc<Generation>,
    state: Mutex<State>,
}

pub(super) struct State {
    pub staged: Extent,
    /// When the first batch of the frame in flight was admitted.
    in_flight: Option<Duration>,
    /// The senders of that frame are being woken, so the `Writer` must not yet move the log's end.
    is_settling: bool,
    pub acknowledged: Extent,
    /// How far the segment has been given the acknowledged batches.
    pub written: FilePosition,
    /// Nothing is acknowledged that the segment may have no room for.
    pub reserved: FilePosition,
    /// The `Writer` reserves more once the batches have passed this.
    pub reserve_after: FilePosition,
    pub lease_renewed: Duration,
    pub last_activity: Duration,
    pub pins: Pins,
    pub checkpoint: Option<CheckpointTurn>,
    /// Batches are queued that wait for this.
    pub stall: Option<Stall>,
    /// No more batches are taken.
    pub is_ending: bool,
    /// The batches that are queued are for a pipeline.
    pub needs_pipeline: bool,
    /// Unacknowledged offsets below this may be in the journal.
    pub in_doubt_below: Offset,
    needless_commits: u32,
    /// The atomic appends that wait for the stall to end.
    pub stalled: Vec<Arc<Attempt>>,
    /// Whether the frame in flight has a part of an atomic append for this partition.
    has_atomic_part: bool,
    /// Whether the write cache holds such a part that the budget had no room for.
    is_overdrawn: bool,
    /// Kept for its memory.
    chunks: VecDeque<Chunk>,
    writer: Option<Waker>,
    pub wakes_writer_when_settled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stall {
    Lease,
    /// The segment must be reserved up to here.
    Space(FilePosition),
    Memory,
}

/// Why some batches cannot go into the frame.
pub(super) enum Refusal {
    Stall(Stall),
    /// They belong in the next segment.
    NeedsRoll,
    /// There is no memory for them, and writing behind would free none.
    NoMemory(Extent),
    Failed(Error),
}

impl State {
    pub fn is_settled(&self) -> bool {
        self.in_flight.is_none() && !self.is_settling
    }

    pub fn unwritten(&self) -> u64 {
        self.acknowledged.end.position - self.written
    }

    /// The `Writer` runs on the shard, so waking it runs no foreign code.
    fn wake_writer(&mut self) {
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    pub fn set_stall(&mut self, stall: Stall) {
        self.stall = Some(stall);
        self.wake_writer();
    }

    fn end(&mut self, needs_pipeline: bool) {
        self.is_ending = true;
        self.needs_pipeline |= needs_pipeline;
        self.wake_writer();
    }
}

impl Tail {
    /// `live` is durable in its segment as far as it is acknowledged, and has its write cache.
    pub fn new(
        log: &Arc<Log>,
        journal: &Arc<Journal>,
        (live, lifetime): (Arc<LiveSegment>, Lifetime),
        destination: Destination,
        now: Duration,
    ) -> Arc<Self> {
        let (extent, settings) = (live.acknowledged(), Arc::clone(&log.store.settings()));
        let reserved =
            if settings.preallocate { extent.end.position } else { FilePosition(u64::MAX) };
        let state = State {
            staged: extent,
            in_flight: None,
            is_settling: false,
            acknowledged: extent,
            written: extent.end.position,
            reserved,
            reserve_after: reserved,
            lease_renewed: now,
            last_activity: now,
            pins: Pins::default(),
            checkpoint: None,
            stall: None,
            is_ending: false,
            needs_pipeline: false,
            in_doubt_below: Offset::ZERO,
            needless_commits: 0,
            stalled: Vec::new(),
            has_atomic_part: false,
            is_overdrawn: false,
            chunks: VecDeque::new(),
            writer: None,
            wakes_writer_when_settled: false,
        };
        Arc::new(Self {
            log: Arc::clone(log),
            journal: Arc::clone(journal),
            live,
            name: log.name().into(),
            destination,
            settings,
            lifetime,
            generation: log.queue.generation(),
            state: Mutex::new(state),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    /// For the `Writer`, which is woken when the tail may have work for it.
    pub fn poll_state<T>(
        &self,
        cx: &Context<'_>,
        find: impl FnOnce(&mut State) -> Option<T>,
    ) -> Poll<T> {
        let mut state = self.state();
        state.writer = Some(cx.waker().clone());
        find(&mut state).map_or(Poll::Pending, Poll::Ready)
    }

    /// Whether enough waits for the segment. The members share most of the write caches' budget.
    pub fn is_worth_writing(&self, state: &State) -> bool {
        let resources = &self.log.store.resources;
        let budget = resources.write_cache_budget.capacity() / resources.shards();
        let share = budget / 4 * 3 / self.journal.members().max(1);
        let most = if state.is_overdrawn { 0 } else { share.min(LARGEST_WRITE_BEHIND) };
        state.unwritten() > most as u64
    }

    /// Indexes `batches` and finds them memory, so that `stage` cannot fail. Gives the extent that they
    /// end. It changes nothing that a reader or another batch would notice.
    pub fn prepare(&self, state: &State, batches: &[u8]) -> Result<Extent, Refusal> {
        let (resources, settings) = (&self.log.store.resources, &self.settings);
        let (mut staged, end) = (state.staged, state.staged.end.position + batches.len() as u64);
        let index = |extent: &Extent| (extent.end.position - state.staged.end.position) as usize;
        while let Ok(batch) = BatchHeader::parse(&batches[index(&staged)..]) {
            debug_assert_eq!(batch.base_offset, staged.end.offset, "what we write has no gaps");
            if roll::reason_to_roll(settings, &staged, self.lifetime, &batch).is_some() {
                return Err(Refusal::NeedsRoll);
            }
            if let Some(entries) = staged.add(&batch, settings.index_rule()) {
                self.live.put_entries(&staged, entries).map_err(Refusal::Failed)?;
            }
        }
        if end > state.reserved {
            return Err(Refusal::Stall(Stall::Space(end)));
        }
        let has_memory = end - state.written <= MOST_UNWRITTEN
            && self.live.write_cache().as_mut().is_some_and(|cache| {
                cache.try_reserve(batches.len(), &resources.write_cache_budget)
            });
        match has_memory {
            true => Ok(staged),
            false if state.written < state.staged.end.position => {
                Err(Refusal::Stall(Stall::Memory))
            }
            false => Err(Refusal::NoMemory(staged)),
        }
    }

    /// Puts prepared batches in the frame, and keeps their bytes for readers and for the segment.
    fn stage(
        &self,
        state: &mut State,
        frame: &mut FrameBuilder<'_>,
        (batches, extent): (&[u8], Extent),
        admitted: Duration,
    ) {
        let (destination, position) = (self.destination, state.staged.end.position);
        frame.push(&Entry { partition: &self.name, destination, position, batches });
        self.live.write_cache().iter_mut().for_each(|cache| cache.append(batches));
        state.staged = extent;
        state.in_flight.get_or_insert(admitted);
    }

    /// Like `stage`, for a part of an atomic append. With no pipeline to fall back on, that may be
    /// `is_overdrawn`, and is then written behind at once.
    pub fn stage_part(
        &self,
        state: &mut State,
        frame: &mut FrameBuilder<'_>,
        part: (&[u8], Extent),
        (admitted, is_overdrawn): (Duration, bool),
    ) {
        self.stage(state, frame, part, admitted);
        (state.has_atomic_part, state.needless_commits) = (true, 0);
        state.is_overdrawn = is_overdrawn;
    }

    /// Moves queued chunks into the frame, but for its last `spare` bytes, and says what is left.
    fn fill(
        &self,
        state: &mut State,
        frame: &mut FrameBuilder<'_>,
        spare: usize,
    ) -> Result<Backlog, Refusal> {
        let (queue, mut chunks) = (&self.log.queue, std::mem::take(&mut state.chunks));
        let (room, overhead) = (frame.room() - spare, Entry::header_len(&self.name));
        let (mut outcome, mut needs_sync) =
            (Ok(queue.take_for_journal(room, overhead, &mut chunks)), None);
        while let Some(mut chunk) = chunks.pop_front() {
            chunk.set_checksums();
            let batches = &chunk.buffer[..chunk.len];
            match self.prepare(state, batches) {
                Ok(extent) => self.stage(state, frame, (batches, extent), chunk.admitted),
                Err(refusal) => {
                    chunks.push_front(chunk);
                    queue.put_back(&mut chunks);
                    outcome = Err(refusal);
                    break;
                }
            }
            state.is_overdrawn = false;
            *needs_sync.get_or_insert(false) |= chunk.needs_sync;
        }
        state.chunks = chunks;
        if let Some(needs_sync) = needs_sync {
            state.needless_commits = if needs_sync { 0 } else { state.needless_commits + 1 };
        }
        outcome
    }

    /// Like `fill`, but sees to whatever is left: by another frame, the `Writer`'s help, or a pipeline.
    /// Says whether it is for another frame.
    pub fn take_queued(
        &self,
        state: &mut State,
        frame: &mut FrameBuilder<'_>,
        (spare, now): (usize, Duration),
    ) -> bool {
        debug_assert!(!state.is_settling);
        let filled = if state.is_ending || self.log.health().is_fenced() {
            state.end(false);
            return false;
        } else if now >= state.lease_renewed + lease::TERM {
            Err(Refusal::Stall(Stall::Lease))
        } else {
            self.fill(state, frame, spare)
        };
        match filled {
            Err(Refusal::Stall(stall)) => state.set_stall(stall),
            Ok(Backlog::Large) | Err(_) => state.end(true),
            Ok(_) if state.needless_commits >= MOST_NEEDLESS_COMMITS => state.end(true),
            Ok(Backlog::Small) => return true,
            Ok(Backlog::None) => {}
        }
        false
    }

    /// Shows readers the frame's batches. Gives the log's new end.
    fn acknowledge(
        self: &Arc<Self>,
        state: &mut State,
        commit: Committed<'_>,
        admitted: Duration,
    ) -> Offset {
        let (before, end) = (state.acknowledged.end, state.staged.end);
        self.live.acknowledge(state.staged);
        state.acknowledged = state.staged;
        state.last_activity = commit.now;
        if state.pins.is_empty() {
            self.journal.schedule_checkpoint(&(Arc::clone(self) as _), commit.now);
            self.log.health().note_write(None);
        }
        state.pins.add(commit.file);

        let (records, mut counters) =
            (end.offset - before.offset, self.log.store.resources.counters());
        let Committed { began: write_began, framed: written, now: acknowledged, .. } = commit;
        let at = Milestones { admitted, write_began, written, acknowledged };
        counters.acknowledged(records, end.position - before.position, at);
        self.generation.wake_probe.note_acknowledged(end.offset, acknowledged);
        self.log.usage.appended(records, end.position - before.position);
        counters.synced_records += records;
        if let Some(took) = commit.took {
            counters.writes += 1;
            counters.synced(0, took);
        }
        end.offset
    }
}

impl Member for Tail {
    fn contribute(self: Arc<Self>, frame: &mut FrameBuilder<'_>, now: Duration) {
        // A sender or an atomic append can make a member ready twice over, which does no harm.
        if self.take_queued(&mut self.state(), frame, (0, now)) {
            self.journal.make_ready(Arc::clone(&self) as _);
        }
    }

    fn settle(self: Arc<Self>, outcome: Result<Committed<'_>, &Error>) {
        let mut state = self.state();
        let Some(admitted) = state.in_flight.take() else { return };
        // The other parts of an atomic append are acknowledged, so this one has to pin its frame.
        let has_atomic_part = std::mem::take(&mut state.has_atomic_part);
        let end = match outcome {
            Ok(commit) if has_atomic_part || !self.log.health().is_fenced() => {
                self.acknowledge(&mut state, commit, admitted)
            }
            doubtful => {
                if let Err(cause) = doubtful {
                    self.log.health().fence(cause.clone());
                }
                state.in_doubt_below = state.staged.end.offset;
                return state.end(false);
            }
        };
        state.is_settling = true;
        drop(state);
        self.generation.note_synced(end);
        self.log.end.advance(end);
        self.log.announce();
        self.generation.durable.advance(end);

        let state = &mut *self.state();
        state.is_settling = false;
        let has_work = state.wakes_writer_when_settled
            || state.is_ending
            || state.stall.is_some()
            || state.staged.end.position > state.reserve_after
            || state.last_activity >= state.lease_renewed + lease::RENEW_AFTER
            || self.is_worth_writing(state);
        if has_work {
            state.wake_writer();
        }
    }

    fn request_checkpoint(&self, turn: CheckpointTurn) -> bool {
        let state = &mut *self.state();
        let is_needed = !state.pins.is_empty();
        if is_needed {
            state.checkpoint = Some(turn);
            state.wake_writer();
        }
        is_needed
    }

    fn evict(&self, _cause: &Error) {
        self.state().end(true);
    }
}
