//! The records of one append call, or of a few calls of one record each, in memory that is used again for every call.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use uringlog::{Ack, Header, Producer, Record};

use super::{Lane, ProducePlan};
use crate::data::{LABEL_HEADER, Made, Stamp};
use crate::harness::Work;

pub struct CallBuffer {
    values: Vec<u8>,
    made: Vec<Made>,
    /// The current call's. Its records are the first in `made`.
    pub work: Work,
    largest_value: usize,
    timestamp_step_ms: Option<i64>,
    pub is_batch: bool,
    races: bool,
    /// The time of day at which the clock read zero, which saves reading two clocks for a record.
    epoch_nanos: u64,
}

/// The headers of a record whose key recurs.
pub type Label<'a> = [Header<'a>; 1];

impl CallBuffer {
    pub fn new(plan: &ProducePlan, records: usize, now: u64) -> Result<Self> {
        let time_of_day = SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos() as u64;
        Ok(Self {
            values: vec![0; plan.largest_value * records],
            made: vec![Made::default(); records],
            work: Work::default(),
            largest_value: plan.largest_value,
            timestamp_step_ms: plan.timestamp_step_ms,
            is_batch: plan.records_per_call > 1,
            races: plan.races,
            epoch_nanos: time_of_day.saturating_sub(now),
        })
    }

    #[inline]
    pub fn begin_call(&mut self) {
        self.work = Work::call(0, 0);
    }

    /// Adds the lane's next `count` records to the call, and returns the first one's number.
    #[inline]
    pub fn add(&mut self, lane: &Lane, count: u64, due: u64, now: u64) -> u64 {
        let now_ms = ((self.epoch_nanos + now) / 1_000_000) as i64;
        let (first, mut timestamp) = (lane.claim(count, self.races), lane.last_timestamp());
        for number in first..first + count {
            let previous_timestamp = (!self.races).then_some(timestamp);
            timestamp = match self.timestamp_step_ms {
                Some(step) if timestamp > 0 => timestamp.saturating_add(step),
                _ => timestamp.max(now_ms),
            };
            let stamp = Stamp { timestamp, previous_timestamp, sent_nanos: due };
            let position = self.work.records as usize;
            let made = lane.payloads.fill(
                number,
                stamp,
                &mut self.values[position * self.largest_value..],
            );
            self.made[position] = made;
            self.work.records += 1;
            self.work.bytes += made.value_len as u64;
        }
        lane.set_last_timestamp(timestamp);
        first
    }

    /// Sends the whole batch, or else the record at `position`.
    #[inline]
    pub fn try_send(&self, position: usize, producer: &mut Producer) -> uringlog::Result<Ack> {
        if self.is_batch {
            return producer.try_send_batch(&self.batch(&self.labels()));
        }
        producer.try_send(self.record(position, &self.label(position)))
    }

    pub async fn send(&self, position: usize, producer: &mut Producer) -> uringlog::Result<Ack> {
        match self.is_batch {
            true => producer.send_batch(&self.batch(&self.labels())).await,
            false => producer.send(self.record(position, &self.label(position))).await,
        }
    }

    fn positions(&self) -> Range<usize> {
        0..self.work.records as usize
    }

    #[inline]
    fn label(&self, position: usize) -> Label<'_> {
        [Header::new(LABEL_HEADER, self.made[position].label())]
    }

    pub fn labels(&self) -> Vec<Label<'_>> {
        self.positions().map(|position| self.label(position)).collect()
    }

    pub fn batch<'a>(&'a self, labels: &'a [Label<'a>]) -> Vec<Record<'a>> {
        self.positions().map(|position| self.record(position, &labels[position])).collect()
    }

    #[inline]
    pub fn record<'a>(&'a self, position: usize, label: &'a Label<'a>) -> Record<'a> {
        let made = &self.made[position];
        let value = &self.values[position * self.largest_value..][..made.value_len];
        let record = Record::new(value).timestamp(made.timestamp);
        match &made.recurring_key {
            Some(key) => record.key(key).headers(label),
            None => record.key(made.label()),
        }
    }
}
