//! A reader's position, which stays good while the log is trimmed, compacted and truncated.
//!
//! It takes no lock. It lets a `Scan` read, and throws the outcome away if the log's edition has
//! changed meanwhile.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use bytes::Bytes;
use futures_lite::future::or;

use super::follow::Look;
use super::scan::{Form, Scan};
use super::transactions::{Isolation, Transactions};
use crate::error::{Error, Result};
use crate::partition::Log;
use crate::partition::store::unpack::StoredBatch;

/// How often a read-only engine lists the files again before it believes an error.
const SECOND_LOOKS: u32 = 3;

/// An offset, and the edition of the log in which it was reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bookmark {
    pub offset: u64,
    edition: u64,
}

impl Bookmark {
    /// Fails if some of the records before it have been truncated away.
    pub fn check(self, log: &Log) -> Result<()> {
        log.check_readable()?;
        match log.newest_segments().cut_since(self.edition) {
            Some(cut) if cut < self.offset => Err(log.truncated(cut)),
            _ => Ok(()),
        }
    }
}

/// How a cursor treats what it meets.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Manner {
    pub skips_deleted: bool,
    pub isolation: Isolation,
}

pub(crate) struct Cursor {
    scan: Scan,
    pub position: Bookmark,
    pub manner: Manner,
    /// Present once a transaction has had to be decided.
    transactions: Option<Box<Transactions>>,
    is_following: bool,
    /// How many calls in a row have found nothing.
    looks_in_vain: u32,
}

impl Cursor {
    /// At the offset that `choose` picks, given the log's start and end.
    #[inline]
    pub fn at(log: &Arc<Log>, choose: impl FnOnce(u64, u64) -> u64) -> Result<Self> {
        log.check_readable()?;
        let (edition, start) = log.edition_and_start();
        let end = log.end.get().max(start);
        let offset = choose(start, end);
        if offset < start || offset > end {
            return Err(Error::OffsetOutOfRange {
                path: log.dir.to_path_buf(),
                offset,
                valid: start..end,
            });
        }
        let (scan, position) = (Scan::new(log, offset), Bookmark { offset, edition });
        Ok(Self {
            scan,
            position,
            manner: Manner::default(),
            transactions: None,
            is_following: false,
            looks_in_vain: 0,
        })
    }

    /// At the first record with a timestamp of at least `timestamp`, or else at the end.
    pub async fn at_timestamp(log: &Arc<Log>, timestamp: i64) -> Result<Self> {
        if timestamp < 0 {
            return Err(Error::InvalidTimestamp { timestamp });
        }
        let mut looks = 0;
        loop {
            let mut cursor = Self::at(log, |start, _| start)?;
            let found = cursor.scan.find_timestamp(timestamp).await;
            match found {
                _ if cursor.is_stale() => drop(log.newest_segments()),
                Ok(()) => {
                    cursor.position.offset = cursor.scan.next_offset;
                    return Ok(cursor);
                }
                Err(error) => Box::pin(cursor.doubt(error, &mut looks)).await?,
            }
        }
    }

    #[inline]
    fn is_stale(&self) -> bool {
        self.position.edition != self.scan.log.edition()
    }

    /// Moves to the log's newest edition, if the position is still in it.
    #[cold]
    fn catch_up(&mut self) -> Result<()> {
        let log = &self.scan.log;
        let segments = log.newest_segments();
        self.position.check(log)?;
        let offset = self.position.offset;
        if offset < segments.start_offset && !self.manner.skips_deleted {
            return Err(log.out_of_range(offset));
        }
        let offset = offset.max(segments.start_offset);
        self.position = Bookmark { offset, edition: segments.edition };
        self.scan.restart_at(offset);
        self.transactions = None;
        Ok(())
    }

