//! Raft groups that append through `uringlog-openraft`, as openraft would.

use std::cell::Cell;
use std::io;

use anyhow::{Context, Result};
use openraft::EntryPayload;
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::testing::log_id;
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use uringlog_openraft::{Codec, Json, LogStore};

use super::Log;
use crate::drivers::phases::{durable_in_tasks, expect_records, one_thread_runtime, warmed};
use crate::drivers::writer::{Place, Writer};
use crate::measure::{Figure, Sample};

openraft::declare_raft_types!(Types: D = String, R = ());

/// Three numbers for a log id, and then an entry's text.
#[derive(Clone, Copy)]
struct Binary;

impl Codec<LogIdOf<Types>> for Binary {
    fn encode(&self, id: &LogIdOf<Types>, out: &mut Vec<u8>) -> io::Result<()> {
        let numbers = [id.leader_id.term, id.leader_id.node_id, id.index];
        out.extend_from_slice(numbers.map(u64::to_be_bytes).as_flattened());
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> io::Result<LogIdOf<Types>> {
        let numbers = bytes.as_chunks().0.first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let [term, node, index] = numbers.map(u64::from_be_bytes);
        Ok(log_id::<Types>(term, node, index))
    }
}

impl Codec<EntryOf<Types>> for Binary {
    fn encode(&self, entry: &EntryOf<Types>, out: &mut Vec<u8>) -> io::Result<()> {
        let EntryPayload::Normal(text) = &entry.payload else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        self.encode(&entry.log_id, out).map(|()| out.extend_from_slice(text.as_bytes()))
    }

    fn decode(&self, bytes: &[u8]) -> io::Result<EntryOf<Types>> {
        let id = self.decode(bytes)?;
        Ok(RaftEntry::new_normal(id, String::from_utf8_lossy(&bytes[24..]).into()))
    }
}

impl Codec<VoteOf<Types>> for Binary {
    fn encode(&self, vote: &VoteOf<Types>, out: &mut Vec<u8>) -> io::Result<()> {
        Json.encode(vote, out)
    }

    fn decode(&self, bytes: &[u8]) -> io::Result<VoteOf<Types>> {
        Json.decode(bytes)
    }
}

impl Log<'_> {
    pub fn raft(&self, as_json: bool, seconds: f64) -> Result<Sample> {
        if as_json { self.raft_with(Json, seconds) } else { self.raft_with(Binary, seconds) }
    }

    fn raft_with<E>(&self, codec: E, seconds: f64) -> Result<Sample>
    where
        E: Copy + Codec<EntryOf<Types>> + Codec<VoteOf<Types>> + Codec<LogIdOf<Types>>,
    {
        let (runtime, groups) = (one_thread_runtime()?, self.job.partitions);
        let open = |group| {
            let name = format!("group-{group}");
            let store = runtime.block_on(LogStore::open_with_codec(&self.engine, &name, codec));
            store.map(|store| Cell::new(Some(store)))
        };
        let stores: Vec<Cell<Option<LogStore<Types, E>>>> =
            (0..groups).map(open).collect::<io::Result<_>>()?;
        let text = "x".repeat(self.job.value_len);
        let append = async |(group, index): Place| {
            let mut store = stores[group].take().context("a group has two writers")?;
            let (id, (callback, is_synced)) = (log_id::<Types>(1, 1, index), Types::oneshot());
            store
                .append([RaftEntry::new_normal(id, text.clone())], IOFlushed::signal(callback))
                .await?;
            is_synced.await??;
            store.save_committed(Some(id)).await?;
            stores[group].set(Some(store));
            Ok(())
        };
        let mut writers = Writer::all(groups, groups);
        let sample = warmed(seconds, |seconds| {
            runtime.block_on(durable_in_tasks(self.job, &mut writers, seconds, append))
        })?;
        let mut stored = 0;
        for mut store in stores.into_iter().filter_map(Cell::into_inner) {
            stored +=
                runtime.block_on(store.get_log_state())?.last_log_id.map_or(0, |it| it.index + 1);
        }
        expect_records(stored, Writer::total(&writers))?;
        Ok(sample.with(Figure::RecordsPerSync, self.engine.stats().records_per_sync()))
    }
}
