//! Reads entries, from the topic and from the appends that it does not show yet.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use openraft::entry::RaftEntry;
use openraft::storage::RaftLogReader;
use openraft::type_config::alias::VoteOf;
use openraft::{OptionalSend, RaftTypeConfig};
use uringlog::{Partition, Seek};

use crate::state::State;
use crate::topics::bad_record;
use crate::view::{View, lock};
use crate::{Codec, Json};

/// A limited read ends with the entry that takes it to this many encoded bytes.
const LIMITED_READ_BYTES: usize = 1 << 20;

/// What a store and its readers share.
pub(crate) struct Shared<C: RaftTypeConfig, E> {
    pub log: Partition,
    pub view: Arc<Mutex<View>>,
    pub state: State<C>,
    pub codec: E,
}

/// Reads a [`LogStore`](crate::LogStore)'s entries and vote, through [`RaftLogReader`]. It sees each entry
/// from the moment that it is appended, committed or not. Clones are cheap.
///
/// `limited_get_log_entries` stops after about 1 MiB. The other calls read all that they are asked for.
pub struct LogReader<C: RaftTypeConfig, E = Json>(pub(crate) Arc<Shared<C, E>>);

/// The entries that a read has found so far.
struct Found<T> {
    entries: Vec<T>,
    /// The indexes that are left to read.
    wanted: Range<u64>,
    bytes_left: usize,
}

impl<C: RaftTypeConfig, E: Codec<C::Entry>> Shared<C, E> {
    /// The entries that the log had at one moment, of those that are `wanted`.
    pub async fn read(&self, wanted: Range<u64>, max_bytes: usize) -> io::Result<Vec<C::Entry>> {
        loop {
            let (wanted, synced_end, unsynced, version) = {
                let view = lock(&self.view);
                let wanted = wanted.start.max(view.indexes.start)..wanted.end.min(view.indexes.end);
                let first = view.unsynced.partition_point(|it| it.indexes().end <= wanted.start);
                let unsynced = view.unsynced.range(first..);
                let unsynced = unsynced.take_while(|it| it.indexes().start < wanted.end).cloned();
                (wanted.clone(), view.synced_end(), Vec::from_iter(unsynced), view.version)
            };
            let mut found = Found { entries: Vec::new(), wanted, bytes_left: max_bytes };
            let outcome = self.read_topic(&mut found, synced_end).await;
            if lock(&self.view).version == version {
                outcome?;
                for (index, bytes) in unsynced.iter().flat_map(|batch| batch.iter()) {
                    self.take(&mut found, index, bytes)?;
                }
                return Ok(found.entries);
            }
        }
    }

    async fn read_topic(&self, found: &mut Found<C::Entry>, end: u64) -> io::Result<()> {
        let is_done = |found: &Found<_>| found.wanted.start >= found.wanted.end.min(end);
        if is_done(found) {
            return Ok(());
        }
        let from = Seek::Offset(found.wanted.start);
        let mut reader = self.log.reader(from).await.map_err(io::Error::other)?;
        while !is_done(found) {
            let batch = reader.next().await.map_err(io::Error::other)?;
            for record in batch.ok_or_else(|| self.missing(found.wanted.start))?.records() {
                self.take(found, record.offset(), record.value().unwrap_or_default())?;
            }
        }
        Ok(())
    }

    /// Adds the entry at `index` to `found`, if it is wanted. The indexes of successive calls rise.
    fn take(&self, found: &mut Found<C::Entry>, index: u64, bytes: &[u8]) -> io::Result<()> {
        if index < found.wanted.start || found.wanted.is_empty() {
            return Ok(());
        } else if index > found.wanted.start {
            return Err(self.missing(found.wanted.start));
        }
        let entry = self.codec.decode(bytes).map_err(|error| {
            bad_record(&self.log, index, format_args!("cannot decode a Raft entry: {error}"))
        })?;
        if entry.index() != index {
            let flaw = format_args!("the Raft entry there has index {}", entry.index());
            return Err(bad_record(&self.log, index, flaw));
        }
        found.entries.push(entry);
        found.bytes_left = found.bytes_left.saturating_sub(bytes.len());
        found.wanted.start = if found.bytes_left > 0 { index + 1 } else { found.wanted.end };
        Ok(())
    }

    fn missing(&self, index: u64) -> io::Error {
        bad_record(&self.log, index, "the Raft entry is missing; replace this node with a new one")
    }
}

impl<C: RaftTypeConfig, E: Codec<C::Entry>> RaftLogReader<C> for LogReader<C, E> {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<C::Entry>>
    where
        R: RangeBounds<u64> + Clone + fmt::Debug + OptionalSend,
    {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.0.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<C::Entry>> {
        self.0.read(start..end, LIMITED_READ_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<C>>> {
        Ok(self.0.state.vote())
    }
}

impl<C: RaftTypeConfig, E> Clone for LogReader<C, E> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<C: RaftTypeConfig, E> fmt::Debug for LogReader<C, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogReader").field("log", &self.0.log).finish_non_exhaustive()
    }
}
