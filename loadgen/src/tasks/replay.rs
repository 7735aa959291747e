//! A reader that goes through its partitions from start to end, visiting every record.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use tokio::task::yield_now;
use uringlog::{Partition, Reader, Seek};

use super::sequence::Sequence;
use super::{Allowance, Ended};
use crate::data::{Checker, Deletions, End};
use crate::harness::{Context, Metric, Work};

pub struct Replayer {
    /// Each with where it must end. None is empty.
    partitions: Vec<(Partition, End)>,
    deletions: Deletions,
    checker: Checker,
    allowance: Arc<Allowance>,
    /// How many more partitions to read after the warm-up; `None` goes round until a limit.
    partitions_left: Option<usize>,
    slot: usize,
    current: Option<Pass>,
}

/// One reading of one partition.
struct Pass {
    reader: Reader,
    sequence: Sequence,
    in_warmup: bool,
}

impl Replayer {
    pub fn new(
        partitions: Vec<(Partition, End)>,
        deletions: Deletions,
        checker: Checker,
        allowance: Arc<Allowance>,
        once: bool,
    ) -> Self {
        let partitions_left = once.then_some(partitions.len());
        Self { partitions, deletions, checker, allowance, partitions_left, slot: 0, current: None }
    }

    pub async fn run(mut self, context: Rc<Context>) -> Result<Ended<Self>> {
        let ended = self.read_round(&context).await?;
        context.extend(Metric::Read, 0);
        Ok(match ended {
            Ended::Paused(()) => Ended::Paused(self),
            Ended::Finished => Ended::Finished,
        })
    }

    async fn read_round(&mut self, context: &Context) -> Result<Ended<()>> {
        let mut yield_at = context.clock.now() + context.turn_nanos;
        loop {
            let mut began = context.clock.now();
            if began >= yield_at {
                yield_now().await;
                began = context.clock.now();
                yield_at = began + context.turn_nanos;
            }
            let over = context.stopped() || self.allowance.deadline.excludes(began, began);
            if over || self.partitions_left == Some(0) {
                return Ok(Ended::Finished);
            }

            let in_warmup = began < context.measure_from;
            let (partition, end) = &self.partitions[self.slot];
            let pass = match &mut self.current {
                // The measured reading starts afresh, so that it covers whole partitions.
                Some(pass) if pass.in_warmup == in_warmup => pass,
                stale => stale.insert(Pass {
                    reader: partition.reader(Seek::Earliest).await?,
                    sequence: Sequence::new(partition, 0, self.deletions),
                    in_warmup,
                }),
            };
            let Some(batch) = pass.reader.next().await? else {
                pass.sequence.finish(*end)?;
                self.current = None;
                self.slot = (self.slot + 1) % self.partitions.len();
                if !in_warmup && let Some(left) = &mut self.partitions_left {
                    *left -= 1;
                }
                continue;
            };
            let ended = context.clock.now();

            let (mut read, mut bytes) = (0, 0);
            for record in batch.records() {
                bytes += pass.sequence.accept(&mut self.checker, (&record).into())?.value_len;
                read += 1;
            }
            let counted = if in_warmup { read } else { self.allowance.take_from_phase(read) };
            if counted > 0 {
                context.record(
                    Metric::Read,
                    began,
                    ended,
                    Work::call(counted, bytes * counted / read),
                );
            }
            if counted < read {
                return Ok(Ended::Finished);
            }
            if self.allowance.take_from_round(read) < read {
                return Ok(Ended::Paused(()));
            }
        }
    }
}
