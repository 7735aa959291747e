//! The entries of `.index` and `.timeindex`, and the searches over them.

use super::field;
use super::index_set::IndexSet;
use crate::units::{FilePosition, Offset};

pub const OFFSET_ENTRY_LEN: usize = 8;
pub const TIME_ENTRY_LEN: usize = 12;
pub const ENTRY_LENS: IndexSet<usize> =
    IndexSet { offsets: OFFSET_ENTRY_LEN, times: TIME_ENTRY_LEN };

/// The batch that starts at `position` ends on `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetEntry {
    pub offset: Offset,
    pub position: FilePosition,
}

impl OffsetEntry {
    pub fn encode(self, base_offset: Offset) -> [u8; OFFSET_ENTRY_LEN] {
        ((self.offset - base_offset) << 32 | self.position.get()).to_be_bytes()
    }
}

/// The batch that ends on `offset` is the segment's first to reach `timestamp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeEntry {
    pub timestamp: i64,
    pub offset: Offset,
}

impl TimeEntry {
    pub fn encode(self, base_offset: Offset) -> [u8; TIME_ENTRY_LEN] {
        let mut entry = [0; TIME_ENTRY_LEN];
        entry[..8].copy_from_slice(&self.timestamp.to_be_bytes());
        entry[8..].copy_from_slice(&((self.offset - base_offset) as u32).to_be_bytes());
        entry
    }
}

/// Where a scan for an offset starts, and how far it can have to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScanRange {
    /// The last entry at or below the offset. With none, the scan starts at byte 0.
    pub from: Option<OffsetEntry>,
    /// The first entry above the offset, which may be in its batch.
    pub above: Option<OffsetEntry>,
    /// The offset's batch ends at or before this position. `None` is the segment's end.
    pub until: Option<FilePosition>,
}

/// Searches the indexes of one segment.
#[derive(Clone, Copy)]
pub struct Indexes<'a> {
    base_offset: Offset,
    offsets: &'a [[u8; OFFSET_ENTRY_LEN]],
    times: &'a [[u8; TIME_ENTRY_LEN]],
}

impl<'a> Indexes<'a> {
    pub fn new(base_offset: Offset, entries: IndexSet<&'a [u8]>) -> Self {
        let IndexSet { offsets, times } = entries;
        Self { base_offset, offsets: offsets.as_chunks().0, times: times.as_chunks().0 }
    }

    fn offset_at(&self, entry: &[u8], at: usize) -> Offset {
        self.base_offset + u64::from(u32::from_be_bytes(field(entry, at)))
    }

    fn entry(&self, slot: usize) -> Option<OffsetEntry> {
        let entry = self.offsets.get(slot)?;
        let position = FilePosition(u32::from_be_bytes(field(entry, 4)).into());
        Some(OffsetEntry { offset: self.offset_at(entry, 0), position })
    }

    pub fn entries(&self) -> (Vec<OffsetEntry>, Vec<TimeEntry>) {
        let time_entry = |entry: &[u8; TIME_ENTRY_LEN]| TimeEntry {
            timestamp: i64::from_be_bytes(field(entry, 0)),
            offset: self.offset_at(entry, 8),
        };
        (
            (0..).map_while(|slot| self.entry(slot)).collect(),
            self.times.iter().map(time_entry).collect(),
        )
    }

    fn entries_below(&self, offset: Offset) -> usize {
        count_below(
            self.offsets,
            |entry| self.offset_at(entry, 0).get().into(),
            offset.get().into(),
        )
    }

    pub fn scan_range(&self, offset: Offset) -> ScanRange {
        let above = self.entries_below(offset.saturating_add(1));
        let from = above.checked_sub(1).and_then(|slot| self.entry(slot));
        // Unless `from` names the offset itself, it may be in the batch of the entry above.
        let exact = from.is_some_and(|entry| entry.offset == offset);
        let until = self.entry(if exact { above } else { above + 1 }).map(|entry| entry.position);
        ScanRange { from, above: self.entry(above), until }
    }

    /// An offset below which every timestamp of the segment is earlier than `timestamp`.
    ///
    /// The largest timestamp so far is offered to the time index with each offset entry. So at
    /// the last offset entry before the first time entry to reach `timestamp`, nothing had
    /// reached it. That bounds the scan by one index interval, however timestamps are ordered.
    pub fn first_candidate(&self, timestamp: i64) -> Offset {
        let reached =
            count_below(self.times, |e| i64::from_be_bytes(field(e, 0)).into(), timestamp.into());
        let reached_at = self.times.get(reached).map_or(Offset::MAX, |e| self.offset_at(e, 8));
        let before = self.entries_below(reached_at).checked_sub(1);
        before.and_then(|slot| self.entry(slot)).map_or(self.base_offset, |e| e.offset + 1)
    }
}

/// How many of the sorted `entries` have a key below `wanted`.
///
/// A binary search of a large index misses the CPU's cache at most steps. Logs tend to grow evenly,
/// so this search guesses where the key would then be, corrects that twice by the key that it finds,
/// and widens from there. At worst it takes twice the steps.
#[inline]
pub(super) fn count_below<Entry>(
    entries: &[Entry],
    key: impl Fn(&Entry) -> i128,
    wanted: i128,
) -> usize {
    let [first, .., last] = entries else {
        return entries.partition_point(|entry| key(entry) < wanted);
    };
    let entries_for_each_key = entries.len() as f64 / (key(last) - key(first)) as i64 as f64;
    let guess_from = |slot: usize| {
        let distance = (wanted - key(&entries[slot])) as i64 as f64 * entries_for_each_key;
        slot.saturating_add_signed(distance as isize).min(entries.len() - 1)
    };
    let guess = guess_from(guess_from(guess_from(0)));
    let (mut low, mut high, mut step) = (guess, guess, 2);
    while low > 0 && key(&entries[low - 1]) >= wanted {
        (low, high, step) = (low.saturating_sub(step), low - 1, 2 * step);
    }
    while high < entries.len() && key(&entries[high]) < wanted {
        (low, high, step) = (high + 1, entries.len().min(high + step), 2 * step);
    }
    low + entries[low..high].partition_point(|entry| key(entry) < wanted)
}
