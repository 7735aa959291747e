//! The writing side of a Raft group's log.
//!
//! - A vote, a truncation or a purge first waits until all earlier appends are synced, and is durable
//!   when it returns. So the disk always has a prefix of what Raft asked for.
//! - A purge is committed by storing its log id. Opening finishes a purge that got no further.
//! - The committed id is stored later, and only once the log has its entry durably.

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io};

use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{LogIdOf, VoteOf};
use openraft::{OptionalSend, RaftTypeConfig};
use uringlog::{Engine, Producer, Record};

use crate::encoded::{EncodedEntries, check_index};
use crate::flusher::Flusher;
use crate::reader::Shared;
use crate::state::State;
use crate::topics::{self, bad_record};
use crate::view::{View, lock};
use crate::{Codec, Json, LogReader};

/// Raft saves its committed id at every commit. Storing each would double the appends.
const COMMITTED_DELAY: Duration = Duration::from_secs(1);

/// One Raft group's log and vote, for [`Raft::new`](openraft::Raft::new).
///
/// | Topic | Holds |
/// |---|---|
/// | `NAME` | One record for each entry, at the offset that is its index |
/// | `NAME.raft` | The vote, the last purged id and the committed id |
///
/// Votes, truncations and purges survive a power cut once their calls return, and entries once their
/// callback has run. The committed id follows about a second later, so a state machine that is not
/// durable can start that far behind. Call [`Raft::wait_for_recovery`](openraft::Raft::wait_for_recovery)
/// before serving reads that must not go back.
///
/// An encoded entry must be 100 bytes short of the topic's `max.message.bytes`, which starts at 4 MiB,
/// and of a quarter of `memory.budget`. A larger entry stops the node, as any storage error does in
/// openraft, so **refuse large requests before you propose them**.
///
/// Nothing else may write to the two topics, a second store of the same name included.
pub struct LogStore<C: RaftTypeConfig, E = Json> {
    shared: Arc<Shared<C, E>>,
    producer: Producer,
    flusher: Flusher<C>,
}

impl<C: RaftTypeConfig> LogStore<C>
where
    Json: Codec<C::Entry> + Codec<VoteOf<C>> + Codec<LogIdOf<C>>,
{
    /// Opens the log in the topic `name`, and creates its topics if there are none. Call it within the
    /// Raft group's async runtime.
    ///
    /// To choose the topic's settings, create the topic first, with one partition and no retention.
    ///
    /// # Errors
    /// - [`InvalidInput`](io::ErrorKind::InvalidInput) if one of the two topics has been lost, or has
    ///   settings that would remove records.
    /// - [`InvalidData`](io::ErrorKind::InvalidData) if the topics hold something else, or if the engine
    ///   has found its journal damaged since the group was made, in this program or in another. The node
    ///   must then rejoin under a new id.
    /// - Here and in every other call, a [`uringlog::Error`], which [`io::Error::downcast`] gives back.
    pub async fn open(engine: &Engine, name: &str) -> io::Result<Self> {
        Self::open_with_codec(engine, name, Json).await
    }
}

impl<C: RaftTypeConfig, E> LogStore<C, E>
where
    E: Codec<C::Entry> + Codec<VoteOf<C>> + Codec<LogIdOf<C>>,
{
    /// Like [`open`](LogStore::open), with an encoding other than JSON.
    ///
    /// # Errors
    /// As for `open`.
    pub async fn open_with_codec(engine: &Engine, name: &str, codec: E) -> io::Result<Self> {
        let (log, state_log) = topics::open(engine, name).await?;
        let state = State::<C>::load(engine, state_log, &codec).await?;
        if let Some(purged) = state.purged() {
            let (next, start) =
                (index_after::<C>(&purged), log.offsets().map_err(io::Error::other)?.start);
            if start > next {
                let flaw = "Raft did not purge this entry, yet it is gone; replace this node with a new one";
                return Err(bad_record(&log, next, flaw));
            } else if start < next {
                log.start_at(next).await.map_err(io::Error::other)?;
            }
        }
        let view = View::new(log.offsets().map_err(io::Error::other)?);
        let (producer, flusher) = (log.producer(), Flusher::start(Arc::clone(&view)));
        Ok(Self { shared: Arc::new(Shared { log, view, state, codec }), producer, flusher })
    }

    /// A reader of this log. Take one before `Raft::new` takes the store, to serve entries yourself.
    pub fn reader(&self) -> LogReader<C, E> {
        LogReader(Arc::clone(&self.shared))
    }

    /// Drops the entries below `index`, which may be past the end. Every append must be synced.
    async fn start_at(&self, index: u64) -> io::Result<()> {
        {
            let mut view = lock(&self.shared.view);
            let indexes = view.indexes.start.max(index)..view.indexes.end.max(index);
            view.replace(indexes);
        }
        self.shared.log.start_at(index).await.map_err(io::Error::other)
    }

    async fn admit(&mut self, batch: EncodedEntries) -> io::Result<()> {
        let (first, indexes) = (batch.indexes().start, lock(&self.shared.view).indexes.clone());
        // A log that has been neither written nor purged starts wherever its first entry does.
        if first > indexes.end && indexes.is_empty() && self.shared.state.purged().is_none() {
            check_offset(first)?;
            self.start_at(first).await?;
        } else {
            check_index(first, indexes.end)?;
        }
        let records = Vec::from_iter(batch.iter().map(|(_, bytes)| Record::new(bytes)));
        let ack = self.producer.send_at(first, &records).await.map_err(io::Error::other)?;
        lock(&self.shared.view).push(Arc::new(batch));
        self.flusher.watch(ack)
    }
}

