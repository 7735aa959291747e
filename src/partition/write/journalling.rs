//! The `Writer` while the partition's appends go through the journal: joining, the file work behind
//! the appends, and leaving.
//!
//! Leaving syncs the segment. So a pipeline finds the segment whole, and a command, which first moves
//! the durable mark, finds every entry that the partition has in the journal behind that mark.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::FutureExt;

use super::checkpointer::IndexCheckpoints;
use super::tail::{Stall, State, Tail};
use super::write_behind::WriteBehind;
use super::writer::Writer;
use super::{lease, roll};
use crate::error::{Error, Result};
use crate::format::journal::Destination;
use crate::journal::{CheckpointTurn, Journal};
use crate::partition::edit::trim::Trim;
use crate::partition::queue::Failure;
use crate::partition::store::{WriteCache, warn_unless_sync_failed};
use crate::units::{FilePosition, Offset};

/// How often a tail that would be idle looks whether an atomic append still needs it.
const HOLD_POLL: Duration = Duration::from_millis(100);

enum Job {
    RenewLease,
    Reserve(FilePosition),
    Write,
    Checkpoint(CheckpointTurn),
    Leave,
}

/// However the writer's task ends, the queue and the journal let go of the tail.
struct EndOnDrop(Arc<Tail>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.log.queue.leave_journal();
        let waiters = {
            let state = &mut *self.0.state();
            state.is_ending = true;
            (state.checkpoint.take(), std::mem::take(&mut state.stalled))
        };
        drop(waiters);
    }
}

/// Resolves if the tail's journal is another shard's, and that shard has died.
async fn journal_died(tail: &Tail) {
    let resources = &tail.log.store.resources;
    let is_ours = resources.journal.as_ref().is_some_and(|it| Arc::ptr_eq(it, &tail.journal));
    match resources.atomic.as_ref().filter(|_| !is_ours) {
        Some(atomic) => atomic.shard.stopped().await,
        None => pending().await,
    }
}

impl Writer {
    /// The journal, if the queued appends should go through it.
    pub(super) fn journal_to_join(&self, now: Duration) -> Option<Arc<Journal>> {
        let (resources, state) = (&self.log.store.resources, &self.state);
        let atomic = &resources.atomic.as_ref()?.journal;
        if self.invitation.is_some() {
            return Some(Arc::clone(atomic));
        }
        let keeps_to_atomic = state.route.expects_atomic && atomic.is_ready();
        let journal = if keeps_to_atomic { atomic } else { resources.journal.as_ref()? };
        let roll_at = state.timers.roll_deadline(state.active.lifetime, now, self.disk.host());
        let suits =
            state.route.prefers_journal() && now < roll_at && self.log.queue.suits_journal();
        (suits && journal.is_ready()).then(|| Arc::clone(journal))
    }

