//! The records of one append call, in memory that is used again for every call.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use uringlog::{Ack, Producer, Record};

use super::{Lane, ProducePlan};
use crate::data::{KEY_BYTES, Key, Stamp};

pub struct CallBuffer {
    values: Vec<u8>,
    keys_and_timestamps: Vec<(Key, i64)>,
    /// How many records the current call has.
    count: usize,
    record_size: usize,
    timestamp_step_ms: Option<i64>,
    /// The time of day at which the clock read zero, which saves reading two clocks for a record.
    epoch_nanos: u64,
}

impl CallBuffer {
    pub fn new(plan: &ProducePlan, now: u64) -> Result<Self> {
        let time_of_day = SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos() as u64;
        Ok(Self {
            values: vec![0; plan.record_size * plan.batch_records],
            keys_and_timestamps: vec![([0; KEY_BYTES], 0); plan.batch_records],
            count: 0,
            record_size: plan.record_size,
            timestamp_step_ms: plan.timestamp_step_ms,
            epoch_nanos: time_of_day.saturating_sub(now),
        })
    }

    /// Makes the lane's next `count` records, and returns the last one's timestamp.
    #[inline]
    pub fn fill(&mut self, lane: &Lane, count: usize, due: u64, now: u64) -> i64 {
        let now_ms = ((self.epoch_nanos + now) / 1_000_000) as i64;
        let first_offset = lane.end_offset();
        let mut timestamp = lane.last_timestamp();
        for (position, made) in self.keys_and_timestamps[..count].iter_mut().enumerate() {
            let offset = first_offset + position as u64;
            let previous_timestamp = timestamp;
            timestamp = match self.timestamp_step_ms {
                Some(step) if offset > 0 => timestamp.saturating_add(step),
                _ => timestamp.max(now_ms),
            };
            let stamp = Stamp { timestamp, previous_timestamp, sent_nanos: due };
            let value = &mut self.values[position * self.record_size..][..self.record_size];
            *made = (lane.payloads.fill(offset, stamp, value), timestamp);
        }
        self.count = count;
        timestamp
    }

    #[inline]
    pub fn try_send(&self, producer: &mut Producer) -> uringlog::Result<Ack> {
        match self.batch() {
            Some(batch) => producer.try_send_batch(&batch),
            None => producer.try_send(self.record(0)),
        }
    }

    pub async fn send(&self, producer: &mut Producer) -> uringlog::Result<Ack> {
        match self.batch() {
            Some(batch) => producer.send_batch(&batch).await,
            None => producer.send(self.record(0)).await,
        }
    }

    /// `None` if records are sent singly, which allocates nothing.
    #[inline]
    fn batch(&self) -> Option<Vec<Record<'_>>> {
        let batched = self.keys_and_timestamps.len() > 1;
        batched.then(|| (0..self.count).map(|position| self.record(position)).collect())
    }

    #[inline]
    fn record(&self, position: usize) -> Record<'_> {
        let (key, timestamp) = &self.keys_and_timestamps[position];
        let value = &self.values[position * self.record_size..][..self.record_size];
        Record::new(value).key(key).timestamp(*timestamp)
    }
}
