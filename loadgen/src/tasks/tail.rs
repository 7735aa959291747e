//! A reader that waits at the end of one partition and times each record from its append.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use tokio::task::yield_now;
use uringlog::{Partition, Reader, Seek};

use super::sequence::Sequence;
use super::writers::{Writers, unless};
use crate::data::{Checker, Deletions, End};
use crate::harness::{Context, Metric, nanos};

/// How long a follower in another process may take to see the last record.
const FOLLOWER_PATIENCE: Duration = Duration::from_secs(10);
const FOLLOWER_POLL: Duration = Duration::from_millis(1);

pub struct Tailer {
    reader: Reader,
    sequence: Sequence,
    checker: Checker,
}

impl Tailer {
    /// Call this before the producers start, with the offset at which they will.
    pub async fn open(
        partition: &Partition,
        from: u64,
        checker: Checker,
        deletions: Deletions,
    ) -> Result<Self> {
        let reader = partition.reader(Seek::Offset(from)).await?.skip_deleted(deletions.from_start);
        Ok(Self { reader, sequence: Sequence::new(partition, from, deletions), checker })
    }

    /// Returns when the producers have finished and all that they sent has arrived. From then on, `end`
    /// says how much that is.
    pub async fn run(
        mut self,
        context: &Context,
        metric: Metric,
        mut writers: Writers,
        end: impl FnOnce() -> End,
    ) -> Result<()> {
        let mut finished = pin!(writers.finished());
        let mut yield_at = context.clock.now() + context.turn_nanos;
        while let Some(batch) = unless(finished.as_mut(), self.reader.next_or_wait()).await {
            let now = self.sequence.deliver(&mut self.checker, &batch?, context, metric)?;
            if context.stopped() {
                return Ok(());
            }
            if now >= yield_at {
                yield_now().await;
                yield_at = context.clock.now() + context.turn_nanos;
            }
        }
        let (end, mut last_arrival) = (end(), context.clock.now());
        let patience = if metric == Metric::Follower { nanos(FOLLOWER_PATIENCE) } else { 0 };
        while !context.stopped() {
            let batch = self.reader.next().await?;
            let now = context.clock.now();
            if let Some(batch) = batch {
                last_arrival = self.sequence.deliver(&mut self.checker, &batch, context, metric)?;
            } else if self.reader.position() < end.offset && now < last_arrival + patience {
                context.wait_until(now + nanos(FOLLOWER_POLL), || false).await;
            } else {
                self.sequence.finish(end)?;
                break;
            }
        }
        context.extend(metric, self.sequence.skipped);
        Ok(())
    }
}
