//! Running totals: one shard's, and one partition's.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::format::batch::BatchHeader;

const LONGEST_LATENCY: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(crate) struct Counters {
    pub records: u64,
    pub bytes: u64,
    pub writes: u64,
    pub syncs: u64,
    pub synced_records: u64,
    pub rolls: u64,
    pub segments_deleted: u64,
    pub compactions: u64,
    pub maintenance_failures: u64,
    pub failed_appends: u64,
    /// Both histograms are in nanoseconds.
    pub append_latency: Histogram<u64>,
    pub sync_latency: Histogram<u64>,
    /// A histogram knows its values only to three digits.
    pub append_latency_sum: Duration,
    pub sync_latency_sum: Duration,
}

impl Default for Counters {
    fn default() -> Self {
        let histogram = Histogram::new_with_bounds(1, LONGEST_LATENCY.as_nanos() as u64, 3);
        let histogram = histogram.expect("these bounds are valid");
        Self {
            records: 0,
            bytes: 0,
            writes: 0,
            syncs: 0,
            synced_records: 0,
            rolls: 0,
            segments_deleted: 0,
            compactions: 0,
            maintenance_failures: 0,
            failed_appends: 0,
            append_latency: histogram.clone(),
            sync_latency: histogram,
            append_latency_sum: Duration::ZERO,
            sync_latency_sum: Duration::ZERO,
        }
    }
}

impl Counters {
    pub fn acknowledged(&mut self, records: u64, bytes: u64, latency: Duration) {
        self.records += records;
        self.bytes += bytes;
        self.append_latency.saturating_record_n(latency.as_nanos() as u64, records);
        self.append_latency_sum += latency.saturating_mul(records.try_into().unwrap_or(u32::MAX));
    }

    pub fn synced(&mut self, records: u64, latency: Duration) {
        self.syncs += 1;
        self.sync_latency_sum += latency;
        self.synced_records += records;
        self.sync_latency.saturating_record(latency.as_nanos() as u64);
    }

    pub fn add(&mut self, other: &Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.writes += other.writes;
        self.syncs += other.syncs;
        self.synced_records += other.synced_records;
        self.rolls += other.rolls;
        self.segments_deleted += other.segments_deleted;
        self.compactions += other.compactions;
        self.maintenance_failures += other.maintenance_failures;
        self.failed_appends += other.failed_appends;
        self.append_latency += &other.append_latency;
        self.sync_latency += &other.sync_latency;
        self.append_latency_sum += other.append_latency_sum;
        self.sync_latency_sum += other.sync_latency_sum;
    }
}

/// Records, and their bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub records: u64,
    pub bytes: u64,
}

impl Tally {
    #[inline]
    pub fn of(batch: &BatchHeader) -> Self {
        Self { records: batch.record_count.into(), bytes: batch.len as u64 }
    }

    #[inline]
    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

#[derive(Default)]
struct SharedTally([AtomicU64; 2]);

impl SharedTally {
    #[inline]
    fn add(&self, Tally { records, bytes }: Tally) {
        self.0[0].fetch_add(records, Relaxed);
        self.0[1].fetch_add(bytes, Relaxed);
    }

    fn get(&self) -> Tally {
        Tally { records: self.0[0].load(Relaxed), bytes: self.0[1].load(Relaxed) }
    }
}

/// Each has a cache line to itself, so that readers on several cores do not slow each other.
#[derive(Default)]
#[repr(align(64))]
struct Stripe(SharedTally);

const STRIPES: usize = 8;

/// What has been appended to one partition, and read from it.
#[derive(Default)]
pub(crate) struct Usage {
    appended: SharedTally,
    /// Made by the first read.
    read: OnceLock<Box<[Stripe; STRIPES]>>,
}

impl Usage {
    pub fn appended(&self, records: u64, bytes: u64) {
        self.appended.add(Tally { records, bytes });
    }

    #[inline]
    pub fn read(&self, tally: Tally) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        self.read.get_or_init(Box::default)[STRIPE.with(|&it| it)].0.add(tally);
    }

    /// What has been appended, and what has been read.
    pub fn totals(&self) -> (Tally, Tally) {
        let mut read = Tally::default();
        self.read.get().into_iter().flat_map(|it| it.iter()).for_each(|it| read.add(it.0.get()));
        (self.appended.get(), read)
    }
}
