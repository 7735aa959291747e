//! Which records an offset refers to: those of one topic, in one epoch of one partition.
//!
//! A topic's name can be used again, and so can a partition's offsets. Whatever stores an offset
//! stores a [`Stamp`] with it, and later asks the partition's [`Identity`] how much of it holds.

use crate::units::Offset;

/// Tells a topic from any other of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicId(pub [u64; 2]);

/// A partition's epoch rises whenever offsets may be given out again. An epoch *starts* at the lowest
/// such offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epochs {
    pub current: u64,
    /// The starts of the latest epochs, newest first. An unknown start counts as 0, which is safe.
    pub starts: [Offset; Self::KEPT],
}

impl Epochs {
    pub const KEPT: usize = 8;

    /// With only the current epoch's start known.
    pub fn new(current: u64, start: Offset) -> Self {
        let mut starts = [Offset::ZERO; Self::KEPT];
        starts[0] = start;
        Self { current, starts }
    }

    pub fn start(&self) -> Offset {
        self.starts[0]
    }

    pub fn begin(&mut self, start: Offset) {
        self.begin_above(self.current, start);
    }

    /// Begins an epoch that is also above `epoch`, which some other copy of the log has reached.
    pub fn begin_above(&mut self, epoch: u64, start: Offset) {
        let next = self.current.max(epoch).saturating_add(1).min(i64::MAX as u64);
        let count = (next - self.current).min(Self::KEPT as u64) as usize;
        self.starts.rotate_right(count);
        self.starts[..count].fill(start);
        self.current = next;
    }

    /// The lowest offset that may have been given out again since `epoch`, if any may.
    pub fn reused_since(&self, epoch: u64) -> Option<Offset> {
        let later = self.current.checked_sub(epoch).and_then(|it| self.starts.get(..it as usize));
        later.map_or(Some(Offset::ZERO), |starts| starts.iter().copied().min())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// Absent from release 1's marks, and from a mark that has been lost and made anew.
    pub topic_id: Option<TopicId>,
    pub epochs: Epochs,
}

/// A partition's identity at the time when one of its offsets was stored elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub topic_id: TopicId,
    pub epoch: u64,
    pub epoch_start: Offset,
}

impl Identity {
    pub fn stamp(&self) -> Option<Stamp> {
        let (epoch, epoch_start) = (self.epochs.current, self.epochs.start());
        Some(Stamp { topic_id: self.topic_id?, epoch, epoch_start })
    }

    /// Whether the log has been in the stamp's epoch and has left it. An epoch of that number with another
    /// start belongs to another copy.
    pub fn has_left(&self, stamp: Stamp) -> bool {
        let age = self.epochs.current.saturating_sub(stamp.epoch) as usize;
        age > 0 && self.epochs.starts.get(age).is_none_or(|&start| start == stamp.epoch_start)
    }

    /// Below this offset, the log has the records that it had when `stamp` was taken.
    pub fn unchanged_below(&self, stamp: Stamp) -> Offset {
        if self.topic_id.is_some_and(|id| id != stamp.topic_id) {
            return Offset::ZERO;
        }
        let Some(age) = self.epochs.current.checked_sub(stamp.epoch) else {
            // The log is an older copy. The stamp shows where the two part only if one epoch is between.
            let is_next = stamp.epoch - self.epochs.current == 1;
            return if is_next { stamp.epoch_start } else { Offset::ZERO };
        };
        let reused = self.epochs.reused_since(stamp.epoch).unwrap_or(Offset::MAX);
        match self.epochs.starts.get(age as usize) {
            // Two copies of the log have each begun an epoch of this number.
            Some(&start) if start != stamp.epoch_start => reused.min(start).min(stamp.epoch_start),
            _ => reused,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_truncations(starts: &[u64]) -> Identity {
        let mut identity = Identity { topic_id: Some(TopicId([1, 2])), ..Identity::default() };
        starts.iter().for_each(|&start| identity.epochs.begin(Offset(start)));
        identity
    }

    fn unchanged_below(stamped: &[u64], now: &[u64]) -> Offset {
        after_truncations(now).unchanged_below(after_truncations(stamped).stamp().unwrap())
    }

    #[test]
    fn an_offset_holds_up_to_the_lowest_start_of_any_later_epoch() {
        assert_eq!(unchanged_below(&[3], &[3]), Offset::MAX);
        assert_eq!(unchanged_below(&[3], &[3, 9, 7, 8]), Offset(7));
        assert_eq!(unchanged_below(&[], &[9; Epochs::KEPT]), Offset(9));
        assert_eq!(unchanged_below(&[], &[9; Epochs::KEPT + 1]), Offset::ZERO);
    }

    #[test]
    fn in_another_copy_an_offset_holds_only_up_to_where_the_copies_are_known_to_agree() {
        assert_eq!(unchanged_below(&[3, 7], &[3]), Offset(7));
        assert_eq!(unchanged_below(&[3, 5, 7], &[3]), Offset::ZERO);
        assert_eq!(unchanged_below(&[3, 7], &[3, 9]), Offset(7));
        assert_eq!(unchanged_below(&[3, 7], &[3, 6, 8]), Offset(6));
    }

    #[test]
    fn a_log_has_left_its_own_earlier_epochs_and_not_those_of_another_copy() {
        let stamp = after_truncations(&[3]).stamp().unwrap();
        let has_left = |now: &[u64]| after_truncations(now).has_left(stamp);
        assert!(has_left(&[3, 9]) && has_left(&[3; Epochs::KEPT + 1]));
        assert!(!has_left(&[]) && !has_left(&[3]) && !has_left(&[4, 9]));
    }

    #[test]
    fn no_offset_holds_in_another_topic() {
        let other = Identity { topic_id: Some(TopicId([1, 3])), ..Identity::default() };
        assert_eq!(other.unchanged_below(after_truncations(&[]).stamp().unwrap()), Offset::ZERO);
    }
}
