//! A partition while its files are open: intake, writes, group commit, rolls and acknowledgement.
//!
//! - Chunks are acknowledged in order, each once it is as safe as it asked to be.
//! - Nothing in a new segment is acknowledged until its name and all of the old one are durable.
//! - After a failed write, the good prefix is still synced and acknowledged.
//! - After a failed sync, nothing more is started or acknowledged.
//! - It ends only with nothing in flight.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, MaybeDone, maybe_done};

use super::chores::Chores;
use super::intake::{Appetite, Chunk};
use super::linger::Linger;
use super::roll::{self, Lifetime, RollReason, Spare};
use super::segment_writer::SegmentWriter;
use super::ticket::Generation;
use crate::error::{Error, Result};
use crate::format::batch::{self, BatchHeader};
use crate::format::names::SegmentFile;
use crate::io::{Disk, Timer};
use crate::partition::store::index_files::IndexContents;
use crate::partition::store::live::LiveSegment;
use crate::partition::store::segment::Segment;
use crate::partition::store::tail::Tail;
use crate::partition::{Log, LogSettings, TimestampType};

/// How long the timer waits to try again after failing to roll.
pub(in crate::partition) const ROLL_RETRY: Duration = Duration::from_secs(1);

/// The segment that holds the end of the acknowledged log.
#[derive(Clone)]
pub(in crate::partition) struct Head {
    pub segment: Arc<Segment>,
    pub lifetime: Lifetime,
    /// How much of it the index files cover.
    pub indexed_len: Option<u64>,
}

/// How a pipeline ended.
pub(in crate::partition) struct Ending {
    pub head: Head,
    pub live: Arc<LiveSegment>,
    /// A segment after the head that may exist, and holds nothing acknowledged.
    pub stillborn: Option<u64>,
    /// Nothing from this offset on was written.
    pub staged_offset: u64,
    pub fault: Option<Fault>,
    /// Why a roll that no append needed was given up.
    pub roll_failure: Option<Error>,
    pub last_active: Duration,
}

pub(in crate::partition) enum Fault {
    /// Appends can resume once the files are cut back.
    Passing(Error),
    Fatal(Error),
}

/// The segment after the head, from its first write until it takes over.
struct Successor {
    writer: SegmentWriter,
    lifetime: Lifetime,
    naming: MaybeDone<LocalBoxFuture<'static, Result<()>>>,
}

pub(in crate::partition) struct Pipeline {
    log: Arc<Log>,
    settings: Arc<LogSettings>,
    disk: Disk,
    generation: Arc<Generation>,
    head: Head,
    writer: SegmentWriter,
    successor: Option<Successor>,
    spare: Option<MaybeDone<LocalBoxFuture<'static, Result<Spare>>>>,
    /// Whether to prepare the spare before it is needed, even in a mostly empty segment.
    rolls_often: bool,
    spare_not_before: Duration,
    roll_reason: Option<RollReason>,
    roll_failure: Option<Error>,
    chores: Chores,
    linger: Linger,
    /// Taken from the intake and stamped, and waiting for a segment.
    incoming: VecDeque<Chunk>,
    /// A sync is wanted up to this offset.
    flush_to: u64,
    /// The end of the last chunk that waits for a sync.
    last_sync_point: u64,
    flush_deadline: Option<Duration>,
    last_active: Duration,
    timer: Timer,
    is_stopping: bool,
    fault: Option<Fault>,
}

impl Pipeline {
    pub fn new(log: &Arc<Log>, disk: &Disk, head: Head, writer: SegmentWriter) -> Self {
        Self {
            log: Arc::clone(log),
            settings: Arc::clone(&log.settings()),
            disk: disk.clone(),
            generation: log.intake.generation(),
            chores: Chores::new(log, disk, head.indexed_len.unwrap_or(0)),
            head,
            writer,
            successor: None,
            spare: None,
            rolls_often: false,
            spare_not_before: Duration::ZERO,
            roll_reason: None,
            roll_failure: None,
            linger: Linger::default(),
            incoming: VecDeque::new(),
            flush_to: 0,
            last_sync_point: 0,
            flush_deadline: None,
            last_active: disk.host().now(),
            timer: disk.timer(),
            is_stopping: false,
            fault: None,
        }
    }

    /// Has it roll before it writes anything. The head must have records.
    pub fn roll_first(&mut self) {
        self.roll_reason = Some(RollReason::Timer);
    }

