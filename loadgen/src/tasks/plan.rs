//! What the producers are to do, and each one's share of that.

use uringlog::AckLevel;

use super::popularity::Chooser;
use crate::cli::Distribution;
use crate::harness::{Arrivals, Deadline, Schedule};

/// What all producers have in common.
#[derive(Clone, Copy)]
pub struct ProducePlan {
    pub producers: u64,
    /// Whether a record's offset is unknown before its call.
    pub races: bool,
    /// Whether some partition has several producers that keep each other out.
    pub takes_turns: bool,
    /// Whether each record of a call goes to another partition.
    pub is_atomic: bool,
    pub distribution: Distribution,
    pub seed: u64,
    pub largest_value: usize,
    pub records_per_call: usize,
    /// `None` for as many as the memory budget admits.
    pub in_flight: Option<usize>,
    pub ack_level: AckLevel,
    pub timestamp_step_ms: Option<i64>,
    /// Of all producers' calls.
    pub schedule: Option<Schedule>,
    /// To send in all after the warm-up.
    pub records: Option<u64>,
    pub deadline: Deadline,
    /// Whether the producers have their threads to themselves.
    pub has_no_readers: bool,
}

impl ProducePlan {
    /// Whether nothing but the memory budget holds the producers back.
    pub fn is_flat_out(&self) -> bool {
        self.schedule.is_none() && self.in_flight.is_none()
    }

    /// Calls are dealt out in rotation, and the last may be short.
    fn records_of(&self, producer: u64) -> u64 {
        let Some(records) = self.records else {
            return u64::MAX;
        };
        let batch = self.records_per_call as u64;
        let rotation = batch * self.producers;
        records / rotation * batch
            + (records % rotation).saturating_sub(producer * batch).min(batch)
    }
}

/// One producer's calls: when each is due, where it goes, and how many records it has.
pub(super) struct Share {
    pub records_left: u64,
    pub chooser: Chooser,
    arrivals: Option<Arrivals>,
    records_at_once: u64,
}

impl Share {
    pub fn new(plan: &ProducePlan, producer: u64, lanes: usize, records_at_once: usize) -> Self {
        let first_lane = if plan.races { producer as usize } else { 0 };
        let seed = plan.seed.rotate_left(32) ^ producer;
        Self {
            records_left: plan.records_of(producer),
            chooser: Chooser::new(plan.distribution, seed, lanes, first_lane),
            arrivals: plan.schedule.map(|schedule| schedule.arrivals(producer, plan.producers)),
            records_at_once: records_at_once as u64,
        }
    }

    #[inline]
    pub fn next_due(&mut self, now: u64) -> u64 {
        self.arrivals.as_mut().map_or(now, Arrivals::next_due)
    }

    /// How many records to make next. Those of the warm-up count towards no limit.
    #[inline]
    pub fn take_records(&mut self, is_measured: bool) -> u64 {
        if !is_measured {
            return self.records_at_once;
        }
        let count = self.records_at_once.min(self.records_left);
        self.records_left -= count;
        count
    }
}
