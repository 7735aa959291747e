//! A reader's position, which stays good while the log is trimmed, compacted and truncated.
//!
//! A cursor holds no lock while it reads. It lets a `BatchScan` read, and throws the outcome away
//! if the version of the segment list has changed meanwhile.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use bytes::Bytes;
use futures_lite::future::or;

use super::last::offset_of_last;
use super::refresh::{needs_polling, next_poll, refresh_end, retry_after_reload};
use super::scan::{BatchScan, Decode};
use super::transactions::{Isolation, Transactions};
use crate::error::{Error, Result};
use crate::partition::log::Log;
use crate::partition::store::StoredBatch;
use crate::sync::{Watch, Watching};
use crate::units::{ListVersion, Offset};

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
    /// So that this many records are left before the end, or at the first record if there are fewer.
    /// It counts records and not offsets, so the gaps that compaction leaves make no difference.
    Last(u64),
}

/// An offset, and the version of the segment list in which it was reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bookmark {
    pub offset: Offset,
    version: ListVersion,
}

impl Bookmark {
    /// Fails if some of the records before the bookmark have been truncated away.
    pub fn check(self, log: &Log) -> Result<()> {
        log.health().check_readable()?;
        match log.store.newest_snapshot().truncation_since(self.version) {
            Some(offset) if offset < self.offset => Err(Error::truncated(&log.store.dir, offset)),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ReadOptions {
    pub skips_deleted: bool,
    pub isolation: Isolation,
}

pub(crate) struct Cursor {
    scan: BatchScan,
    pub position: Bookmark,
    pub options: ReadOptions,
    /// Present once a transaction has had to be decided.
    transactions: Option<Box<Transactions>>,
    has_caught_up: bool,
    /// How many calls in a row have found nothing.
    empty_polls: u32,
}

impl Cursor {
    pub async fn seek(log: &Arc<Log>, to: Seek) -> Result<Self> {
        refresh_end(log).await?;
        match to {
            Seek::Earliest => Self::at(log, |start, _| start),
            Seek::Latest => Self::at(log, |_, end| end),
            Seek::Offset(offset) => Self::at(log, |_, _| Offset(offset)),
            Seek::Timestamp(timestamp) => Self::at_timestamp(log, timestamp).await,
            Seek::Last(count) => {
                let offset = Box::pin(offset_of_last(log, count)).await?;
                Self::at(log, |start, end| offset.clamp(start, end))
            }
        }
    }

    /// At the offset that `choose` picks, given the log's start and end.
    #[inline]
    pub fn at(log: &Arc<Log>, choose: impl FnOnce(Offset, Offset) -> Offset) -> Result<Self> {
        log.health().check_readable()?;
        let (version, start) = log.store.version_and_start();
        let end = log.end.get().max(start);
        let offset = choose(start, end);
        if offset < start || offset > end {
            return Err(Error::out_of_range(&log.store.dir, offset, start..end));
        }
        Ok(Self {
            scan: BatchScan::new(log, offset),
            position: Bookmark { offset, version },
            options: ReadOptions::default(),
            transactions: None,
            has_caught_up: false,
            empty_polls: 0,
        })
    }

    /// At the first record with a timestamp of at least `timestamp`, or else at the end.
    async fn at_timestamp(log: &Arc<Log>, timestamp: i64) -> Result<Self> {
        if timestamp < 0 {
            return Err(Error::before_1970(timestamp));
        }
        let mut reloads = 0;
        loop {
            let mut cursor = Self::at(log, |start, _| start)?;
            match cursor.scan.find_timestamp(timestamp).await {
                // Taking the snapshot waits until the new version is published.
                _ if cursor.is_stale() => drop(log.store.newest_snapshot()),
                Ok(()) => {
                    cursor.position.offset = cursor.scan.next_offset;
                    return Ok(cursor);
                }
                Err(error) => Box::pin(retry_after_reload(log, error, &mut reloads)).await?,
            }
        }
    }

    #[inline]
    fn is_stale(&self) -> bool {
        self.position.version != self.scan.log.store.version()
    }

    /// Moves to the newest version of the segment list, if the position is still in the log.
    #[cold]
    fn move_to_newest_version(&mut self) -> Result<()> {
        let log = &self.scan.log;
        let segments = log.store.newest_snapshot();
        self.position.check(log)?;
        let offset = self.position.offset;
        if offset < segments.start_offset && !self.options.skips_deleted {
            return Err(log.out_of_range(offset));
        }
        let offset = offset.max(segments.start_offset);
        self.position = Bookmark { offset, version: segments.version };
        self.scan.restart_at(offset);
        self.transactions = None;
        Ok(())
    }

    /// The next batch that has records for an application, or `None` at the end.
    #[inline]
    pub fn next(&mut self) -> impl Future<Output = Result<Option<StoredBatch>>> + Send {
        self.next_as(Decode::Records)
    }

    /// The next batch of any kind, as it is stored.
    pub async fn next_encoded(&mut self) -> Result<Option<Bytes>> {
        Ok(self.next_as(Decode::Nothing).await?.map(|batch| batch.as_stored().clone()))
    }

    async fn next_as(&mut self, decode: Decode) -> Result<Option<StoredBatch>> {
        let (mut reloads, mut has_refreshed) = (0, false);
        loop {
            self.scan.log.health().check_readable()?;
            if self.is_stale() {
                let before = self.position.offset;
                self.move_to_newest_version()?;
                if self.position.offset != before {
                    reloads = 0;
                }
            }
            let found = match (self.options.isolation, &self.transactions) {
                (Isolation::Uncommitted, None) => self.scan.next(decode).await,
                _ => Box::pin(self.next_decided(decode)).await,
            };
            if self.is_stale() {
                continue;
            }
            self.position.offset =
                self.undecided().map_or(self.scan.next_offset, |it| it.from_offset);
            match found {
                Ok(Some(batch)) => {
                    self.empty_polls = 0;
                    return Ok(Some(batch));
                }
                Ok(None) => {
                    // Before the refresh, so that a follower keeps up with whatever comes after it.
                    if !std::mem::replace(&mut self.has_caught_up, true) {
                        let hints = &self.scan.log.store.read_hints;
                        hints.caught_up_readers.fetch_add(1, Ordering::Relaxed);
                    }
                    if has_refreshed || !refresh_end(&self.scan.log).await? {
                        break;
                    }
                    has_refreshed = true;
                }
                Err(error) => {
                    Box::pin(retry_after_reload(&self.scan.log, error, &mut reloads)).await?
                }
            }
        }
        self.empty_polls = self.empty_polls.saturating_add(1);
        Ok(None)
    }

    #[inline]
    fn undecided(&self) -> Option<&StoredBatch> {
        self.transactions.as_ref()?.undecided.as_ref()
    }

    /// Passes over aborted transactions, and stops at a transaction that is still open.
    async fn next_decided(&mut self, decode: Decode) -> Result<Option<StoredBatch>> {
        let transactions = self.transactions.get_or_insert_default();
        loop {
            if transactions.undecided.is_none() {
                match self.scan.next(decode).await? {
                    Some(batch) if batch.header.awaits_marker() => {
                        transactions.undecided = Some(batch)
                    }
                    other => return Ok(other),
                }
            }
            let is_shown = match self.options.isolation {
                Isolation::Uncommitted => Some(true),
                Isolation::Committed => transactions.decide(&self.scan.log).await?,
            };
            match is_shown {
                Some(true) => return Ok(transactions.undecided.take()),
                Some(false) => transactions.undecided = None,
                None => return Ok(None),
            }
        }
    }

    /// What `next` would give, if that takes no read. A replay of small batches spends most of its
    /// time here, where it builds no future.
    #[inline]
    pub fn next_in_window(&mut self) -> Option<StoredBatch> {
        if self.undecided().is_some() || self.is_stale() || !self.scan.log.health().is_readable() {
            return None;
        }
        let batch = self.scan.next_in_window()?;
        self.position.offset = self.scan.next_offset;
        Some(batch)
    }

    /// `next` has nothing more to say until the log's end is above this offset.
    fn looked_to(&self) -> Offset {
        let searched_to = self.transactions.as_ref().map(|it| it.searched_to()).unwrap_or_default();
        self.position.offset.max(searched_to)
    }

    /// Whether another process writes the log, and only `next` can find out what is new.
    pub fn is_following(&self) -> bool {
        needs_polling(&self.scan.log)
    }

    /// How many calls in a row have found nothing. A follower's `wait` is the longer for each.
    pub fn empty_polls(&self) -> u32 {
        self.empty_polls
    }

    /// Has `watch` fire when `next` may have more to say than `None`. Gives `None` if that is now.
    pub fn watch(&self, watch: Watch) -> Option<Watching> {
        // The version is checked second, since a new one fires only the watches that are in place.
        self.scan.log.end.watch(self.looked_to(), watch).filter(|_| !self.is_stale())
    }

    /// Resolves when `next` may have more to say than `None`.
    pub async fn wait(&self) {
        let log = &self.scan.log;
        // If the log closes instead, `next` says why.
        let grown = async { drop(log.end.reach(self.looked_to() + 1).await) };
        // Polled second, since a new version wakes only the tasks that are waiting for the end.
        let changed = poll_fn(|_| if self.is_stale() { Poll::Ready(()) } else { Poll::Pending });
        or(or(grown, changed), next_poll(log, self.empty_polls)).await
    }

    pub async fn next_or_wait(&mut self) -> Result<StoredBatch> {
        loop {
            if let Some(batch) = self.next().await? {
                return Ok(batch);
            }
            self.wait().await;
        }
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        if self.has_caught_up {
            self.scan.log.store.read_hints.caught_up_readers.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