    /// Fails with `error`, unless a writer in another process may have caused it by moving files.
    async fn doubt(&self, error: Error, looks: &mut u32) -> Result<()> {
        let log = &self.scan.log;
        log.check_readable()?;
        let may_pass = matches!(
            error,
            Error::Io { .. } | Error::Corrupt { .. } | Error::MissingOffsets { .. }
        );
        if log.follower.is_none() || !may_pass || *looks >= SECOND_LOOKS {
            return Err(error);
        }
        *looks += 1;
        log.look(Look::Afresh).await
    }

    /// The next batch that has records for an application, or `None` at the end.
    #[inline]
    pub fn next(&mut self) -> impl Future<Output = Result<Option<StoredBatch>>> + Send {
        self.next_as(Form::Records)
    }

    /// The next batch of any kind, as it is stored.
    pub async fn next_encoded(&mut self) -> Result<Option<Bytes>> {
        Ok(self.next_as(Form::Encoded).await?.map(|batch| batch.as_stored().clone()))
    }

    async fn next_as(&mut self, form: Form) -> Result<Option<StoredBatch>> {
        let (mut looks, mut has_looked_ahead) = (0, self.scan.log.follower.is_none());
        loop {
            self.scan.log.check_readable()?;
            if self.is_stale() {
                let before = self.position.offset;
                self.catch_up()?;
                looks = if self.position.offset == before { looks } else { 0 };
            }
            let found = match (self.manner.isolation, &self.transactions) {
                (Isolation::Uncommitted, None) => self.scan.next(form).await,
                _ => Box::pin(self.next_decided(form)).await,
            };
            if self.is_stale() {
                continue;
            }
            self.position.offset =
                match self.transactions.as_ref().and_then(|it| it.undecided.as_ref()) {
                    Some(undecided) => undecided.from_offset,
                    None => self.scan.next_offset,
                };
            match found {
                Ok(Some(batch)) => {
                    self.looks_in_vain = 0;
                    return Ok(Some(batch));
                }
                Ok(None) if has_looked_ahead => break,
                Ok(None) => {
                    Box::pin(self.scan.log.look(Look::Ahead)).await?;
                    has_looked_ahead = true;
                }
                Err(error) => Box::pin(self.doubt(error, &mut looks)).await?,
            }
        }
        self.looks_in_vain = self.looks_in_vain.saturating_add(1);
        if !std::mem::replace(&mut self.is_following, true) {
            self.scan.log.tail_readers.fetch_add(1, Ordering::Relaxed);
        }
        Ok(None)
    }

    /// Passes over aborted transactions, and stops at an open one.
    async fn next_decided(&mut self, form: Form) -> Result<Option<StoredBatch>> {
        let transactions = self.transactions.get_or_insert_default();
        loop {
            if transactions.undecided.is_none() {
                match self.scan.next(form).await? {
                    Some(batch) if batch.header.awaits_marker() => {
                        transactions.undecided = Some(batch)
                    }
                    other => return Ok(other),
                }
            }
            let is_shown = match self.manner.isolation {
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

    /// What `next` would give, if that takes no read.
    #[inline]
    pub fn next_in_window(&mut self) -> Option<StoredBatch> {
        let is_held_up = self.transactions.as_ref().is_some_and(|it| it.undecided.is_some());
        if is_held_up || self.is_stale() || !self.scan.log.is_readable() {
            return None;
        }
        let batch = self.scan.next_in_window()?;
        self.position.offset = self.scan.next_offset;
        Some(batch)
    }

    /// Resolves when `next` may have more to say than `None`.
    pub async fn wait(&self) {
        let log = &self.scan.log;
        let searched_to = self.transactions.as_ref().map_or(0, |it| it.searched_to());
        // If the log closes instead, `next` says why.
        let grown = async { drop(log.end.reach(self.position.offset.max(searched_to) + 1).await) };
        // Polled second, since a new edition wakes only those who are waiting for the end.
        let revised = poll_fn(|_| if self.is_stale() { Poll::Ready(()) } else { Poll::Pending });
        or(or(grown, revised), log.time_to_look(self.looks_in_vain)).await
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
        if self.is_following {
            self.scan.log.tail_readers.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
