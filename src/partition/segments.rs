//! An immutable snapshot of a partition's segments, and the searches over it.

use std::ops::Deref;
use std::sync::{Arc, RwLock};

use super::Log;
use super::segment::Segment;
use crate::error::Result;
use crate::sync::unpoisoned;

pub(super) struct Segments {
    list: Vec<Arc<Segment>>,
    /// The largest timestamp in each segment and all before it, which unlike the segments' own
    /// is sorted. It grows only as far as time seeks need, since each entry can cost a read.
    running_maximum: RwLock<Vec<i64>>,
}

impl Deref for Segments {
    type Target = [Arc<Segment>];

    fn deref(&self) -> &Self::Target {
        &self.list
    }
}

impl Segments {
    pub fn new(list: Vec<Arc<Segment>>) -> Self {
        Self { list, running_maximum: RwLock::default() }
    }

    pub fn with(&self, segment: Arc<Segment>) -> Self {
        let mut list = self.list.clone();
        match list.binary_search_by_key(&segment.base_offset, |known| known.base_offset) {
            Ok(at) => list[at] = segment,
            Err(at) => list.insert(at, segment),
        }
        Self::new(list)
    }

    /// The last segment that starts at or before `offset`, and the one after it.
    pub fn around(&self, offset: u64) -> (Option<&Arc<Segment>>, Option<&Arc<Segment>>) {
        let after = self.list.partition_point(|segment| segment.base_offset <= offset);
        (self.list[..after].last(), self.list.get(after))
    }

    /// The first segment that can hold a record at or after `timestamp`, or else the last.
    pub async fn first_reaching(
        &self,
        timestamp: i64,
        log: &Arc<Log>,
    ) -> Result<Option<&Arc<Segment>>> {
        loop {
            let (at, known) = {
                let maximum = unpoisoned(self.running_maximum.read());
                (maximum.partition_point(|&largest| largest < timestamp), maximum.len())
            };
            if at < known || at + 1 >= self.list.len() {
                return Ok(self.list.get(at));
            }
            let largest = self.list[at].largest_timestamp(log).await?;
            let mut maximum = unpoisoned(self.running_maximum.write());
            if maximum.len() == at {
                let so_far = maximum.last().map_or(largest, |&before| before.max(largest));
                maximum.push(so_far);
            }
        }
    }
}
