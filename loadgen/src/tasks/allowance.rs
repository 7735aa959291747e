//! How much reading is left, in the round and in the phase, shared by all reading tasks.
//!
//! A limit that is not set costs no atomic operation, so flat-out readers never contend here.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::harness::{Arrivals, Deadline, Schedule};

const UNLIMITED: u64 = u64::MAX;

pub struct Allowance {
    pub deadline: Deadline,
    arrivals: Option<Mutex<Arrivals>>,
    schedule_start: OnceLock<u64>,
    records_in_round: AtomicU64,
    records_in_phase: AtomicU64,
}

impl Allowance {
    pub fn new(deadline: Deadline, records: Option<u64>, schedule: Option<Schedule>) -> Self {
        Self {
            deadline,
            arrivals: schedule.map(|schedule| schedule.arrivals(0, 1).into()),
            schedule_start: OnceLock::new(),
            records_in_round: UNLIMITED.into(),
            records_in_phase: records.unwrap_or(UNLIMITED).into(),
        }
    }

    /// Makes the tasks pause after this many more records.
    pub fn begin_round(&self, records: u64) {
        self.records_in_round.store(records, Relaxed);
    }

    /// Returns how many of `records` the round still allowed.
    #[inline]
    pub fn take_from_round(&self, records: u64) -> u64 {
        take(&self.records_in_round, records)
    }

    /// Returns how many of `records` the phase still allowed.
    #[inline]
    pub fn take_from_phase(&self, records: u64) -> u64 {
        take(&self.records_in_phase, records)
    }

    /// At a fixed rate, claims the next call and returns when it is due. The schedule starts with
    /// the first call, since a mixed run has nothing to seek in until a record is acknowledged.
    #[inline]
    pub fn next_due(&self, now: u64) -> Option<u64> {
        let due = self.arrivals.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner).next_due();
        Some(self.schedule_start.get_or_init(|| now) + due)
    }
}

#[inline]
fn take(left: &AtomicU64, wanted: u64) -> u64 {
    let reduce = |left: u64| (left != UNLIMITED).then(|| left.saturating_sub(wanted));
    let (Ok(before) | Err(before)) = left.fetch_update(Relaxed, Relaxed, reduce);
    before.min(wanted)
}
