//! Reading a partition in order.

use std::fmt;

use bytes::Bytes;

use super::Partition;
use crate::error::Result;
use crate::partition::read::{Batch, Cursor, Isolation, Seek};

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
        self.cursor.options.skips_deleted = skips;
        self
    }

    /// Which records of Kafka's transactions it reads. The default is all.
    #[must_use]
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.cursor.options.isolation = isolation;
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
        let options = self.cursor.options;
        self.cursor = Cursor::seek(self.partition.log(), to).await?;
        self.cursor.options = options;
        Ok(())
    }

    /// The offset that reading goes on from.
    pub fn position(&self) -> u64 {
        self.cursor.position.offset.get()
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
