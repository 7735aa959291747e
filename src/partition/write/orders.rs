//! Changes that the writer makes between pipelines, when all that was admitted is stored.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_channel::{mpsc, oneshot};
use futures_lite::future::or;
use futures_util::StreamExt;

use super::pipeline::Head;
use super::roll::Lifetime;
use super::ticket::Failure;
use super::writer::Writer;
use crate::error::{Error, Result};
use crate::partition::store::live::LiveSegment;
use crate::partition::store::segment::{Segment, Whereabouts};
use crate::partition::upkeep::truncation;
use crate::partition::{Log, LogSettings, Mapping};

pub(in crate::partition) enum Order {
    /// Bring the mark up to the end.
    Settle,
    /// Seal the last segment, unless it is empty.
    Roll,
    Reconfigure(LogSettings),
    /// Drop the records from this offset on. The sender has custody.
    Truncate(u64),
    /// Stop touching the files, and answer all calls with this error.
    Quit(Error),
}

pub(in crate::partition) type Request = Box<(Order, oneshot::Sender<Result<()>>)>;
pub(in crate::partition) type OrderSender = mpsc::UnboundedSender<Request>;
pub(in crate::partition) type Orders = mpsc::UnboundedReceiver<Request>;

impl Log {
    /// It is sent at once, and carried out even if the future is dropped.
    pub(in crate::partition) fn order(&self, order: Order) -> impl Future<Output = Result<()>> {
        let (sender, receiver) = oneshot::channel();
        // A refused order is dropped, which is how the receiver finds out.
        let _ = self.orders.unbounded_send(Box::new((order, sender)));
        async {
            let gone = |_| self.check_readable().and(Err(self.resources.remote.why_gone()));
            receiver.await.unwrap_or_else(gone)
        }
    }

    pub fn reconfigure(&self, settings: LogSettings) -> impl Future<Output = Result<()>> {
        self.order(Order::Reconfigure(settings))
    }

    fn quit(&self, error: Error) {
        self.custody.is_deleted.store(true, Ordering::Relaxed);
        self.shut(error);
    }
}

/// For a partition that cannot be written. It ends when that is deleted or the engine closes.
pub(in crate::partition) async fn decline_orders(log: &Log, orders: &mut Orders) {
    let stopping = || async {
        log.resources.remote.stopping().await;
        None
    };
    while !log.is_deleted()
        && let Some(request) = or(stopping(), orders.next()).await
    {
        let (order, reply) = *request;
        let mut outcome = Ok(());
        match order {
            Order::Reconfigure(settings) => log.set_settings(settings),
            Order::Quit(error) => log.quit(error),
            Order::Settle | Order::Roll | Order::Truncate(_) => outcome = log.intake.check_open(),
        }
        drop(reply.send(outcome));
    }
}

impl Writer {
    pub async fn obey(&mut self, request: Request) {
        let (order, reply) = *request;
        self.drain().await;
        let mut outcome = Ok(());
        match order {
            Order::Reconfigure(settings) => self.reconfigure(settings),
            Order::Quit(error) => self.log.quit(error),
            Order::Settle => outcome = self.settle().await,
            Order::Roll => outcome = self.roll().await,
            Order::Truncate(offset) => outcome = self.truncate(offset).await,
        }
        drop(reply.send(outcome));
    }

    async fn settle(&mut self) -> Result<()> {
        self.log.intake.check_open()?;
        let settled = self.retry_cut().await;
        if let Some(error) = settled.as_ref().err().filter(|error| error.is_failed_sync()) {
            self.fence(error.clone(), 0);
        }
        settled
    }

    async fn roll(&mut self) -> Result<()> {
        self.settle().await?;
        if self.end.position > 0 {
            self.write(true, async {}).await?;
        }
        self.settle().await
    }

    fn reconfigure(&mut self, settings: LogSettings) {
        self.log.set_settings(settings);
        self.head.lifetime = Lifetime::new(&self.log, self.end.segment, self.head.lifetime.created);
        // The index buffers are sized by the settings.
        let resize = |live: &Arc<LiveSegment>| {
            LiveSegment::new(&self.log, &live.contents(live.acknowledged())).ok()
        };
        match self.live.as_ref().and_then(resize) {
            Some(live) => self.set_live(live),
            None => self.drop_live(),
        }
    }

    async fn truncate(&mut self, offset: u64) -> Result<()> {
        self.settle().await?;
        let (log, disk) = (Arc::clone(&self.log), self.disk.clone());
        let valid = log.offsets();
        if !valid.contains(&offset) {
            return if offset == valid.end { Ok(()) } else { Err(log.out_of_range(offset)) };
        }
        let segment = log.segments.load().around(offset).0.cloned();
        let segment = segment.ok_or_else(|| log.missing(valid.start..offset + 1))?;
        let is_head = segment.base_offset == self.end.segment;
        let indexes = match self.live.as_ref().filter(|_| is_head) {
            Some(live) => live.contents(live.acknowledged()),
            None => {
                let loaded = segment.load_indexes(&disk, &log).await?;
                loaded.damage.map_or(Ok(loaded.contents), Err)?
            }
        };
        let (plan, indexes) = truncation::plan(&disk, &log, indexes, offset).await?;
        let live = LiveSegment::new(&log, &indexes)?;
        let may_be_mapped = log.resources.options.mapping == Mapping::All;
        log.fence_if_sync_failed(truncation::prepare(&disk, &log.dir, &plan, may_be_mapped).await)?;
        if let Err(error) = truncation::commit(&disk, &log.dir, &plan).await {
            let is_withdrawn = truncation::withdraw(&disk, &log.dir).await.is_ok();
            return Err(if is_withdrawn && !error.is_failed_sync() {
                error
            } else {
                self.give_up(error)
            });
        }

        let segment = Segment::live(Arc::clone(&live));
        let mut files = segment.files_lock.lock().await;
        let (dropped, fallout) = log.revise(|segments| {
            let racing = Failure { cause: log.truncated(offset), in_doubt_below: 0 };
            let fallout = log.intake.start_again(racing, || log.end.lower(offset));
            log.gapless_from.fetch_min(offset, Ordering::Relaxed);
            let dropped = segments.take(segment.base_offset..u64::MAX);
            segments.put(Arc::clone(&segment));
            segments.note_cut(offset);
            (dropped, fallout)
        });
        drop(fallout);
        for segment in dropped {
            segment.retire().await;
        }
        let created = if is_head { self.head.lifetime.created } else { disk.host().wall_clock() };
        let applied = truncation::apply(&disk, &log.dir, &plan, Some((&log.mark, created)));
        if let Err(error) = applied.await {
            *files = Whereabouts::Gone;
            return Err(self.give_up(error));
        }
        drop(files);
        let lifetime = Lifetime::new(&log, segment.base_offset, created);
        self.head = Head { segment, lifetime, indexed_len: None };
        (self.end, self.live) = (plan.end(), Some(live));
        self.note_activity(disk.host().now());
        Ok(())
    }

    /// Only the next open can say what the log holds, so reads stop too.
    fn give_up(&mut self, cause: Error) -> Error {
        self.fence(cause.clone(), 0);
        let error = self.log.intake.check_open().err().unwrap_or(cause);
        self.log.shut(error.clone());
        error
    }
}
