//! A number that rises, and that tasks can wait on.
//!
//! One watermark serves every waiter of a partition, so an acknowledgement needs no channel and
//! no allocation. Only the waiters whose target has been reached are woken.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::task::{Context, Poll, Waker};

use super::primitives::Mutex;
use super::primitives::atomic::{AtomicU64, Ordering};
use super::unpoisoned;
use crate::units::Offset;

/// What a watermark can hold.
pub(crate) trait Level: Copy {
    fn to_u64(self) -> u64;
    fn from_u64(value: u64) -> Self;
}

impl Level for u64 {
    fn to_u64(self) -> u64 {
        self
    }

    fn from_u64(value: u64) -> Self {
        value
    }
}

impl Level for Offset {
    #[inline]
    fn to_u64(self) -> u64 {
        self.0
    }

    #[inline]
    fn from_u64(value: u64) -> Self {
        Self(value)
    }
}

/// The watermark stopped for good below the target.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Closed;

pub(crate) struct Watermark<T = u64> {
    value: AtomicU64,
    state: Mutex<State>,
    unit: PhantomData<T>,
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
struct WakeOnDrop(Option<Waker>);

impl From<(Key, Waker)> for WakeOnDrop {
    fn from((_, waker): (Key, Waker)) -> Self {
        Self(Some(waker))
    }
}

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

impl<T: Level> Watermark<T> {
    pub fn new(value: T) -> Self {
        Self { value: AtomicU64::new(value.to_u64()), state: Mutex::default(), unit: PhantomData }
    }

    #[inline]
    pub fn get(&self) -> T {
        T::from_u64(self.load())
    }

    pub fn advance(&self, value: T) {
        let value = value.to_u64();
        // Looking first leaves the cache line with those who read it.
        if self.load() < value && self.value.fetch_max(value, Ordering::AcqRel) < value {
            self.wake_up_to(value);
        }
    }

    /// The caller rules out an `advance` at the same time.
    pub fn lower(&self, value: T) {
        self.value.fetch_min(value.to_u64(), Ordering::AcqRel);
    }

    /// Fails every present and future wait for a target above the current value.
    pub fn close(&self) {
        unpoisoned(self.state.lock()).closed = true;
        self.wake_all();
    }

    /// Has every present waiter look again, at whatever else it is waiting for.
    pub fn wake_all(&self) {
        let waiters = std::mem::take(&mut unpoisoned(self.state.lock()).waiters);
        drop(waiters.into_iter().map(WakeOnDrop::from).collect::<Vec<_>>());
    }

    /// Wakers run foreign code, so they are called outside the lock, a handful at a time.
    fn wake_up_to(&self, value: u64) {
        let mut more = true;
        while more {
            let mut due = [const { None }; 16];
            let mut state = unpoisoned(self.state.lock());
            for slot in &mut due {
                *slot = state
                    .waiters
                    .pop_front_if(|(key, _)| key.target <= value)
                    .map(WakeOnDrop::from);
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
        target: T,
        slot: &mut WaitSlot,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Closed>> {
        let target = target.to_u64();
        if self.load() >= target {
            return Poll::Ready(Ok(()));
        }
        let mut state = unpoisoned(self.state.lock());
        // An advance since the first look may have emptied the queue already.
        if self.load() >= target {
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

    pub async fn reach(&self, target: T) -> Result<(), Closed> {
        struct Waiting<'a, T>(&'a Watermark<T>, WaitSlot);
        impl<T> Drop for Waiting<'_, T> {
            fn drop(&mut self) {
                self.0.cancel(&mut self.1);
            }
        }
        let mut waiting = Waiting(self, WaitSlot::default());
        poll_fn(|cx| self.poll_reach(target, &mut waiting.1, cx)).await
    }
}

impl<T> Watermark<T> {
    #[inline]
    fn load(&self) -> u64 {
        self.value.load(Ordering::Acquire)
    }

    #[inline]
    pub fn cancel(&self, slot: &mut WaitSlot) {
        // A waiter whose target has been reached is removed by the advance that reached it.
        if let Some(key) = slot.0.take().filter(|key| key.target > self.load()) {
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
}

#[cfg(all(test, not(uringlog_loom)))]
mod tests {
    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn an_abandoned_wait_leaves_nothing_behind() {
        let watermark = Watermark::<u64>::new(0);
        assert_eq!(block_on(poll_once(watermark.reach(1))), None);
        assert!(watermark.state.lock().unwrap().waiters.is_empty());
    }

    #[test]
    fn an_advance_releases_exactly_the_waiters_it_reaches() {
        let watermark = Watermark::<u64>::new(0);
        let mut waits: Vec<_> = (1..=50).rev().map(|n| Box::pin(watermark.reach(n))).collect();
        assert!(waits.iter_mut().all(|wait| block_on(poll_once(wait)).is_none()));
        watermark.advance(40);
        assert_eq!(watermark.state.lock().unwrap().waiters.len(), 10);
        watermark.close();
        let results: Vec<_> = waits.into_iter().map(|wait| block_on(wait).is_ok()).collect();
        assert_eq!(results, [vec![false; 10], vec![true; 40]].concat());
    }
}
