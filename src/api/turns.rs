//! Which of a consumer's partitions are worth reading, so that idle ones cost a poll nothing.
//!
//! Partitions go by their places in the consumer's list. Each is *ready*, or else *resting* at its end.

use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;

use crate::partition::read::Cursor;
use crate::sync::{Watcher, Watching};

pub(super) struct Turns {
    ready: BTreeSet<usize>,
    watcher: Arc<Watcher>,
    /// By place. A resting partition's watch makes the partition ready again.
    watches: Vec<Option<Watching>>,
    /// Resting partitions that another process writes, and that so cannot be watched. Oldest first.
    unwatched: VecDeque<usize>,
}

impl Turns {
    /// All are ready at first.
    pub fn new(partitions: usize) -> Self {
        Self {
            ready: (0..partitions).collect(),
            watcher: Arc::default(),
            watches: (0..partitions).map(|_| None).collect(),
            unwatched: VecDeque::new(),
        }
    }

    /// Makes ready the watched partitions that have changed, and one unwatched partition, so that a
    /// busy partition starves none. Gives the number of unwatched partitions that still rest.
    pub fn begin_poll(&mut self) -> usize {
        self.watcher.collect(&mut self.ready);
        self.wake_unwatched(1);
        self.unwatched.len()
    }

    /// Makes ready the `count` unwatched partitions that have rested longest.
    pub fn wake_unwatched(&mut self, count: usize) {
        self.ready.extend(self.unwatched.drain(..count.min(self.unwatched.len())));
    }

    pub fn wake(&mut self, place: usize) {
        self.unwatched.retain(|&resting| resting != place);
        self.ready.insert(place);
    }

    /// The first ready partition in `places`, which is left with the places after that one.
    pub fn next_in(&self, places: &mut Range<usize>) -> Option<usize> {
        let place = *self.ready.range(places.clone()).next()?;
        places.start = place + 1;
        Some(place)
    }

    /// For a partition whose cursor has just found nothing. It stays ready if it has changed since.
    pub fn rest(&mut self, place: usize, cursor: &Cursor) {
        // An earlier watch goes first, since cancelling it could remove an equal one.
        self.watches[place] = None;
        if cursor.is_following() {
            self.unwatched.push_back(place);
        } else {
            self.watches[place] = cursor.watch(self.watcher.watch(place));
            if self.watches[place].is_none() {
                return;
            }
        }
        self.ready.remove(&place);
    }

    /// For a partition that the consumer has lost.
    pub fn pass_over(&mut self, place: usize) {
        self.ready.remove(&place);
    }

    pub fn unwatched(&self) -> impl Iterator<Item = usize> {
        self.unwatched.iter().copied()
    }

    /// Resolves once a watched partition is worth reading.
    pub async fn any_ready(&self) {
        struct Waiting<'a>(&'a Watcher);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.stop_waiting();
            }
        }
        if self.ready.is_empty() {
            let waiting = Waiting(&self.watcher);
            poll_fn(|cx| waiting.0.poll_fired(cx)).await
        }
    }
}
