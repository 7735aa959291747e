//! Turns a shard's operations and deadlines into futures. Only its thread touches it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use slab::Slab;

use super::{Completion, DISPLACED, Driver, Host, Op, Overlay, Reply};
use crate::error::{Error, Result};

pub(crate) struct Reactor {
    pub host: Arc<dyn Host>,
    /// Set for read-only access.
    pub overlay: RefCell<Option<Arc<Overlay>>>,
    state: RefCell<State>,
}

/// The second field keeps equal deadlines apart, in the order they were set.
type TimerKey = (Duration, u64);

#[derive(Default)]
struct State {
    slots: Slab<Slot>,
    in_flight: usize,
    unsubmitted: Vec<(usize, Op)>,
    timers: BTreeMap<TimerKey, Waker>,
    timers_set: u64,
}

struct Slot {
    progress: Progress,
    /// Present only for a sync, or for an operation by name.
    observer: Option<Arc<dyn SyncObserver>>,
}

enum Progress {
    Running(Option<Waker>),
    Finished(Op, Result<Reply>),
    Abandoned,
}

/// Sees the outcome of every sync made through a [`Disk`](super::Disk) handle, before the task that
/// asked for the sync does, and even if that task has stopped waiting.
pub(crate) trait SyncObserver: Send + Sync {
    /// Also called when an operation finds its directory, or the file watched there, displaced.
    fn sync_failed(&self, cause: &Error);

    /// The error that a sync must give although the kernel reported success, if any.
    fn earlier_failure(&self) -> Option<Error>;
}

impl Reactor {
    pub fn new(host: Arc<dyn Host>) -> Rc<Self> {
        Rc::new(Self { host, overlay: RefCell::default(), state: RefCell::default() })
    }

    /// Queues `op` for the driver, which gets it at `hand_over` whether or not the future is polled.
    pub fn submit(self: &Rc<Self>, op: Op, observer: Option<&Arc<dyn SyncObserver>>) -> Pending {
        let observer = observer.filter(|_| op.is_sync() || op.is_by_name()).cloned();
        let mut state = self.state.borrow_mut();
        let token = state.slots.insert(Slot { progress: Progress::Running(None), observer });
        state.unsubmitted.push((token, op));
        state.in_flight += 1;
        Pending { reactor: Rc::clone(self), token: Some(token) }
    }

    pub fn hand_over(&self, driver: &mut dyn Driver) {
        for (token, op) in self.state.borrow_mut().unsubmitted.drain(..) {
            driver.submit(token, op);
        }
    }

    pub fn complete(&self, Completion { token, op, result }: Completion) {
        let mut result = result.map_err(|cause| op.error(cause));
        let observer = self.state.borrow_mut().slots[token].observer.take();
        if let Some(observer) = observer {
            match &result {
                Err(error) if error.is_failed_sync() || error.is_io(DISPLACED) => {
                    observer.sync_failed(error)
                }
                Ok(_) if op.is_sync() => result = observer.earlier_failure().map_or(result, Err),
                _ => {}
            }
        }

        let mut state = self.state.borrow_mut();
        state.in_flight -= 1;
        let Progress::Running(waker) = &mut state.slots[token].progress else {
            state.slots.remove(token);
            return;
        };
        let waker = waker.take();
        state.slots[token].progress = Progress::Finished(op, result);
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Whether no operation is in flight.
    pub fn is_idle(&self) -> bool {
        self.state.borrow().in_flight == 0
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.state.borrow().timers.first_key_value().map(|((deadline, _), _)| *deadline)
    }

    pub fn fire_timers(&self, now: Duration) {
        let mut state = self.state.borrow_mut();
        while let Some(timer) = state.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            timer.remove().wake();
        }
    }
}

/// An operation in flight. It gives the operation back, for the sake of its buffer.
pub(crate) struct Pending {
    reactor: Rc<Reactor>,
    token: Option<usize>,
}

impl Future for Pending {
    type Output = (Op, Result<Reply>);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { reactor, token } = self.get_mut();
        let Some(key) = *token else { return Poll::Pending };
        let slots = &mut reactor.state.borrow_mut().slots;
        if let Progress::Running(waker) = &mut slots[key].progress {
            waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
            return Poll::Pending;
        }
        *token = None;
        let Progress::Finished(op, result) = slots.remove(key).progress else {
            unreachable!("only dropping this future abandons its slot")
        };
        Poll::Ready((op, result))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let Some(token) = self.token else { return };
        let mut state = self.reactor.state.borrow_mut();
        let progress = std::mem::replace(&mut state.slots[token].progress, Progress::Abandoned);
        if matches!(progress, Progress::Finished(..)) {
            state.slots.remove(token);
        }
    }
}

/// Wakes one task, on the clock of [`Host::now`].
pub(crate) struct Timer {
    reactor: Rc<Reactor>,
    key: Option<TimerKey>,
}

impl Timer {
    pub fn new(reactor: &Rc<Reactor>) -> Self {
        Self { reactor: Rc::clone(reactor), key: None }
    }

    /// Has the task woken at `deadline` or before. An earlier alarm is left as it is, so a
    /// deadline that recedes with each append costs almost nothing.
    pub fn wake_by(&mut self, deadline: Duration, cx: &Context<'_>) {
        let mut state = self.reactor.state.borrow_mut();
        if self.key.is_some_and(|key| key.0 <= deadline && state.timers.contains_key(&key)) {
            return;
        }
        state.timers_set += 1;
        let key = (deadline, state.timers_set);
        if let Some(stale) = self.key.replace(key) {
            state.timers.remove(&stale);
        }
        state.timers.insert(key, cx.waker().clone());
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.reactor.state.borrow_mut().timers.remove(&key);
        }
    }
}
