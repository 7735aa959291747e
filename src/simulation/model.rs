//! What one partition has promised, and the checks that hold it to that.

use std::collections::BTreeMap;

use crate::{AckLevel, Appended, Error, RecordRef, Result};

/// An append's place in `Model::appends`, and a record's place in the append.
pub type RecordId = (usize, usize);

pub struct Sent {
    pub level: AckLevel,
    /// The length and timestamp of each record.
    pub records: Vec<(usize, i64)>,
    /// What its producer had admitted just before.
    pub follows: Option<usize>,
    /// Reported as not stored, or missing after a recovery. It must never be read.
    pub is_gone: bool,
}

#[derive(Default)]
pub struct Model {
    pub appends: Vec<Sent>,
    /// The offsets that have been acknowledged or read.
    known: BTreeMap<u64, RecordId>,
    /// Below this, a power cut takes nothing.
    durable_end: u64,
}

/// Never zero, so that a dropped sector shows, and different for each record.
pub fn value((append, record): RecordId, len: usize) -> Vec<u8> {
    let pattern =
        [(append % 251) as u8 + 1, (record % 251) as u8 + 1, (append / 251 % 251) as u8 + 1];
    let mut value = pattern.repeat(len.div_ceil(pattern.len()));
    value.truncate(len);
    value
}

pub fn key((append, record): RecordId) -> Vec<u8> {
    [append.to_be_bytes(), record.to_be_bytes()].concat()
}

impl Model {
    fn learn(&mut self, offset: u64, id: RecordId) {
        assert!(!self.appends[id.0].is_gone, "{id:?} was reported gone, and is at {offset}");
        assert_eq!(
            *self.known.entry(offset).or_insert(id),
            id,
            "offset {offset} was given to another record"
        );
    }

    pub fn resolved(&mut self, append: usize, outcome: &Result<Appended>) {
        match outcome {
            Ok(at) => {
                assert_eq!(at.count as usize, self.appends[append].records.len());
                (0..at.count as usize)
                    .for_each(|record| self.learn(at.offset + record as u64, (append, record)));
                if self.appends[append].level == AckLevel::Synced {
                    self.promise_durable(at.offset + u64::from(at.count));
                }
            }
            Err(Error::OutcomeUnknown { .. }) => {}
            Err(error) => {
                assert!(
                    self.known.values().all(|id| id.0 != append),
                    "{append} was read, then failed: {error}"
                );
                self.appends[append].is_gone = true;
            }
        }
    }

    pub fn promise_durable(&mut self, end: u64) {
        self.durable_end = self.durable_end.max(end);
    }

    /// After a power cut or a failed sync, only what was durable is still promised.
    pub fn forget_unsynced(&mut self) {
        self.known.split_off(&self.durable_end);
    }

    /// Whatever an open accepts, it has made durable.
    pub fn reopened(&mut self, end: u64) {
        let promised =
            self.known.keys().next_back().map_or(0, |last| last + 1).max(self.durable_end);
        assert!(end >= promised, "offsets {end}..{promised} were acknowledged, and are lost");
        self.promise_durable(end);
    }

    pub fn check_reaches_durable_end(&self, end: u64) {
        assert!(end >= self.durable_end, "offsets {end}..{} are not seen", self.durable_end);
    }

    /// For a reader that may also see what is later taken back.
    pub fn check_if_durable(&self, record: &RecordRef<'_>) {
        let (id, offset) = (self.identify(record), record.offset());
        assert!(offset >= self.durable_end || self.known.get(&offset).is_none_or(|it| *it == id));
    }

    pub fn read(&mut self, record: &RecordRef<'_>) -> RecordId {
        let id = self.identify(record);
        self.learn(record.offset(), id);
        id
    }

    fn identify(&self, record: &RecordRef<'_>) -> RecordId {
        let (append, index) =
            record.key().expect("every record has a key").split_at(size_of::<usize>());
        let id = (
            usize::from_be_bytes(append.try_into().unwrap()),
            usize::from_be_bytes(index.try_into().unwrap()),
        );
        let (len, timestamp) = self.appends[id.0].records[id.1];
        assert!(
            record.value() == Some(&value(id, len)) && record.timestamp() == timestamp,
            "{id:?} has changed"
        );
        id
    }

    /// No known record below `position` may have reached the timestamp that a seek was for.
    pub fn check_time_seek(&self, timestamp: i64, position: u64) {
        let skipped = self
            .known
            .range(..position)
            .find(|(_, id)| self.appends[id.0].records[id.1].1 >= timestamp);
        assert_eq!(skipped, None, "a seek to {timestamp} went on to {position}");
    }

    /// `log` is all that a recovered partition holds, with nothing in flight.
    pub fn check_whole_log(&mut self, log: &[RecordId]) {
        let mut is_present = vec![false; self.appends.len()];
        for batch in log.chunk_by(|a, b| a.0 == b.0) {
            let (append, sent) = (batch[0].0, &self.appends[batch[0].0]);
            assert!(batch.iter().map(|id| id.1).eq(0..sent.records.len()), "{append} is not whole");
            assert!(
                sent.follows.is_none_or(|before| is_present[before]),
                "{append} is out of its producer's order"
            );
            assert!(!std::mem::replace(&mut is_present[append], true), "{append} is stored twice");
        }
        self.appends
            .iter_mut()
            .zip(is_present)
            .for_each(|(sent, is_present)| sent.is_gone = !is_present);
    }
}
