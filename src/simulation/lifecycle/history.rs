//! All that has been done to one partition, and what it may therefore hold.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::RecordRef;

pub struct Sent {
    pub offset: u64,
    pub key: u8,
    /// `None` is a tombstone.
    pub len: Option<usize>,
    pub timestamp: i64,
    /// The record that was at the offset before.
    parent: Option<usize>,
    /// A record that superseded it may since have been truncated away.
    may_be_compacted: bool,
    pub is_delivered: bool,
}

#[derive(Default)]
pub struct History {
    pub sent: Vec<Sent>,
    /// The record at each offset, as far as any may be stored.
    pub log: Vec<usize>,
    pub durable_end: u64,
    /// A truncation that may or may not have happened.
    pub cut_in_doubt: Option<u64>,
    /// The highest start offset seen, and the highest asked for.
    pub start_seen: u64,
    pub start_asked: u64,
    /// The group's committed offset is at least this.
    pub commit_floor: u64,
    changes_begun: u64,
    changes_in_flight: u64,
}

pub fn value(id: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (id + at / 7) as u8 | 1).collect()
}

impl History {
    pub fn end(&self) -> u64 {
        self.log.len() as u64
    }

    pub fn add(&mut self, key: u8, len: Option<usize>, timestamp: i64) -> usize {
        let (offset, parent) = (self.end(), self.log.last().copied());
        self.log.push(self.sent.len());
        self.sent.push(Sent {
            offset,
            key,
            len,
            timestamp,
            parent,
            may_be_compacted: false,
            is_delivered: false,
        });
        self.sent.len() - 1
    }

    /// Fills the offsets up to `offset` with records that are never stored, and that nothing
    /// supersedes. So a log that reaches any of them must start after them.
    pub fn skip_to(&mut self, offset: u64) {
        self.start_asked = self.start_asked.max(offset);
        for left in 0..offset - self.end() {
            self.add(u8::MAX - left as u8, Some(0), 0);
        }
    }

    /// Checks that the record is as it was sent, and says which it is.
    pub fn identify(&self, record: &RecordRef<'_>) -> usize {
        let header = record.headers().next().and_then(|header| header.value());
        let id = usize::from_be_bytes(header.unwrap().try_into().unwrap());
        let Sent { offset, key, len, timestamp, .. } = self.sent[id];
        assert_eq!(
            (record.offset(), record.key(), record.timestamp()),
            (offset, Some(&[key][..]), timestamp)
        );
        assert_eq!(record.value().map(Vec::from), len.map(|len| value(id, len)));
        id
    }

    /// Whether `earlier` was in the log when `later` was appended.
    pub fn follows(&self, later: usize, earlier: usize) -> bool {
        std::iter::successors(self.sent[later].parent, |&id| self.sent[id].parent)
            .any(|id| id == earlier)
    }

    pub fn begin_cut(&mut self, offset: u64) {
        self.cut_in_doubt = Some(offset);
        let (kept, dropped) = self.log.split_at(offset as usize);
        let keys: BTreeSet<_> = dropped.iter().map(|&id| self.sent[id].key).collect();
        kept.iter()
            .for_each(|&id| self.sent[id].may_be_compacted |= keys.contains(&self.sent[id].key));
    }

    pub fn end_at(&mut self, end: u64) {
        self.log.truncate(end as usize);
        (self.durable_end, self.cut_in_doubt) = (end, None);
    }

    /// For a commit or a truncation. Gives what `end_change` needs.
    pub fn begin_change(&mut self, offset: u64) -> Option<u64> {
        self.commit_floor = self.commit_floor.min(offset);
        self.changes_begun += 1;
        self.changes_in_flight += 1;
        (self.changes_in_flight == 1).then_some(self.changes_begun)
    }

    /// Changes that overlap may have been made in any order.
    pub fn end_change(&mut self, begun: Option<u64>, committed: Option<u64>) {
        self.changes_in_flight -= 1;
        if let Some(offset) = committed.filter(|_| begun == Some(self.changes_begun)) {
            self.commit_floor = offset;
        }
    }

    pub fn note_start(&mut self, start: u64) {
        assert!(
            start >= self.start_seen,
            "the start went back from {} to {start}",
            self.start_seen
        );
        self.start_seen = start;
    }

    pub fn reopened(&mut self, offsets: Range<u64>, expired_before: i64) {
        let is_possible = (self.durable_end..=self.end()).contains(&offsets.end);
        assert!(
            is_possible || self.cut_in_doubt == Some(offsets.end),
            "{offsets:?} lacks some below {}",
            self.durable_end
        );
        self.end_at(offsets.end);
        self.note_start(offsets.start);
        self.changes_in_flight = 0;
        let dropped = self.log.iter().take(offsets.start as usize).skip(self.start_asked as usize);
        let early = dropped
            .copied()
            .find(|&id| self.sent[id].timestamp >= expired_before && !self.may_be_gone(id));
        assert_eq!(early, None, "a record was deleted before its time");
    }

    /// By compaction.
    fn may_be_gone(&self, id: usize) -> bool {
        let record = &self.sent[id];
        let mut later = self.log[record.offset as usize + 1..].iter();
        record.may_be_compacted
            || record.len.is_none()
            || later.any(|&it| self.sent[it].key == record.key)
    }

    /// `read` is all that the log holds from `start` on.
    pub fn check_whole(&self, start: u64, read: &[usize], compacts: bool) {
        let (mut read, mut keys_present) = (read.iter().peekable(), BTreeSet::new());
        for &id in &self.log[start as usize..] {
            let Sent { key, offset, .. } = self.sent[id];
            if read.next_if_eq(&&id).is_some() {
                keys_present.insert(key);
            } else {
                assert!(compacts && self.may_be_gone(id), "offset {offset} is lost");
                assert!(!keys_present.contains(&key), "a value has outlived offset {offset}");
            }
        }
        assert_eq!(read.next(), None, "a record has come back");
    }
}
