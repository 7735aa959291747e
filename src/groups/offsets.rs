//! The groups' committed offsets: an internal compacted topic, and what its records add up to.
//!
//! All of this runs on the engine's threads, so that no caller can stall while holding the lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Error, Result};
use crate::format::commit::{CommitKey, CommitValue};
use crate::format::names::OFFSETS_TOPIC;
use crate::format::record::Record;
use crate::partition::log::Log;
use crate::partition::queue::{Append, ProducerProgress, Ticket};
use crate::partition::read::Cursor;
use crate::sync::{FairGuard, FairMutex};
use crate::topics::Catalog;
use crate::units::Offset;

/// Even with the longest topic names and metadata, this many commits fit the smallest memory budget.
fn records_per_batch(changes: &[Change]) -> usize {
    if changes.iter().all(|(key, _)| key.group.len() <= 255) { 48 } else { 6 }
}

#[derive(Default)]
pub(super) struct OffsetStore {
    totals: FairMutex<Totals>,
    /// Whether any commit has been part of an atomic append. Those are stored without the lock.
    pub has_atomic_commits: AtomicBool,
}

#[derive(Default)]
struct Totals {
    /// Each commit, and the offset of its record.
    committed: BTreeMap<CommitKey, (CommitValue, Offset)>,
    /// The last damage in the topic, and where it ends. It may hide a newer commit for any key that
    /// has had none since.
    damage: Option<(Error, Offset)>,
    /// The offset of the first record that `committed` does not take in.
    next_offset: Offset,
    /// Whether some commit may be on its way to the disk, or have been left there in doubt.
    has_been_written: bool,
}

/// The committed offsets, which nobody else can change while this is held.
pub(crate) struct CommittedOffsets<'a> {
    /// Absent until the first commit.
    log: Option<Arc<Log>>,
    totals: FairGuard<'a, Totals>,
    has_atomic_commits: &'a AtomicBool,
}

/// `None` removes the commit.
pub(crate) type Change = (CommitKey, Option<CommitValue>);

impl OffsetStore {
    pub async fn lock(&self, catalog: &Catalog) -> Result<CommittedOffsets<'_>> {
        let totals = self.totals.lock().await;
        let (log, has_atomic_commits) = (offsets_log(catalog), &self.has_atomic_commits);
        let mut offsets = CommittedOffsets { log, totals, has_atomic_commits };
        offsets.catch_up().await.map(|()| offsets)
    }
}

/// `None` until the first commit.
pub(super) fn offsets_log(catalog: &Catalog) -> Option<Arc<Log>> {
    catalog.get(OFFSETS_TOPIC)?.layout.load().logs().next().cloned()
}