    /// Runs until the partition goes quiet or fails. Once `stop` resolves, it ends as soon as all
    /// that has been admitted by then is synced.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Ending {
        let mut stop = std::pin::pin!(stop.fuse());
        poll_fn(|cx| {
            let now = self.disk.host().now();
            self.watch_clocks(now, cx);
            if stop.as_mut().poll(cx).is_ready() {
                self.stop(cx);
            }
            // Whatever a pass starts is polled by the next, which arranges its wake-up.
            while self.pass(now, cx) {}
            if self.has_ended() {
                return Poll::Ready(());
            }
            self.set_timer(now, cx);
            Poll::Pending
        })
        .await;
        let newest = self.successor.as_ref().map_or(&self.writer, |next| &next.writer).staged.end;
        Ending {
            stillborn: self.successor.is_some().then_some(newest.segment),
            staged_offset: newest.offset,
            live: Arc::clone(&self.writer.live),
            head: self.head,
            fault: self.fault,
            roll_failure: self.roll_failure,
            last_active: self.last_active,
        }
    }

    /// Says whether it changed anything that another pass should look at.
    fn pass(&mut self, now: Duration, cx: &mut Context<'_>) -> bool {
        self.collect_completions(cx);
        if matches!(self.fault, Some(Fault::Fatal(_))) {
            return false;
        }
        self.acknowledge(now);
        let mut changed = self.hand_over_to_successor();
        if self.fault.is_none() {
            changed |= self.take_and_stage(now, cx);
            changed |= self.advance_roll(now);
        }
        changed |= self.start_io(cx);
        changed | self.chores.start(now, &self.head, &self.writer)
    }

    fn fail(&mut self, error: Error) {
        if error.is_failed_sync() {
            self.fail_for_good(error);
        } else {
            self.fault.get_or_insert(Fault::Passing(error));
        }
    }

    fn fail_for_good(&mut self, error: Error) {
        if !matches!(self.fault, Some(Fault::Fatal(_))) {
            self.fault = Some(Fault::Fatal(error));
        }
    }

    fn collect_completions(&mut self, cx: &mut Context<'_>) {
        let mut results = [self.writer.poll_completions(cx), Ok(()), Ok(())];
        if let Some(next) = &mut self.successor {
            results[1] = next.writer.poll_completions(cx);
            let _ = Pin::new(&mut next.naming).poll(cx);
            results[2] =
                Pin::new(&mut next.naming).output_mut().map_or(Ok(()), |named| named.clone());
        }
        results.into_iter().filter_map(Result::err).for_each(|error| self.fail(error));
        if let Some(spare) = &mut self.spare {
            let _ = Pin::new(spare).poll(cx);
        }
        if let Err(error) = self.chores.poll(cx) {
            self.fail_for_good(error);
        }
        if let Some(cause) = self.log.fenced_by.get() {
            self.fail_for_good(Error::clone(cause));
        }
    }

    fn acknowledge(&mut self, now: Duration) {
        let (commit_time, before) = (self.writer.take_commit_time(), self.writer.acknowledged.end);
        if self.writer.acknowledge(now) {
            // Before the callers are woken, so that none of them is counted twice.
            if let Some(took) = commit_time.filter(|_| !self.is_stopping) {
                let end = self.writer.acknowledged.end.offset;
                let queued = end..self.log.intake.admitted_end();
                self.linger.released(end - before.offset, queued, took, now);
            }
            self.log.end.advance(self.writer.acknowledged.end.offset);
            self.last_active = now;
        }
        self.generation.durable.advance(self.writer.synced.end.offset);
        if self.writer.synced.end == self.writer.acknowledged.end {
            self.flush_deadline = None;
        } else if self.flush_to < self.writer.acknowledged.end.offset {
            self.flush_deadline.get_or_insert(now + Duration::from_millis(self.settings.flush_ms));
        }
    }

    fn hand_over_to_successor(&mut self) -> bool {
        let is_ready = |next: &mut Successor| {
            matches!(next.naming, MaybeDone::Done(Ok(()))) && self.writer.is_complete()
        };
        let Some(Successor { writer, lifetime, .. }) = self.successor.take_if(is_ready) else {
            return false;
        };
        let segment = Segment::live(Arc::clone(&writer.live));
        self.log.publish(Arc::clone(&segment));
        self.log.resources.counters().rolls += 1;
        let old_head =
            std::mem::replace(&mut self.head, Head { segment, lifetime, indexed_len: None });
        self.chores.seal_later(old_head.segment, std::mem::replace(&mut self.writer, writer));
        true
    }

    /// The segment that new batches go to.
    fn newest(&mut self) -> (&mut SegmentWriter, Lifetime) {
        match &mut self.successor {
            Some(next) => (&mut next.writer, next.lifetime),
            None => (&mut self.writer, self.head.lifetime),
        }
    }

    /// Takes all that has been admitted, and no more after it.
    fn stop(&mut self, cx: &Context<'_>) {
        if !self.is_stopping {
            self.take(Appetite::Anything, usize::MAX, cx);
            self.linger.cancel();
            self.is_stopping = true;
        }
    }

    fn take(&mut self, appetite: Appetite, max_bytes: usize, cx: &Context<'_>) {
        let already = self.incoming.len();
        let flush_to = self.log.intake.take(appetite, max_bytes, &mut self.incoming, cx);
        self.flush_to = self.flush_to.max(flush_to);
        let uses_our_clock = self.settings.timestamp_type == TimestampType::LogAppendTime;
        for chunk in self.incoming.range_mut(already..) {
            stamp(chunk, uses_our_clock.then(|| self.disk.host().wall_clock()));
        }
    }

    fn take_and_stage(&mut self, now: Duration, cx: &Context<'_>) -> bool {
        if !self.is_stopping {
            let has_room = self.incoming.is_empty() && self.roll_reason.is_none();
            let (mut appetite, max_bytes) =
                if has_room { self.newest().0.appetite() } else { (Appetite::Nothing, 0) };
            if !matches!(appetite, Appetite::Anything) {
                self.linger.cancel();
            }
            if let Some(offset) = self.linger.awaited(|| self.log.intake.admitted_end(), now) {
                appetite = Appetite::UpTo(offset);
            }
            self.take(appetite, max_bytes, cx);
        }
        let mut staged_any = false;
        while self.roll_reason.is_none()
            && let Some(chunk) = self.incoming.pop_front()
        {
            self.stage(chunk);
            (staged_any, self.last_active) = (true, now);
        }
        staged_any
    }

    /// Gives the newest segment as much of `chunk` as belongs in it.
    fn stage(&mut self, mut chunk: Chunk) {
        let (writer, lifetime) = match &mut self.successor {
            Some(next) => (&mut next.writer, next.lifetime),
            None => (&mut self.writer, self.head.lifetime),
        };
        let mut fitted = 0;
        while let Ok(batch) = BatchHeader::parse(&chunk.buffer[fitted..chunk.len]) {
            self.roll_reason =
                roll::reason_to_roll(&self.settings, &writer.staged, lifetime, &batch);
            if self.roll_reason.is_some() {
                break;
            }
            writer.add_batch(&batch);
            fitted += batch.len;
        }
        if self.roll_reason.is_some() {
            let first_part = chunk.split_off_front(fitted);
            self.incoming.push_front(std::mem::replace(&mut chunk, first_part));
        }
        if chunk.len == 0 {
            return;
        }
        let end = writer.staged.end.offset;
        let unsynced = end - self.last_sync_point.max(writer.synced.end.offset);
        chunk.needs_sync |= unsynced >= self.settings.flush_messages;
        if chunk.needs_sync {
            self.last_sync_point = end;
        }
        writer.stage(chunk);
    }

    /// Prepares the spare, and makes it the successor when a roll is due.
    fn advance_roll(&mut self, now: Duration) -> bool {
        if self.successor.is_some() {
            return false;
        }
        let len = self.writer.staged.end.position;
        let is_due = self.roll_reason.is_some();
        let Some(spare) = &mut self.spare else {
            let is_near = self.rolls_often || len >= self.settings.segment_bytes / 2;
            let start = is_due || (is_near && !self.is_stopping && now >= self.spare_not_before);
            if start {
                self.spare = Some(maybe_done(
                    roll::prepare_spare(self.disk.clone(), Arc::clone(&self.log), len)
                        .boxed_local(),
                ));
            }
            return start;
        };
        let can_roll = is_due && !self.chores.is_sealing();
        if !can_roll && !matches!(spare, MaybeDone::Done(Err(_))) {
            return false;
        }
        let Some(spare) = Pin::new(spare).take_output() else { return false };
        self.spare = None;
        if let Err(error) = spare.and_then(|spare| self.start_successor(spare)) {
            // Only appends that need the new segment fail for want of it.
            if !self.incoming.is_empty() && self.roll_reason != Some(RollReason::Timer) {
                self.fail(error);
            } else {
                tracing::warn!(%error, "cannot prepare the next segment");
                (self.roll_reason, self.spare_not_before) = (None, now + ROLL_RETRY);
                self.roll_failure = Some(error);
            }
        }
        true
    }

    fn start_successor(&mut self, spare: Spare) -> Result<()> {
        let (log, base_offset) = (&self.log, self.writer.staged.end.offset);
        let live = LiveSegment::new(log, &IndexContents::empty(base_offset))?;
        *live.tail() = log.resources.options.direct.then(|| Tail::new(0, Vec::new()));
        let file = spare.file.known_as(&SegmentFile::Log.path(&log.dir, base_offset));
        let reason = self.roll_reason.take();
        tracing::debug!(dir = %log.dir.display(), base_offset, ?reason, "rolling");
        self.successor = Some(Successor {
            writer: SegmentWriter::new(log, &self.disk, file, live, spare.reserved),
            lifetime: Lifetime::new(log, base_offset, self.disk.host().wall_clock()),
            naming: maybe_done(
                roll::name_spare(self.disk.clone(), Arc::clone(&log.dir), base_offset)
                    .boxed_local(),
            ),
        });
        self.rolls_often = true;
        Ok(())
    }

    fn start_io(&mut self, cx: &mut Context<'_>) -> bool {
        let is_ending = self.is_stopping || self.fault.is_some();
        let flush_to = if is_ending { u64::MAX } else { self.flush_to };
        let head_flush_to = if self.successor.is_some() { u64::MAX } else { flush_to };
        let mut started = self.writer.start_sync(head_flush_to);
        let mut results = [self.writer.start_write(head_flush_to, cx), Ok(false)];
        if let Some(next) = &mut self.successor {
            started |= next.writer.start_sync(flush_to);
            results[1] = next.writer.start_write(flush_to, cx);
        }
        for result in results {
            started |= result.unwrap_or_else(|error| {
                self.fail(error);
                true
            });
        }
        started
    }

    fn has_ended(&self) -> bool {
        let writers = [Some(&self.writer), self.successor.as_ref().map(|next| &next.writer)];
        let mut writers = writers.into_iter().flatten();
        let is_busy = self.chores.is_running()
            || matches!(self.spare, Some(MaybeDone::Future(_)))
            || matches!(self.successor, Some(Successor { naming: MaybeDone::Future(_), .. }));
        !is_busy
            && match self.fault {
                Some(Fault::Fatal(_)) => writers.all(SegmentWriter::is_idle),
                Some(Fault::Passing(_)) => writers.all(SegmentWriter::is_settled),
                None => self.is_stopping && self.is_drained() && self.writer.is_complete(),
            }
    }

    fn is_drained(&self) -> bool {
        self.incoming.is_empty() && self.successor.is_none() && self.roll_reason.is_none()
    }

    /// When the timer should roll the newest segment, if it may.
    fn roll_deadline(&mut self, now: Duration) -> Option<Duration> {
        let may_roll = self.roll_reason.is_none() && !self.is_stopping && self.fault.is_none();
        let (wall_clock, not_before) = (self.disk.host().wall_clock(), self.spare_not_before);
        let (writer, lifetime) = self.newest();
        (may_roll && !writer.staged.is_empty())
            .then(|| not_before.max(now + lifetime.remaining(wall_clock)))
    }

    fn quiet_deadline(&self) -> Option<Duration> {
        let is_quiet = !self.is_stopping
            && self.writer.acknowledged.end == self.writer.staged.end
            && self.is_drained();
        is_quiet.then(|| self.last_active.saturating_add(self.log.resources.options.quiet_after))
    }

    fn watch_clocks(&mut self, now: Duration, cx: &Context<'_>) {
        if self.flush_deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.flush_to = self.flush_to.max(self.writer.acknowledged.end.offset);
        }
        if self.roll_deadline(now).is_some_and(|deadline| deadline <= now) {
            self.roll_reason = Some(RollReason::Timer);
        }
        if self.quiet_deadline().is_some_and(|deadline| deadline <= now) {
            self.stop(cx);
        }
    }

    fn set_timer(&mut self, now: Duration, cx: &Context<'_>) {
        let deadlines = [
            self.flush_deadline,
            self.roll_deadline(now),
            self.quiet_deadline(),
            self.chores.deadline(),
            self.linger.deadline(),
        ];
        if let Some(deadline) =
            deadlines.into_iter().flatten().min().filter(|_| self.fault.is_none())
        {
            self.timer.wake_by(deadline, cx);
        }
    }
}

/// Gives a chunk's batches their checksums, and their append time if the topic uses one.
fn stamp(chunk: &mut Chunk, append_time: Option<i64>) {
    if chunk.checksummed && append_time.is_none() {
        return;
    }
    let mut rest = &mut chunk.buffer[..chunk.len];
    while let Ok(header) = BatchHeader::parse(rest) {
        let batch;
        (batch, rest) = rest.split_at_mut(header.len);
        if let Some(timestamp) = append_time {
            batch::set_log_append_time(batch, timestamp);
        }
        batch::set_checksum(batch);
    }
}
