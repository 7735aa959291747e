//! What these scenarios share.

use std::io;
use std::ops::Range;

use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogReader, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{EntryOf, LogIdOf};
use uringlog::{Engine, Partition};
use uringlog_openraft::LogStore;

use crate::support::site::Site;

openraft::declare_raft_types!(pub Types: D = String, R = ());

pub type Store = LogStore<Types>;
pub type Entry = EntryOf<Types>;

pub const NAME: &str = "group";

pub fn id(term: u64, index: u64) -> LogIdOf<Types> {
    openraft::testing::log_id::<Types>(term, 1, index)
}

pub fn sized(term: u64, index: u64, len: usize) -> Entry {
    Entry::new_normal(id(term, index), format!("{term}/{index}{}", ".".repeat(len)))
}

pub fn entries(term: u64, indexes: Range<u64>) -> Vec<Entry> {
    indexes.map(|index| sized(term, index, 20)).collect()
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

/// Gives what waits for the callback.
pub async fn begin_append<S: RaftLogStorage<Types>>(
    store: &mut S,
    entries: Vec<Entry>,
) -> io::Result<impl Future<Output = io::Result<()>> + use<S>> {
    let (sender, receiver) = Types::oneshot();
    store.append(entries, IOFlushed::signal(sender)).await?;
    Ok(async { receiver.await.expect("the callback was dropped") })
}

pub async fn append(store: &mut impl RaftLogStorage<Types>, entries: Vec<Entry>) -> io::Result<()> {
    begin_append(store, entries).await?.await
}

pub async fn read_all(store: &mut impl RaftLogStorage<Types>) -> Vec<Entry> {
    store.get_log_reader().await.try_get_log_entries(..).await.unwrap()
}

pub async fn open(site: &Site) -> (Engine, Store) {
    let engine = site.open();
    let store = Store::open(&engine, NAME).await.unwrap();
    (engine, store)
}

pub fn partition(engine: &Engine, topic: &str) -> Partition {
    engine.topic(topic).unwrap().partition(0).unwrap()
}

#[track_caller]
pub fn assert_refused<T>(outcome: io::Result<T>, kind: io::ErrorKind, words: &str) {
    let Err(error) = outcome else { panic!("it did not fail") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
