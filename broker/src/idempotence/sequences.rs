//! What each producer has lately written to one partition, and whether a batch follows from it.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError;
use uringlog::BatchInfo;

use crate::refusal::Refusal;

/// A producer has at most this many batches in flight, so it can repeat no older one.
pub const REMEMBERED_BATCHES: usize = 5;
/// So that a checkpoint fits the smallest memory budget. The longest silent goes first, after
/// any that have stored nothing.
pub const MOST_PRODUCERS: usize = 2000;

/// Who wrote a batch, and its place in what they wrote.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub id: i64,
    pub epoch: i16,
    pub first: i32,
    pub count: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Written {
    pub first: i32,
    pub count: i32,
    /// Absent until it is known to be stored.
    pub offset: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct History {
    pub epoch: i16,
    pub next: i32,
    /// Its last batches may have been removed before they could be read back.
    pub may_have_gap: bool,
    pub last_seen_ms: i64,
    pub recent: VecDeque<Written>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Next,
    /// With the original's offset, if that is known to be stored.
    Repeat(Option<u64>),
}

/// By producer id.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sequences(pub BTreeMap<i64, History>);

impl Stamp {
    /// From the header of a batch in message format 2, if it has a producer.
    pub fn of(batch: &[u8]) -> Option<Self> {
        let info = BatchInfo::of(batch).ok()?;
        let count = (info.offsets.end - info.offsets.start) as i32;
        Some(Self {
            id: info.producer_id?,
            epoch: info.producer_epoch,
            first: info.base_sequence,
            count,
        })
    }

    pub fn base_offset(batch: &[u8]) -> Option<u64> {
        BatchInfo::of(batch).ok().map(|info| info.offsets.start)
    }
}

impl Sequences {
    /// As in Kafka, a producer that is not known may start anywhere. It is held to that start from
    /// then on, so that if its first batch is refused, its second cannot overtake it.
    fn history(&mut self, stamp: Stamp, now_ms: i64) -> &mut History {
        if self.0.len() >= MOST_PRODUCERS
            && !self.0.contains_key(&stamp.id)
            && let Some((&quietest, _)) =
                self.0.iter().min_by_key(|(_, it)| (!it.recent.is_empty(), it.last_seen_ms))
        {
            self.0.remove(&quietest);
        }
        let history = self.0.entry(stamp.id).or_insert_with(|| History {
            epoch: stamp.epoch,
            next: stamp.first,
            may_have_gap: false,
            last_seen_ms: now_ms,
            recent: VecDeque::new(),
        });
        history.last_seen_ms = now_ms;
        history
    }

    /// For a batch that is refused before it can be judged.
    pub fn note_start(&mut self, stamp: Stamp, now_ms: i64) {
        let _asked_only_to_be_remembered = self.judge(stamp, now_ms);
    }

    pub fn judge(&mut self, stamp: Stamp, now_ms: i64) -> Result<Verdict, Refusal> {
        if stamp.epoch < 0 || stamp.first < 0 {
            return Err(Refusal::new(
                ResponseError::InvalidRecord,
                "a producer's batch needs an epoch and a sequence",
            ));
        }
        let history = self.history(stamp, now_ms);
        if stamp.epoch < history.epoch {
            let reason = format_args!("the producer has moved on to epoch {}", history.epoch);
            return Err(Refusal::new(ResponseError::InvalidProducerEpoch, reason));
        }
        let is_same = |it: &&Written| (it.first, it.count) == (stamp.first, stamp.count);
        let expected = match stamp.epoch == history.epoch {
            false => 0,
            true => match history.recent.iter().find(is_same) {
                Some(original) => return Ok(Verdict::Repeat(original.offset)),
                None => history.next,
            },
        };
        // Sequences wrap at 2^31.
        let ahead = stamp.first.wrapping_sub(expected) & i32::MAX;
        if ahead == 0 || (history.may_have_gap && ahead < 1 << 30) {
            return Ok(Verdict::Next);
        }
        let reason = format_args!("expected sequence {expected}, not {}", stamp.first);
        Err(Refusal::new(ResponseError::OutOfOrderSequenceNumber, reason))
    }

    pub fn record(&mut self, stamp: Stamp, offset: Option<u64>, now_ms: i64) {
        let history = self.history(stamp, now_ms);
        if std::mem::replace(&mut history.epoch, stamp.epoch) != stamp.epoch {
            history.recent.clear();
        }
        history.next = stamp.first.wrapping_add(stamp.count) & i32::MAX;
        history.may_have_gap = false;
        if history.recent.len() == REMEMBERED_BATCHES {
            history.recent.pop_front();
        }
        history.recent.push_back(Written { first: stamp.first, count: stamp.count, offset });
    }

    /// Gives a recorded batch its offset or, with `None`, takes it back with all that followed it.
    /// Batches are settled in the order in which they were recorded.
    pub fn settle(&mut self, stamp: Stamp, offset: Option<u64>) {
        let Some(history) = self.0.get_mut(&stamp.id).filter(|it| it.epoch == stamp.epoch) else {
            return;
        };
        let is_unsettled = |it: &Written| it.offset.is_none();
        if offset.is_some() {
            let written =
                history.recent.iter_mut().find(|it| is_unsettled(it) && it.first == stamp.first);
            written.into_iter().for_each(|written| written.offset = offset);
        } else if history.recent.iter().any(is_unsettled) {
            history.recent.retain(|it| !is_unsettled(it));
            history.next = stamp.first;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(epoch: i16, first: i32) -> Stamp {
        Stamp { id: 7, epoch, first, count: 2 }
    }

    fn judge(sequences: &mut Sequences, epoch: i16, first: i32) -> Result<Verdict, ResponseError> {
        sequences.judge(stamp(epoch, first), 0).map_err(|refusal| refusal.error)
    }

    #[test]
    fn a_failed_batch_is_expected_again_however_many_were_behind_it() {
        let mut sequences = Sequences::default();
        (0..8).for_each(|n| sequences.record(stamp(0, 2 * n), None, 0));
        (0..8).for_each(|n| sequences.settle(stamp(0, 2 * n), (n == 0).then_some(40)));
        assert_eq!(judge(&mut sequences, 0, 2), Ok(Verdict::Next));
        assert_eq!(judge(&mut sequences, 0, 14), Err(ResponseError::OutOfOrderSequenceNumber));
    }

    #[test]
    fn sequences_wrap_and_a_new_epoch_starts_at_zero() {
        let mut sequences = Sequences::default();
        sequences.record(stamp(3, i32::MAX), Some(40), 0);
        assert_eq!(judge(&mut sequences, 3, i32::MAX), Ok(Verdict::Repeat(Some(40))));
        assert_eq!(judge(&mut sequences, 3, 1), Ok(Verdict::Next));
        assert_eq!(judge(&mut sequences, 4, 1), Err(ResponseError::OutOfOrderSequenceNumber));
        assert_eq!(judge(&mut sequences, 4, 0), Ok(Verdict::Next));
        assert_eq!(judge(&mut sequences, 2, 1), Err(ResponseError::InvalidProducerEpoch));
    }

    #[test]
    fn the_longest_silent_producer_makes_room() {
        let mut sequences = Sequences::default();
        for id in 0..=MOST_PRODUCERS as i64 {
            sequences.record(Stamp { id, ..stamp(0, 0) }, Some(0), if id == 5 { -1 } else { id });
        }
        assert_eq!((sequences.0.len(), sequences.0.get(&5)), (MOST_PRODUCERS, None));
        (9000..12_000).for_each(|id| sequences.note_start(Stamp { id, ..stamp(0, 0) }, id));
        assert_eq!(sequences.0.range(..9000).count(), MOST_PRODUCERS - 1);
    }
}
