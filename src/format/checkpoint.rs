//! Our two checksummed binary records: a partition's durable mark and a segment's summary.
//!
//! Each is a 4-byte tag, the format version, 64-bit fields and a CRC-32C, all big-endian.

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
    /// Rises with each write, and chooses the slot.
    pub sequence: u64,
    /// Everything before this point was synced, and every earlier segment is trimmed.
    pub durable: LogPoint,
    /// When the segment that holds `durable` was created, in milliseconds since 1970.
    pub segment_created: i64,
    pub start_offset: u64,
    /// From this offset on there are no gaps, so a gap there is damage.
    pub gapless_from: u64,
}

impl Mark {
    const TAG: &[u8; 4] = b"ULMK";
    /// Writes alternate between two slots in separate blocks, so a torn one spares the other.
    const SLOT_LEN: usize = 4096;
    pub const FILE_LEN: usize = 2 * Self::SLOT_LEN;

    pub fn slot_position(&self) -> usize {
        (self.sequence % 2) as usize * Self::SLOT_LEN
    }

    pub fn encode_slot(&self) -> Vec<u8> {
        let LogPoint { segment, position, offset } = self.durable;
        let created = self.segment_created as u64;
        let Self { sequence, start_offset, gapless_from, .. } = *self;
        let fields = [sequence, segment, position, offset, created, start_offset, gapless_from];
        encode_fields(Self::TAG, &fields)
    }

    /// A whole file with this mark in both slots.
    pub fn encode_file(&self) -> Vec<u8> {
        let mut slot = self.encode_slot();
        slot.resize(Self::SLOT_LEN, 0);
        slot.repeat(2)
    }

    fn decode_slot(bytes: &[u8]) -> Result<Self, Unreadable> {
        let [sequence, segment, position, offset, created, start_offset, gapless_from] =
            decode_fields(Self::TAG, bytes)?;
        if start_offset > offset || sequence > i64::MAX as u64 {
            return Err(Unreadable::Damaged);
        }
        let durable = log_point(segment, position, offset)?;
        Ok(Self { sequence, durable, segment_created: created as i64, start_offset, gapless_from })
    }

    /// The newer of the file's intact slots.
    pub fn decode_file(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (first, second) = bytes.split_at(bytes.len().min(Self::SLOT_LEN));
        match (Self::decode_slot(first), Self::decode_slot(second)) {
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
