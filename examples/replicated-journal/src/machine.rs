//! The journal as Raft's state machine.
//!
//! A snapshot is the journal's state at its first offset, not at its last. So Raft purges only the
//! records that have been deleted, and a new node gets all the others as entries.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::Snapshot;
use openraft::storage::{EntryResponder, RaftLogReader, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use tokio::sync::{Mutex, watch};
use uringlog::{Engine, Partition, Record, TopicConfig};
use uringlog_openraft::LogReader;

use crate::journal::{Journal, Types};

/// A snapshot is one record, which `MOST_CLIENTS` keeps below this.
pub const LARGEST_SNAPSHOT: u64 = 4 << 20;

#[derive(Clone)]
pub struct Machine {
    /// In memory alone. After a restart, Raft applies the snapshot and the log to it again.
    pub journal: watch::Sender<Journal>,
    pub log: LogReader<Types>,
    /// The last record is the current snapshot. The lock keeps a build and an installation apart.
    snapshots: Arc<Mutex<Partition>>,
}

impl Machine {
    pub async fn open(engine: &Engine, log: LogReader<Types>) -> uringlog::Result<Self> {
        let config = TopicConfig::default().retention(None).max_message_bytes(LARGEST_SNAPSHOT);
        let config = config.segment_bytes(4 * LARGEST_SNAPSHOT);
        let snapshots = engine.topic_or_create("snapshots", config).await?.partition(0)?;
        Ok(Self { journal: watch::Sender::default(), log, snapshots: Arc::new(snapshots.into()) })
    }
}

async fn load(snapshots: &Partition) -> io::Result<Option<Journal>> {
    let Some(last) = snapshots.offsets().map_err(io::Error::other)?.next_back() else {
        return Ok(None);
    };
    let record = snapshots.fetch(last).await.map_err(io::Error::other)?;
    Ok(Some(serde_json::from_slice(record.as_ref().and_then(|it| it.value()).unwrap_or_default())?))
}

async fn store(snapshots: &Partition, journal: &Journal) -> io::Result<()> {
    let bytes = serde_json::to_vec(journal)?;
    let stored = snapshots.append(Record::new(&bytes)).await.map_err(io::Error::other)?;
    snapshots.truncate_before(stored.offset).await.map_err(io::Error::other)
}

fn snapshot_of(journal: Journal) -> SnapshotOf<Types, Journal> {
    Snapshot { meta: journal.applied.clone(), snapshot: journal }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Journal;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Journal>> {
        let snapshots = self.snapshots.lock().await;
        let mut journal = load(&snapshots).await?.unwrap_or_default();
        let start = self.journal.borrow().start;
        while journal.end() < start {
            let entries = self.log.limited_get_log_entries(journal.end(), start).await?;
            if entries.first().is_none_or(|first| first.log_id.index != journal.end()) {
                return Err(io::Error::other(format!("the log lacks entry {}", journal.end())));
            }
            for entry in entries {
                journal.apply(entry);
            }
        }
        journal.delete_before(start);
        store(&snapshots, &journal).await?;
        Ok(snapshot_of(journal))
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Journal;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let applied = self.journal.borrow().applied.clone();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut outcome = None;
            // Those who watch are told only of deletions.
            self.journal.send_if_modified(|journal| {
                let start = journal.start;
                outcome = Some(journal.apply(entry));
                journal.start != start
            });
            if let Some((responder, outcome)) = responder.zip(outcome) {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        journal: Journal,
    ) -> io::Result<()> {
        let snapshots = self.snapshots.lock().await;
        // At a restart, Raft installs the snapshot that is already stored.
        if load(&snapshots).await?.is_none_or(|stored| stored.end() < journal.end()) {
            store(&snapshots, &journal).await?;
        }
        self.journal.send_replace(journal);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Journal>>> {
        Ok(load(&*self.snapshots.lock().await).await?.map(snapshot_of))
    }
}
