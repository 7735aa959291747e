//! What is known about a segment up to some batch, and Kafka's rule for indexing the next one.

use super::NO_TIMESTAMP;
use super::batch::BatchHeader;
use super::index::{Indexes, OFFSET_ENTRY_LEN, OffsetEntry, TIME_ENTRY_LEN, TimeEntry};
use super::index_set::IndexSet;
use crate::units::{FilePosition, Offset};

/// Index entries hold positions and relative offsets as signed 32-bit numbers.
pub const MAX_RELATIVE: u64 = i32::MAX as u64;
/// The most offsets that one segment, or one batch, can span.
pub const MOST_OFFSETS: u64 = MAX_RELATIVE + 1;

/// How far apart index entries are.
#[derive(Clone, Copy, Debug)]
pub struct IndexRule {
    pub interval_bytes: u64,
    /// Zero turns entries by time off.
    pub interval_ms: u64,
}

/// A boundary between batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPoint {
    /// The base offset of the segment.
    pub segment: Offset,
    pub position: FilePosition,
    /// The offset that follows the last batch before this point.
    pub offset: Offset,
}

impl LogPoint {
    pub fn start_of(segment: Offset) -> Self {
        Self { segment, position: FilePosition::ZERO, offset: segment }
    }

    /// The point after `batch`, which starts at this point.
    #[inline]
    pub fn after(self, batch: &BatchHeader) -> Self {
        Self { position: self.position + batch.len as u64, offset: batch.next_offset(), ..self }
    }

    /// Whether an index entry could describe `batch` if it started at this point.
    pub fn can_index(self, batch: &BatchHeader) -> bool {
        batch.last_offset.checked_since(self.segment).is_some_and(|delta| delta <= MAX_RELATIVE)
            && self.position.get() + batch.len as u64 <= MAX_RELATIVE
    }
}

/// A prefix of a segment, with all that indexing and rolling need in order to go on from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub end: LogPoint,
    /// The first batch's largest timestamp, from which `segment.ms` counts.
    pub first_timestamp: i64,
    pub largest: TimeEntry,
    pub offset_entries: u32,
    /// Not counting the closing entry, which is dropped when a segment is appended to again.
    pub time_entries: u32,
    pub last_indexed_timestamp: i64,
    pub bytes_since_entry: u64,
}

/// The index entries that one batch adds.
#[derive(Clone, Copy, Debug)]
pub struct NewEntries {
    pub offset: OffsetEntry,
    pub time: Option<TimeEntry>,
}

impl Extent {
    pub fn empty(base_offset: Offset) -> Self {
        Self {
            end: LogPoint::start_of(base_offset),
            first_timestamp: NO_TIMESTAMP,
            largest: TimeEntry { timestamp: NO_TIMESTAMP, offset: base_offset },
            offset_entries: 0,
            time_entries: 0,
            last_indexed_timestamp: NO_TIMESTAMP,
            bytes_since_entry: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.end.position == FilePosition::ZERO
    }

    /// The size of the prefix in the `.log` file.
    pub fn log_bytes(&self) -> u64 {
        self.end.position.get()
    }

    /// The bytes that the prefix takes in each index.
    #[inline]
    pub fn index_lens(&self) -> IndexSet<usize> {
        IndexSet {
            offsets: self.offset_entries as usize * OFFSET_ENTRY_LEN,
            times: self.time_entries as usize * TIME_ENTRY_LEN,
        }
    }

    /// Extends the prefix over `batch`, for which `LogPoint::can_index` holds.
    pub fn add(&mut self, batch: &BatchHeader, rule: IndexRule) -> Option<NewEntries> {
        if self.is_empty() {
            self.first_timestamp = batch.max_timestamp;
        }
        if batch.max_timestamp > self.largest.timestamp {
            self.largest = TimeEntry { timestamp: batch.max_timestamp, offset: batch.last_offset };
        }
        let entries = self.entry_is_due(rule).then(|| {
            let time = self.closing_entry();
            self.offset_entries += 1;
            self.time_entries += u32::from(time.is_some());
            self.last_indexed_timestamp = self.largest.timestamp;
            self.bytes_since_entry = 0;
            let offset = OffsetEntry { offset: batch.last_offset, position: self.end.position };
            NewEntries { offset, time }
        });
        self.bytes_since_entry += batch.len as u64;
        self.end = self.end.after(batch);
        entries
    }

    /// The prefix as it was just after the batch of `entry`, which has `batch_len` bytes.
    pub fn as_of(&self, indexes: Indexes<'_>, entry: OffsetEntry, batch_len: u64) -> Self {
        let (offsets, mut times) = indexes.entries();
        times.retain(|time| time.offset <= entry.offset);
        // With each offset entry, the time index was brought up to the largest timestamp.
        let largest = times.last().copied().unwrap_or(Self::empty(self.end.segment).largest);
        Self {
            end: LogPoint {
                position: entry.position + batch_len,
                offset: entry.offset + 1,
                ..self.end
            },
            first_timestamp: self.first_timestamp,
            largest,
            offset_entries: offsets.partition_point(|other| other.offset <= entry.offset) as u32,
            time_entries: times.len() as u32,
            last_indexed_timestamp: largest.timestamp,
            bytes_since_entry: batch_len,
        }
    }

    fn entry_is_due(&self, rule: IndexRule) -> bool {
        let since = self.last_indexed_timestamp.max(self.first_timestamp).max(NO_TIMESTAMP);
        self.bytes_since_entry > rule.interval_bytes
            || (rule.interval_ms > 0 && self.largest.timestamp.abs_diff(since) >= rule.interval_ms)
    }

    /// Extends the prefix over unreadable bytes, up to `resume`.
    ///
    /// Those bytes could hold any timestamp, so time seeks that get this far must run into them. The
    /// next batch is indexed, so that offset seeks need not.
    pub fn add_damage(&mut self, resume: LogPoint) {
        if self.largest.timestamp < i64::MAX {
            self.largest = TimeEntry { timestamp: i64::MAX, offset: self.end.offset };
        }
        self.bytes_since_entry = u64::MAX;
        self.end = resume;
    }

    /// The entry that makes a finished time index end on the segment's largest timestamp.
    pub fn closing_entry(&self) -> Option<TimeEntry> {
        (self.largest.timestamp > self.last_indexed_timestamp).then_some(self.largest)
    }
}
