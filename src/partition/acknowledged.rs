//! How acknowledged ends pass from a writer's partitions to its publisher, and from a read-only engine's
//! subscriber to its followers. `runtime` has the two tasks that carry them between the processes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::format::identity::Identity;
use crate::format::publication::PublishedEnd;
use crate::sync::{Watermark, unpoisoned};
use crate::units::Offset;

/// A follower that has not taken this many ends reads the files instead.
const MOST_UNTAKEN: usize = 64;

/// In a writer: the partitions whose ends have moved, by directory.
pub(crate) struct Announcements {
    changed: Mutex<Vec<Arc<Path>>>,
    count: Watermark,
}

impl Default for Announcements {
    fn default() -> Self {
        Self { changed: Mutex::default(), count: Watermark::new(0) }
    }
}

impl Announcements {
    /// Waking the publisher runs no foreign code, so it is done under the lock.
    pub fn push(&self, dir: &Arc<Path>) {
        let mut changed = unpoisoned(self.changed.lock());
        changed.push(Arc::clone(dir));
        self.count.advance(self.count.get() + 1);
    }

    pub fn take(&self) -> Vec<Arc<Path>> {
        std::mem::take(&mut *unpoisoned(self.changed.lock()))
    }

    /// Resolves once `take` has something to give.
    pub async fn any(&self) {
        let seen = self.count.get();
        if unpoisoned(self.changed.lock()).is_empty() {
            let _never_closed = self.count.reach(seen + 1).await;
        }
    }
}

/// In an engine that reads only acknowledged records: what the writer has published.
pub(crate) struct Subscriptions {
    by_partition: Mutex<BTreeMap<String, Arc<Subscription>>>,
    is_live: AtomicBool,
    /// Rises whenever a writer is found to be publishing.
    pub publications: Watermark,
}

/// One partition's share of that.
pub(crate) struct Subscription {
    state: Mutex<State>,
    /// Rises when the follower has something to do.
    pub changes: Watermark,
}

#[derive(Default)]
struct State {
    latest: Option<PublishedEnd>,
    /// The ends that came with their batches, oldest first.
    untaken: Vec<PublishedEnd>,
}

impl Default for Subscriptions {
    fn default() -> Self {
        let (by_partition, is_live) = Default::default();
        Self { by_partition, is_live, publications: Watermark::new(0) }
    }
}

impl Subscriptions {
    /// For the partition whose directory has this name.
    pub fn get(&self, name: &str) -> Arc<Subscription> {
        let new = || Arc::new(Subscription { state: Mutex::default(), changes: Watermark::new(0) });
        Arc::clone(unpoisoned(self.by_partition.lock()).entry(name.into()).or_insert_with(new))
    }

    /// Whether a running writer is publishing.
    pub fn is_live(&self) -> bool {
        self.is_live.load(Ordering::Acquire)
    }

    pub fn set_live(&self, is_live: bool) {
        if !self.is_live.swap(is_live, Ordering::AcqRel) && is_live {
            self.publications.advance(self.publications.get() + 1);
        }
    }

    pub fn deliver(&self, end: PublishedEnd) {
        let subscription = self.get(&end.partition);
        let mut state = unpoisoned(subscription.state.lock());
        if state.untaken.len() == MOST_UNTAKEN {
            state.untaken.clear();
        }
        state.latest = Some(PublishedEnd { batches: Default::default(), ..end.clone() });
        state.untaken.extend(Some(end).filter(|it| !it.batches.is_empty()));
        drop(state);
        subscription.wake();
    }

    /// Has every follower consider looking at its files.
    pub fn wake_all(&self) {
        unpoisoned(self.by_partition.lock()).values().for_each(|it| it.wake());
    }
}

impl Subscription {
    fn wake(&self) {
        self.changes.advance(self.changes.get() + 1);
    }

    pub fn latest(&self) -> Option<PublishedEnd> {
        unpoisoned(self.state.lock()).latest.clone()
    }

    pub fn take_with_batches(&self) -> Vec<PublishedEnd> {
        std::mem::take(&mut unpoisoned(self.state.lock()).untaken)
    }
}

/// How far `published` shows a log with this `identity` to be acknowledged.
pub(crate) fn acknowledged_below(published: &PublishedEnd, identity: &Identity) -> Offset {
    published.end.min(identity.unchanged_below(published.stamp))
}
