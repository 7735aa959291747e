//! Our checksummed binary records: a durable mark, a segment's summary and a pending truncation.
//!
//! Each is a 4-byte tag, the format version, 64-bit fields and a CRC-32C, all big-endian.

use super::batch::BatchHeader;
use super::extent::{Extent, LogPoint, MAX_RELATIVE};
use super::index::TimeEntry;
use super::{FORMAT_VERSION, field};

/// Why one of our own files cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged,
    NewerVersion(u32),
}

const PREFIX_LEN: usize = 8;

fn encode_fields(tag: &[u8; 4], fields: &[u64]) -> Vec<u8> {
    let mut bytes = [*tag, FORMAT_VERSION.to_be_bytes()].concat();
    bytes.extend(fields.iter().flat_map(|field| field.to_be_bytes()));
    bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
    bytes
}

fn decode_fields<const N: usize>(tag: &[u8; 4], bytes: &[u8]) -> Result<[u64; N], Unreadable> {
    let (body, rest) = bytes.split_at_checked(PREFIX_LEN + 8 * N).ok_or(Unreadable::Damaged)?;
    if !body.starts_with(tag) || !rest.starts_with(&crc32c::crc32c(body).to_be_bytes()) {
        return Err(Unreadable::Damaged);
    }
    match u32::from_be_bytes(field(body, tag.len())) {
        FORMAT_VERSION => {
            Ok(std::array::from_fn(|n| u64::from_be_bytes(field(body, PREFIX_LEN + 8 * n))))
        }
        0 => Err(Unreadable::Damaged),
        newer => Err(Unreadable::NewerVersion(newer)),
    }
}

fn log_point(segment: u64, position: u64, offset: u64) -> Result<LogPoint, Unreadable> {
    let possible = segment <= offset && offset <= i64::MAX as u64 && position <= MAX_RELATIVE;
    possible.then_some(LogPoint { segment, position, offset }).ok_or(Unreadable::Damaged)
}

/// What a partition knows about itself that its segments cannot say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// When the first mark was made. It tells this log from an earlier one of the same name.
    pub created: i64,
    /// Rises with each write, and chooses the slot.
    pub sequence: u64,
    /// Everything before this point was synced, and every earlier segment is trimmed.
    pub durable: LogPoint,
    /// When the segment that holds `durable` was created, in milliseconds since 1970.
    pub segment_created: i64,
    pub start_offset: u64,
    /// From this offset on there are no gaps, so a gap there is damage.
    pub gapless_from: u64,
    /// Compaction has left one record for each key below this offset.
    pub clean_below: u64,
    /// It has replaced no segment from this offset on.
    pub rewritten_below: u64,
    /// How often the tail has been dropped, and where it last was. Readers in other processes have
    /// no other way to know.
    pub truncations: u64,
    pub last_cut: u64,
}

impl Mark {
    /// For a log that has had no mark.
    pub fn first(durable: LogPoint, segment_created: i64) -> Self {
        Self {
            created: segment_created,
            sequence: 0,
            durable,
            segment_created,
            start_offset: 0,
            gapless_from: 0,
            clean_below: 0,
            rewritten_below: 0,
            truncations: 0,
            last_cut: 0,
        }
    }

    /// Lowers it to `end`. Doing so again changes nothing.
    pub fn truncate(&mut self, end: LogPoint, segment_created: i64) {
        self.truncations += u64::from((self.durable, self.last_cut) != (end, end.offset));
        (self.durable, self.segment_created, self.last_cut) = (end, segment_created, end.offset);
        for offset in [
            &mut self.start_offset,
            &mut self.gapless_from,
            &mut self.clean_below,
            &mut self.rewritten_below,
        ] {
            *offset = end.offset.min(*offset);
        }
    }

    const TAG: &[u8; 4] = b"ULMK";
    /// Writes alternate between two slots in separate blocks, so a torn one spares the other.
    const SLOT_LEN: usize = 4096;
    pub const FILE_LEN: usize = 2 * Self::SLOT_LEN;

    pub fn slot_position(&self) -> usize {
        (self.sequence % 2) as usize * Self::SLOT_LEN
    }

    pub fn encode_slot(&self) -> Vec<u8> {
        let LogPoint { segment, position, offset } = self.durable;
        let fields = [
            self.sequence,
            segment,
            position,
            offset,
            self.segment_created as u64,
            self.start_offset,
            self.gapless_from,
            self.clean_below,
            self.truncations,
            self.last_cut,
            self.rewritten_below,
            self.created as u64,
        ];
        encode_fields(Self::TAG, &fields)
    }

    /// A whole file with this mark in both slots.
    pub fn encode_file(&self) -> Vec<u8> {
        let mut slot = self.encode_slot();
        slot.resize(Self::SLOT_LEN, 0);
        slot.repeat(2)
    }

