//! The contents of `uringlog.mark`, a partition's durable mark.

use super::extent::LogPoint;
use super::fields::{self, log_point};
use super::version::{FormatVersion, Unreadable};
use crate::units::{FilePosition, Offset};

/// What a partition knows about itself that its segments cannot say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// When the first mark was made. It tells this log from an earlier log of the same name.
    pub created: i64,
    /// Rises with each write, and chooses the slot.
    pub sequence: u64,
    /// Everything before this point was synced, and every earlier segment is trimmed.
    pub durable: LogPoint,
    /// When the segment that holds `durable` was created, in milliseconds since 1970.
    pub segment_created: i64,
    pub start_offset: Offset,
    /// From this offset on there are no gaps, so a gap there is damage.
    pub gapless_from: Offset,
    /// Compaction has left one record for each key below this offset.
    pub clean_below: Offset,
    /// Compaction has replaced no segment from this offset on.
    pub rewritten_below: Offset,
    /// How often the log has been truncated, and where it last was. Readers in other processes have
    /// no other way to know.
    pub truncations: u64,
    pub last_truncation: Offset,
}

impl Mark {
    const TAG: &[u8; 4] = b"ULMK";
    /// Writes alternate between two slots in separate blocks, so a torn write spares the other.
    const SLOT_LEN: usize = 4096;
    pub const FILE_LEN: usize = 2 * Self::SLOT_LEN;

    /// For a log that has had no mark.
    pub fn first(durable: LogPoint, segment_created: i64) -> Self {
        Self {
            created: segment_created,
            sequence: 0,
            durable,
            segment_created,
            start_offset: Offset::ZERO,
            gapless_from: Offset::ZERO,
            clean_below: Offset::ZERO,
            rewritten_below: Offset::ZERO,
            truncations: 0,
            last_truncation: Offset::ZERO,
        }
    }

    /// Lowers the mark to `end`. Doing so again changes nothing.
    pub fn truncate(&mut self, end: LogPoint, segment_created: i64) {
        let is_repeat = self.durable == end && self.last_truncation == end.offset;
        self.truncations += u64::from(!is_repeat);
        self.last_truncation = end.offset;
        self.durable = end;
        self.segment_created = segment_created;
        for offset in [
            &mut self.start_offset,
            &mut self.gapless_from,
            &mut self.clean_below,
            &mut self.rewritten_below,
        ] {
            *offset = end.offset.min(*offset);
        }
    }

    pub fn slot_position(&self) -> FilePosition {
        FilePosition(self.sequence % 2 * Self::SLOT_LEN as u64)
    }

    pub fn encode_slot(&self) -> Vec<u8> {
        let fields = [
            self.sequence,
            self.durable.segment.get(),
            self.durable.position.get(),
            self.durable.offset.get(),
            self.segment_created as u64,
            self.start_offset.get(),
            self.gapless_from.get(),
            self.clean_below.get(),
            self.truncations,
            self.last_truncation.get(),
            self.rewritten_below.get(),
            self.created as u64,
        ];
        fields::encode(Self::TAG, FormatVersion::V1, &fields)
    }

    /// A whole file with this mark in both slots.
    pub fn encode_file(&self) -> Vec<u8> {
        let mut slot = self.encode_slot();
        slot.resize(Self::SLOT_LEN, 0);
        slot.repeat(2)
    }

    fn decode_slot(bytes: &[u8]) -> Result<Self, Unreadable> {
        let fields: [u64; 12] = fields::decode(Self::TAG, bytes)?;
        let mark = Self {
            sequence: fields[0],
            durable: log_point(fields[1], fields[2], fields[3])?,
            segment_created: fields[4] as i64,
            start_offset: Offset(fields[5]),
            gapless_from: Offset(fields[6]),
            clean_below: Offset(fields[7]),
            truncations: fields[8],
            last_truncation: Offset(fields[9]),
            rewritten_below: Offset(fields[10]),
            created: fields[11] as i64,
        };
        let is_possible = mark.start_offset.max(mark.clean_below) <= mark.durable.offset
            && mark.sequence.max(mark.truncations) <= i64::MAX as u64;
        is_possible.then_some(mark).ok_or(Unreadable::Damaged)
    }

    fn decode_slots(bytes: &[u8]) -> (Result<Self, Unreadable>, Result<Self, Unreadable>) {
        let (first, second) = bytes.split_at(bytes.len().min(Self::SLOT_LEN));
        (Self::decode_slot(first), Self::decode_slot(second))
    }

    /// Whether a new start offset has reached only one slot, and so may not be durable.
    pub fn is_half_amended(bytes: &[u8]) -> bool {
        matches!(Self::decode_slots(bytes), (Ok(a), Ok(b)) if a.start_offset != b.start_offset)
    }

    /// The newer of the file's intact slots.
    pub fn decode_file(bytes: &[u8]) -> Result<Self, Unreadable> {
        match Self::decode_slots(bytes) {
            (Ok(a), Ok(b)) => Ok(std::cmp::max_by_key(a, b, |mark| mark.sequence)),
            (Err(Unreadable::Damaged), other) | (other, Err(Unreadable::Damaged)) => other,
            (Err(newer), _) | (_, Err(newer)) => Err(newer),
        }
    }
}
