//! What a read gives to its caller.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use crate::format::record::{Header, Record, RecordRef, decode_headers};
use crate::partition::settings::TimestampType;
use crate::partition::store::StoredBatch;
use crate::units::Offset;

/// Records that were stored together, with their checksum checked.
///
/// It holds on to the bytes of the read that found it, and never holds up appends.
#[derive(Clone)]
pub struct Batch(pub(crate) StoredBatch);

impl Batch {
    /// The records from the reader's position on: at least one. They borrow from the batch.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = RecordRef<'_>> {
        self.0.records()
    }

    /// The offset after this batch.
    pub fn next_offset(&self) -> u64 {
        self.0.header.next_offset().get()
    }

    /// Whose clock the records' timestamps come from.
    pub fn timestamp_type(&self) -> TimestampType {
        if self.0.header.has_log_append_time() {
            TimestampType::LogAppendTime
        } else {
            TimestampType::CreateTime
        }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offsets = Offset::plain(self.0.header.offsets());
        f.debug_struct("Batch").field("offsets", &offsets).finish_non_exhaustive()
    }
}

/// A stored record that borrows nothing, from [`Partition::fetch`](crate::Partition::fetch).
#[derive(Clone)]
pub struct FetchedRecord {
    offset: u64,
    timestamp: i64,
    /// Its batch, or its span.
    bytes: Bytes,
    /// The key, value and headers, as ranges of `bytes`.
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    encoded_headers: Range<usize>,
}

impl FetchedRecord {
    /// The batch's first record, if that is at `offset`.
    #[inline]
    pub(super) fn first_of(batch: StoredBatch, offset: Offset) -> Option<Self> {
        Self::within(batch.bytes, |bytes| {
            let mut records = batch.header.records(bytes);
            records.skip_below(batch.from_offset);
            records.next().filter(|record| record.offset == offset)
        })
    }

    /// The record that `find` decodes from `bytes`.
    #[inline]
    pub(super) fn within(
        bytes: Bytes,
        find: impl FnOnce(&[u8]) -> Option<RecordRef<'_>>,
    ) -> Option<Self> {
        let record = find(&bytes)?;
        let range_of = |part: &[u8]| {
            let start = part.as_ptr().addr() - bytes.as_ptr().addr();
            start..start + part.len()
        };
        Some(Self {
            offset: record.offset.get(),
            timestamp: record.timestamp,
            key: record.key.map(range_of),
            value: record.value.map(range_of),
            encoded_headers: range_of(record.encoded_headers),
            bytes,
        })
    }

    /// The size of the batch or span that was read for it.
    pub(crate) fn read_len(&self) -> usize {
        self.bytes.len()
    }

    /// The record's number within its partition.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Milliseconds since 1970, or -1 if the record has no timestamp.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// The key, or `None` if it is null.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.clone().map(|key| &self.bytes[key])
    }

    /// The value, or `None` if it is null.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.clone().map(|value| &self.bytes[value])
    }

    /// The headers, in the order they were given.
    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> {
        decode_headers(&self.bytes[self.encoded_headers.clone()])
    }
}

impl<'a> From<&'a FetchedRecord> for Record<'a> {
    /// The same key, value, timestamp and headers, to append somewhere.
    fn from(record: &'a FetchedRecord) -> Self {
        record.borrowed().into()
    }
}

impl FetchedRecord {
    pub(crate) fn borrowed(&self) -> RecordRef<'_> {
        RecordRef {
            offset: Offset(self.offset),
            timestamp: self.timestamp,
            key: self.key(),
            value: self.value(),
            encoded_headers: &self.bytes[self.encoded_headers.clone()],
        }
    }
}

impl fmt::Debug for FetchedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FetchedRecord")
            .field("offset", &self.offset)
            .field("timestamp", &self.timestamp)
            .field("key", &self.key())
            .field("value", &self.value())
            .finish_non_exhaustive()
    }
}