    fn decode_slot(bytes: &[u8]) -> Result<Self, Unreadable> {
        let fields: [u64; 12] = decode_fields(Self::TAG, bytes)?;
        let mark = Self {
            sequence: fields[0],
            durable: log_point(fields[1], fields[2], fields[3])?,
            segment_created: fields[4] as i64,
            start_offset: fields[5],
            gapless_from: fields[6],
            clean_below: fields[7],
            truncations: fields[8],
            last_cut: fields[9],
            rewritten_below: fields[10],
            created: fields[11] as i64,
        };
        let possible = mark.start_offset.max(mark.clean_below) <= mark.durable.offset
            && mark.sequence.max(mark.truncations) <= i64::MAX as u64;
        possible.then_some(mark).ok_or(Unreadable::Damaged)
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

/// A synced prefix of a segment, and the checksums of the index entries for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub extent: Extent,
    pub offset_index_crc: u32,
    pub time_index_crc: u32,
    /// A copy of the mark's, in case that is lost.
    pub gapless_from: u64,
}

impl Summary {
    const TAG: &[u8; 4] = b"ULSM";
    const FIELDS: usize = 13;
    pub const FILE_LEN: usize = PREFIX_LEN + 8 * Self::FIELDS + 4;

    pub fn encode(&self) -> Vec<u8> {
        let extent = &self.extent;
        let fields: [u64; Self::FIELDS] = [
            extent.end.segment,
            extent.end.position,
            extent.end.offset,
            extent.first_timestamp as u64,
            extent.largest.timestamp as u64,
            extent.largest.offset,
            extent.offset_entries.into(),
            extent.time_entries.into(),
            extent.last_indexed_timestamp as u64,
            extent.bytes_since_entry,
            self.offset_index_crc.into(),
            self.time_index_crc.into(),
            self.gapless_from,
        ];
        encode_fields(Self::TAG, &fields)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let fields: [u64; Self::FIELDS] = decode_fields(Self::TAG, bytes)?;
        let narrow = |at: usize| u32::try_from(fields[at]).map_err(|_| Unreadable::Damaged);
        let extent = Extent {
            end: log_point(fields[0], fields[1], fields[2])?,
            first_timestamp: fields[3] as i64,
            largest: TimeEntry { timestamp: fields[4] as i64, offset: fields[5] },
            offset_entries: narrow(6)?,
            time_entries: narrow(7)?,
            last_indexed_timestamp: fields[8] as i64,
            bytes_since_entry: fields[9],
        };
        let LogPoint { segment, position, offset } = extent.end;
        let possible = (segment..=offset).contains(&extent.largest.offset)
            && extent.time_entries <= extent.offset_entries
            && extent.offset_index_len() as u64 <= position
            && extent.bytes_since_entry <= position;
        let summary = Self {
            extent,
            offset_index_crc: narrow(10)?,
            time_index_crc: narrow(11)?,
            gapless_from: fields[12],
        };
        possible.then_some(summary).ok_or(Unreadable::Damaged)
    }
}

/// How a log is to end once its tail has been dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Truncation {
    /// All before this point stays.
    pub kept: LogPoint,
    /// What follows it: nothing, or what is left of the batch that the cut goes through.
    pub last_batch: Vec<u8>,
    pub end_offset: u64,
}

impl Truncation {
    const TAG: &[u8; 4] = b"ULTR";
    const FIELDS: usize = 4;

    pub fn end(&self) -> LogPoint {
        let position = self.kept.position + self.last_batch.len() as u64;
        LogPoint { position, offset: self.end_offset, ..self.kept }
    }

    pub fn encode(&self) -> Vec<u8> {
        let LogPoint { segment, position, offset } = self.kept;
        let fields: [u64; Self::FIELDS] = [segment, position, offset, self.end_offset];
        [&encode_fields(Self::TAG, &fields)[..], &self.last_batch].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let [segment, position, offset, end_offset] = decode_fields(Self::TAG, bytes)?;
        let batch = &bytes[PREFIX_LEN + 8 * Self::FIELDS + 4..];
        let is_whole = |header: BatchHeader| {
            header.len == batch.len()
                && header.base_offset >= offset
                && header.next_offset() == end_offset
                && header.verify(batch).is_ok()
        };
        if !(BatchHeader::parse(batch).is_ok_and(is_whole)
            || (batch.is_empty() && offset == end_offset))
        {
            return Err(Unreadable::Damaged);
        }
        log_point(segment, position.saturating_add(batch.len() as u64), end_offset)?;
        Ok(Self {
            kept: log_point(segment, position, offset)?,
            last_batch: batch.into(),
            end_offset,
        })
    }
}
