//! Pipelined durable records at a fixed rate. Latency runs from when a record was due, so a stall
//! counts against every record that queues behind it.

use std::collections::VecDeque;
use std::num::NonZero;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use uringlog::{Ack, Partition, Record, Wait};

use super::Log;
use crate::drivers::phases::WARM_UP;
use crate::job::Job;
use crate::measure::{Figure, Latencies, Sample, Stopwatch};
use crate::payload::key;

/// Spinning instead would take a core from the kernel's workers. It bounds the timing's precision.
const TICK: Duration = Duration::from_micros(25);
const LARGEST_SEGMENT: u64 = i32::MAX as u64;
/// Room for a few merged batches.
const SMALLEST_SEGMENT: u64 = 64 << 10;

pub fn segment_bytes(job: &Job, rate: f64, roll_every_seconds: Option<f64>) -> u64 {
    let bytes_per_second = rate * job.value_len as f64 / job.partitions as f64;
    roll_every_seconds.map_or(LARGEST_SEGMENT, |seconds| {
        ((bytes_per_second * seconds) as u64).clamp(SMALLEST_SEGMENT, LARGEST_SEGMENT)
    })
}

impl Log<'_> {
    pub fn paced(&self, rate: f64, seconds: f64) -> Result<Sample> {
        rustix::thread::set_current_timer_slack(NonZero::new(1))?;
        // At most half a second, so that it ends before the first roll.
        let warm_up = self.send_at_rate(rate, (seconds * WARM_UP).min(0.5), 0)?;
        let rolls_before = self.engine.stats().rolls;
        let sample = self.send_at_rate(rate, seconds, warm_up.operations)?;
        self.expect_records(warm_up.operations + sample.operations)?;
        Ok(sample.with(Figure::Rolls, (self.engine.stats().rolls - rolls_before) as f64))
    }

    fn send_at_rate(&self, rate: f64, seconds: f64, sent_before: u64) -> Result<Sample> {
        let mut producers: Vec<_> = self.partitions.iter().map(Partition::producer).collect();
        let mut in_flight: Vec<VecDeque<(Instant, Ack)>> =
            producers.iter().map(|_| VecDeque::with_capacity(1 << 16)).collect();
        let mut latencies = Latencies::default();
        let (partitions, total) = (producers.len() as u64, (rate * seconds) as u64);

        let (stopwatch, started) = (Stopwatch::start(), Instant::now());
        let due = |record: u64| started + Duration::from_secs_f64(record as f64 / rate);
        let mut sent = 0;
        while sent < total || in_flight.iter().any(|acks| !acks.is_empty()) {
            let now = Instant::now();
            while sent < total && due(sent) <= now {
                let number = sent_before + sent;
                let (partition, index) = ((number % partitions) as usize, number / partitions);
                let key = key(index);
                let record = Record::new(self.payload.value(index)).key(&key);
                let ack = producers[partition].send(record).wait()?;
                in_flight[partition].push_back((due(sent), ack));
                sent += 1;
            }
            for acks in &mut in_flight {
                while let Some((due, ack)) = acks.pop_front_if(|(_, ack)| ack.is_finished()) {
                    ack.wait()?;
                    latencies.record(due.elapsed());
                }
            }
            sleep(TICK);
        }
        Ok(latencies.into_sample(stopwatch.stop(), self.job.value_len))
    }
}
