//! Segments in order of base offset, in a B-tree whose copies share their nodes.
//!
//! A change copies only the nodes on its path, so it costs the logarithm of the number of segments.
//! The tree is our own because each node also counts its segments and remembers their largest
//! timestamp. Nodes are never merged, since a removal takes a whole run of segments.

use std::ops::{ControlFlow, Range};
use std::sync::{Arc, OnceLock};

use super::segment::Segment;
use crate::units::Offset;

/// The most entries in a node. Tests use few, so that the simulation's short logs make deep trees.
const WIDTH: usize = if cfg!(test) { 4 } else { 32 };

#[derive(Clone, Default)]
pub(super) struct SegmentTree {
    /// Either all are segments or all are trees, and none is empty.
    entries: Vec<Entry>,
    len: usize,
    /// Known once a time seek has passed over every segment here.
    largest_timestamp: OnceLock<i64>,
}

#[derive(Clone)]
struct Entry {
    /// The lowest base offset in `content`.
    first: Offset,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Segment(Arc<Segment>),
    Tree(Arc<SegmentTree>),
}

impl Entry {
    /// `tree` is not empty.
    fn of_tree(tree: SegmentTree) -> Self {
        Self { first: tree.entries[0].first, content: Content::Tree(Arc::new(tree)) }
    }

    fn len(&self) -> usize {
        if let Content::Tree(tree) = &self.content { tree.len } else { 1 }
    }
}

