//! The header of a batch in Kafka's encoding.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::format::batch::{self, BatchHeader};
use crate::units::Offset;

/// What the header says of a batch from [`Reader::next_encoded`](crate::Reader::next_encoded), or for
/// [`Producer::send_encoded`](crate::Producer::send_encoded).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchInfo {
    /// The offsets that it takes up.
    pub offsets: Range<u64>,
    /// Its records. Compaction can leave fewer than it has offsets.
    pub record_count: u32,
    /// Its size, with the header.
    pub len: usize,
    /// The largest timestamp of its records.
    pub max_timestamp: i64,
    /// The idempotent Kafka producer that wrote it, if one did.
    pub producer_id: Option<i64>,
    /// That producer's epoch, or -1.
    pub producer_epoch: i16,
    /// That producer's number for the first record, or -1.
    pub base_sequence: i32,
    /// Whether it is a marker of one of Kafka's transactions, and has no records for an application.
    pub is_control: bool,
}

impl BatchInfo {
    /// Reads the header that `bytes` start with. It looks no further, and so checks no checksum.
    ///
    /// # Errors
    /// [`Error::InvalidRecord`] unless that is the header of a batch in message format 2.
    pub fn of(bytes: &[u8]) -> Result<Self> {
        let header =
            BatchHeader::parse(bytes).map_err(|it| Error::invalid_record(it.describe()))?;
        let (producer_epoch, base_sequence) = batch::producer_sequence(bytes);
        Ok(Self {
            offsets: Offset::plain(header.offsets()),
            record_count: header.record_count,
            len: header.len,
            max_timestamp: header.max_timestamp,
            producer_id: batch::producer_id(bytes),
            producer_epoch,
            base_sequence,
            is_control: header.is_control(),
        })
    }
}
