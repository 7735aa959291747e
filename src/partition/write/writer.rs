//! The task that owns a partition's files, from recovery to close.
//!
//! A partition is in one of three states, and only the first holds descriptors:
//! - *Writing*: a pipeline is running.
//! - *Paused*: the files are closed and trimmed, and the indexes are still in memory.
//! - *Resting*: the indexes are on disk too, exactly as after a clean close.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::StreamExt;

use super::orders::{Orders, Request, decline_orders};
use super::pipeline::{Ending, Fault, Head, Pipeline, ROLL_RETRY};
use super::roll::{self, Lifetime, unless_sync_failed};
use super::segment_writer::SegmentWriter;
use super::ticket::Failure;
use crate::error::{Error, Result};
use crate::format::extent::LogPoint;
use crate::format::names::SegmentFile;
use crate::io::{BLOCK_LEN, Disk, OpenMode};
use crate::partition::recover::cut::{Cut, Excess};
use crate::partition::recover::opening::impaired;
use crate::partition::recover::recovery::Recovered;
use crate::partition::store::live::LiveSegment;
use crate::partition::store::segment::Segment;
use crate::partition::store::tail::Tail;
use crate::partition::{Log, RecoveryEvent};
use crate::sync::unpoisoned;

pub(in crate::partition) struct Writer {
    pub log: Arc<Log>,
    pub disk: Disk,
    pub head: Head,
    /// Between pipelines, the log is acknowledged and durable up to here.
    pub end: LogPoint,
    pub live: Option<Arc<LiveSegment>>,
    unfinished_cut: Option<Cut>,
    /// Segments whose indexes are to be rebuilt, before the mark passes them.
    unindexed: Vec<u64>,
    rest_at: Option<Duration>,
    roll_not_before: Duration,
    fence: Option<Error>,
}

enum Duty {
    Write,
    Obey(Request),
    Rest,
    Close,
}

impl Writer {
    pub async fn start(
        log: &Arc<Log>,
        disk: Disk,
        segment: Arc<Segment>,
        recovered: Recovered,
        events: &mut Vec<RecoveryEvent>,
    ) -> Self {
        let lifetime = Lifetime::new(log, recovered.end.segment, recovered.segment_created);
        let mut writer = Self {
            head: Head { segment, lifetime, indexed_len: recovered.indexed_len },
            end: recovered.end,
            live: None,
            unfinished_cut: Some(recovered.cut),
            unindexed: recovered.unindexed,
            rest_at: None,
            roll_not_before: Duration::ZERO,
            fence: None,
            log: Arc::clone(log),
            disk,
        };
        writer.note_activity(writer.disk.host().now());
        if let Err(cause) = writer.finish_cut(events).await {
            events.push(impaired(log, &cause));
            writer.fail_appends(cause, 0);
        }
        writer
    }

    pub async fn run(mut self, orders: &mut Orders) {
        // The work is boxed so that a resting partition's task stays small.
        while self.fence.is_none() && self.log.is_readable() {
            let duty = self.next_duty(orders).await;
            if let Some(cause) = self.log.fenced_by.get() {
                self.fence(Error::clone(cause), 0);
            }
            match duty {
                Duty::Write | Duty::Rest if self.fence.is_some() => {}
                Duty::Write => Box::pin(self.write_until_ordered(orders)).await,
                Duty::Obey(request) => Box::pin(self.obey(request)).await,
                Duty::Rest => {
                    if let Err(error) = unless_sync_failed(Box::pin(self.rest()).await) {
                        self.fence(error, 0);
                    }
                }
                Duty::Close => break,
            }
        }
        decline_orders(&self.log, orders).await;
        if !self.log.is_deleted()
            && let Err(error) = Box::pin(self.close()).await
        {
            tracing::error!(%error, "partition did not close cleanly");
            let _first_stands = self.log.resources.close_failure.set(error);
        }
    }

    pub fn note_activity(&mut self, at: Duration) {
        self.rest_at = Some(at.saturating_add(self.log.resources.options.quiet_after));
    }

