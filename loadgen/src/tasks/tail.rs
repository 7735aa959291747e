//! A reader that waits at the end of one partition and times each record from its append.

use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::{Either, select};
use tokio::task::yield_now;
use uringlog::{Batch, Reader, Seek};

use super::sequence::Sequence;
use super::{Lane, Writers};
use crate::data::Checker;
use crate::harness::{Context, Metric};

pub struct Tailer {
    lane: Arc<Lane>,
    reader: Reader,
    sequence: Sequence,
    checker: Checker,
}

impl Tailer {
    /// Call this before the producers start.
    pub async fn open(lane: Arc<Lane>, checker: Checker) -> Result<Self> {
        let reader = lane.partition.reader(Seek::Latest).await?;
        let sequence = Sequence::new(lane.partition.index(), lane.end_offset());
        Ok(Self { lane, reader, sequence, checker })
    }

    /// Returns when the producers have finished and all that they sent has arrived.
    pub async fn run(mut self, context: Rc<Context>, mut writers: Writers) -> Result<()> {
        let mut finished = pin!(writers.finished());
        let mut yield_at = context.clock.now() + context.turn_nanos;
        while let Some(batch) = unless(finished.as_mut(), self.reader.next_or_wait()).await {
            let now = self.deliver(&context, &batch?)?;
            if context.stopped() {
                return Ok(());
            }
            if now >= yield_at {
                yield_now().await;
                yield_at = context.clock.now() + context.turn_nanos;
            }
        }
        while !context.stopped() {
            let Some(batch) = self.reader.next().await? else {
                return self.sequence.finish(self.lane.end_offset());
            };
            self.deliver(&context, &batch)?;
        }
        Ok(())
    }

    /// Returns the time of delivery.
    fn deliver(&mut self, context: &Context, batch: &Batch) -> Result<u64> {
        let now = context.clock.now();
        for record in batch.records() {
            let checked = self.sequence.accept(&mut self.checker, (&record).into())?;
            context.record(Metric::Delivery, checked.sent_nanos(now), now, 1);
        }
        Ok(now)
    }
}

/// The output of `work`, unless `interruption` comes while it is waiting.
async fn unless<T>(
    interruption: Pin<&mut impl Future>,
    work: impl Future<Output = T>,
) -> Option<T> {
    match select(pin!(work), interruption).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}
