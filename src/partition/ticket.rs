//! How an append learns its fate.
//!
//! Offsets are given out on admission. When a failure takes back those not yet acknowledged, the
//! partition starts a new generation, so an old ticket cannot mistake a newer record for its own.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use crate::error::{Error, Result};
use crate::sync::{Closed, WaitSlot, Watermark};

/// A run of appends with no failure among them.
pub(super) struct Generation {
    pub acknowledged: Watermark,
    pub durable: Watermark,
    failure: OnceLock<Failure>,
}

pub(super) struct Failure {
    pub cause: Error,
    /// Unacknowledged offsets below this may be on disk. The rest are not.
    pub in_doubt_below: u64,
}

impl Generation {
    pub fn starting_at(offset: u64) -> Arc<Self> {
        let (acknowledged, durable) = (Watermark::new(offset), Watermark::new(offset));
        Arc::new(Self { acknowledged, durable, failure: OnceLock::new() })
    }

    /// Settles the outcome, without yet waking anyone.
    pub fn fail(&self, failure: Failure) {
        let _first_stands = self.failure.set(failure);
    }

    pub fn wake_failed(&self) {
        self.acknowledged.close();
        self.durable.close();
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub fn failure_cause(&self) -> Error {
        self.failure.get().map_or(Error::ShardFailed, |failure| failure.cause.clone())
    }

    fn error_for(&self, first_offset: u64) -> Error {
        match self.failure.get() {
            Some(failure) if first_offset >= failure.in_doubt_below => failure.cause.clone(),
            _ => Error::OutcomeUnknown { cause: Box::new(self.failure_cause()) },
        }
    }

    pub async fn wait_durable(&self, end: u64) -> Result<()> {
        self.durable.reach(end).await.map_err(|Closed| self.error_for(self.durable.get()))
    }
}

/// Resolves when `count` records from `offset` on are acknowledged.
pub(crate) struct Ticket {
    generation: Arc<Generation>,
    pub offset: u64,
    pub count: u32,
    slot: WaitSlot,
}

impl Ticket {
    pub(super) fn new(generation: &Arc<Generation>, offset: u64, count: u32) -> Self {
        Self { generation: Arc::clone(generation), offset, count, slot: WaitSlot::default() }
    }

    fn end(&self) -> u64 {
        self.offset + u64::from(self.count)
    }

    pub fn is_finished(&self) -> bool {
        self.generation.acknowledged.get() >= self.end() || self.generation.has_failed()
    }
}

impl Future for Ticket {
    type Output = Result<()>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        let reached = this.generation.acknowledged.poll_reach(this.end(), &mut this.slot, cx);
        match reached {
            // `is_finished` is true as soon as the outcome is settled, ahead of the wake-up.
            Poll::Pending if !this.is_finished() => Poll::Pending,
            _ if this.generation.acknowledged.get() >= this.end() => Poll::Ready(Ok(())),
            _ => Poll::Ready(Err(this.generation.error_for(this.offset))),
        }
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        self.generation.acknowledged.cancel(&mut self.slot);
    }
}
