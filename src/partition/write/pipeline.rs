//! A partition while its files are open: it takes chunks from the queue, stages them in the right
//! segment, starts writes and syncs, and rolls.
//!
//! - Nothing in a new segment is acknowledged until its name and all of the old segment are durable.
//! - After a failed write, the good prefix is still synced and acknowledged.
//! - Nothing is written or acknowledged without a valid lease.
//! - Once the partition is fenced, nothing more is started or acknowledged.
//! - A pipeline ends only with nothing in flight.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, MaybeDone, maybe_done};

use super::active::ActiveSegment;
use super::caching::Caching;
use super::checkpointer::Checkpointer;
use super::commit_tracker::{CommitTracker, SyncDemand};
use super::lease::Lease;
use super::roll::{self, Lifetime, RollReason, Spare};
use super::route::Route;
use super::segment_writer::SegmentWriter;
use super::timers::Timers;
use crate::error::{Error, Result};
use crate::format::batch::BatchHeader;
use crate::io::{Disk, Timer};
use crate::partition::log::Log;
use crate::partition::queue::{Chunk, WakeWhen};
use crate::partition::settings::{LogSettings, UNLIMITED};
use crate::partition::store::{IndexContents, WriteCache};
use crate::units::{FilePosition, Offset};

/// What a pipeline leaves for the `Writer` to clear up.
pub(super) struct Ending {
    /// A segment after the active one that may exist, and holds nothing acknowledged.
    pub abandoned_segment: Option<Offset>,
    /// Nothing from this offset on was written.
    pub staged_end: Offset,
    /// Why the appends that are still unacknowledged could not be written.
    pub write_failure: Option<Error>,
    /// Why a roll that no append needed was given up.
    pub roll_failure: Option<Error>,
}

/// The segment after the active one, from its first write until it becomes active.
struct Successor {
    writer: SegmentWriter,
    lifetime: Lifetime,
    naming: MaybeDone<LocalBoxFuture<'static, Result<()>>>,
    _span: tracing::Span,
}

/// What the `Writer` lends to each pipeline.
pub(super) struct WriterState {
    pub active: ActiveSegment,
    pub commits: CommitTracker,
    pub timers: Timers,
    pub route: Route,
    pub caching: Caching,
}

pub(super) struct Pipeline<'a> {
    log: &'a Log,
    disk: &'a Disk,
    active: &'a mut ActiveSegment,
    commits: &'a mut CommitTracker,
    timers: &'a mut Timers,
    route: &'a mut Route,
    caching: &'a mut Caching,
    /// Whether the journal would serve the partition better, and is ready to.
    is_for_journal: bool,
    /// Whether it writes directly and should not, or the other way round.
    has_wrong_mode: bool,
    settings: Arc<LogSettings>,
    active_writer: SegmentWriter,
    successor: Option<Successor>,
    spare: Option<MaybeDone<LocalBoxFuture<'static, Result<Spare>>>>,
    /// Whether to prepare the spare before it is needed, even in a mostly empty segment.
    rolls_often: bool,
    roll_reason: Option<RollReason>,
    checkpointer: Checkpointer,
    lease: Lease,
    /// How far the tracker has been told that the log is synced.
    reported_synced: Offset,
    /// Chunks that are taken from the queue and checksummed, and wait for a segment.
    incoming: VecDeque<Chunk>,
    timer: Timer,
    is_stopping: bool,
    /// As of the last pass. Another thread can fence at any time, and ending must go by one answer.
    is_fenced: bool,
    write_failure: Option<Error>,
    roll_failure: Option<Error>,
}

