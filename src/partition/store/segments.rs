//! An immutable snapshot of a partition's segments, and the searches over it.

use std::ops::{Deref, Range};
use std::sync::{Arc, RwLock};

use super::segment::Segment;
use crate::error::Result;
use crate::partition::Log;
use crate::sync::unpoisoned;

/// Beyond this, a reader that has missed them all is told of a lower cut than it need be.
const MOST_CUTS_KEPT: usize = 64;

#[derive(Default)]
pub(in crate::partition) struct Segments {
    pub list: Vec<Arc<Segment>>,
    pub start_offset: u64,
    /// Rises whenever records are removed or moved, which spoils every reader's place.
    pub edition: u64,
    /// The editions that dropped the tail, and where. Both rise.
    cuts: Vec<(u64, u64)>,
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
    pub fn new(list: Vec<Arc<Segment>>, start_offset: u64) -> Self {
        Self { list, start_offset, ..Self::default() }
    }

    /// For making the next snapshot.
    pub fn draft(&self) -> Self {
        let (edition, cuts) = (self.edition, self.cuts.clone());
        Self { edition, cuts, ..Self::new(self.list.clone(), self.start_offset) }
    }

    /// Adds a segment, or replaces the one with the same base offset.
    pub fn put(&mut self, segment: Arc<Segment>) {
        match self.list.binary_search_by_key(&segment.base_offset, |known| known.base_offset) {
            Ok(at) => self.list[at] = segment,
            Err(at) => self.list.insert(at, segment),
        }
    }

    /// Takes out those whose base offsets are in `bases`.
    pub fn take(&mut self, bases: Range<u64>) -> Vec<Arc<Segment>> {
        self.list.extract_if(.., |segment| bases.contains(&segment.base_offset)).collect()
    }

    /// Those that start below `offset`.
    pub fn below(&self, offset: u64) -> &[Arc<Segment>] {
        &self.list[..self.list.partition_point(|segment| segment.base_offset < offset)]
    }

    pub fn note_cut(&mut self, offset: u64) {
        self.cuts.retain(|&(_, earlier)| earlier < offset);
        self.cuts.push((self.edition, offset));
        if self.cuts.len() > MOST_CUTS_KEPT {
            self.cuts[0].1 = self.cuts.remove(0).1;
        }
    }

    /// The lowest offset at which the tail has been dropped since `edition`.
    pub fn cut_since(&self, edition: u64) -> Option<u64> {
        self.cuts.iter().find(|&&(cut_in, _)| cut_in > edition).map(|&(_, offset)| offset)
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
