//! Reading a partition in order.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Partition;
use crate::error::Result;
use crate::format::record::{Header, RecordRef, decode_headers};
use crate::partition::{Cursor, Isolation, Log, StoredBatch, TimestampType};

/// Where a reader starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Seek {
    /// At the first record.
    Earliest,
    /// At the end, so that only later appends are read.
    Latest,
    /// At this offset, which may be the end.
    Offset(u64),
    /// At the lowest offset whose timestamp is this or later, however timestamps are ordered, or at
    /// the end if there is none. It is in milliseconds since 1970.
    Timestamp(i64),
}

impl Seek {
    pub(super) async fn cursor(self, log: &Arc<Log>) -> Result<Cursor> {
        log.refresh().await?;
        match self {
            Self::Earliest => Cursor::at(log, |start, _| start),
            Self::Latest => Cursor::at(log, |_, end| end),
            Self::Offset(offset) => Cursor::at(log, |_, _| offset),
            Self::Timestamp(timestamp) => Cursor::at_timestamp(log, timestamp).await,
        }
    }
}

/// Reads one partition's acknowledged records in order.
///
/// Cached data is served on the caller's thread, and the rest by the partition's shard. After an
/// error it is still where it was.
pub struct Reader {
    cursor: Cursor,
    partition: Partition,
}

impl Reader {
    pub(super) fn new(partition: Partition, cursor: Cursor) -> Self {
        Self { cursor, partition }
    }

    /// Whether it skips ahead when retention or [`Partition::truncate_before`] overtakes it. By
    /// default it fails instead.
    #[must_use]
    pub fn skip_deleted(mut self, skips: bool) -> Self {
        self.cursor.manner.skips_deleted = skips;
        self
    }

    /// Which records of Kafka's transactions it reads. The default is all.
    #[must_use]
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.cursor.manner.isolation = isolation;
        self
    }

    /// The next batch, or `None` at the end of the log. A later call may find more.
    ///
    /// # Errors
    /// - [`Corrupt`](crate::Error::Corrupt) or [`MissingOffsets`](crate::Error::MissingOffsets) at
    ///   damage, which is never skipped unless the caller seeks past it.
    /// - [`OffsetOutOfRange`](crate::Error::OffsetOutOfRange) if its next record has been deleted,
    ///   or [`Truncated`](crate::Error::Truncated) if its last has been, until it seeks.
    /// - [`Unsupported`](crate::Error::Unsupported) at a codec that is not built in, or
    ///   [`ExpandsTooFar`](crate::Error::ExpandsTooFar).
    /// - [`Io`](crate::Error::Io) or [`Closed`](crate::Error::Closed).
    ///
    /// # Cancellation
    /// Dropping the future loses no record.
    #[inline]
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        if let Some(batch) = self.cursor.next_in_window() {
            return Ok(Some(Batch(batch)));
        }
        Ok(self.cursor.next().await?.map(Batch))
    }

    /// The next batch. At the end of the log it sleeps until an append is acknowledged.
    ///
    /// # Errors
    /// As for [`next`](Self::next). Closing the engine ends the wait with `Closed`.
    ///
    /// # Cancellation
    /// Dropping the future loses no record.
    #[inline]
    pub async fn next_or_wait(&mut self) -> Result<Batch> {
        if let Some(batch) = self.cursor.next_in_window() {
            return Ok(Batch(batch));
        }
        self.cursor.next_or_wait().await.map(Batch)
    }

    /// The next batch as it is stored, in Kafka's message format 2, or `None` at the end of the
    /// log.
    ///
    /// Its checksum is checked, and it keeps its codec. It may have records from before the
    /// reader's position, or none, or be a marker of one of Kafka's transactions. An older format
    /// is converted.
    ///
    /// # Errors
    /// As for [`next`](Self::next).
    ///
    /// # Cancellation
    /// Dropping the future loses no record.
    pub async fn next_encoded(&mut self) -> Result<Option<Bytes>> {
        self.cursor.next_encoded().await
    }

    /// After a read has given `None`, sleeps until another may give more, or an error.
    ///
    /// # Cancellation
    /// Dropping the future changes nothing.
    pub async fn readable(&self) {
        self.cursor.wait().await
    }

    /// Moves the reader.
    ///
    /// # Errors
    /// [`OffsetOutOfRange`](crate::Error::OffsetOutOfRange),
    /// [`InvalidTimestamp`](crate::Error::InvalidTimestamp), or as for [`next`](Self::next).
    ///
    /// # Cancellation
    /// If the future is dropped, the reader stays where it was.
    pub async fn seek(&mut self, to: Seek) -> Result<()> {
        let manner = self.cursor.manner;
        self.cursor = to.cursor(&self.partition.log).await?;
        self.cursor.manner = manner;
        Ok(())
    }

    /// The offset that reading goes on from.
    pub fn position(&self) -> u64 {
        self.cursor.position.offset
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("partition", &self.partition)
            .field("position", &self.position())
            .finish()
    }
}

/// Records that were stored together, with their checksum checked.
///
/// It holds on to the bytes of the read that found it, and never holds up appends.
#[derive(Clone)]
pub struct Batch(pub(super) StoredBatch);

impl Batch {
    /// The records from the reader's position on: at least one. They borrow from the batch.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = RecordRef<'_>> {
        self.0.records()
    }

    /// The offset after this batch.
    pub fn next_offset(&self) -> u64 {
        self.0.header.next_offset()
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
        let offsets = self.0.header.base_offset..self.next_offset();
        f.debug_struct("Batch").field("offsets", &offsets).finish_non_exhaustive()
    }
}

/// A stored record that borrows nothing, from [`Partition::fetch`].
#[derive(Clone)]
pub struct FetchedRecord {
    offset: u64,
    timestamp: i64,
    batch: Bytes,
    /// These three are places in `batch`.
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    encoded_headers: Range<usize>,
}

impl FetchedRecord {
    /// The batch's first record, if that is at `offset`.
    #[inline]
    pub(super) fn first_of(batch: StoredBatch, offset: u64) -> Option<Self> {
        let record = batch.records().next().filter(|record| record.offset == offset)?;
        let place = |part: &[u8]| {
            let start = part.as_ptr().addr() - batch.bytes.as_ptr().addr();
            start..start + part.len()
        };
        Some(Self {
            offset,
            timestamp: record.timestamp,
            key: record.key.map(place),
            value: record.value.map(place),
            encoded_headers: place(record.encoded_headers),
            batch: batch.bytes,
        })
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
        self.key.clone().map(|key| &self.batch[key])
    }

    /// The value, or `None` if it is null.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.clone().map(|value| &self.batch[value])
    }

    /// The headers, in the order they were given.
    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> {
        decode_headers(&self.batch[self.encoded_headers.clone()])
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
