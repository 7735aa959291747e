//! Keeps a read run warm or cold, off the clock, and records what `mincore` saw.

use anyhow::Result;

use crate::cli::Cache;
use crate::data::LogFiles;
use crate::harness::{Phase, interrupted};
use crate::report::CacheReport;

/// A warm run has at least this much cached, before and after.
const WARM_FLOOR: f64 = 0.99;
/// A cold run always has less than this cached.
const COLD_CEILING: f64 = 0.10;
/// What a cold round aims to end with, which leaves room for one that reads more than the last.
const COLD_AIM: f64 = COLD_CEILING / 2.0;

pub struct CacheControl {
    files: LogFiles,
    seen: CacheReport,
    /// How many records the next cold round may read.
    round_records: u64,
    /// A longer round would often read a record twice, however little that caches.
    most_round_records: u64,
}

impl CacheControl {
    /// `targets` is how many different records the reads can land on.
    pub fn new(wanted: Cache, files: LogFiles, targets: u64) -> Self {
        Self {
            files,
            seen: CacheReport {
                wanted,
                confirmed: None,
                least_resident: 1.0,
                most_resident: 0.0,
                evictions: 0,
            },
            round_records: 1,
            most_round_records: ((targets as f64 * COLD_AIM) as u64).max(1),
        }
    }

    /// Prepares the cache, and returns how many records may be read before the next call.
    pub fn begin_round(&mut self, phase: &Phase) -> Result<u64> {
        let residency = match self.seen.wanted {
            Cache::Unchanged => self.files.residency()?,
            Cache::Warm => {
                phase.say("reading the log into the page cache");
                self.files.read_in(interrupted)?
            }
            Cache::Cold => {
                self.seen.evictions += 1;
                self.files.evict()?
            }
        };
        self.observe(residency);
        // Where eviction does not work, as on tmpfs, pausing for more of it gains nothing.
        let evicted = self.seen.wanted == Cache::Cold && residency < COLD_CEILING;
        Ok(if evicted { self.round_records } else { u64::MAX })
    }

    pub fn end_round(&mut self) -> Result<()> {
        let residency = self.files.residency()?;
        self.observe(residency);
        // How much a read brings in depends on batches and read-ahead, so it is learnt by growing.
        let growth = (COLD_AIM / residency).min(2.0);
        let records = (self.round_records as f64 * growth) as u64;
        self.round_records = records.clamp(1, self.most_round_records);
        Ok(())
    }

    pub fn files(&self) -> &LogFiles {
        &self.files
    }

    pub fn into_report(self) -> CacheReport {
        self.seen
    }

    fn observe(&mut self, residency: f64) {
        let seen = &mut self.seen;
        seen.least_resident = seen.least_resident.min(residency);
        seen.most_resident = seen.most_resident.max(residency);
        seen.confirmed = match seen.wanted {
            Cache::Warm => Some(seen.least_resident >= WARM_FLOOR),
            Cache::Cold => Some(seen.most_resident < COLD_CEILING),
            Cache::Unchanged => None,
        };
    }
}
