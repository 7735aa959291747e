//! Checks a finished segment's indexes against its batches.
//!
//! Kafka has built indexes in several ways, so the audit asks only for what a reader relies on.

use std::iter::Peekable;

use super::NO_TIMESTAMP;
use super::batch::BatchHeader;
use super::index::{ENTRY_LENS, Indexes, OffsetEntry, TimeEntry};
use super::index_set::IndexSet;
use crate::units::{FilePosition, Offset};

pub struct IndexAudit {
    offsets: Peekable<std::vec::IntoIter<OffsetEntry>>,
    times: Peekable<std::vec::IntoIter<TimeEntry>>,
    next_offset: Offset,
    last_entry_offset: Option<Offset>,
    last_entry_timestamp: i64,
    largest_timestamp: i64,
    is_sound: bool,
}

impl IndexAudit {
    pub fn new(base_offset: Offset, files: IndexSet<&[u8]>) -> Self {
        let is_whole = files
            .zip(ENTRY_LENS)
            .into_iter()
            .all(|(file, entry_len)| file.len().is_multiple_of(entry_len));
        let (offsets, times) = Indexes::new(base_offset, files).entries();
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
    pub fn check(&mut self, position: FilePosition, batch: &BatchHeader) {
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

    pub fn passes(mut self, end_offset: Offset) -> bool {
        self.is_sound
            && self.offsets.next().is_none()
            && self.times.next().is_none()
            && self.last_entry_offset.is_none_or(|offset| offset < end_offset)
            && self.last_entry_timestamp == self.largest_timestamp
    }
}
