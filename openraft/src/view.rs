//! The log as Raft sees it, which runs ahead of the topic.
//!
//! - An entry is in the view from when it is appended. The topic shows it only once it is synced, so
//!   until then the view holds its bytes.
//! - An entry leaves the view before it leaves the topic, and `version` then rises. So a read of the
//!   topic is good if the version is the same after it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::encoded::EncodedEntries;

pub(crate) struct View {
    pub indexes: Range<u64>,
    /// The last entries, up to `indexes.end`, oldest first.
    pub unsynced: VecDeque<Arc<EncodedEntries>>,
    pub version: u64,
}

impl View {
    pub fn new(indexes: Range<u64>) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { indexes, unsynced: VecDeque::new(), version: 0 }))
    }

    /// The topic has the entries below this index.
    pub fn synced_end(&self) -> u64 {
        self.unsynced.front().map_or(self.indexes.end, |batch| batch.indexes().start)
    }

    pub fn push(&mut self, batch: Arc<EncodedEntries>) {
        self.indexes.end = batch.indexes().end;
        self.unsynced.push_back(batch);
    }

    /// For a purge or a truncation, which waits until every entry is synced.
    pub fn replace(&mut self, indexes: Range<u64>) {
        debug_assert!(self.unsynced.is_empty() && indexes.start <= indexes.end);
        self.indexes = indexes;
        self.version += 1;
    }
}

/// No change under these locks can be left half made by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
