//! Reading a partition in order.

use std::fmt;

use bytes::Bytes;
use futures_util::{Stream, stream};

use super::Partition;
use crate::error::{Error, Result};
use crate::format::batch::BatchHeader;
use crate::partition::counters::Tally;
use crate::partition::read::{Batch, Cursor, Isolation, Seek};

/// Reads one partition's acknowledged records in order.
///
/// Cached data is served on the caller's thread, and the rest by the partition's shard. After an
/// error it is still where it was.
pub struct Reader {
    cursor: Cursor,
    unreported: Unreported,
}

/// What has been read and is not yet in the partition's totals, which all readers share.
struct Unreported {
    partition: Partition,
    tally: Tally,
}

impl Unreported {
    fn report(&mut self, batch: Option<&BatchHeader>) {
        batch.into_iter().for_each(|batch| self.tally.add(Tally::of(batch)));
        if self.tally.bytes > 0 {
            self.partition.log().usage.read(std::mem::take(&mut self.tally));
        }
    }
}

impl Drop for Unreported {
    fn drop(&mut self) {
        self.report(None);
    }
}

impl Reader {
    pub(super) fn new(partition: Partition, cursor: Cursor) -> Self {
        Self { cursor, unreported: Unreported { partition, tally: Tally::default() } }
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
            self.unreported.tally.add(Tally::of(&batch.header));
            return Ok(Some(Batch(batch)));
        }
        let batch = self.cursor.next().await?;
        self.unreported.report(batch.as_ref().map(|batch| &batch.header));
        Ok(batch.map(Batch))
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
            self.unreported.tally.add(Tally::of(&batch.header));
            return Ok(Batch(batch));
        }
        self.unreported.report(None);
        let batch = self.cursor.next_or_wait().await?;
        self.unreported.report(Some(&batch.header));
        Ok(Batch(batch))
    }

    /// What [`next_or_wait`](Self::next_or_wait) gives, until the engine closes. The stream ends after
    /// any other error too, since that would only repeat.
    pub fn into_stream(self) -> impl Stream<Item = Result<Batch>> + Send + Unpin {
        Box::pin(stream::unfold(Some(self), async |reader: Option<Self>| {
            let mut reader = reader?;
            match reader.next_or_wait().await {
                Ok(batch) => Some((Ok(batch), Some(reader))),
                Err(Error::Closed) => None,
                Err(error) => Some((Err(error), None)),
            }
        }))
    }

    /// The next batch as it is stored, in Kafka's message format 2, or `None` at the end of the
    /// log.
    ///
    /// Its checksum is checked, and it keeps its codec. It may have records from before the
    /// reader's position, or none, or be a marker of one of Kafka's transactions. An older format
    /// is converted. [`BatchInfo`](crate::BatchInfo) reads its header.
    ///
    /// # Errors
    /// As for [`next`](Self::next).
    ///
    /// # Cancellation
    /// Dropping the future loses no record.
    pub async fn next_encoded(&mut self) -> Result<Option<Bytes>> {
        let batch = self.cursor.next_encoded().await?;
        self.unreported.report(batch.as_ref().and_then(|it| BatchHeader::parse(it).ok()).as_ref());
        Ok(batch)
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
        self.cursor = Cursor::seek(self.unreported.partition.log(), to).await?;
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
            .field("partition", &self.unreported.partition)
            .field("position", &self.position())
            .finish()
    }
}
