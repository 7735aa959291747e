//! One shard's running totals.

use std::time::Duration;

use hdrhistogram::Histogram;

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
        }
    }
}

impl Counters {
    pub fn acknowledged(&mut self, records: u64, bytes: u64, latency: Duration) {
        self.records += records;
        self.bytes += bytes;
        self.append_latency.saturating_record_n(latency.as_nanos() as u64, records);
    }

    pub fn synced(&mut self, records: u64, latency: Duration) {
        self.syncs += 1;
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
    }
}
