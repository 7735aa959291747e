//! Bounds the segments that readers keep open, and with them descriptors and mappings.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use super::segment::Segment;
use crate::sync::unpoisoned;

/// Shared by the whole engine. It evicts by second chance, so that a hit costs no lock. A read in progress keeps its files open
/// until it ends.
pub(crate) struct SegmentCache {
    capacity: usize,
    open: Mutex<VecDeque<Weak<Segment>>>,
}

impl SegmentCache {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, open: Mutex::default() })
    }

    pub(super) fn insert(&self, segment: &Arc<Segment>) {
        let mut open = unpoisoned(self.open.lock());
        let mut chances = open.len();
        while open.len() >= self.capacity
            && let Some(oldest) = open.pop_front()
        {
            match oldest.upgrade() {
                Some(segment) if chances > 0 && segment.take_recently_used() => {
                    chances -= 1;
                    open.push_back(oldest);
                }
                Some(segment) => segment.close_files(),
                None => {}
            }
        }
        open.push_back(Arc::downgrade(segment));
    }

    pub fn index_memory(&self) -> usize {
        let open = unpoisoned(self.open.lock());
        open.iter().filter_map(Weak::upgrade).map(|segment| segment.loaded_index_memory()).sum()
    }
}
