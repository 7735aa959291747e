//! What the partitions of one shard share: memory, descriptors and counters.
//!
//! The memory is shared with the other shards too, so that no limit depends on their number.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use futures_channel::oneshot;

use super::acknowledged::{Announcements, Subscriptions};
use super::counters::Counters;
use super::wake_times::WakeTimes;
use super::write_load::{BulkThreshold, WriteLoad};
use crate::error::Error;
use crate::io::{BufferPool, Disk, HUGE_LEN, Host, Memory, Remote};
use crate::journal::{BulkWrites, Journal, JournalView, Limits};
use crate::sync::{FairMutex, Permit, Semaphore, Watermark, unpoisoned};

/// Which files are read through memory mappings.
///
/// Reading a mapped page that is not cached blocks the reader's thread, and raises `SIGBUS` if the
/// disk fails or another program has shortened the file. The engine itself never shortens a mapped file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mapping {
    /// None. Kafka's indexes of recently read segments are kept on the heap, and
    /// [`fetch`](crate::Partition::fetch) always reads a whole batch.
    Off,
    /// Kafka's indexes of segments that are not being written, and the record indexes that speed up
    /// [`fetch`](crate::Partition::fetch).
    #[default]
    Indexes,
    /// Those, and the `.log` files that are not being written. It is the fastest way to read cached data.
    All,
}

/// One shard's part of the engine's settings.
#[derive(Clone, Copy)]
pub(crate) struct ShardOptions {
    pub is_read_only: bool,
    /// Whether a read-only engine shows only what the writer has acknowledged.
    pub acknowledged_only: bool,
    /// Whether the journal and bulk loads are written directly.
    pub direct: bool,
    /// Whether other writes to segments are buffered all the same.
    pub may_buffer: bool,
    pub bulk_threshold: BulkThreshold,
    /// Point reads overread at least this many bytes between two updates of a record index.
    pub least_overread: u64,
    pub mapping: Mapping,
    pub merge_bytes: usize,
    pub quiet_after: Duration,
    /// The whole engine's.
    pub memory_budget: usize,
    pub descriptors: usize,
    /// `None` if there is to be no journal.
    pub journal: Option<Limits>,
}

/// Recoveries and index loads that run at once. Each of them holds a descriptor and a scan buffer.
const CONCURRENT_LOADS: usize = 6;
/// Partitions that start up at once. The start-up of each takes many times its memory at rest.
const CONCURRENT_STARTS: usize = 64;
/// A partition being written holds its active segment, the segment before and the spare.
const DESCRIPTORS_PER_WRITER: usize = 3;

pub(crate) struct Resources {
    pub host: Arc<dyn Host>,
    pub remote: Arc<Remote>,
    pub options: ShardOptions,
    /// The memory budget is split three ways so that full queues cannot starve the writes that
    /// would empty them: half here, and a quarter each to the next two.
    pub queue_pool: Arc<BufferPool>,
    pub write_pool: Arc<BufferPool>,
    pub write_cache_budget: Arc<Semaphore>,
    pub bulk_writes: Arc<BulkWrites>,
    pub write_load: Arc<WriteLoad>,
    /// One unit for each of the engine's write caches that serves a reader at the end of direct writes.
    pub followed_caches: Arc<Semaphore>,
    pub writers: WriterSlots,
    /// The writer slots of every shard.
    all_writers: Arc<[Arc<Semaphore>]>,
    /// One for each segment that may stay open between a write behind the journal and its sync.
    pub held_segments: Arc<Semaphore>,
    pub journal: Option<Arc<Journal>>,
    pub atomic: Option<Arc<AtomicJournal>>,
    /// Rises when a partition with a `partition.max.bytes` may need retention to run.
    pub retention_requests: Arc<Watermark>,
    /// Present in a read-only engine.
    pub journal_view: Option<Arc<JournalView>>,
    pub announcements: Arc<Announcements>,
    /// Present in a read-only engine that shows only acknowledged records.
    pub subscriptions: Option<Arc<Subscriptions>>,
    pub loads: Arc<Semaphore>,
    pub starts: Arc<Semaphore>,
    /// Held for the update of a record index.
    pub indexing: Arc<Semaphore>,
    /// The first reason why a partition did not close cleanly.
    pub close_failure: OnceLock<Error>,
    pub wake_times: Arc<WakeTimes>,
    counters: Mutex<Counters>,
}

/// The first shard's journal. Every atomic append goes through it, whichever shards its partitions have.
pub(crate) struct AtomicJournal {
    pub journal: Arc<Journal>,
    pub shard: Arc<Remote>,
    /// Held while partitions are asked to join, so that none is asked twice.
    pub inviting: FairMutex<()>,
}

impl Resources {
    /// The descriptors that a shard needs in order to write one partition at a time.
    pub const FEWEST_DESCRIPTORS: usize =
        Disk::BRIEF_DESCRIPTORS + CONCURRENT_LOADS + DESCRIPTORS_PER_WRITER + Journal::DESCRIPTORS;