    /// Serves appends until `stop` resolves, the partition goes idle, or they need a pipeline.
    pub(super) async fn write_through(
        &mut self,
        journal: &Arc<Journal>,
        stop: impl Future<Output = ()>,
    ) {
        let joined = self.join(journal).await;
        if let Some(invitation) = self.invitation.take() {
            let joined = joined.as_ref().map_err(Error::clone);
            let answer = joined.and_then(|it| it.as_ref().map(drop).ok_or(Error::Closed));
            drop(invitation.send(self.log.health().explain(answer)));
        }
        let mut behind = match joined {
            Ok(Some(behind)) => behind,
            Ok(None) => return self.state.route.prefer_pipeline(),
            Err(error) => return self.fail_appends(Failure::not_stored(error)),
        };
        let ending = EndOnDrop(Arc::clone(&behind.tail));
        let (tail, mut stop) = (&ending.0, pin!(or(stop, journal_died(&ending.0)).fuse()));
        let mut index_checkpoints = IndexCheckpoints::new(&self.state.active);
        let (mut timer, mut has_failed) = (self.disk.timer(), false);
        while !has_failed {
            let next = poll_fn(|cx| {
                if stop.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(Job::Leave);
                }
                tail.poll_state(cx, |state| {
                    self.next_job(tail, state).map_err(|at| timer.wake_by(at, cx)).ok()
                })
            });
            let done = match next.await {
                Job::Leave => break,
                Job::RenewLease => self.renew_lease(tail).await,
                Job::Reserve(needed) => behind.reserve(needed).await,
                Job::Write => behind.write().await,
                Job::Checkpoint(_turn) => {
                    self.checkpoint(&mut behind, &mut index_checkpoints).await
                }
            };
            // A pipeline finds out whether the failure lasts, and tells the appends if so.
            has_failed = done.is_err();
            let (stall, stalled) = {
                let state = &mut *tail.state();
                state.is_ending |= has_failed;
                (state.stall.take(), std::mem::take(&mut state.stalled))
            };
            match done {
                Ok(()) if stall.is_some() => {
                    journal.make_ready(Arc::clone(tail) as _);
                    stalled.into_iter().for_each(|attempt| journal.make_ready(attempt));
                }
                Ok(()) => debug_assert!(stalled.is_empty()),
                Err(error) => {
                    tracing::debug!(%error, "leaving the journal");
                    // Atomic appends have no pipeline to try.
                    if !stalled.is_empty() {
                        self.note_failed_write(error.clone());
                    }
                    let error = self.log.health().check_unfenced().err().unwrap_or(error);
                    stalled.iter().for_each(|attempt| attempt.fail(error.clone()));
                }
            }
        }
        self.leave(behind, has_failed).await;
    }

    /// `None` if the partition cannot join.
    async fn join(&mut self, journal: &Arc<Journal>) -> Result<Option<WriteBehind>> {
        self.trim_can_wait = false;
        self.prepare_to_write(false).await?;
        let (now, store, active) =
            (self.disk.host().now(), &self.log.store, &mut self.state.active);
        let live = active.load_unless_live(&self.disk, store).await?;
        let Some(stamp) = self.log.stamp().filter(|_| journal.join()) else { return Ok(None) };
        debug_assert!(store.mark.is_stored() && store.mark.get().durable == active.end);
        let (topic_id, epoch, segment) = (stamp.topic_id, stamp.epoch, active.end.segment);
        *live.write_cache() = Some(WriteCache::new(active.end.position, Vec::new()));
        let destination = Destination { topic_id, epoch, segment };
        let tail = Tail::new(&self.log, journal, (live, active.lifetime), destination, now);
        let behind = WriteBehind::new(&tail, &self.disk);
        self.log.queue.join_journal(Arc::clone(&tail) as _, journal);
        journal.make_ready(Arc::clone(&tail) as _);
        Ok(Some(behind))
    }

    /// The most pressing job, or else when to look again.
    fn next_job(&self, tail: &Tail, state: &mut State) -> Result<Job, Duration> {
        let (host, timers) = (self.disk.host(), &self.state.timers);
        let now = host.now();
        let mut roll_at = timers.roll_deadline(self.state.active.lifetime, now, host);
        let mut idle_at =
            state.last_activity.saturating_add(self.log.store.resources.options.quiet_after);
        state.wakes_writer_when_settled = idle_at.min(roll_at) <= now;
        if idle_at <= now && self.log.queue.is_held() {
            idle_at = now + HOLD_POLL;
        }
        let is_idle = idle_at <= now && self.log.queue.depth() == 0;
        // An empty segment cannot roll, however old it is.
        if roll_at <= now && state.staged.is_empty() {
            roll_at = now + Duration::from_secs(3600);
        }
        let is_renewal_due = state.last_activity >= state.lease_renewed + lease::RENEW_AFTER;
        Ok(match state.stall {
            _ if state.is_ending || is_idle || roll_at <= now || self.log.health().is_fenced() => {
                Job::Leave
            }
            Some(Stall::Lease) => Job::RenewLease,
            Some(Stall::Space(needed)) if needed > state.reserved => Job::Reserve(needed),
            _ if is_renewal_due => Job::RenewLease,
            _ if state.staged.end.position > state.reserve_after => {
                Job::Reserve(state.staged.end.position)
            }
            _ if state.checkpoint.is_some() => {
                state.checkpoint.take().map_or(Job::Write, Job::Checkpoint)
            }
            // The frame in flight has to be acknowledged before its memory can be freed.
            Some(Stall::Memory) if state.unwritten() == 0 && !state.is_settled() => {
                return Err(roll_at);
            }
            Some(_) => Job::Write,
            None if tail.is_worth_writing(state) => Job::Write,
            None => return Err(if idle_at > now { roll_at.min(idle_at) } else { roll_at }),
        })
    }

    async fn renew_lease(&self, tail: &Tail) -> Result<()> {
        self.disk.watch(&self.log.store.log_path(self.state.active.end.segment)).await?;
        tail.state().lease_renewed = self.disk.host().now();
        Ok(())
    }

    async fn checkpoint(
        &self,
        behind: &mut WriteBehind,
        indexes: &mut IndexCheckpoints,
    ) -> Result<()> {
        let _span = tracing::debug_span!("checkpoint");
        let (store, active, durable) = (&self.log.store, &self.state.active, behind.sync().await?);
        store.mark.advance(&self.disk, durable.end, active.lifetime.created).await?;
        behind.release();
        if indexes.take_due(&durable) {
            let (segment, live) = (&active.segment, &behind.tail.live);
            warn_unless_sync_failed(
                roll::write_indexes(&self.disk, store, segment, live, durable).await,
            )?;
        }
        Ok(())
    }

    /// Makes durable in the segment whatever the partition has left in the journal alone.
    pub(super) async fn sync_journalled(&mut self) -> Result<()> {
        let Some(behind) = &mut self.behind else { return Ok(()) };
        behind.sync().await.map(drop)
    }

    /// Only after `sync_journalled`.
    pub(super) fn release_journalled(&mut self) {
        if let Some(mut behind) = self.behind.take() {
            behind.release();
            *behind.tail.live.write_cache() = None;
        }
    }

    async fn leave(&mut self, behind: WriteBehind, has_failed: bool) {
        let tail = Arc::clone(&behind.tail);
        let settled = |state: &mut State| {
            state.is_ending = true;
            state.is_settled().then_some((
                state.needs_pipeline,
                state.in_doubt_below,
                state.last_activity,
            ))
        };
        let abandoned = async {
            journal_died(&tail).await;
            self.log.health().fence(Error::ShardFailed);
            (false, Offset::MAX, self.disk.host().now())
        };
        let (needs_pipeline, in_doubt_below, last_activity) =
            or(poll_fn(|cx| tail.poll_state(cx, settled)), abandoned).await;
        self.log.queue.leave_journal();
        let stalled = std::mem::take(&mut tail.state().stalled);
        stalled.iter().for_each(|attempt| attempt.give_up(None));
        if needs_pipeline || has_failed {
            self.state.route.prefer_pipeline();
        }
        self.state.timers.note_activity(last_activity);
        self.state.active.end = tail.live.acknowledged().end;
        self.pending_trim = Some(Trim::back_to(self.state.active.end));
        self.behind = Some(Box::new(behind));

        let trimmed = match self.log.health().check_unfenced() {
            // Appends are waiting, and the pipeline moves the mark and trims behind them.
            Ok(()) if needs_pipeline => self.sync_journalled().await.map(|()| {
                self.release_journalled();
                self.trim_can_wait = true;
            }),
            Ok(()) => self.trim_and_advance_mark().await,
            fenced => fenced,
        };
        if let (Err(cause), Some(behind)) = (trimmed, &mut self.behind) {
            behind.keep_in_journal();
            self.fail_appends(Failure { cause, in_doubt_below });
        }
    }
}
