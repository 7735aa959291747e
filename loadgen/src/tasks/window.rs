//! One producer's unacknowledged calls. The producer waits only through this type, which watches
//! the acknowledgements meanwhile, so each is timed when it resolves.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem::take;
use std::pin::{Pin, pin};
use std::task::{self, Poll};

use anyhow::{Result, bail, ensure};
use uringlog::{Ack, Appended};

use crate::harness::{Context, Metric};

/// Kept small, since a whole memory budget of records can be in flight.
struct Call {
    ack: Ack,
    began: u64,
    offset: u64,
}

impl Call {
    /// Resolves to the number of records stored.
    #[inline]
    fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<u64>> {
        Pin::new(&mut self.ack).poll(cx).map(|appended| {
            let Appended { partition, offset, count, .. } = appended?;
            ensure!(
                offset == self.offset,
                "mismatch in partition {partition}: the record for offset {} was acknowledged at {offset}",
                self.offset
            );
            Ok(count.into())
        })
    }
}

pub struct Window<'a> {
    context: &'a Context,
    /// One for each partition, since only a partition's acknowledgements come in order.
    queues: Vec<VecDeque<Call>>,
    in_flight: usize,
}

impl<'a> Window<'a> {
    pub fn new(context: &'a Context, partitions: usize) -> Self {
        let queues = (0..partitions).map(|_| VecDeque::new()).collect();
        Self { context, queues, in_flight: 0 }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// `offset` is where the call's first record must land.
    #[inline]
    pub fn push(&mut self, queue: usize, ack: Ack, began: u64, offset: u64) {
        self.queues[queue].push_back(Call { ack, began, offset });
        self.in_flight += 1;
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
        for queue in &mut self.queues {
            while let Some(first) = queue.front_mut()
                && let Poll::Ready(mut records) = first.poll(cx)?
            {
                let mut began = first.began;
                queue.pop_front();
                // One sync resolves thousands of calls. They are counted before the clock is read
                // and share the reading, so none is timed early or waits on the others' bookkeeping.
                let more = queue.partition_point(|call| call.ack.is_finished());
                let now = self.context.clock.now();
                self.in_flight -= 1 + more;

                let mut calls = 1;
                for mut call in queue.drain(..more) {
                    let Poll::Ready(its_records) = call.poll(cx)? else {
                        bail!(
                            "the record for offset {} was acknowledged out of order",
                            call.offset
                        );
                    };
                    if call.began != began {
                        note(self.context, began, now, take(&mut calls), take(&mut records));
                        began = call.began;
                    }
                    calls += 1;
                    records += its_records;
                }
                note(self.context, began, now, calls, records);
            }
        }
        Ok(())
    }
}

#[inline]
fn note(context: &Context, began: u64, ended: u64, calls: u64, records: u64) {
    context.record_alike(Metric::Append, began, ended, calls, records);
    context.show_progress(ended, records);
}
