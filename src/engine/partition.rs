//! A partition's handle.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::producer::{Route, append_once};
use super::{Appended, FetchedRecord, Producer, Reader, Seek, Topic};
use crate::error::{Error, Result};
use crate::format::record::Record;
use crate::partition::{Append, Cursor, Log};

/// One ordered log. Clones are cheap and share it.
#[derive(Clone)]
pub struct Partition {
    pub(super) topic: Topic,
    pub(super) slot: usize,
}

impl Partition {
    pub(super) fn log(&self) -> &Arc<Log> {
        &self.topic.open.partitions[self.slot].1
    }

    /// Its number within the topic.
    pub fn index(&self) -> u32 {
        self.topic.open.partitions[self.slot].0
    }

    /// Its directory.
    pub fn path(&self) -> &Path {
        &self.log().dir
    }

    /// From the first offset to the one after the last acknowledged record.
    ///
    /// # Errors
    /// Why the partition could not be recovered, if it could not. A closed one still answers.
    pub fn offsets(&self) -> Result<Range<u64>> {
        match self.log().check_readable() {
            Ok(()) | Err(Error::Closed | Error::ShardFailed) => Ok(self.log().offsets()),
            Err(error) => Err(error),
        }
    }

    /// Appends a record, and resolves once it is synced. If the future is dropped, the record may
    /// still be stored.
    ///
    /// # Errors
    /// As for [`Producer::send`] and [`Ack`](crate::Ack).
    pub async fn append(&self, record: Record<'_>) -> Result<Appended> {
        append_once(&self.topic.open, self.slot, &Append::single(&record, self.topic.host())?).await
    }

    /// Appends the records as one batch, and resolves once it is synced. Whatever happens, a
    /// dropped future or a crash included, all of them are stored or none.
    ///
    /// # Errors
    /// As for [`Producer::send_batch`] and [`Ack`](crate::Ack).
    pub async fn append_batch(&self, records: &[Record<'_>]) -> Result<Appended> {
        append_once(&self.topic.open, self.slot, &Append::records(records, self.topic.host())?)
            .await
    }

    /// A producer that sends everything to this partition.
    pub fn producer(&self) -> Producer {
        Producer::new(self.topic.clone(), Route::Fixed(self.slot))
    }

    /// Resolves once everything admitted to this partition so far is synced.
    ///
    /// # Errors
    /// Whatever kept one of those records from being synced. An earlier failure is reported here,
    /// once, unless the [`Ack`](crate::Ack) of every append that it failed has reported it.
    pub async fn flush(&self) -> Result<()> {
        self.log().flush(None).await
    }

    /// A reader that starts at `from`.
    ///
    /// # Errors
    /// As for [`Reader::seek`].
    pub async fn reader(&self, from: Seek) -> Result<Reader> {
        Ok(Reader::new(self.clone(), from.cursor(self.log()).await?))
    }

    /// The record at `offset`, or `None` if that offset is a gap. Gaps come only from
    /// [`repair`](crate::repair), and from Kafka's compaction and transactions.
    ///
    /// # Errors
    /// [`Error::OffsetOutOfRange`] unless `offset` is in [`offsets`](Self::offsets), and otherwise
    /// as for [`Reader::next`].
    pub async fn fetch(&self, offset: u64) -> Result<Option<FetchedRecord>> {
        let valid = self.log().offsets();
        let mut cursor = Cursor::at_offset(self.log(), offset)?;
        if !valid.contains(&offset) {
            return Err(Error::OffsetOutOfRange { path: self.path().into(), offset, valid });
        }
        Ok(cursor.next().await?.and_then(|batch| FetchedRecord::first_of(batch, offset)))
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").field("path", &self.path()).finish_non_exhaustive()
    }
}
