//! A number that rises, and that tasks can wait on.
//!
//! One watermark serves every waiter of a partition, so an acknowledgement needs no channel and
//! no allocation. Only the waiters whose target has been reached are woken.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use slab::Slab;

use super::primitives::atomic::{AtomicU64, Ordering};
use super::primitives::{Mutex, MutexGuard};
use super::{Watch, unpoisoned};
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
    /// Sorted by key. A waiter that gives up leaves a gap, since closing each gap would cost every
    /// partition of a shard by the number of the others.
    waiters: VecDeque<(Key, Option<Waker>)>,
    gaps: usize,
    watches: Slab<Watch>,
    next_id: u64,
    closed: bool,
}

impl State {
    fn find(&self, key: Key) -> Result<usize, usize> {
        self.waiters.binary_search_by_key(&key, |(key, _)| *key)
    }

    /// Gives the watchers' tasks, to be woken outside the lock.
    fn fire_watches(&mut self) -> Vec<WakeOnDrop> {
        if self.watches.is_empty() {
            return Vec::new();
        }
        self.watches.drain().filter_map(Watch::fire).map(|task| WakeOnDrop(Some(task))).collect()
    }
}

/// A watch on a watermark, which is cancelled when this is dropped.
pub(crate) struct Watching<T = Offset> {
    watermark: Arc<Watermark<T>>,
    watch: Watch,
    key: usize,
}

impl<T> Drop for Watching<T> {
    fn drop(&mut self) {
        let watches = &mut unpoisoned(self.watermark.state.lock()).watches;
        // Once the watch has fired, its key may be another's.
        if watches.get(self.key) == Some(&self.watch) {
            watches.remove(self.key);
        }
    }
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
        if self.load() >= value {
            return;
        }
        let mut state = unpoisoned(self.state.lock());
        // Watches fire first, so that whoever has seen the new value finds that they have fired.
        let _watchers = state.fire_watches();
        self.value.fetch_max(value, Ordering::AcqRel);
        self.wake_up_to(value, state);
    }

    /// Has `watch` fire at the next `advance`, `wake_all` or `close`. Gives `None` if the watermark
    /// is already above `seen`, or is closed.
    pub fn watch(self: &Arc<Self>, seen: T, watch: Watch) -> Option<Watching<T>> {
        let mut state = unpoisoned(self.state.lock());
        if state.closed || self.load() > seen.to_u64() {
            return None;
        }
        let key = state.watches.insert(watch.clone());
        Some(Watching { watermark: Arc::clone(self), watch, key })
    }

    /// The caller rules out an `advance` at the same time.
    pub fn lower(&self, value: T) {
        self.value.fetch_min(value.to_u64(), Ordering::AcqRel);
    }

    /// Like `advance`, but wakes nobody, so it may run under a lock. The caller then calls `wake_all`.
    pub fn raise(&self, value: T) {
        self.value.fetch_max(value.to_u64(), Ordering::AcqRel);
    }

    /// Fails every present and future wait for a target above the current value.
    pub fn close(&self) {
        unpoisoned(self.state.lock()).closed = true;
        self.wake_all();
    }

    /// Has every present waiter look again, at whatever else it is waiting for.
    pub fn wake_all(&self) {
        let mut state = unpoisoned(self.state.lock());
        let (mut due, waiters) = (state.fire_watches(), std::mem::take(&mut state.waiters));
        state.gaps = 0;
        drop(state);
        due.extend(waiters.into_iter().map(|(_, waker)| WakeOnDrop(waker)));
    }

    /// Wakers run foreign code, so they are called outside the lock, a handful at a time.
    fn wake_up_to<'a>(&'a self, value: u64, mut state: MutexGuard<'a, State>) {
        loop {
            let mut due = [const { None }; 16];
            for slot in &mut due {
                let reached = state.waiters.pop_front_if(|(key, _)| key.target <= value);
                let Some((_, waker)) = reached else { return drop(state) };
                state.gaps -= usize::from(waker.is_none());
                *slot = Some(WakeOnDrop(waker));
            }
            drop(state);
            drop(due);
            state = unpoisoned(self.state.lock());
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
        match state.find(key) {
            Ok(at) if state.waiters[at].1.as_ref().is_some_and(|it| it.will_wake(cx.waker())) => {}
            Ok(at) => {
                let stale = state.waiters[at].1.replace(cx.waker().clone());
                drop(state);
                drop(stale);
            }
            Err(at) => state.waiters.insert(at, (key, Some(cx.waker().clone()))),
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
        let removed = state.find(key).ok().and_then(|at| state.waiters[at].1.take());
        state.gaps += usize::from(removed.is_some());
        if 2 * state.gaps > state.waiters.len() {
            state.waiters.retain(|(_, waker)| waker.is_some());
            state.gaps = 0;
        }
        drop(state);
        drop(removed);
    }
}

#[cfg(all(test, not(uringlog_loom)))]
mod tests {
    use futures_lite::future::{block_on, poll_once};

    use super::*;
    use crate::sync::Watcher;

    #[test]
    fn an_abandoned_wait_leaves_nothing_behind() {
        let watermark = Watermark::<u64>::new(0);
        assert_eq!(block_on(poll_once(watermark.reach(1))), None);
        assert!(watermark.state.lock().unwrap().waiters.is_empty());
    }

    #[test]
    fn gaps_never_outnumber_waiters_and_hold_up_none() {
        let watermark = Watermark::<u64>::new(0);
        let mut waits: Vec<_> = (1..=100).map(|n| Box::pin(watermark.reach(n))).collect();
        assert!(waits.iter_mut().all(|wait| block_on(poll_once(wait)).is_none()));
        while waits.len() > 10 {
            drop(waits.remove(waits.len() / 2));
            assert!(watermark.state.lock().unwrap().waiters.len() <= 2 * waits.len());
        }
        watermark.advance(100);
        let state = watermark.state.lock().unwrap();
        assert_eq!((state.waiters.len(), state.gaps), (0, 0));
    }

    #[test]
    fn a_watch_fires_once_and_cancelling_it_spares_the_watch_that_took_its_key() {
        let (watermark, watcher) = (Arc::new(Watermark::<u64>::new(0)), Arc::<Watcher>::default());
        let fired = || {
            let mut numbers = Vec::new();
            watcher.collect(&mut numbers);
            numbers
        };
        let first = watermark.watch(0, watcher.watch(1));
        drop(watermark.watch(0, watcher.watch(2)));
        watermark.advance(1);
        watermark.advance(2);
        assert_eq!(fired(), [1]);

        assert!(watermark.watch(1, watcher.watch(3)).is_none());
        let _second = watermark.watch(2, watcher.watch(4));
        drop(first);
        watermark.close();
        assert_eq!(fired(), [4]);
        assert!(watermark.watch(2, watcher.watch(5)).is_none());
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
