//! Catches the batches that idempotent producers send twice, across restarts too.
//!
//! Each stored batch names its producer and sequence, so the log is the truth. Checkpoints only
//! bound how much of it a restart has to read, and outlast retention and compaction.

mod checkpoint;
mod gate;
mod sequences;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use checkpoint::STATE_TOPIC;
use checkpoint::{Checkpoint, Key};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use gate::Gate;
pub use sequences::Stamp;
use tokio::sync::Notify;
use uringlog::{Engine, Partition};

use crate::Error;
use crate::refusal::Refusal;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// They share syncs.
const CHECKPOINTS_AT_ONCE: usize = 64;

type SharedGate = Arc<tokio::sync::Mutex<Gate>>;

pub struct Producers {
    engine: Engine,
    gates: Mutex<BTreeMap<Key, SharedGate>>,
    gate_opened: Notify,
    pub repeats_caught: AtomicU64,
}

fn new_gate(key: Key, checkpoint: Checkpoint) -> SharedGate {
    Arc::new(Gate::new(key, checkpoint).into())
}

impl Producers {
    pub async fn load(engine: &Engine) -> Result<Self, Error> {
        let checkpoints = checkpoint::load_all(engine).await?.into_iter();
        let gates = checkpoints.map(|(key, checkpoint)| (key.clone(), new_gate(key, checkpoint)));
        let (gate_opened, repeats_caught) = Default::default();
        Ok(Self {
            engine: engine.clone(),
            gates: Mutex::new(gates.collect()),
            gate_opened,
            repeats_caught,
        })
    }

    fn gates(&self) -> MutexGuard<'_, BTreeMap<Key, SharedGate>> {
        self.gates.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Admits the batch unless it is in the log already. What it returns resolves to its offset
    /// once it is synced.
    pub async fn append(
        &self,
        partition: &Partition,
        stamp: Stamp,
        batch: &[u8],
    ) -> Result<BoxFuture<'static, uringlog::Result<u64>>, Refusal> {
        let key = (partition.topic().name().to_owned(), partition.index());
        let gate = Arc::clone(self.gates().entry(key).or_insert_with_key(|key| {
            self.gate_opened.notify_one();
            new_gate(key.clone(), Checkpoint::default())
        }));
        gate.lock().await.append(&self.engine, stamp, batch, &self.repeats_caught).await
    }

    async fn checkpoint(
        &self,
        key: Key,
        gate: SharedGate,
        is_closing: bool,
    ) -> uringlog::Result<()> {
        let mut locked = gate.lock().await;
        if !locked.checkpoint(&self.engine, is_closing).await? {
            let mut gates = self.gates();
            // Otherwise an append is waiting for it.
            if Arc::strong_count(&gate) == 2 {
                gates.remove(&key);
            }
        }
        Ok(())
    }

    async fn checkpoint_all(&self, is_closing: bool) -> uringlog::Result<()> {
        let gates = self.gates().clone();
        let outcomes =
            stream::iter(gates).map(|(key, gate)| self.checkpoint(key, gate, is_closing));
        let outcomes: Vec<_> = outcomes.buffer_unordered(CHECKPOINTS_AT_ONCE).collect().await;
        outcomes.into_iter().filter(|it| !matches!(it, Err(uringlog::Error::ReadOnly))).collect()
    }

    /// It never ends. Its first round recovers from a crash, before compaction can get far.
    pub async fn keep_checkpoints(&self) {
        loop {
            if let Err(error) = self.checkpoint_all(false).await {
                tracing::warn!(%error, "cannot checkpoint producers; a restart will scan further back");
            }
            if self.gates().is_empty() {
                self.gate_opened.notified().await;
            }
            tokio::time::sleep(CHECKPOINT_INTERVAL).await;
        }
    }

    /// No append may follow.
    pub async fn close(&self) -> Result<(), Error> {
        self.checkpoint_all(true).await.map_err(checkpoint::unusable)
    }
}
