//! The task that owns a partition's files, from recovery to close.
//!
//! A partition is in one of four states, and only the first two hold descriptors:
//! - *Writing*: a pipeline is running.
//! - *Journalling*: its appends go through the shard's journal.
//! - *Paused*: the files are closed and trimmed, and the indexes are still in memory.
//! - *Idle*: the indexes are on disk too, exactly as after a clean close.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures_channel::oneshot;
use futures_lite::future::or;

use super::active::ActiveSegment;
use super::caching::Caching;
use super::commands::serve_without_files;
use super::commit_tracker::CommitTracker;
use super::pipeline::{Ending, Pipeline, WriterState};
use super::roll::Lifetime;
use super::route::Route;
use super::timers::Timers;
use super::write_behind::WriteBehind;
use crate::error::{Error, Result};
use crate::io::{Disk, OpenMode};
use crate::partition::edit::trim::{Excess, Trim};
use crate::partition::events::RecoveryEvent;
use crate::partition::log::Log;
use crate::partition::queue::{CommandReceiver, Failure, Request};
use crate::partition::recover::Recovered;
use crate::partition::store::{Segment, warn_unless_sync_failed};
use crate::units::{FilePosition, Offset};

/// A few free blocks are not yet room to go on in.
const PROBE_LEN: usize = 64 * 1024;

pub(crate) struct Writer {
    pub(super) log: Arc<Log>,
    /// The partition's own handle, which fences the partition if a sync fails.
    pub(super) disk: Disk,
    pub(super) state: WriterState,
    /// Nothing is appended while this is outstanding, unless it can wait.
    pub(super) pending_trim: Option<Trim>,
    /// Whether that trim would remove only reserved space, so that a pipeline may go ahead of it.
    pub(super) trim_can_wait: bool,
    /// What the journal alone holds of a partition that has left it. It is written before the trim.
    pub(super) behind: Option<Box<WriteBehind>>,
    /// An atomic append is waiting for the partition to join its journal.
    pub(super) invitation: Option<oneshot::Sender<Result<()>>>,
    /// Whether the size that admission goes by may be wrong.
    pub(super) is_unmeasured: bool,
    /// Segments whose indexes are to be rebuilt before the mark passes them.
    unindexed: Vec<Offset>,
}

enum NextAction {
    Write,
    Handle(Box<Request>),
    CloseIdle,
    Probe,
    Close,
}

impl Writer {
    /// Trims the files, rebuilds sealed indexes and moves the mark. If that fails without fencing the
    /// partition, the next append tries again. `segment` is the last of the recovered segments.
    pub async fn start(
        log: &Arc<Log>,
        disk: &Disk,
        segment: Arc<Segment>,
        recovered: Recovered,
        events: &mut Vec<RecoveryEvent>,
    ) -> Self {
        let Recovered { end, segment_created, indexed_to, trim, unindexed, .. } = recovered;
        let lifetime = Lifetime::new(&log.store, end.segment, segment_created);
        let mut timers = Timers::new(log.store.resources.options.quiet_after);
        timers.note_activity(disk.host().now());
        let active = ActiveSegment { segment, end, live: None, lifetime, indexed_to };
        let mut writer = Self {
            log: Arc::clone(log),
            disk: log.store.health.guard(disk),
            state: WriterState {
                active,
                commits: CommitTracker::new(log),
                timers,
                route: Route::default(),
                caching: Caching::default(),
            },
            pending_trim: Some(trim),
            trim_can_wait: false,
            behind: None,
            invitation: None,
            is_unmeasured: false,
            unindexed,
        };
        let _the_first_append_says_so = disk.watch(&log.store.log_path(end.segment)).await;
        if let Err(cause) = writer.trim_reporting_to(events).await {
            events.push(RecoveryEvent::impaired(&log.store.dir, &cause));
            writer.fail_appends(Failure::not_stored(cause));
        }
        writer.measure_if_limited().await;
        writer
    }

