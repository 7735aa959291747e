//! How an append learns its fate.
//!
//! Tickets wait on the watermark that readers go by, so a record becomes acknowledged and readable
//! in one step. Offsets are given out on admission. When a failure takes back those not yet
//! acknowledged, the partition starts a new generation, so that an old ticket cannot mistake a
//! newer record for its own.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use crate::error::{Error, Result};
use crate::io::Process;
use crate::partition::wake_times::{WakeProbe, WakeTimes};
use crate::sync::{Closed, WaitSlot, Watermark};
use crate::units::Offset;

/// A run of appends with no failure among them.
pub(crate) struct Generation {
    process: Process,
    log_end: Arc<Watermark<Offset>>,
    /// The offset below which this generation's records are synced. It moves after the log's end, so
    /// that a flush which has resolved finds its records acknowledged.
    pub durable: Watermark<Offset>,
    /// The same offset, but it moves before the log's end, so that an append which has resolved finds its
    /// records synced. Advancing the log's end publishes it.
    synced: AtomicU64,
    pub wake_probe: WakeProbe,
    /// Why the generation ended, and the log's end at the time.
    failure: OnceLock<(Failure, Offset)>,
    /// Failed records whose sender has not been given the error.
    unreported: AtomicU64,
}

pub(crate) struct Failure {
    pub cause: Error,
    /// Unacknowledged offsets below this may be on disk. The rest are not.
    pub in_doubt_below: Offset,
}

impl Failure {
    /// For appends of which no byte is on disk.
    pub fn not_stored(cause: Error) -> Self {
        Self { cause, in_doubt_below: Offset::ZERO }
    }
}

impl Generation {
    /// The log must be durable up to `log_end`.
    pub fn new(log_end: &Arc<Watermark<Offset>>, wake_times: &Arc<WakeTimes>) -> Arc<Self> {
        let durable = Watermark::new(log_end.get());
        Arc::new(Self {
            process: Process::current(),
            log_end: Arc::clone(log_end),
            synced: AtomicU64::new(durable.get().get()),
            durable,
            wake_probe: WakeProbe::new(wake_times),
            failure: OnceLock::new(),
            unreported: AtomicU64::new(0),
        })
    }

    pub fn successor(&self) -> Arc<Self> {
        Self::new(&self.log_end, self.wake_probe.times())
    }

    /// Decides the outcome of all that was admitted, without yet waking anyone.
    pub fn fail(&self, failure: Failure, admitted_end: Offset) {
        self.failure.get_or_init(|| {
            let end = self.log_end.get();
            self.unreported.store(admitted_end.checked_since(end).unwrap_or(0), Ordering::Relaxed);
            (failure, end)
        });
    }

    /// The error, if records failed and no caller has been told.
    pub fn unreported_loss(&self) -> Option<Error> {
        (self.unreported.load(Ordering::Relaxed) > 0).then(|| self.error_for(self.acknowledged()))
    }

    /// Makes this generation's loss stand in for a later loss that cannot be tracked.
    pub fn insist_on_reporting(&self) {
        self.unreported.store(u64::MAX, Ordering::Relaxed);
    }

    pub fn note_reported(&self, records: u64) {
        self.unreported
            .update(Ordering::Relaxed, Ordering::Relaxed, |left| left.saturating_sub(records));
    }

