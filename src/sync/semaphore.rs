//! A first-come, first-served budget of units: bytes, descriptors or jobs.
//!
//! Nobody overtakes a waiter, so a busy partition cannot starve its neighbours. It is our own so
//! that it needs no runtime's crate, can say whether anyone waits, and runs under loom.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::primitives::Mutex;
use super::unpoisoned;

pub(crate) struct Semaphore {
    capacity: usize,
    state: Mutex<State>,
}

struct State {
    available: usize,
    /// In order of arrival, which is also the order of ids. Leaving the queue is the grant.
    waiters: VecDeque<Waiter>,
    next_id: u64,
}

struct Waiter {
    id: u64,
    units: usize,
    waker: Waker,
}

impl State {
    fn take(&mut self, units: usize) -> bool {
        let granted = self.waiters.is_empty() && units <= self.available;
        if granted {
            self.available -= units;
        }
        granted
    }

    fn find(&self, id: u64) -> Option<usize> {
        self.waiters.binary_search_by_key(&id, |waiter| waiter.id).ok()
    }
}

impl Semaphore {
    pub fn new(capacity: usize) -> Arc<Self> {
        let state = State { available: capacity, waiters: VecDeque::new(), next_id: 0 };
        Arc::new(Self { capacity, state: Mutex::new(state) })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn in_use(&self) -> usize {
        self.capacity - unpoisoned(self.state.lock()).available
    }

    pub fn has_waiters(&self) -> bool {
        !unpoisoned(self.state.lock()).waiters.is_empty()
    }

    pub fn try_acquire(self: &Arc<Self>, units: usize) -> Option<Permit> {
        let granted = unpoisoned(self.state.lock()).take(units);
        granted.then(|| Permit { semaphore: Arc::clone(self), units })
    }

    pub fn acquire(self: &Arc<Self>, units: usize) -> Acquire {
        debug_assert!(units <= self.capacity, "this wait could never end");
        Acquire { semaphore: Arc::clone(self), units, queued_as: None }
    }

    fn release(&self, mut units: usize) {
        loop {
            let mut state = unpoisoned(self.state.lock());
            state.available += std::mem::take(&mut units);
            let available = state.available;
            let Some(next) = state.waiters.pop_front_if(|next| next.units <= available) else {
                return;
            };
            state.available -= next.units;
            drop(state);
            next.waker.wake();
        }
    }
}

/// Units that go back to the semaphore when this is dropped.
pub(crate) struct Permit {
    semaphore: Arc<Semaphore>,
    units: usize,
}

impl Permit {
    pub fn units(&self) -> usize {
        self.units
    }

    /// `other` is of the same semaphore.
    pub fn merge(&mut self, mut other: Self) {
        debug_assert!(Arc::ptr_eq(&self.semaphore, &other.semaphore));
        self.units += std::mem::take(&mut other.units);
    }

    pub fn shrink_to(&mut self, units: usize) {
        let excess = self.units.saturating_sub(units);
        self.units -= excess;
        self.semaphore.release(excess);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.semaphore.release(self.units);
    }
}

/// A wait for units. It joins the queue when first polled, and leaves it when dropped.
pub(crate) struct Acquire {
    semaphore: Arc<Semaphore>,
    units: usize,
    queued_as: Option<u64>,
}

impl Future for Acquire {
    type Output = Permit;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Permit> {
        let Self { semaphore, units, queued_as } = self.get_mut();
        let mut state = unpoisoned(semaphore.state.lock());
        match *queued_as {
            None if state.take(*units) => {}
            None => {
                state.next_id += 1;
                let id = *queued_as.insert(state.next_id);
                state.waiters.push_back(Waiter { id, units: *units, waker: cx.waker().clone() });
                return Poll::Pending;
            }
            Some(id) => {
                if let Some(at) = state.find(id) {
                    let stale = std::mem::replace(&mut state.waiters[at].waker, cx.waker().clone());
                    drop(state);
                    drop(stale);
                    return Poll::Pending;
                }
                *queued_as = None;
            }
        }
        Poll::Ready(Permit { semaphore: Arc::clone(semaphore), units: *units })
    }
}

impl Drop for Acquire {
    fn drop(&mut self) {
        let Some(id) = self.queued_as else { return };
        let mut state = unpoisoned(self.semaphore.state.lock());
        let removed = state.find(id).and_then(|at| state.waiters.remove(at));
        drop(state);
        // Even with nothing to give back, the waiter behind this one may fit now.
        self.semaphore.release(if removed.is_some() { 0 } else { self.units });
    }
}

#[cfg(all(test, not(uringlog_loom)))]
mod tests {
    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn a_small_request_waits_behind_a_large_one_until_that_gives_up() {
        let semaphore = Semaphore::new(10);
        let _held = semaphore.try_acquire(5).unwrap();
        let (mut large, mut small) = (semaphore.acquire(10), semaphore.acquire(1));
        assert!(block_on(poll_once(&mut large)).is_none());
        assert!(block_on(poll_once(&mut small)).is_none());
        assert!(semaphore.try_acquire(1).is_none());
        drop(large);
        assert!(block_on(poll_once(&mut small)).is_some());
    }

    #[test]
    fn units_granted_to_a_dropped_wait_come_back() {
        let semaphore = Semaphore::new(1);
        let held = semaphore.try_acquire(1);
        let mut waiting = semaphore.acquire(1);
        assert!(block_on(poll_once(&mut waiting)).is_none());
        drop(held);
        assert_eq!(semaphore.in_use(), 1);
        drop(waiting);
        assert_eq!(semaphore.in_use(), 0);
    }
}
