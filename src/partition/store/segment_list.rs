//! An immutable snapshot of a partition's segments, and the searches over the snapshot.
//!
//! Segments are sorted by base offset, and no two share one.

use std::ops::{Index, Range};
use std::sync::Arc;

use super::segment::Segment;
use super::segment_tree::SegmentTree;
use crate::error::Result;
use crate::units::{ListVersion, Offset};

/// A reader that has missed more truncations than this is told of a lower offset than need be.
const MOST_TRUNCATIONS_KEPT: usize = 64;

/// A clone is cheap, however many segments there are.
#[derive(Clone, Default)]
pub(crate) struct SegmentList {
    segments: SegmentTree,
    pub start_offset: Offset,
    /// Rises whenever records are removed or moved, since every reader must then seek again.
    pub version: ListVersion,
    /// The versions in which the log was truncated, and at which offset. Both rise.
    truncations: Vec<(ListVersion, Offset)>,
}

impl Index<usize> for SegmentList {
    type Output = Arc<Segment>;

    fn index(&self, index: usize) -> &Arc<Segment> {
        self.get(index).expect("an index within the list")
    }
}

impl<'a> IntoIterator for &'a SegmentList {
    type Item = &'a Arc<Segment>;
    type IntoIter = Segments<'a>;

    fn into_iter(self) -> Segments<'a> {
        self.iter()
    }
}

/// A run of a list's segments.
#[derive(Clone)]
pub(crate) struct Segments<'a> {
    list: &'a SegmentList,
    indexes: Range<usize>,
}

impl<'a> Iterator for Segments<'a> {
    type Item = &'a Arc<Segment>;

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        self.indexes.nth(skipped).map(|index| &self.list[index])
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indexes.size_hint()
    }
}

impl DoubleEndedIterator for Segments<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.indexes.next_back().map(|index| &self.list[index])
    }
}

impl ExactSizeIterator for Segments<'_> {}

impl SegmentList {
    pub(super) fn new(segments: Vec<Arc<Segment>>, start_offset: Offset) -> Self {
        let mut list = Self { start_offset, ..Self::default() };
        list.replace_all(segments);
        list
    }

    pub fn replace_all(&mut self, segments: Vec<Arc<Segment>>) {
        debug_assert!(segments.is_sorted_by(|a, b| a.base_offset < b.base_offset));
        self.segments = SegmentTree::default();
        segments.into_iter().for_each(|segment| self.put(segment));
    }

    /// Adds a segment, or replaces the segment with the same base offset.
    pub fn put(&mut self, segment: Arc<Segment>) {
        self.segments.put(segment);
    }

    /// Takes out the segments whose base offsets are in `bases`.
    pub fn take(&mut self, bases: Range<Offset>) -> Vec<Arc<Segment>> {
        let mut taken = Vec::new();
        self.segments.take(&bases, &mut taken);
        self.segments.lower();
        taken
    }

    pub fn len(&self) -> usize {
        self.segments.len()
    }

    pub fn get(&self, index: usize) -> Option<&Arc<Segment>> {
        self.segments.get(index)
    }

    pub fn last(&self) -> Option<&Arc<Segment>> {
        self.holding(Offset::MAX)
    }

    pub fn iter(&self) -> Segments<'_> {
        Segments { list: self, indexes: 0..self.len() }
    }

    /// The segments that start below `offset`.
    pub fn below(&self, offset: Offset) -> Segments<'_> {
        Segments { list: self, indexes: 0..self.segments.count_below(offset) }
    }

    /// The last segment that starts at or before `offset`.
    #[inline]
    pub fn holding(&self, offset: Offset) -> Option<&Arc<Segment>> {
        self.segments.holding(offset)
    }

    /// The first base offset above `offset`.
    pub fn next_base(&self, offset: Offset) -> Option<Offset> {
        self.segments.next_base(offset)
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
    /// Largest timestamps are asked for only as far as that segment, since each can cost a read.
    pub(super) async fn first_reaching<Largest: Future<Output = Result<i64>>>(
        &self,
        timestamp: i64,
        largest_timestamp_of: impl Fn(Arc<Segment>) -> Largest,
    ) -> Result<Option<&Arc<Segment>>> {
        loop {
            let Some(segment) = self.segments.first_that_may_reach(timestamp).break_value() else {
                return Ok(self.last());
            };
            // The last segment can still grow, so its largest timestamp is never kept.
            let is_known = segment.largest_timestamp.get().is_some();
            if is_known || self.next_base(segment.base_offset).is_none() {
                return Ok(Some(segment));
            }
            let largest = largest_timestamp_of(Arc::clone(segment)).await?;
            segment.largest_timestamp.get_or_init(|| largest);
        }
    }
}
