//! Checks a finished segment's indexes against its batches.
//!
//! Kafka has built them in several ways, so this asks only for what a reader relies on.

use std::iter::Peekable;

use super::NO_TIMESTAMP;
use super::batch::BatchHeader;
use super::index::{Indexes, OFFSET_ENTRY_LEN, OffsetEntry, TIME_ENTRY_LEN, TimeEntry};

pub struct IndexAudit {
    offsets: Peekable<std::vec::IntoIter<OffsetEntry>>,
    times: Peekable<std::vec::IntoIter<TimeEntry>>,
    next_offset: u64,
    last_entry_offset: Option<u64>,
    last_entry_timestamp: i64,
    largest_timestamp: i64,
    is_sound: bool,
}

impl IndexAudit {
    pub fn new(base_offset: u64, offsets: &[u8], times: &[u8]) -> Self {
        let is_whole = offsets.len().is_multiple_of(OFFSET_ENTRY_LEN)
            && times.len().is_multiple_of(TIME_ENTRY_LEN);
        let (offsets, times) = Indexes::new(base_offset, offsets, times).entries();
        Self {
            is_sound: is_whole
                && offsets.is_sorted_by(|a, b| a.offset < b.offset)
                && times.is_sorted_by(|a, b| a.timestamp < b.timestamp),
            next_offset: base_offset,
            last_entry_offset: offsets.last().map(|entry| entry.offset),
            last_entry_timestamp: times.last().map_or(NO_TIMESTAMP, |entry| entry.timestamp),
            largest_timestamp: NO_TIMESTAMP,
            offsets: offsets.into_iter().peekable(),
            times: times.into_iter().peekable(),
        }
    }

    /// Takes each batch in turn.
    pub fn check(&mut self, position: u64, batch: &BatchHeader) {
        while let Some(entry) = self.offsets.next_if(|entry| entry.position <= position) {
            self.is_sound &= entry.position == position && entry.offset >= self.next_offset;
        }
        self.next_offset = batch.next_offset();
        let before = self.largest_timestamp;
        self.largest_timestamp = before.max(batch.max_timestamp);
        while let Some(entry) = self.times.next_if(|entry| entry.offset <= batch.last_offset) {
            self.is_sound &= (before..=self.largest_timestamp).contains(&entry.timestamp);
        }
    }

    pub fn passes(mut self, end_offset: u64) -> bool {
        self.is_sound
            && self.offsets.next().is_none()
            && self.times.next().is_none()
            && self.last_entry_offset.is_none_or(|offset| offset < end_offset)
            && self.last_entry_timestamp == self.largest_timestamp
    }
}