fn index_after<C: RaftTypeConfig>(id: &LogIdOf<C>) -> u64 {
    id.index().saturating_add(1)
}

/// A purged id that no log can start after would make every later open fail.
fn check_offset(index: u64) -> io::Result<()> {
    let reason = || format!("index {index} is above 2^63-1, the largest offset");
    i64::try_from(index)
        .map(drop)
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidInput, reason()))
}

/// The handle is weak so that a store which has been dropped does not keep its engine open.
async fn store_committed_later<C: RaftTypeConfig, E: Codec<LogIdOf<C>>>(
    shared: Weak<Shared<C, E>>,
) {
    C::sleep(COMMITTED_DELAY).await;
    let Some(shared) = shared.upgrade() else { return };
    let id = {
        let mut committed = lock(&shared.state.committed);
        committed.is_scheduled = false;
        committed.id.clone()
    };
    // A leader can learn of a commit before its own copy of the entry is synced.
    let is_synced = shared.log.flush().await.is_ok()
        && id.as_ref().is_none_or(|id| id.index() < shared.log.synced_end());
    if is_synced {
        let _raft_recovers_without_it = shared.state.store_committed(&shared.codec, id).await;
    }
}

impl<C: RaftTypeConfig, E> RaftLogStorage<C> for LogStore<C, E>
where
    E: Codec<C::Entry> + Codec<VoteOf<C>> + Codec<LogIdOf<C>>,
{
    type LogReader = LogReader<C, E>;

    async fn get_log_state(&mut self) -> io::Result<LogState<C>> {
        let end = lock(&self.shared.view).indexes.end;
        let last = self.shared.read(end.saturating_sub(1)..end, usize::MAX).await?.pop();
        let last_purged_log_id = self.shared.state.purged();
        let last_log_id = last.map(|entry| entry.log_id()).or_else(|| last_purged_log_id.clone());
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self::LogReader {
        self.reader()
    }

    async fn save_vote(&mut self, vote: &VoteOf<C>) -> io::Result<()> {
        self.flusher.wait().await?;
        self.shared.state.store_vote(&self.shared.codec, vote).await
    }

    async fn save_committed(&mut self, id: Option<LogIdOf<C>>) -> io::Result<()> {
        let mut committed = lock(&self.shared.state.committed);
        committed.id = id;
        if !std::mem::replace(&mut committed.is_scheduled, true) {
            drop(C::spawn(store_committed_later(Arc::downgrade(&self.shared))));
        }
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<C>>> {
        Ok(lock(&self.shared.state.committed).id.clone())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        for batch in EncodedEntries::batches(&self.shared.codec, entries)? {
            self.admit(batch).await?;
        }
        self.flusher.then(callback)
    }

    async fn truncate_after(&mut self, last_kept: Option<LogIdOf<C>>) -> io::Result<()> {
        self.flusher.wait().await?;
        let end = {
            let mut view = lock(&self.shared.view);
            let (start, end) = (view.indexes.start, view.indexes.end);
            let end = last_kept.as_ref().map_or(0, index_after::<C>).clamp(start, end);
            view.replace(start..end);
            end
        };
        self.shared.log.truncate_from(end).await.map_err(io::Error::other)
    }

    async fn purge(&mut self, last_purged: LogIdOf<C>) -> io::Result<()> {
        self.flusher.wait().await?;
        let next = index_after::<C>(&last_purged);
        check_offset(next)?;
        if next < lock(&self.shared.view).indexes.start {
            return Ok(());
        }
        self.shared.state.store_purged(&self.shared.codec, last_purged).await?;
        self.start_at(next).await
    }
}

impl<C: RaftTypeConfig, E> fmt::Debug for LogStore<C, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogStore").field("log", &self.shared.log).finish_non_exhaustive()
    }
}