impl SegmentTree {
    fn new(entries: Vec<Entry>) -> Self {
        let len = entries.iter().map(Entry::len).sum();
        Self { entries, len, largest_timestamp: OnceLock::new() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, mut index: usize) -> Option<&Arc<Segment>> {
        for entry in &self.entries {
            match &entry.content {
                _ if index >= entry.len() => index -= entry.len(),
                Content::Segment(segment) => return Some(segment),
                Content::Tree(tree) => return tree.get(index),
            }
        }
        None
    }

    /// The last segment that starts at or before `offset`.
    #[inline]
    pub fn holding(&self, offset: Offset) -> Option<&Arc<Segment>> {
        let mut tree = self;
        loop {
            match &tree.entries[..tree.entries_up_to(offset)].last()?.content {
                Content::Segment(segment) => return Some(segment),
                Content::Tree(below) => tree = below,
            }
        }
    }

    /// The first base offset above `offset`.
    pub fn next_base(&self, offset: Offset) -> Option<Offset> {
        let (before, after) = self.entries.split_at(self.entries_up_to(offset));
        let within = match before.last().map(|entry| &entry.content) {
            Some(Content::Tree(tree)) => tree.next_base(offset),
            _ => None,
        };
        within.or(after.first().map(|entry| entry.first))
    }

    /// How many segments start below `offset`.
    pub fn count_below(&self, offset: Offset) -> usize {
        let below = &self.entries[..self.entries.partition_point(|entry| entry.first < offset)];
        let Some((last, whole)) = below.split_last() else { return 0 };
        let in_last = match &last.content {
            Content::Segment(_) => 1,
            Content::Tree(tree) => tree.count_below(offset),
        };
        whole.iter().map(Entry::len).sum::<usize>() + in_last
    }

    #[inline]
    fn entries_up_to(&self, offset: Offset) -> usize {
        self.entries.partition_point(|entry| entry.first <= offset)
    }

    /// Stops at the first segment whose largest timestamp is unknown, or is at least `timestamp`.
    /// With no such segment, it gives the largest timestamp of all.
    pub fn first_that_may_reach(&self, timestamp: i64) -> ControlFlow<&Arc<Segment>, i64> {
        let is_earlier = |largest: &&i64| **largest < timestamp;
        if let Some(&largest) = self.largest_timestamp.get().filter(is_earlier) {
            return ControlFlow::Continue(largest);
        }
        let mut largest = i64::MIN;
        for entry in &self.entries {
            largest = largest.max(match &entry.content {
                Content::Tree(tree) => tree.first_that_may_reach(timestamp)?,
                Content::Segment(segment) => {
                    match segment.largest_timestamp.get().filter(is_earlier) {
                        Some(&largest) => largest,
                        None => return ControlFlow::Break(segment),
                    }
                }
            });
        }
        ControlFlow::Continue(*self.largest_timestamp.get_or_init(|| largest))
    }

    /// Adds a segment, or replaces the segment with the same base offset.
    pub fn put(&mut self, segment: Arc<Segment>) {
        if let Some(upper) = self.put_or_split(segment) {
            *self = Self::new(vec![Entry::of_tree(std::mem::take(self)), upper]);
        }
    }

    /// Gives the upper half of this node if the node has become too wide.
    fn put_or_split(&mut self, segment: Arc<Segment>) -> Option<Entry> {
        let (base, after) = (segment.base_offset, self.entries_up_to(segment.base_offset));
        let (mut entries, at) = (std::mem::take(&mut self.entries), after.saturating_sub(1));
        match entries.get_mut(at) {
            Some(Entry { first, content: Content::Tree(tree) }) => {
                *first = base.min(*first);
                if let Some(upper) = Arc::make_mut(tree).put_or_split(segment) {
                    entries.insert(at + 1, upper);
                }
            }
            Some(same) if same.first == base => same.content = Content::Segment(segment),
            _ => entries.insert(after, Entry { first: base, content: Content::Segment(segment) }),
        }
        let upper = (entries.len() > WIDTH).then(|| entries.split_off(WIDTH / 2 + 1));
        *self = Self::new(entries);
        upper.map(Self::new).map(Entry::of_tree)
    }

    /// Moves the segments whose base offsets are in `bases` to `taken`, in order.
    pub fn take(&mut self, bases: &Range<Offset>, taken: &mut Vec<Arc<Segment>>) {
        let lowest = self.entries[..self.entries_up_to(bases.start)].last().map(|it| it.first);
        let touched = lowest.unwrap_or(Offset::ZERO)..bases.end;
        let mut entries = std::mem::take(&mut self.entries);
        entries.retain_mut(|Entry { first, content }| match content {
            Content::Segment(segment) if bases.contains(first) => {
                taken.push(Arc::clone(segment));
                false
            }
            Content::Tree(tree) if touched.contains(first) => {
                Arc::make_mut(tree).take(bases, taken);
                tree.entries.first().map(|entry| *first = entry.first).is_some()
            }
            _ => true,
        });
        *self = Self::new(entries);
    }

    /// Removes the levels at the top that a removal has left with one entry.
    pub fn lower(&mut self) {
        while let [Entry { content: Content::Tree(only), .. }] = &self.entries[..] {
            *self = Self::clone(only);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn segment(base: u64, largest_timestamp: i64) -> Arc<Segment> {
        let segment = Segment::stored(Offset(base)..Offset(base + 1), None);
        segment.largest_timestamp.get_or_init(|| largest_timestamp);
        segment
    }

    fn assert_same(tree: &SegmentTree, model: &BTreeMap<Offset, Arc<Segment>>) {
        let address = |segment: Option<&Arc<Segment>>| segment.map(Arc::as_ptr);
        assert_eq!(tree.len(), model.len());
        assert!(tree.get(model.len()).is_none());
        for (index, segment) in model.values().enumerate() {
            assert_eq!(address(tree.get(index)), address(Some(segment)));
        }
        for number in (0..310).step_by(7) {
            let (offset, timestamp) = (Offset(number), number as i64);
            let holding = model.range(..=offset).next_back().map(|(_, segment)| segment);
            assert_eq!(address(tree.holding(offset)), address(holding));
            assert_eq!(tree.next_base(offset), model.keys().copied().find(|&base| base > offset));
            assert_eq!(tree.count_below(offset), model.range(..offset).count());
            let reaching = model.values().find(|it| it.largest_timestamp.get() >= Some(&timestamp));
            let found = tree.first_that_may_reach(timestamp).break_value();
            assert_eq!(address(found), address(reaching));
        }
    }

    #[test]
    fn it_behaves_as_a_sorted_map_and_a_change_leaves_copies_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut tree, mut model) = (SegmentTree::default(), BTreeMap::new());
        for _ in 0..1000 {
            let (base, before) = (random.u64(0..300), (tree.clone(), model.clone()));
            if random.u8(..20) > 0 {
                let segment = segment(base, random.i64(0..=base as i64));
                model.insert(Offset(base), Arc::clone(&segment));
                tree.put(segment);
            } else {
                let (bases, mut taken) = (Offset(base)..Offset(base + random.u64(..80)), vec![]);
                tree.take(&bases, &mut taken);
                tree.lower();
                let expected = model.extract_if(bases, |_, _| true).map(|(base, _)| base);
                assert!(taken.iter().map(|segment| segment.base_offset).eq(expected));
            }
            assert_same(&tree, &model);
            assert_same(&before.0, &before.1);
        }
    }

    /// The nodes that a time seek has to look into, were it to pass over every segment.
    fn nodes_to_search(tree: &SegmentTree) -> usize {
        let below = |entry: &Entry| match &entry.content {
            Content::Tree(tree) => nodes_to_search(tree),
            Content::Segment(_) => 0,
        };
        let unknown = tree.largest_timestamp.get().is_none();
        if unknown { 1 + tree.entries.iter().map(below).sum::<usize>() } else { 0 }
    }

    #[test]
    fn a_roll_and_a_removal_touch_few_nodes_and_the_others_keep_their_timestamps() {
        let mut tree = SegmentTree::default();
        (0..10_000).for_each(|base| tree.put(segment(base, 0)));
        assert!(nodes_to_search(&tree) > 10_000 / WIDTH);
        assert!(tree.first_that_may_reach(1).is_continue());

        let mut next = tree.clone();
        next.put(segment(10_000, 0));
        next.take(&(Offset(0)..Offset(1)), &mut Vec::new());
        assert!(nodes_to_search(&next) < 30, "{}", nodes_to_search(&next));
        let copied = (0..10_000).filter(|&at| Arc::strong_count(tree.get(at).unwrap()) > 1);
        assert!(copied.count() <= 2 * WIDTH);
    }
}
