//! The contents of a segment's `.summary` file.

use super::extent::{Extent, LogPoint};
use super::fields::{self, log_point};
use super::index::TimeEntry;
use super::version::{FormatVersion, Unreadable};
use crate::units::Offset;

/// A synced prefix of a segment, and the checksums of the index entries for that prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub extent: Extent,
    pub offset_index_crc: u32,
    pub time_index_crc: u32,
    /// A copy of the mark's field, in case the mark is lost.
    pub gapless_from: Offset,
}

impl Summary {
    const TAG: &[u8; 4] = b"ULSM";
    const FIELDS: usize = 13;
    pub const FILE_LEN: usize = fields::frame_len(Self::FIELDS);

    pub fn encode(&self) -> Vec<u8> {
        let extent = &self.extent;
        let fields: [u64; Self::FIELDS] = [
            extent.end.segment.get(),
            extent.end.position.get(),
            extent.end.offset.get(),
            extent.first_timestamp as u64,
            extent.largest.timestamp as u64,
            extent.largest.offset.get(),
            extent.offset_entries.into(),
            extent.time_entries.into(),
            extent.last_indexed_timestamp as u64,
            extent.bytes_since_entry,
            self.offset_index_crc.into(),
            self.time_index_crc.into(),
            self.gapless_from.get(),
        ];
        fields::encode(Self::TAG, FormatVersion::V1, &fields)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let fields: [u64; Self::FIELDS] = fields::decode(Self::TAG, bytes)?;
        let narrow = |at: usize| u32::try_from(fields[at]).map_err(|_| Unreadable::Damaged);
        let extent = Extent {
            end: log_point(fields[0], fields[1], fields[2])?,
            first_timestamp: fields[3] as i64,
            largest: TimeEntry { timestamp: fields[4] as i64, offset: Offset(fields[5]) },
            offset_entries: narrow(6)?,
            time_entries: narrow(7)?,
            last_indexed_timestamp: fields[8] as i64,
            bytes_since_entry: fields[9],
        };
        let LogPoint { segment, offset, .. } = extent.end;
        let is_possible = (segment..=offset).contains(&extent.largest.offset)
            && extent.time_entries <= extent.offset_entries
            && extent.index_lens().offsets as u64 <= extent.log_bytes()
            && extent.bytes_since_entry <= extent.log_bytes();
        let summary = Self {
            extent,
            offset_index_crc: narrow(10)?,
            time_index_crc: narrow(11)?,
            gapless_from: Offset(fields[12]),
        };
        is_possible.then_some(summary).ok_or(Unreadable::Damaged)
    }
}