    pub async fn run(mut self, commands: &mut CommandReceiver) {
        // Each kind of work is boxed, so that an idle partition's task stays small.
        while self.is_in_service() {
            if self.is_unmeasured {
                Box::pin(self.measure_if_limited()).await;
            }
            match self.next_action(commands).await {
                NextAction::Handle(request) => Box::pin(self.handle(*request)).await,
                NextAction::Close => break,
                _ if !self.is_in_service() => {}
                NextAction::Write => Box::pin(self.write_until_command(commands)).await,
                NextAction::Probe => Box::pin(self.probe()).await,
                NextAction::CloseIdle => {
                    let _fenced_if_failed =
                        warn_unless_sync_failed(Box::pin(self.close_idle()).await);
                }
            }
        }
        if let Some(invitation) = self.invitation.take() {
            drop(invitation.send(self.log.health().check_writable()));
        }
        serve_without_files(&self.log, commands).await;
        if !self.log.health().is_deleted()
            && let Err(error) = Box::pin(self.close()).await
        {
            tracing::error!(%error, "partition did not close cleanly");
            let _first_stands = self.log.store.resources.close_failure.set(error);
        }
    }

    /// Any thread can fence the partition. If one has, this fails the appends that are queued.
    fn is_in_service(&self) -> bool {
        let unfenced = self.log.health().check_unfenced();
        if let Err(fenced) = &unfenced {
            self.log.queue.fail_unacknowledged(Failure::not_stored(fenced.clone()));
        }
        unfenced.is_ok() && self.log.health().is_readable()
    }

    async fn next_action(&self, commands: &mut CommandReceiver) -> NextAction {
        if self.invitation.is_some() {
            return NextAction::Write;
        }
        let WriterState { active, timers, .. } = &self.state;
        let mut timer = self.disk.timer();
        let own_work = poll_fn(|cx| {
            let (now, host) = (self.disk.host().now(), self.disk.host());
            let roll_at =
                active.has_records().then(|| timers.roll_deadline(active.lifetime, now, host));
            if self.log.queue.poll_queued(cx) || roll_at.is_some_and(|at| at <= now) {
                return Poll::Ready(NextAction::Write);
            }
            if timers.idle_deadline().is_some_and(|at| at <= now) {
                return Poll::Ready(NextAction::CloseIdle);
            }
            if timers.probe_deadline().is_some_and(|at| at <= now) {
                return Poll::Ready(NextAction::Probe);
            }
            let deadlines = [roll_at, timers.idle_deadline(), timers.probe_deadline()];
            if let Some(deadline) = deadlines.into_iter().flatten().min() {
                timer.wake_by(deadline, cx);
            }
            Poll::Pending
        });
        let asked = pin!(async {
            let request = commands.next_until_stopping(&self.log.store.resources.remote).await;
            request.map_or(NextAction::Close, NextAction::Handle)
        });
        or(asked, own_work).await
    }

    /// Lets the partition's health recover with no append, since a caller who asks may send none.
    async fn probe(&mut self) {
        self.state.timers.cancel_probe();
        if self.log.health().write_failure().is_none() {
            return;
        }
        match self.try_writing().await {
            Ok(()) => self.log.health().note_write(None),
            Err(_) => self.state.timers.probe_later(self.disk.host().now()),
        }
    }

    /// Writes zeros where the next append would go, and trims them off again.
    async fn try_writing(&mut self) -> Result<()> {
        self.log.health().check_not_held_back()?;
        self.trim_and_advance_mark().await?;
        let end = self.state.active.end;
        self.pending_trim = Some(Trim::back_to(end));
        let (disk, path) = (&self.disk, self.log.store.log_path(end.segment));
        let write = async |file| disk.write_bytes(&file, end.position, vec![0; PROBE_LEN]).await;
        let written = disk.with_file(&path, OpenMode::Write { direct: false }, write).await;
        written.and(self.trim_and_advance_mark().await)
    }

    async fn close(&mut self) -> Result<()> {
        self.log.health().refuse_appends(Error::Closed);
        while self.has_queue().await {
            self.drain().await;
        }
        self.log.health().check_unfenced()?;
        self.close_idle().await.and(self.log.queue.report_losses())
    }

