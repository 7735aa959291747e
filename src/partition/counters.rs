//! Running totals: one shard's, and one partition's.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::format::batch::BatchHeader;

const LONGEST_LATENCY: Duration = Duration::from_secs(600);

/// A histogram of nanoseconds that is good to `DIGITS` digits, and their exact sum.
#[derive(Clone)]
pub(crate) struct Timings<const DIGITS: u8> {
    pub histogram: Histogram<u64>,
    pub sum: Duration,
}

/// Two digits take an eighth of the memory, and so miss the cache less and are copied sooner.
pub(crate) type StageTimings = Timings<2>;

impl<const DIGITS: u8> Default for Timings<DIGITS> {
    fn default() -> Self {
        let histogram = Histogram::new_with_bounds(1, LONGEST_LATENCY.as_nanos() as u64, DIGITS);
        Self { histogram: histogram.expect("these bounds are valid"), sum: Duration::ZERO }
    }
}

impl<const DIGITS: u8> Timings<DIGITS> {
    pub fn record(&mut self, duration: Duration, times: u64) {
        self.histogram.saturating_record_n(duration.as_nanos() as u64, times);
        self.sum += duration.saturating_mul(times.try_into().unwrap_or(u32::MAX));
    }

    pub fn add(&mut self, other: &Self) {
        self.histogram += &other.histogram;
        self.sum += other.sum;
    }
}

/// When some records passed from one stage of an append to the next.
pub(crate) struct Milestones {
    pub admitted: Duration,
    pub write_began: Duration,
    pub written: Duration,
    pub acknowledged: Duration,
}

#[derive(Clone, Default)]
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
    pub failed_records: u64,
    pub append_latency: Timings<3>,
    pub sync_latency: Timings<3>,
    pub queue_stage: StageTimings,
    pub write_stage: StageTimings,
    pub sync_stage: StageTimings,
}

impl Counters {
    pub fn acknowledged(&mut self, records: u64, bytes: u64, at: Milestones) {
        // The shard reads the clock once for a round of work, and records are admitted meanwhile.
        let write_began = at.write_began.max(at.admitted);
        let written = at.written.max(write_began);
        let acknowledged = at.acknowledged.max(written);
        self.records += records;
        self.bytes += bytes;
        self.append_latency.record(acknowledged - at.admitted, records);
        self.queue_stage.record(write_began - at.admitted, records);
        self.write_stage.record(written - write_began, records);
        self.sync_stage.record(acknowledged - written, records);
    }

    pub fn synced(&mut self, records: u64, latency: Duration) {
        self.syncs += 1;
        self.synced_records += records;
        self.sync_latency.record(latency, 1);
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
        self.failed_records += other.failed_records;
        self.append_latency.add(&other.append_latency);
        self.sync_latency.add(&other.sync_latency);
        self.queue_stage.add(&other.queue_stage);
        self.write_stage.add(&other.write_stage);
        self.sync_stage.add(&other.sync_stage);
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