impl CommittedOffsets<'_> {
    /// Fails if damage may hide some commit.
    pub fn check_whole(&self) -> Result<()> {
        self.totals.damage.as_ref().map_or(Ok(()), |(cause, _)| Err(cause.clone()))
    }

    /// Fails if damage may hide this key's last commit.
    pub fn get(&self, key: &CommitKey) -> Result<Option<&CommitValue>> {
        let found = self.totals.committed.get(key);
        match &self.totals.damage {
            Some((cause, end)) if found.is_none_or(|(_, at)| at < end) => Err(cause.clone()),
            _ => Ok(found.map(|(value, _)| value)),
        }
    }

    pub fn of_group(&self, group: &str) -> Result<Vec<(CommitKey, CommitValue)>> {
        self.check_whole()?;
        let first = CommitKey { group: group.into(), topic: String::new(), partition: 0 };
        let ours = self.totals.committed.range(first..).take_while(|(key, _)| key.group == group);
        Ok(ours.map(|(key, (value, _))| (key.clone(), value.clone())).collect())
    }

    /// Each key's last readable commit, which after damage may not be its last.
    pub fn including_doubtful(&self) -> impl Iterator<Item = (&CommitKey, &CommitValue)> {
        self.totals.committed.iter().map(|(key, (value, _))| (key, value))
    }

    async fn catch_up(&mut self) -> Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        let totals = &mut *self.totals;
        if log.store.resources.options.is_read_only {
            // Compaction may have removed a tombstone since the last look.
            *totals = Totals::default();
        }
        let mut cursor = Cursor::at(log, |start, _| totals.next_offset.max(start))?;
        loop {
            let batch = match cursor.next().await {
                Ok(Some(batch)) => batch,
                Ok(None) => return Ok(()),
                Err(cause) => {
                    let (Error::Corrupt { offsets, .. } | Error::MissingOffsets { offsets, .. }) =
                        &cause
                    else {
                        return Err(cause);
                    };
                    let after = Offset(offsets.end).max(cursor.position.offset + 1);
                    cursor = Cursor::at(log, |_, end| after.min(end))?;
                    totals.next_offset = cursor.position.offset;
                    totals.damage = Some((cause, totals.next_offset));
                    if after >= log.end.get() {
                        return Ok(());
                    }
                    continue;
                }
            };
            for record in batch.records() {
                let Some(key) = record.key.and_then(CommitKey::decode) else { continue };
                let unknown = || {
                    Error::from_newer_release(
                        log.store.dir.to_path_buf(),
                        format_args!("the commit at offset {}", record.offset),
                    )
                };
                match record.value {
                    Some(value) => {
                        let value = CommitValue::decode(value).ok_or_else(unknown)?;
                        totals.committed.insert(key, (value, record.offset))
                    }
                    None => totals.committed.remove(&key),
                };
            }
            totals.next_offset = cursor.position.offset;
            futures_lite::future::yield_now().await;
        }
    }

    async fn admit(&mut self, changes: &[Change]) -> Result<Vec<Ticket>> {
        let Some(log) = &self.log else { return Ok(Vec::new()) };
        let (host, mut producer, mut tickets) =
            (&*log.store.resources.host, ProducerProgress::default(), Vec::new());
        self.totals.has_been_written = true;
        for changes in changes.chunks(records_per_batch(changes)) {
            let encode = |value: &CommitValue| value.encode(host.wall_clock());
            let encoded: Vec<_> = changes
                .iter()
                .map(|(key, value)| (key.encode(), value.as_ref().map(encode)))
                .collect();
            let records = encoded
                .iter()
                .map(|(key, value)| value.as_ref().map_or(Record::null(), Record::new).key(key));
            let records: Vec<_> = records.collect();
            tickets.push(
                log.queue.admit(&Append::records(&records, host)?, true, &mut producer).await?,
            );
        }
        Ok(tickets)
    }

    /// Releases the lock before the sync, so that other commits may join it.
    pub async fn store_and_release(mut self, changes: &[Change]) -> Result<()> {
        let tickets = self.admit(changes).await?;
        drop(self);
        for ticket in tickets {
            ticket.await?;
        }
        Ok(())
    }

    pub async fn store(&mut self, changes: &[Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        for ticket in self.admit(changes).await? {
            ticket.await?;
        }
        self.catch_up().await
    }

    /// Waits for the commits that are on their way to the disk, and takes them in.
    pub async fn settle(&mut self) -> Result<()> {
        if self.totals.has_been_written || self.has_atomic_commits.load(Ordering::SeqCst) {
            // Once a later record is stored, every commit before it is either readable or erased.
            let nobody = CommitKey { group: String::new(), topic: String::new(), partition: 0 };
            self.store(&[(nobody, None)]).await?;
            self.totals.has_been_written = false;
        }
        Ok(())
    }

    /// Durably removes the commits whose keys `is_doomed` picks.
    pub async fn remove(&mut self, is_doomed: impl Fn(&CommitKey) -> bool) -> Result<()> {
        self.settle().await?;
        let doomed = self.totals.committed.keys().filter(|key| is_doomed(key));
        self.store(&Vec::from_iter(doomed.map(|key| (key.clone(), None)))).await
    }
}
