//! A number that rises, and that tasks can wait on.
//!
//! One watermark serves every waiter of a partition, so an acknowledgement needs no channel and
//! no allocation. Only the waiters whose target has been reached are woken.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use super::primitives::Mutex;
use super::primitives::atomic::{AtomicU64, Ordering};
use super::unpoisoned;

/// The watermark stopped for good below the target.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Closed;

pub(crate) struct Watermark {
    value: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Sorted by key.
    waiters: VecDeque<(Key, Waker)>,
    next_id: u64,
    closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    target: u64,
    id: u64,
}

/// A waiter's place in the queue, for one target. Pass it to `cancel` when giving up.
#[derive(Debug, Default)]
pub(crate) struct WaitSlot(Option<Key>);

/// Wakes when dropped, so that one waker's panic leaves none of the others asleep.
struct Due(Option<Waker>);

impl From<(Key, Waker)> for Due {
    fn from((_, waker): (Key, Waker)) -> Self {
        Self(Some(waker))
    }
}

impl Drop for Due {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Waker::wake);
    }
}

impl Watermark {
    pub fn new(value: u64) -> Self {
        Self { value: AtomicU64::new(value), state: Mutex::default() }
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.value.load(Ordering::Acquire)
    }

    pub fn advance(&self, value: u64) {
        // Looking first leaves the cache line with those who read it.
        if self.get() < value && self.value.fetch_max(value, Ordering::AcqRel) < value {
            self.wake_up_to(value);
        }
    }

    /// The caller rules out an `advance` at the same time.
    pub fn lower(&self, value: u64) {
        self.value.fetch_min(value, Ordering::AcqRel);
    }

    /// Fails every present and future wait for a target above the current value.
    pub fn close(&self) {
        unpoisoned(self.state.lock()).closed = true;
        self.wake_all();
    }

    /// Has every present waiter look again, at whatever else it is waiting for.
    pub fn wake_all(&self) {
        let waiters = std::mem::take(&mut unpoisoned(self.state.lock()).waiters);
        drop(waiters.into_iter().map(Due::from).collect::<Vec<_>>());
    }

    /// Wakers run foreign code, so they are called outside the lock, a handful at a time.
    fn wake_up_to(&self, value: u64) {
        let mut more = true;
        while more {
            let mut due = [const { None }; 16];
            let mut state = unpoisoned(self.state.lock());
            for slot in &mut due {
                *slot = state.waiters.pop_front_if(|(key, _)| key.target <= value).map(Due::from);
                more = slot.is_some();
                if !more {
                    break;
                }
            }
            drop(state);
            drop(due);
        }
    }

    pub fn poll_reach(
        &self,
        target: u64,
        slot: &mut WaitSlot,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Closed>> {
        if self.get() >= target {
            return Poll::Ready(Ok(()));
        }
        let mut state = unpoisoned(self.state.lock());
        // An advance since the first look may have emptied the queue already.
        if self.get() >= target {
            return Poll::Ready(Ok(()));
        }
        if state.closed {
            return Poll::Ready(Err(Closed));
        }
        let key = *slot.0.get_or_insert_with(|| {
            state.next_id += 1;
            Key { target, id: state.next_id }
        });
        match state.waiters.binary_search_by_key(&key, |(key, _)| *key) {
            Ok(at) if state.waiters[at].1.will_wake(cx.waker()) => {}
            Ok(at) => {
                let stale = std::mem::replace(&mut state.waiters[at].1, cx.waker().clone());
                drop(state);
                drop(stale);
            }
            Err(at) => state.waiters.insert(at, (key, cx.waker().clone())),
        }
        Poll::Pending
    }

    #[inline]
    pub fn cancel(&self, slot: &mut WaitSlot) {
        // A waiter whose target has been reached is removed by the advance that reached it.
        if let Some(key) = slot.0.take().filter(|key| key.target > self.get()) {
            self.remove(key);
        }
    }

    fn remove(&self, key: Key) {
        let mut state = unpoisoned(self.state.lock());
        let found = state.waiters.binary_search_by_key(&key, |(key, _)| *key);
        let removed = found.ok().and_then(|at| state.waiters.remove(at));
        drop(state);
        drop(removed);
    }

    pub async fn reach(&self, target: u64) -> Result<(), Closed> {
        struct Waiting<'a>(&'a Watermark, WaitSlot);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.cancel(&mut self.1);
            }
        }
        let mut waiting = Waiting(self, WaitSlot::default());
        poll_fn(|cx| self.poll_reach(target, &mut waiting.1, cx)).await
    }
}

#[cfg(all(test, not(uringlog_loom)))]
mod tests {
    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn an_abandoned_wait_leaves_nothing_behind() {
        let watermark = Watermark::new(0);
        assert_eq!(block_on(poll_once(watermark.reach(1))), None);
        assert!(watermark.state.lock().unwrap().waiters.is_empty());
    }

    #[test]
    fn an_advance_releases_exactly_the_waiters_it_reaches() {
        let watermark = Watermark::new(0);
        let mut waits: Vec<_> = (1..=50).rev().map(|n| Box::pin(watermark.reach(n))).collect();
        assert!(waits.iter_mut().all(|wait| block_on(poll_once(wait)).is_none()));
        watermark.advance(40);
        assert_eq!(watermark.state.lock().unwrap().waiters.len(), 10);
        watermark.close();
        let results: Vec<_> = waits.into_iter().map(|wait| block_on(wait).is_ok()).collect();
        assert_eq!(results, [vec![false; 10], vec![true; 40]].concat());
    }
}