    async fn has_queue(&self) -> bool {
        self.is_in_service() && poll_fn(|cx| Poll::Ready(self.log.queue.poll_queued(cx))).await
    }

    /// Stores or fails all that has been admitted so far.
    pub(super) async fn drain(&mut self) {
        if self.has_queue().await {
            let _told_to_appends = self.write(false, async {}).await;
        }
    }

    async fn write_until_command(&mut self, commands: &mut CommandReceiver) {
        let mut request = None;
        let asked = async { request = Some(commands.next().await) };
        match self.journal_to_join(self.disk.host().now()) {
            Some(journal) => {
                let shard = Arc::clone(&self.log.store.resources.remote);
                Box::pin(self.write_through(&journal, or(asked, shard.stopping()))).await
            }
            None => drop(Box::pin(self.write(false, asked)).await),
        }
        if let Some(request) = request {
            self.handle(*request).await;
        }
    }

    /// Opens the files, runs a pipeline to its end, and closes the files again.
    pub(super) async fn write(
        &mut self,
        rolls_first: bool,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let resources = Arc::clone(&self.log.store.resources);
        let (_slot, slot_is_wanted) = resources.writers.acquire().await;
        let stop =
            or(stop, or(resources.remote.stopping(), async { slot_is_wanted.await.unwrap_or(()) }));
        let segment_before = self.state.active.end.segment;
        let outcome = match self.run_pipeline(rolls_first, stop).await {
            Ok(ending) => self.pause(ending).await,
            Err(error) => {
                self.fail_appends(Failure::not_stored(error.clone()));
                Err(error)
            }
        };
        let (WriterState { active, timers, .. }, host) = (&mut self.state, self.disk.host());
        let is_overdue = active.lifetime.remaining(host.wall_clock()).is_zero();
        if is_overdue && active.end.segment == segment_before {
            timers.postpone_roll(host.now());
        }
        outcome
    }

    /// Fails only if the pipeline could not start.
    async fn run_pipeline(
        &mut self,
        rolls_first: bool,
        stop: impl Future<Output = ()>,
    ) -> Result<Ending> {
        self.prepare_to_write(rolls_first).await?;
        let direct = self.state.caching.is_direct(&self.log.store, self.disk.host().now());
        let writer =
            self.state.active.open_for_writing(&self.disk, &self.log.store, direct).await?;
        let mut pipeline = Pipeline::new(&self.log, &self.disk, &mut self.state, writer);
        if rolls_first {
            pipeline.roll_first();
        }
        Ok(pipeline.run(stop).await)
    }

    /// `frees_space` lets the work go ahead while appends are held back.
    pub(super) async fn prepare_to_write(&mut self, frees_space: bool) -> Result<()> {
        if !frees_space {
            self.log.health().check_not_held_back()?;
        }
        if !self.trim_can_wait {
            self.trim_and_advance_mark().await?;
        }
        self.disk.watch(&self.log.store.log_path(self.state.active.end.segment)).await?;
        // The idle timer starts first: opening may load the indexes and then fail, and only going idle
        // frees them.
        if self.state.active.live.is_none() {
            self.state.timers.note_activity(self.disk.host().now());
        }
        debug_assert!(self.behind.is_none() && self.log.store.recovery_is_durable());
        Ok(())
    }

    /// Trims the files back to what was acknowledged, and fails the appends that were not. Gives
    /// whatever went wrong in the pipeline.
    async fn pause(&mut self, ending: Ending) -> Result<()> {
        let Ending { abandoned_segment, staged_end, write_failure, roll_failure } = ending;
        let end = self.state.active.end;
        let abandoned =
            abandoned_segment.map(|base| Excess::discard_from(base, FilePosition::ZERO));
        self.pending_trim = Some(Trim { remove: Vec::from_iter(abandoned), ..Trim::back_to(end) });
        self.trim_can_wait = false;
        self.state.commits.reset();

        let trimmed = match self.log.health().check_unfenced() {
            Ok(()) => self.trim_and_advance_mark().await,
            fenced => fenced,
        };
        let Some(cause) = self.log.health().check_unfenced().err().or(write_failure) else {
            if let Err(error) = trimmed {
                tracing::warn!(%error, "cannot trim the segment yet");
            }
            return roll_failure.map_or(Ok(()), Err);
        };
        // Whatever was written and could not be trimmed off may come back after a crash.
        let in_doubt_below = if trimmed.is_ok() { Offset::ZERO } else { staged_end };
        self.fail_appends(Failure { cause: cause.clone(), in_doubt_below });
        Err(cause)
    }

