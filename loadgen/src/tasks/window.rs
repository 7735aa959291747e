//! One producer's unacknowledged calls. The producer waits only through this type, which watches
//! the acknowledgements meanwhile, so each is timed when it resolves.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{self, Poll};

use anyhow::{Result, bail, ensure};
use uringlog::{Ack, Appended};

use crate::harness::{Context, Metric, Work};

/// Calls to one partition that began together. The last one's acknowledgement stands for them all, since
/// a producer's appends succeed in order.
struct Calls {
    last: Ack,
    began: u64,
    work: Work,
}

impl Calls {
    #[inline]
    fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        let promised = self.last.offset();
        Pin::new(&mut self.last).poll(cx).map(|appended| {
            let Appended { partition, offset, .. } = appended?;
            ensure!(
                offset == promised,
                "mismatch in partition {partition}: the record for offset {promised} was acknowledged at {offset}"
            );
            Ok(())
        })
    }
}

/// One for each partition, since only a partition's acknowledgements come in order.
#[derive(Default)]
struct Queue {
    calls: VecDeque<Calls>,
    /// The offset after the producer's last record.
    end: u64,
}

pub struct Window<'a> {
    context: &'a Context,
    queues: Vec<Queue>,
    /// The queues that are not empty.
    busy: Vec<usize>,
    in_flight: usize,
    /// Whether to keep one acknowledgement for calls that share a reading of the clock. A whole memory
    /// budget of small records would otherwise cost more to watch than to send.
    joins_calls: bool,
}

impl<'a> Window<'a> {
    pub fn new(context: &'a Context, partitions: usize, joins_calls: bool) -> Self {
        let queues = (0..partitions).map(|_| Queue::default()).collect();
        Self { context, queues, busy: Vec::new(), in_flight: 0, joins_calls }
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// `ack` and `records` are those of the last of the calls that make up `work`.
    #[inline]
    pub fn push(
        &mut self,
        slot: usize,
        (ack, records): (Ack, u64),
        began: u64,
        work: Work,
    ) -> Result<()> {
        let (queue, offset) = (&mut self.queues[slot], ack.offset());
        ensure!(
            offset >= queue.end,
            "mismatch in partition {} at offset {offset}: a record overtook its producer's earlier one",
            ack.partition()
        );
        queue.end = offset + records;
        self.in_flight += work.calls as usize;
        match queue.calls.back_mut() {
            Some(calls) if self.joins_calls && calls.began == began => {
                calls.last = ack;
                calls.work += work;
            }
            newest => {
                self.busy.extend(newest.is_none().then_some(slot));
                queue.calls.push_back(Calls { last: ack, began, work });
            }
        }
        Ok(())
    }

    /// Waits until at most `calls` are unacknowledged.
    pub async fn shrink_to(&mut self, calls: usize) -> Result<()> {
        poll_fn(|cx| {
            self.collect(cx)?;
            if self.in_flight <= calls { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Awaits `future`, and also returns whether it had to wait. Costs nothing if it did not.
    #[inline]
    pub async fn watch_during<F: Future>(&mut self, future: F) -> Result<(F::Output, bool)> {
        let mut future = pin!(future);
        let mut waited = false;
        poll_fn(|cx| {
            if waited {
                self.collect(cx)?;
            }
            if let Poll::Ready(output) = future.as_mut().poll(cx) {
                return Poll::Ready(Ok((output, waited)));
            }
            if !waited {
                waited = true;
                self.collect(cx)?;
            }
            Poll::Pending
        })
        .await
    }

    /// Records the calls that have resolved, and asks to be woken for the next of each queue.
    fn collect(&mut self, cx: &mut task::Context<'_>) -> Result<()> {
        for &slot in &self.busy {
            let queue = &mut self.queues[slot].calls;
            while let Some(first) = queue.front_mut()
                && first.poll(cx)?.is_ready()
            {
                // One sync resolves thousands of calls. They are counted before the clock is read
                // and share the reading, so none is timed early or waits on the others' bookkeeping.
                let finished = queue.partition_point(|calls| calls.last.is_finished()).max(1);
                let now = self.context.clock.now();
                for (position, mut calls) in queue.drain(..finished).enumerate() {
                    if position > 0 && calls.poll(cx)?.is_pending() {
                        let offset = calls.last.offset();
                        bail!("the record for offset {offset} was acknowledged out of order");
                    }
                    self.in_flight -= calls.work.calls as usize;
                    self.context.record(Metric::Append, calls.began, now, calls.work);
                }
            }
        }
        self.busy.retain(|&slot| !self.queues[slot].calls.is_empty());
        Ok(())
    }
}
