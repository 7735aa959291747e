//! The contents of `uringlog.truncation`, which exists while a log is being truncated.

use super::batch::BatchHeader;
use super::extent::LogPoint;
use super::fields::{self, log_point};
use super::version::{FormatVersion, Unreadable};
use crate::units::Offset;

/// How a log is to end once it has been truncated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Truncation {
    /// All before this point stays.
    pub kept: LogPoint,
    /// What follows `kept`: nothing, or what is left of the batch that the truncation goes through.
    pub last_batch: Vec<u8>,
    pub end_offset: Offset,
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
        let fields: [u64; Self::FIELDS] =
            [segment.get(), position.get(), offset.get(), self.end_offset.get()];
        [&fields::encode(Self::TAG, FormatVersion::V1, &fields)[..], &self.last_batch].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let [segment, position, offset, end_offset] = fields::decode(Self::TAG, bytes)?;
        let batch = &bytes[fields::frame_len(Self::FIELDS)..];
        let kept = log_point(segment, position, offset)?;
        let end = log_point(segment, position + batch.len() as u64, end_offset)?;
        let fills_the_rest = |header: BatchHeader| {
            header.len == batch.len()
                && header.base_offset >= kept.offset
                && header.next_offset() == end.offset
                && header.verify(batch).is_ok()
        };
        if end != kept && !BatchHeader::parse(batch).is_ok_and(fills_the_rest) {
            return Err(Unreadable::Damaged);
        }
        Ok(Self { kept, last_batch: batch.into(), end_offset: end.offset })
    }
}
