//! An immutable snapshot of a partition's segments, and the searches over the snapshot.
//!
//! Segments are sorted by base offset, and no two share one.

use std::ops::{Deref, Range};
use std::sync::{Arc, RwLock};

use super::segment::Segment;
use crate::error::Result;
use crate::sync::unpoisoned;
use crate::units::{ListVersion, Offset};

/// A reader that has missed more truncations than this is told of a lower offset than need be.
const MOST_TRUNCATIONS_KEPT: usize = 64;

#[derive(Default)]
pub(crate) struct SegmentList {
    segments: Vec<Arc<Segment>>,
    pub start_offset: Offset,
    /// Rises whenever records are removed or moved, since every reader must then seek again.
    pub version: ListVersion,
    /// The versions in which the log was truncated, and at which offset. Both rise.
    truncations: Vec<(ListVersion, Offset)>,
    /// The largest timestamp in each segment and all before it, which unlike the segments' own
    /// is sorted. It grows only as far as time seeks need, since each entry can cost a read.
    running_maximum: RwLock<Vec<i64>>,
}

impl Deref for SegmentList {
    type Target = [Arc<Segment>];

    fn deref(&self) -> &Self::Target {
        &self.segments
    }
}

impl SegmentList {
    pub(super) fn new(segments: Vec<Arc<Segment>>, start_offset: Offset) -> Self {
        let mut list = Self { start_offset, ..Self::default() };
        list.replace_all(segments);
        list
    }

    /// A copy to make the next snapshot from.
    pub(super) fn copy(&self) -> Self {
        Self {
            segments: self.segments.clone(),
            start_offset: self.start_offset,
            version: self.version,
            truncations: self.truncations.clone(),
            running_maximum: RwLock::default(),
        }
    }

    pub fn replace_all(&mut self, segments: Vec<Arc<Segment>>) {
        debug_assert!(segments.is_sorted_by(|a, b| a.base_offset < b.base_offset));
        self.segments = segments;
    }

    /// Adds a segment, or replaces the segment with the same base offset.
    pub fn put(&mut self, segment: Arc<Segment>) {
        match self.binary_search_by_key(&segment.base_offset, |known| known.base_offset) {
            Ok(at) => self.segments[at] = segment,
            Err(at) => self.segments.insert(at, segment),
        }
    }

    /// Takes out the segments whose base offsets are in `bases`.
    pub fn take(&mut self, bases: Range<Offset>) -> Vec<Arc<Segment>> {
        self.segments.extract_if(.., |segment| bases.contains(&segment.base_offset)).collect()
    }

    /// The segments that start below `offset`.
    pub fn below(&self, offset: Offset) -> &[Arc<Segment>] {
        &self[..self.partition_point(|segment| segment.base_offset < offset)]
    }

    /// The last segment that starts at or before `offset`.
    #[inline]
    pub fn holding(&self, offset: Offset) -> Option<&Arc<Segment>> {
        self[..self.partition_point(|segment| segment.base_offset <= offset)].last()
    }

    /// The first base offset above `offset`.
    pub fn next_base(&self, offset: Offset) -> Option<Offset> {
        let next = self.get(self.partition_point(|segment| segment.base_offset <= offset));
        next.map(|segment| segment.base_offset)
    }

    pub fn note_truncation(&mut self, offset: Offset) {
        self.truncations.retain(|&(_, earlier)| earlier < offset);
        self.truncations.push((self.version, offset));
        if self.truncations.len() > MOST_TRUNCATIONS_KEPT {
            let (_, lowest) = self.truncations.remove(0);
            self.truncations[0].1 = lowest;
        }
    }

    /// The lowest offset at which the log has been truncated since `version`.
    pub fn truncation_since(&self, version: ListVersion) -> Option<Offset> {
        let first = self.truncations.iter().find(|&&(truncated_in, _)| truncated_in > version);
        first.map(|&(_, offset)| offset)
    }

    /// The first segment that can hold a record at or after `timestamp`, or else the last segment.
    pub(super) async fn first_reaching<Largest: Future<Output = Result<i64>>>(
        &self,
        timestamp: i64,
        largest_timestamp_of: impl Fn(Arc<Segment>) -> Largest,
    ) -> Result<Option<&Arc<Segment>>> {
        loop {
            let (at, known) = {
                let maximum = unpoisoned(self.running_maximum.read());
                (maximum.partition_point(|&largest| largest < timestamp), maximum.len())
            };
            if at < known || at + 1 >= self.len() {
                return Ok(self.get(at));
            }
            let largest = largest_timestamp_of(Arc::clone(&self[at])).await?;
            let mut maximum = unpoisoned(self.running_maximum.write());
            if maximum.len() == at {
                let so_far = maximum.last().map_or(largest, |&before| before.max(largest));
                maximum.push(so_far);
            }
        }
    }
}
