//! openraft's own suite, with a state machine that keeps only what Raft asks it to.

use std::io;
use std::sync::{Arc, Mutex};

use futures_util::{Stream, TryStreamExt};
use openraft::entry::RaftEntry;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{Snapshot, StorageError, StoredMembership};
use tempfile::TempDir;
use uringlog::{Engine, EngineConfig};

use crate::kit::{NAME, Store, Types};
use crate::support::site::scratch_dir;

#[derive(Clone, Default)]
struct Machine {
    applied: SnapshotMetaOf<Types>,
    snapshot: Arc<Mutex<Option<SnapshotMetaOf<Types>>>>,
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        *self.snapshot.lock().unwrap() = Some(self.applied.clone());
        Ok(Snapshot { meta: self.applied.clone(), snapshot: () })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            if let Some(membership) = entry.get_membership() {
                self.applied.last_membership =
                    StoredMembership::new(Some(entry.log_id), membership);
            }
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        self.applied = meta.clone();
        self.build_snapshot().await.map(drop)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        Ok(self.snapshot.lock().unwrap().clone().map(|meta| Snapshot { meta, snapshot: () }))
    }
}

struct Builder;

impl StoreBuilder<Types, Store, Machine, (Engine, TempDir)> for Builder {
    async fn build(&self) -> Result<((Engine, TempDir), Store, Machine), StorageError<Types>> {
        let dir = scratch_dir();
        let engine = Engine::open(dir.path(), EngineConfig::default().pin(false)).unwrap();
        let store = Store::open(&engine, NAME).await.unwrap();
        Ok(((engine, dir), store, Machine::default()))
    }
}

#[tokio::test]
async fn it_passes_all_of_openrafts_suite() {
    Suite::test_all(Builder).await.unwrap();
}