    pub fn wake_failed(&self) {
        self.log_end.wake_all();
        self.durable.close();
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// The offset after this generation's last acknowledged record.
    #[inline]
    pub fn acknowledged(&self) -> Offset {
        // The end is read first: if a later generation has moved the end, the failure is visible by then.
        let log_end = self.log_end.get();
        self.failure.get().map_or(log_end, |(_, end)| *end)
    }

    /// Comes before the acknowledgement of the records below `end`.
    pub fn note_synced(&self, end: Offset) {
        self.synced.fetch_max(end.get(), Ordering::Relaxed);
    }

    /// It can be above the log's end for a moment.
    pub fn synced(&self) -> Offset {
        Offset(self.synced.load(Ordering::Relaxed))
    }

    pub fn failure_cause(&self) -> Error {
        self.failure.get().map_or(Error::ShardFailed, |(failure, _)| failure.cause.clone())
    }

    fn error_for(&self, first_offset: Offset) -> Error {
        match self.failure.get() {
            Some((failure, _)) if first_offset >= failure.in_doubt_below => failure.cause.clone(),
            _ => Error::OutcomeUnknown { cause: Box::new(self.failure_cause()) },
        }
    }

    pub async fn wait_durable(&self, end: Offset) -> Result<()> {
        self.durable.reach(end).await.map_err(|Closed| self.error_for(self.durable.get()))
    }
}

/// Resolves when `count` records from `offset` on are acknowledged.
pub(crate) struct Ticket {
    generation: Arc<Generation>,
    pub offset: Offset,
    pub count: u32,
    /// The first record's.
    pub timestamp: i64,
    slot: WaitSlot,
    /// Whether this ticket has the wake probe. That is decided when it first waits.
    is_timed: Option<bool>,
}

impl Ticket {
    #[inline]
    pub(super) fn new(
        generation: &Arc<Generation>,
        offset: Offset,
        count: u32,
        timestamp: i64,
    ) -> Self {
        let (generation, slot) = (Arc::clone(generation), WaitSlot::default());
        Self { generation, offset, count, timestamp, slot, is_timed: None }
    }

    fn end(&self) -> Offset {
        self.offset + u64::from(self.count)
    }

    #[inline]
    fn is_acknowledged(&self) -> bool {
        self.generation.acknowledged() >= self.end()
    }

    pub fn is_finished(&self) -> bool {
        self.is_acknowledged() || self.generation.has_failed()
    }
}

impl Future for Ticket {
    type Output = Result<()>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        this.generation.process.check()?;
        let reached = this.generation.log_end.poll_reach(this.end(), &mut this.slot, cx);
        // Checked after registering with the watermark, so that a failure's wake-up is not missed.
        if reached.is_pending() && !this.generation.has_failed() {
            let end = this.end();
            this.is_timed.get_or_insert_with(|| this.generation.wake_probe.begin(end));
            Poll::Pending
        } else if this.is_acknowledged() {
            if this.is_timed.take() == Some(true) {
                this.generation.wake_probe.finish();
            }
            Poll::Ready(Ok(()))
        } else {
            this.generation.note_reported(this.count.into());
            Poll::Ready(Err(this.generation.error_for(this.offset)))
        }
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if self.generation.process.is_current() {
            self.generation.log_end.cancel(&mut self.slot);
            if self.is_timed == Some(true) {
                self.generation.wake_probe.abandon();
            }
        }
    }
}

#[cfg(all(test, uringlog_loom))]
mod loom_models {
    use super::*;
    use crate::io::os::OsHost;

    #[test]
    fn a_failed_ticket_is_woken_and_never_takes_a_later_record_for_its_own() {
        for offset_is_reused in [false, true] {
            loom::model(move || {
                let log_end = Arc::new(Watermark::new(Offset(0)));
                let wake_times = WakeTimes::new(Arc::new(OsHost::new()));
                let generation = Generation::new(&log_end, &wake_times);
                let (stored, lost) = (
                    Ticket::new(&generation, Offset(0), 1, 0),
                    Ticket::new(&generation, Offset(1), 1, 0),
                );
                let shard = loom::thread::spawn(move || {
                    log_end.advance(Offset(1));
                    generation.fail(Failure::not_stored(Error::Closed), Offset(2));
                    generation.wake_failed();
                    if offset_is_reused {
                        log_end.advance(Offset(2));
                    }
                });
                assert!(matches!(loom::future::block_on(lost), Err(Error::Closed)));
                assert!(loom::future::block_on(stored).is_ok());
                shard.join().unwrap();
            });
        }
    }
}
