//! The groups' committed offsets: an internal compacted topic, and what its records add up to.
//!
//! All of this runs on the engine's threads, so that no caller can stall while holding the lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::lock::{Mutex, MutexGuard};

use super::TopicConfig;
use super::catalog::Catalog;
use super::membership::Lease;
use crate::error::{Error, Result};
use crate::format::commit::{CommitKey, CommitValue};
use crate::format::names::OFFSETS_TOPIC;
use crate::format::record::Record;
use crate::io::Disk;
use crate::partition::{Append, Bookmark, CleanupPolicy, Cursor, Lane, Log, Ticket};
use crate::sync::unpoisoned;

/// The last segment is never compacted, and is read whole on first use.
const SEGMENT_BYTES: u64 = 4 << 20;
/// With the longest names and metadata, they fit the smallest memory budget.
const RECORDS_PER_BATCH: usize = 48;

#[derive(Default)]
pub(super) struct Offsets(Mutex<Totals>);

#[derive(Default)]
struct Totals {
    committed: BTreeMap<CommitKey, CommitValue>,
    /// The offset of the first record that they do not take in.
    next_offset: u64,
    /// Whether some commit may be on its way to the disk, or have been left there in doubt.
    has_been_written: bool,
}

/// The committed offsets, which nobody else can change while this is held.
pub(super) struct Ledger<'a> {
    /// Absent until the first commit.
    log: Option<Arc<Log>>,
    totals: MutexGuard<'a, Totals>,
}

/// `None` removes the commit.
pub(super) type Change = (CommitKey, Option<CommitValue>);

pub(super) fn config() -> TopicConfig {
    TopicConfig::default().cleanup_policy(CleanupPolicy::Compact).segment_bytes(SEGMENT_BYTES)
}

pub(super) fn no_group() -> Error {
    Error::invalid_setting("group.id", "", "a group to commit for")
}

impl Lease {
    pub fn key(&self) -> Result<CommitKey> {
        let group = self.group.as_deref().ok_or_else(no_group)?.to_owned();
        Ok(CommitKey { group, topic: self.topic.name.clone(), partition: self.partition })
    }
}

impl Catalog {
    pub async fn ledger(&self) -> Result<Ledger<'_>> {
        let totals = self.offsets.0.lock().await;
        let log =
            self.get(OFFSETS_TOPIC).map(|topic| Arc::clone(&topic.layout.load().partitions[0].1));
        let mut ledger = Ledger { log, totals };
        ledger.catch_up().await.map(|()| ledger)
    }

    /// One that can take new commits.
    pub async fn open_ledger(&self, disk: &Disk) -> Result<Ledger<'_>> {
        self.check_writable()?;
        if self.get(OFFSETS_TOPIC).is_none() {
            match self.create(disk, OFFSETS_TOPIC, config()).await {
                Ok(_) | Err(Error::TopicExists { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        self.ledger().await
    }

    /// Commits all that may be, and then fails if any might not.
    pub async fn commit(&self, disk: &Disk, mut wanted: Vec<(Arc<Lease>, Bookmark)>) -> Result<()> {
        // A commit that outlived its records would skip those that take their offsets.
        let syncs = wanted.iter().map(|(lease, position)| lease.log.sync_below(position.offset));
        let mut syncs = futures_util::future::join_all(syncs).await.into_iter();
        let ledger = self.open_ledger(disk).await?;
        let (mut outcome, mut changes) = (Ok(()), Vec::new());
        wanted.retain(|(lease, position)| {
            let synced = syncs.next().unwrap_or(Ok(()));
            match lease.check().and(position.check(&lease.log)).and(synced).and(lease.key()) {
                Ok(key) => changes.push((key, Some(position.offset.into()))),
                Err(error) => {
                    outcome = outcome.clone().and(Err(error));
                    return false;
                }
            }
            true
        });
        ledger.store_and_release(&changes).await?;
        for (lease, position) in wanted {
            *unpoisoned(lease.committed.lock()) = Some(position);
        }
        outcome
    }
}

impl Ledger<'_> {
    pub fn committed(&self) -> &BTreeMap<CommitKey, CommitValue> {
        &self.totals.committed
    }

    async fn catch_up(&mut self) -> Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        let totals = &mut *self.totals;
        if log.resources.options.is_read_only {
            // Compaction may have removed a tombstone since the last look.
            *totals = Totals::default();
        }
        let mut cursor = Cursor::at(log, |start, _| totals.next_offset.max(start))?;
        while let Some(batch) = cursor.next().await? {
            for record in batch.records() {
                let Some(key) = record.key.and_then(CommitKey::decode) else { continue };
                let unknown = || {
                    Error::from_newer_release(
                        log.dir.to_path_buf(),
                        format_args!("the commit at offset {}", record.offset),
                    )
                };
                match record.value {
                    Some(value) => totals
                        .committed
                        .insert(key, CommitValue::decode(value).ok_or_else(unknown)?),
                    None => totals.committed.remove(&key),
                };
            }
            totals.next_offset = cursor.position.offset;
            futures_lite::future::yield_now().await;
        }
        Ok(())
    }

    async fn admit(&mut self, changes: &[Change]) -> Result<Vec<Ticket>> {
        let Some(log) = &self.log else { return Ok(Vec::new()) };
        let (host, mut lane, mut tickets) = (&*log.resources.host, Lane::default(), Vec::new());
        self.totals.has_been_written = true;
        for changes in changes.chunks(RECORDS_PER_BATCH) {
            let encode = |value: &CommitValue| value.encode(host.wall_clock());
            let encoded: Vec<_> = changes
                .iter()
                .map(|(key, value)| (key.encode(), value.as_ref().map(encode)))
                .collect();
            let records = encoded
                .iter()
                .map(|(key, value)| value.as_ref().map_or(Record::null(), Record::new).key(key));
            let records: Vec<_> = records.collect();
            tickets.push(log.admit(&Append::records(&records, host)?, true, &mut lane).await?);
        }
        Ok(tickets)
    }

    /// Lets go before the sync, so that other commits may join it.
    pub async fn store_and_release(mut self, changes: &[Change]) -> Result<()> {
        let tickets = self.admit(changes).await?;
        drop(self);
        for ticket in tickets {
            ticket.await?;
        }
        Ok(())
    }

    async fn store(&mut self, changes: &[Change]) -> Result<()> {
        for ticket in self.admit(changes).await? {
            ticket.await?;
        }
        self.catch_up().await
    }

    /// Durably gives each commit the new value that `change` returns for it, if any.
    pub async fn amend(
        &mut self,
        change: impl Fn(&CommitKey, u64) -> Option<Option<u64>>,
    ) -> Result<()> {
        if self.totals.has_been_written {
            // Once a later record is stored, every commit before it is either readable or erased.
            let nobody = CommitKey { group: String::new(), topic: String::new(), partition: 0 };
            self.store(&[(nobody, None)]).await?;
            self.totals.has_been_written = false;
        }
        let changed = |(key, value): (&CommitKey, &CommitValue)| {
            change(key, value.offset).map(|new| (key.clone(), new.map(CommitValue::from)))
        };
        let changes: Vec<_> = self.committed().iter().filter_map(changed).collect();
        if changes.is_empty() { Ok(()) } else { self.store(&changes).await }
    }
}
