//! Tells one task which of many watermarks have moved, so that the task need not look at the rest.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::primitives::Mutex;
use super::unpoisoned;

/// Collects the numbers of the watches that have fired. See `Watermark::watch`.
#[derive(Default)]
pub(crate) struct Watcher(Mutex<State>);

#[derive(Default)]
struct State {
    fired: Vec<usize>,
    task: Option<Waker>,
}

/// A watcher's interest in one watermark. It fires once.
#[derive(Clone)]
pub(crate) struct Watch {
    watcher: Arc<Watcher>,
    number: usize,
}

impl Watcher {
    pub fn watch(self: &Arc<Self>, number: usize) -> Watch {
        Watch { watcher: Arc::clone(self), number }
    }

    /// Moves the numbers of the watches that have fired to `numbers`.
    pub fn collect(&self, numbers: &mut impl Extend<usize>) {
        numbers.extend(unpoisoned(self.0.lock()).fired.drain(..));
    }

    /// Ready once there is something to collect.
    pub fn poll_fired(&self, cx: &Context<'_>) -> Poll<()> {
        let task = cx.waker().clone();
        let mut state = unpoisoned(self.0.lock());
        if !state.fired.is_empty() {
            return Poll::Ready(());
        }
        let stale = state.task.replace(task);
        drop(state);
        drop(stale);
        Poll::Pending
    }

    /// Forgets the task that was waiting, whose waker could keep the watcher's owner alive.
    pub fn stop_waiting(&self) {
        let stale = unpoisoned(self.0.lock()).task.take();
        drop(stale);
    }
}

impl Watch {
    /// Runs no foreign code. The caller wakes the task, outside any lock.
    pub(super) fn fire(self) -> Option<Waker> {
        let mut state = unpoisoned(self.watcher.0.lock());
        state.fired.push(self.number);
        state.task.take()
    }
}

impl PartialEq for Watch {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.watcher, &other.watcher) && self.number == other.number
    }
}