    async fn next_duty(&self, orders: &mut Orders) -> Duty {
        let mut stopping = pin!(self.log.resources.remote.stopping());
        let mut timer = self.disk.timer();
        poll_fn(|cx| {
            if stopping.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Duty::Close);
            }
            if let Poll::Ready(Some(request)) = orders.poll_next_unpin(cx) {
                return Poll::Ready(Duty::Obey(request));
            }
            let (now, wall_clock) = (self.disk.host().now(), self.disk.host().wall_clock());
            let roll_at = self.roll_not_before.max(now + self.head.lifetime.remaining(wall_clock));
            let roll_at = (self.end.position > 0).then_some(roll_at);
            if self.log.intake.poll_queued(cx) || roll_at.is_some_and(|at| at <= now) {
                return Poll::Ready(Duty::Write);
            }
            if self.rest_at.is_some_and(|at| at <= now) {
                return Poll::Ready(Duty::Rest);
            }
            if let Some(deadline) = roll_at.into_iter().chain(self.rest_at).min() {
                timer.wake_by(deadline, cx);
            }
            Poll::Pending
        })
        .await
    }

    async fn close(&mut self) -> Result<()> {
        self.log.intake.refuse(Error::Closed);
        while self.has_queue().await {
            self.drain().await;
        }
        match &self.fence {
            Some(fence) => Err(fence.clone()),
            None => self.rest().await.and(self.log.intake.report_losses()),
        }
    }

    async fn has_queue(&self) -> bool {
        self.fence.is_none() && poll_fn(|cx| Poll::Ready(self.log.intake.poll_queued(cx))).await
    }

    /// Stores or fails all that has been admitted so far.
    pub async fn drain(&mut self) {
        if self.has_queue().await {
            let _told_to_appends = self.write(false, async {}).await;
        }
    }

    async fn write_until_ordered(&mut self, orders: &mut Orders) {
        let mut request = None;
        let ordered = async {
            request = orders.next().await;
            if request.is_none() {
                pending().await
            }
        };
        let _told_to_appends = self.write(false, ordered).await;
        if let Some(request) = request {
            self.obey(request).await;
        }
    }

    /// Opens the files, runs a pipeline to its end, and closes them again.
    pub async fn write(&mut self, rolls_first: bool, stop: impl Future<Output = ()>) -> Result<()> {
        let log = Arc::clone(&self.log);
        let (_slot, give_way) = log.resources.writers.acquire().await;
        let segment_before = self.end.segment;
        let outcome = match self.open_head().await {
            Ok(writer) => {
                let asked = async { give_way.await.unwrap_or(()) };
                let stop = or(stop, or(log.resources.remote.stopping(), asked));
                let mut pipeline = Pipeline::new(&log, &self.disk, self.head.clone(), writer);
                if rolls_first {
                    pipeline.roll_first();
                }
                let ending = pipeline.run(stop).await;
                let failure = match &ending.fault {
                    Some(Fault::Passing(error) | Fault::Fatal(error)) => Some(error.clone()),
                    None => ending.roll_failure.clone(),
                };
                self.pause(ending).await;
                failure.map_or(Ok(()), Err)
            }
            Err(error) => {
                self.fail_appends(error.clone(), 0);
                Err(error)
            }
        };
        // If the timer's roll failed, trying again at once would spin.
        if self.end.segment == segment_before
            && self.head.lifetime.remaining(self.disk.host().wall_clock()).is_zero()
        {
            self.roll_not_before = self.disk.host().now() + ROLL_RETRY;
        }
        outcome
    }

    async fn open_head(&mut self) -> Result<SegmentWriter> {
        self.retry_cut().await?;
        let live = match &self.live {
            Some(live) => Arc::clone(live),
            None => self.load_head().await?,
        };
        let path = SegmentFile::Log.path(&self.log.dir, self.end.segment);
        let (direct, end) = (self.log.resources.options.direct, self.end.position);
        let file = self.disk.open(&path, OpenMode::Write { direct }).await?;
        if direct {
            let start = end - end % BLOCK_LEN as u64;
            let read = async |file| self.disk.read(&file, start..end, Vec::new()).await;
            let last_block = self.disk.with_file(&path, OpenMode::ReadRandom, read).await?;
            self.check_reaches_end(start + last_block.len() as u64)?;
            *live.tail() = Some(Tail::new(start, last_block));
        }
        Ok(SegmentWriter::new(&self.log, &self.disk, file, live, end))
    }

    fn check_reaches_end(&self, position: u64) -> Result<()> {
        if position == self.end.position {
            return Ok(());
        }
        Err(Error::Corrupt {
            path: SegmentFile::Log.path(&self.log.dir, self.end.segment),
            position,
            offsets: self.end.segment..self.end.offset,
            reason: "the batches do not end where the log does",
        })
    }

    /// Brings the head's indexes into buffers that can grow.
    async fn load_head(&mut self) -> Result<Arc<LiveSegment>> {
        let loaded = self.head.segment.load_indexes(&self.disk, &self.log).await?;
        loaded.damage.map_or(Ok(()), Err)?;
        self.check_reaches_end(loaded.contents.extent.end.position)?;
        let live = LiveSegment::new(&self.log, &loaded.contents)?;
        self.head.indexed_len = loaded.is_stored.then_some(self.end.position);
        self.set_live(Arc::clone(&live));
        self.note_activity(self.disk.host().now());
        Ok(live)
    }

    /// Cuts the files back to what was acknowledged, and fails the appends that were not.
    async fn pause(&mut self, ending: Ending) {
        let Ending { head, live, stillborn, staged_offset, fault, last_active, .. } = ending;
        (self.head, self.end, self.live) = (head, live.acknowledged().end, Some(live));
        self.note_activity(last_active);
        let cause = match fault {
            Some(Fault::Fatal(cause)) => return self.fence(cause, staged_offset),
            Some(Fault::Passing(cause)) => Some(cause),
            None => None,
        };
        self.unfinished_cut = Some(Cut {
            remove: stillborn.map(|segment| Excess::worthless(segment, 0)).into_iter().collect(),
            trim: vec![Excess::worthless(self.end.segment, self.end.position)],
        });
        match (self.retry_cut().await, cause) {
            (Err(error), _) if error.is_failed_sync() => self.fence(error, staged_offset),
            (Err(_), Some(cause)) => self.fail_appends(cause, staged_offset),
            (Ok(()), Some(cause)) => self.fail_appends(cause, 0),
            (Err(error), None) => tracing::warn!(%error, "cannot trim the segment yet"),
            (Ok(()), None) => {}
        }
    }

    /// After open there is no report to add to.
    pub async fn retry_cut(&mut self) -> Result<()> {
        let mut events = Vec::new();
        let finished = self.finish_cut(&mut events).await;
        events.iter().for_each(|event| tracing::warn!(%event, "recovery"));
        finished
    }

    /// Applies the cut, if one is outstanding, and brings the mark up to the end.
    async fn finish_cut(&mut self, events: &mut Vec<RecoveryEvent>) -> Result<()> {
        if let Some(cut) = &mut self.unfinished_cut {
            cut.apply(&self.disk, &self.log.dir, events).await?;
            self.rebuild_indexes(events).await?;
            self.log.mark.advance(&self.disk, self.end, self.head.lifetime.created).await?;
            self.unfinished_cut = None;
            self.log.is_settled.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// A segment that cannot be indexed is reported, and holds up no append.
    async fn rebuild_indexes(&mut self, events: &mut Vec<RecoveryEvent>) -> Result<()> {
        let segments = self.log.segments.load_full();
        for segment in std::mem::take(&mut self.unindexed)
            .into_iter()
            .filter_map(|base| segments.around(base).0)
        {
            let path = SegmentFile::Log.path(&self.log.dir, segment.base_offset);
            match segment.repair_indexes(&self.disk, &self.log).await {
                Ok(rebuilt) => {
                    events.extend(rebuilt.then_some(RecoveryEvent::IndexesRebuilt { path }))
                }
                Err(cause) if cause.is_failed_sync() => return Err(cause),
                Err(cause) => {
                    if matches!(cause, Error::Io { .. }) {
                        self.log.owe_indexes(segment.base_offset);
                    }
                    events.push(impaired(&self.log, &cause));
                }
            }
        }
        Ok(())
    }

    /// Leaves the directory as Kafka would after a clean shutdown, and gives back all memory.
    async fn rest(&mut self) -> Result<()> {
        self.rest_at = None;
        self.log.intake.shrink();
        self.log.resources.trim_if_quiet();
        self.retry_cut().await?;
        let (disk, log, segment) = (&self.disk, &self.log, &self.head.segment);
        if self.head.indexed_len != Some(self.end.position) {
            match &self.live {
                Some(live) => {
                    roll::store_indexes(disk, log, segment, live, live.acknowledged()).await?
                }
                None => drop(segment.repair_indexes(disk, log).await?),
            }
            self.head.indexed_len = Some(self.end.position);
        }
        self.drop_live();
        self.write_owed_indexes().await
    }

    pub fn drop_live(&mut self) {
        if self.live.take().is_some() {
            self.head.segment = self.head.segment.to_stored(self.end);
            self.log.publish(Arc::clone(&self.head.segment));
        }
    }

    pub fn set_live(&mut self, live: Arc<LiveSegment>) {
        self.head.segment = self.head.segment.to_live(Arc::clone(&live));
        self.log.publish(Arc::clone(&self.head.segment));
        self.live = Some(live);
    }

    async fn write_owed_indexes(&self) -> Result<()> {
        let owed = || unpoisoned(self.log.owed_indexes.lock());
        let segments = self.log.segments.load_full();
        loop {
            let Some(base_offset) = owed().pop_first() else { return Ok(()) };
            if let Some(segment) = segments.around(base_offset).0 {
                let repaired = segment.repair_indexes(&self.disk, &self.log).await;
                repaired.inspect_err(|_| self.log.owe_indexes(base_offset))?;
            }
        }
    }

    /// Fails what is waiting. Later appends may succeed, unless the cause rules that out.
    fn fail_appends(&mut self, cause: Error, in_doubt_below: u64) {
        if cause.is_failed_sync() || matches!(cause, Error::Corrupt { .. }) {
            return self.fence(cause, in_doubt_below);
        }
        tracing::error!(error = %cause, "appends failed");
        self.log.intake.fail_unacknowledged(Failure { cause, in_doubt_below });
    }

    pub fn fence(&mut self, cause: Error, in_doubt_below: u64) {
        let error = self.log.fence(cause);
        self.log.intake.fail_unacknowledged(Failure { cause: error.clone(), in_doubt_below });
        self.fence = Some(error);
    }
}