    /// Applies the pending trim, if there is one, and brings the mark up to the end of the log.
    pub(super) async fn trim_and_advance_mark(&mut self) -> Result<()> {
        let mut events = Vec::new();
        let finished = self.trim_reporting_to(&mut events).await;
        events.iter().for_each(|event| tracing::warn!(%event, "recovery"));
        finished
    }

    async fn trim_reporting_to(&mut self, events: &mut Vec<RecoveryEvent>) -> Result<()> {
        // A new epoch is stored first, since the torn tail is the only evidence that one is needed.
        self.log.store.mark.store_identity(&self.disk).await?;
        self.trim_can_wait = false;
        self.sync_journalled().await?;
        let Some(trim) = &mut self.pending_trim else { return Ok(()) };
        trim.apply(&self.disk, &self.log.store.dir, events).await?;
        self.rebuild_indexes(events).await?;
        let (store, active) = (&self.log.store, &self.state.active);
        store.mark.advance(&self.disk, active.end, active.lifetime.created).await?;
        self.pending_trim = None;
        store.set_recovery_is_durable();
        self.release_journalled();
        Ok(())
    }

    /// A segment that cannot be indexed is reported, and holds up no append.
    async fn rebuild_indexes(&mut self, events: &mut Vec<RecoveryEvent>) -> Result<()> {
        let (store, segments) = (&self.log.store, self.log.store.snapshot());
        for base_offset in std::mem::take(&mut self.unindexed) {
            let Some(segment) = segments.holding(base_offset) else { continue };
            match store.repair_indexes(&self.disk, segment).await {
                Ok(false) => {}
                Ok(true) => {
                    events.push(RecoveryEvent::IndexesRebuilt { path: store.log_path(base_offset) })
                }
                Err(cause) if cause.is_failed_sync() => return Err(cause),
                Err(cause) => {
                    if matches!(cause, Error::Io { .. }) {
                        segment.mark_indexes_stale();
                    }
                    events.push(RecoveryEvent::impaired(&store.dir, &cause));
                }
            }
        }
        Ok(())
    }

    /// Leaves the directory as Kafka would after a clean shutdown, and gives back all memory.
    async fn close_idle(&mut self) -> Result<()> {
        self.state.timers.note_idle();
        self.state.route.expects_atomic = false;
        self.log.queue.shrink();
        self.log.store.resources.trim_if_idle();
        self.trim_and_advance_mark().await?;
        let store = &self.log.store;
        self.state.active.write_indexes(&self.disk, store).await?;
        self.state.active.unload(store);
        for segment in store.snapshot().iter().filter(|segment| segment.take_indexes_stale()) {
            let repaired = store.repair_indexes(&self.disk, segment).await;
            repaired.inspect_err(|_| segment.mark_indexes_stale())?;
        }
        Ok(())
    }

    pub(super) fn note_failed_write(&mut self, cause: Error) {
        self.log.health().note_write(Some(cause));
        self.state.timers.probe_later(self.disk.host().now());
    }

    /// Fails the appends that are waiting. Later appends may succeed, unless the partition is fenced.
    pub(super) fn fail_appends(&mut self, mut failure: Failure) {
        self.note_failed_write(failure.cause.clone());
        self.is_unmeasured = true;
        let health = self.log.health();
        // With the active segment damaged, there is no end of the log to append at.
        if matches!(failure.cause, Error::Corrupt { .. }) {
            health.fence(failure.cause.clone());
        }
        match health.check_unfenced() {
            Err(fenced) => failure.cause = fenced,
            Ok(()) => tracing::error!(error = %failure.cause, "appends failed"),
        }
        self.log.queue.fail_unacknowledged(failure);
    }
}