impl<'a> Pipeline<'a> {
    pub fn new(
        log: &'a Log,
        disk: &'a Disk,
        state: &'a mut WriterState,
        writer: SegmentWriter,
    ) -> Self {
        let WriterState { active, commits, timers, route, caching } = state;
        commits.reset();
        debug_assert_eq!(commits.acknowledged(), writer.synced.end.offset);
        timers.note_activity(disk.host().now());
        Self {
            log,
            disk,
            checkpointer: Checkpointer::new(&log.store, disk, active),
            lease: Lease::new(disk.host().now()),
            reported_synced: writer.synced.end.offset,
            active,
            commits,
            timers,
            route,
            caching,
            is_for_journal: false,
            has_wrong_mode: false,
            settings: Arc::clone(&log.store.settings()),
            active_writer: writer,
            successor: None,
            spare: None,
            rolls_often: false,
            roll_reason: None,
            incoming: VecDeque::new(),
            timer: disk.timer(),
            is_stopping: false,
            is_fenced: false,
            write_failure: None,
            roll_failure: None,
        }
    }

    /// Has the pipeline roll before it writes anything. The active segment must have records.
    pub fn roll_first(&mut self) {
        self.roll_reason = Some(RollReason::TimerOrCommand);
    }

    /// Runs until the partition goes idle or fails. Once `stop` resolves, it ends as soon as all
    /// that has been admitted by then is synced.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Ending {
        let mut stop = std::pin::pin!(stop.fuse());
        poll_fn(|cx| {
            let now = self.disk.host().now();
            self.check_deadlines(now, cx);
            if stop.as_mut().poll(cx).is_ready() {
                self.stop(cx);
            }
            // Whatever a pass starts is polled by the next pass, which arranges its wake-up.
            while self.pass(now, cx) {}
            if self.has_ended() {
                return Poll::Ready(());
            }
            self.set_timer(now, cx);
            Poll::Pending
        })
        .await;
        debug_assert!(self.writers().all(SegmentWriter::is_idle));
        self.active.end = self.active_writer.live.acknowledged().end;
        let newest = self.newest().0.staged.end;
        Ending {
            abandoned_segment: self.successor.is_some().then_some(newest.segment),
            staged_end: newest.offset,
            write_failure: self.write_failure,
            roll_failure: self.roll_failure,
        }
    }

    /// One round of all the work: collect completions, acknowledge, finish a roll, stage, start a roll,
    /// start syncs and writes, and start sealing or the mark. Says whether another round is needed.
    fn pass(&mut self, now: Duration, cx: &mut Context<'_>) -> bool {
        self.collect_completions(now, cx);
        self.lease.poll(now, cx);
        self.is_fenced = self.log.health().is_fenced();
        if self.is_fenced {
            return false;
        }
        let (mut changed, has_lease) = (false, self.lease.is_valid(now));
        if has_lease {
            self.acknowledge(now);
            if self.is_for_journal || (self.has_wrong_mode && !self.checkpointer.is_running()) {
                self.stop(cx);
            }
            changed = self.activate_successor();
        }
        let is_needed = self.awaits_acknowledgement();
        changed |= self.lease.renew(self.disk, self.active_writer.file.path(), is_needed, now);
        if self.write_failure.is_none() {
            changed |= self.take_and_stage(now, cx);
            changed |= self.advance_roll(now);
        }
        changed |= has_lease && self.start_io(now, cx);
        changed | self.checkpointer.start(now, self.active, &self.active_writer)
    }

    fn acknowledge(&mut self, now: Duration) {
        let live = Arc::clone(&self.active_writer.live);
        let progress = self.active_writer.take_progress();
        if let Some(journal) = &self.log.store.resources.journal
            && progress.newly_synced > 0
            && !self.is_stopping
        {
            let is_for_append = self.commits.has_waiter_above(self.reported_synced);
            self.route.note_sync(progress.newly_synced, is_for_append, &journal.limits);
            // Ending waits for the file work behind the appends, and the next appends would too.
            self.is_for_journal =
                self.route.prefers_journal() && journal.invite() && !self.checkpointer.is_running();
        }
        self.reported_synced = progress.synced;
        if self.commits.acknowledge(&live, progress, &self.settings, now) {
            self.timers.note_activity(now);
        }
    }

    /// Whether an append, a flush or a roll is yet to be told that it has succeeded.
    fn awaits_acknowledgement(&self) -> bool {
        self.reported_synced < self.active_writer.staged.end.offset || self.successor.is_some()
    }

    fn fail(&mut self, error: Error) {
        self.write_failure.get_or_insert(error);
    }

    fn has_failed(&self) -> bool {
        self.write_failure.is_some() || self.is_fenced
    }

    fn writers(&self) -> impl Iterator<Item = &SegmentWriter> {
        [&self.active_writer].into_iter().chain(self.successor.as_ref().map(|next| &next.writer))
    }

    /// The segment that new batches go to.
    fn newest(&self) -> (&SegmentWriter, Lifetime) {
        match &self.successor {
            Some(next) => (&next.writer, next.lifetime),
            None => (&self.active_writer, self.active.lifetime),
        }
    }

    fn collect_completions(&mut self, now: Duration, cx: &mut Context<'_>) {
        let mut outcome = self.active_writer.poll_completions(now, cx);
        if let Some(next) = &mut self.successor {
            outcome = outcome.and(next.writer.poll_completions(now, cx));
            let _ = Pin::new(&mut next.naming).poll(cx);
            if let MaybeDone::Done(named) = &next.naming {
                outcome = outcome.and(named.clone());
            }
        }
        if let Err(error) = outcome {
            self.fail(error);
        }
        if let Some(spare) = &mut self.spare {
            let _ = Pin::new(spare).poll(cx);
        }
        self.checkpointer.poll(cx);
    }

    /// Whether all that was staged in the active segment is synced and acknowledged.
    fn active_is_complete(&self) -> bool {
        self.active_writer.is_fully_synced()
            && self.commits.acknowledged() == self.active_writer.staged.end.offset
    }

    /// Completes a roll, once the new segment's name and all of the old segment are durable.
    fn activate_successor(&mut self) -> bool {
        let is_named =
            matches!(self.successor, Some(Successor { naming: MaybeDone::Done(Ok(())), .. }));
        let is_ready = is_named && self.active_is_complete();
        let Some(Successor { writer, lifetime, .. }) = self.successor.take_if(|_| is_ready) else {
            return false;
        };
        debug_assert_eq!(
            self.active_writer.synced.end.offset,
            writer.live.acknowledged().end.segment
        );
        debug_assert!(writer.live.acknowledged().is_empty());
        let old = std::mem::replace(self.active, ActiveSegment::from_live(&writer.live, lifetime));
        self.log.store.publish(Arc::clone(&self.active.segment));
        self.lease.note_roll();
        self.route.prefer_pipeline();
        self.log.store.resources.counters().rolls += 1;
        if self.settings.max_bytes != UNLIMITED {
            self.log.store.resources.request_retention();
        }
        self.checkpointer
            .seal_later(old.segment, std::mem::replace(&mut self.active_writer, writer));
        true
    }

    /// Takes all that has been admitted so far, and nothing later.
    fn stop(&mut self, cx: &Context<'_>) {
        if !self.is_stopping {
            self.take(WakeWhen::AnyRecord, usize::MAX, cx);
            self.is_stopping = true;
        }
    }

    fn take(&mut self, wake_when: WakeWhen, max_bytes: usize, cx: &Context<'_>) {
        let already = self.incoming.len();
        self.commits.flush_to(self.log.queue.take(wake_when, max_bytes, &mut self.incoming, cx));
        self.incoming.range_mut(already..).for_each(Chunk::set_checksums);
    }

    fn take_and_stage(&mut self, now: Duration, cx: &Context<'_>) -> bool {
        if !self.is_stopping {
            let has_room =
                self.incoming.is_empty() && self.roll_reason.is_none() && !self.commits.is_full();
            let newest = self.newest().0;
            let (wake_when, max_bytes) = match has_room {
                true => newest.readiness(self.commits.demand(newest.staged.end.segment)),
                false => (WakeWhen::Never, 0),
            };
            self.take(wake_when, max_bytes, cx);
        }
        let mut staged_any = false;
        while self.roll_reason.is_none()
            && self.write_failure.is_none()
            && let Some(chunk) = self.incoming.pop_front()
        {
            self.stage(chunk);
            self.timers.note_activity(now);
            staged_any = true;
        }
        staged_any
    }

    /// Gives the newest segment as much of `chunk` as belongs in that segment.
    fn stage(&mut self, mut chunk: Chunk) {
        let lifetime = self.newest().1;
        let writer =
            self.successor.as_mut().map_or(&mut self.active_writer, |next| &mut next.writer);
        let mut fitted = 0;
        while let Ok(batch) = BatchHeader::parse(&chunk.buffer[fitted..chunk.len]) {
            self.roll_reason =
                roll::reason_to_roll(&self.settings, &writer.staged, lifetime, &batch);
            if self.roll_reason.is_some() {
                break;
            }
            if let Err(error) = writer.add_batch(&batch) {
                self.write_failure.get_or_insert(error);
                break;
            }
            fitted += batch.len;
        }
        if fitted < chunk.len {
            let first_part = chunk.split_off_front(fitted);
            self.incoming.push_front(std::mem::replace(&mut chunk, first_part));
        }
        if chunk.len > 0 {
            self.commits.track(&chunk, writer.staged, writer.synced.end.offset, &self.settings);
            writer.stage(chunk);
        }
    }

    /// Prepares the spare, and makes it the successor when a roll is due.
    fn advance_roll(&mut self, now: Duration) -> bool {
        if self.successor.is_some() {
            return false;
        }
        let len = self.active_writer.staged.log_bytes();
        let is_due = self.roll_reason.is_some();
        let Some(spare) = &mut self.spare else {
            let is_near = self.rolls_often || len >= self.settings.segment_bytes / 2;
            let starts =
                is_due || (is_near && !self.is_stopping && !self.timers.roll_is_postponed(now));
            if starts {
                let preparing = roll::prepare_spare(
                    self.disk.clone(),
                    Arc::clone(&self.log.store),
                    len,
                    self.active_writer.is_direct(),
                );
                self.spare = Some(maybe_done(preparing.boxed_local()));
            }
            return starts;
        };
        let can_roll = is_due && !self.checkpointer.is_sealing();
        if !can_roll && !matches!(spare, MaybeDone::Done(Err(_))) {
            return false;
        }
        let Some(spare) = Pin::new(spare).take_output() else { return false };
        self.spare = None;
        if let Err(error) = spare.and_then(|spare| self.start_successor(spare)) {
            // Only appends that need the new segment fail for want of it.
            if !self.incoming.is_empty() && self.roll_reason != Some(RollReason::TimerOrCommand) {
                self.fail(error);
            } else {
                tracing::warn!(%error, "cannot prepare the next segment");
                self.roll_reason = None;
                self.roll_failure = Some(error);
                self.timers.postpone_roll(now);
            }
        }
        true
    }

    fn start_successor(&mut self, spare: Spare) -> Result<()> {
        let (store, base_offset) = (&self.log.store, self.active_writer.staged.end.offset);
        let live = store.make_live(&IndexContents::empty(base_offset))?;
        if self.active_writer.is_direct() {
            *live.write_cache() = Some(WriteCache::new(FilePosition::ZERO, Vec::new()));
        }
        let file = spare.file.known_as(&store.log_path(base_offset));
        let reason = self.roll_reason.take();
        tracing::debug!(dir = %store.dir.display(), base_offset = base_offset.get(), ?reason, "rolling");
        let naming = roll::name_spare(self.disk.clone(), Arc::clone(store), base_offset);
        self.successor = Some(Successor {
            writer: SegmentWriter::new(store, self.disk, file, live, spare.reserved),
            lifetime: Lifetime::new(store, base_offset, self.disk.host().wall_clock()),
            naming: maybe_done(naming.boxed_local()),
            _span: tracing::debug_span!("roll"),
        });
        self.rolls_often = true;
        Ok(())
    }

    /// Says whether it started any write, sync or preallocation, or failed to.
    fn start_io(&mut self, now: Duration, cx: &mut Context<'_>) -> bool {
        let is_ending = self.is_stopping || self.write_failure.is_some();
        let mut start = |writer: &mut SegmentWriter, syncs_everything: bool| {
            let mut demand = self.commits.demand(writer.staged.end.segment);
            if syncs_everything {
                demand = SyncDemand { flush_to: Offset::MAX, ..demand };
            }
            let started_sync = writer.start_sync(demand, now);
            let before = writer.submitted();
            let started_write = writer.start_write(demand, now, cx).unwrap_or_else(|error| {
                self.write_failure.get_or_insert(error);
                true
            });
            if let len @ 1.. = (writer.submitted() - before) as usize {
                let wants_direct = self.caching.note_write(&self.log.store, len, now);
                self.has_wrong_mode = wants_direct != writer.is_direct();
            }
            started_sync || started_write
        };
        // A roll waits for all of the old segment to be synced.
        let started = start(&mut self.active_writer, is_ending || self.successor.is_some());
        started | self.successor.as_mut().is_some_and(|next| start(&mut next.writer, is_ending))
    }

    fn has_ended(&self) -> bool {
        let has_file_work = self.checkpointer.is_running()
            || self.lease.is_renewing()
            || matches!(self.spare, Some(MaybeDone::Future(_)))
            || matches!(self.successor, Some(Successor { naming: MaybeDone::Future(_), .. }));
        if has_file_work {
            false
        } else if self.is_fenced {
            self.writers().all(SegmentWriter::is_idle)
        } else if self.write_failure.is_some() {
            self.writers().all(SegmentWriter::is_fully_synced)
        } else {
            self.is_stopping && self.is_drained() && self.active_is_complete()
        }
    }

    fn is_drained(&self) -> bool {
        self.incoming.is_empty() && self.successor.is_none() && self.roll_reason.is_none()
    }

    /// When the timer should roll the newest segment, if it may.
    fn roll_deadline(&self, now: Duration) -> Option<Duration> {
        let (writer, lifetime) = self.newest();
        let may_roll = self.roll_reason.is_none() && !self.is_stopping && !self.has_failed();
        (may_roll && !writer.staged.is_empty())
            .then(|| self.timers.roll_deadline(lifetime, now, self.disk.host()))
    }

    fn idle_deadline(&self) -> Option<Duration> {
        let is_waiting = self.commits.acknowledged() < self.active_writer.staged.end.offset;
        self.timers
            .idle_deadline()
            .filter(|_| !self.is_stopping && !is_waiting && self.is_drained())
    }

    fn check_deadlines(&mut self, now: Duration, cx: &Context<'_>) {
        self.commits.check_flush_deadline(now);
        if self.roll_deadline(now).is_some_and(|deadline| deadline <= now) {
            self.roll_reason = Some(RollReason::TimerOrCommand);
        }
        if self.idle_deadline().is_some_and(|deadline| deadline <= now) {
            self.stop(cx);
        }
    }

    fn set_timer(&mut self, now: Duration, cx: &Context<'_>) {
        let deadlines = [
            self.commits.deadline(),
            self.roll_deadline(now),
            self.idle_deadline(),
            self.checkpointer.deadline(),
        ];
        if let Some(deadline) = deadlines.into_iter().flatten().min().filter(|_| !self.has_failed())
        {
            self.timer.wake_by(deadline, cx);
        }
    }
}