    /// The resources of each of an engine's shards.
    pub fn of_shards(
        host: &Arc<dyn Host>,
        shards: Vec<Arc<Remote>>,
        options: ShardOptions,
        journal_view: Option<Arc<JournalView>>,
    ) -> Vec<Arc<Self>> {
        let queue_pool = BufferPool::new(Memory::Heap, options.memory_budget / 2);
        let write_pool = BufferPool::new(Memory::Aligned, options.memory_budget / 4);
        let write_cache_budget = Semaphore::new(options.memory_budget / 4);
        let bulk_writes = BulkWrites::new();
        let write_load = Arc::new(WriteLoad::new(options.bulk_threshold));
        let followed_caches = Semaphore::new(usize::MAX);
        let more_descriptors = options.descriptors.saturating_sub(Self::FEWEST_DESCRIPTORS);
        let held_segments =
            if options.journal.is_some() { more_descriptors.div_ceil(2) } else { 0 };
        let slots =
            |_| Semaphore::new(1 + (more_descriptors - held_segments) / DESCRIPTORS_PER_WRITER);
        let all_writers: Arc<[_]> = shards.iter().map(slots).collect();
        let new_journal =
            || options.journal.map(|it| Journal::new(host, it, options.direct, &bulk_writes));
        let atomic = new_journal().map(|journal| {
            let (shard, inviting) = (Arc::clone(&shards[0]), FairMutex::default());
            Arc::new(AtomicJournal { journal, shard, inviting })
        });
        let announcements = Arc::<Announcements>::default();
        let subscriptions = (options.is_read_only && options.acknowledged_only).then(Arc::default);
        let retention_requests = Arc::new(Watermark::new(0));
        let resources = |(remote, slots)| {
            let journal = match &atomic {
                Some(first) if Arc::ptr_eq(&first.shard, &remote) => {
                    Some(Arc::clone(&first.journal))
                }
                _ => new_journal(),
            };
            Arc::new(Self {
                host: Arc::clone(host),
                remote,
                options,
                queue_pool: Arc::clone(&queue_pool),
                write_pool: Arc::clone(&write_pool),
                write_cache_budget: Arc::clone(&write_cache_budget),
                bulk_writes: Arc::clone(&bulk_writes),
                write_load: Arc::clone(&write_load),
                followed_caches: Arc::clone(&followed_caches),
                writers: WriterSlots::new(slots),
                all_writers: Arc::clone(&all_writers),
                held_segments: Semaphore::new(held_segments),
                journal,
                atomic: atomic.clone(),
                retention_requests: Arc::clone(&retention_requests),
                journal_view: journal_view.clone(),
                announcements: Arc::clone(&announcements),
                subscriptions: subscriptions.clone(),
                loads: Semaphore::new(CONCURRENT_LOADS),
                starts: Semaphore::new(CONCURRENT_STARTS),
                indexing: Semaphore::new(1),
                close_failure: OnceLock::new(),
                wake_times: WakeTimes::new(Arc::clone(host)),
                counters: Mutex::default(),
            })
        };
        shards.into_iter().zip(all_writers.iter()).map(resources).collect()
    }

    pub fn request_retention(&self) {
        self.retention_requests.advance(self.retention_requests.get() + 1);
    }

    pub fn shards(&self) -> usize {
        self.all_writers.len()
    }

    /// Rounded up to a power of two, a batch of this size still fits the queue pool.
    pub fn largest_batch(&self) -> usize {
        self.options.memory_budget / 4
    }

    /// A power of two, and at most a quarter of the write pool.
    pub fn largest_write(&self) -> usize {
        HUGE_LEN.min(1 << (self.options.memory_budget / 16).ilog2())
    }

    pub fn counters(&self) -> MutexGuard<'_, Counters> {
        unpoisoned(self.counters.lock())
    }

    /// By the whole engine.
    pub fn memory_used(&self) -> usize {
        self.queue_pool.allocated() + self.write_pool.allocated() + self.write_cache_budget.in_use()
    }

    /// Frees the pooled buffers, unless a partition is being written.
    pub fn trim_if_idle(&self) {
        if self.all_writers.iter().all(|slots| slots.in_use() == 0) {
            self.queue_pool.trim();
            self.write_pool.trim();
        }
    }
}

/// Bounds the partitions that have files open for writing. Any more than that take turns.
pub(crate) struct WriterSlots {
    slots: Arc<Semaphore>,
    /// Longest-serving first. Dropping a sender asks that partition to give up its slot.
    holders: Mutex<VecDeque<oneshot::Sender<()>>>,
}

impl WriterSlots {
    fn new(slots: &Arc<Semaphore>) -> Self {
        Self { slots: Arc::clone(slots), holders: Mutex::default() }
    }

    /// The receiver resolves when another partition needs the slot.
    pub async fn acquire(&self) -> (Permit, oneshot::Receiver<()>) {
        let slot = match self.slots.try_acquire(1) {
            Some(slot) => slot,
            None => {
                self.ask_for_a_slot();
                self.slots.acquire(1).await
            }
        };
        let (sender, give_way) = oneshot::channel();
        if !self.slots.has_waiters() {
            let mut holders = unpoisoned(self.holders.lock());
            // Those that have left are cleared out seldom, so that a turn costs the same among many.
            if holders.len() >= 2 * self.slots.in_use() {
                holders.retain(|holder| !holder.is_canceled());
            }
            holders.push_back(sender);
        }
        (slot, give_way)
    }

    fn ask_for_a_slot(&self) {
        let mut holders = unpoisoned(self.holders.lock());
        while holders.pop_front().is_some_and(|holder| holder.is_canceled()) {}
    }
}
