//! Durable records at a fixed rate, pipelined or in groups.

use std::collections::VecDeque;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_executor::block_on;
use futures_util::future::try_join_all;
use uringlog::{Ack, Partition, Record, Wait};

use super::Log;
use crate::drivers::schedule::Schedule;
use crate::drivers::writer::Place;
use crate::job::{Job, Rolling, Work};
use crate::measure::{Figure, Latencies, Sample, Stopwatch};
use crate::payload::key;

/// Spinning instead would take a core from the kernel's workers. It bounds the timing's precision.
const TICK: Duration = Duration::from_micros(25);
const LARGEST_SEGMENT: u64 = i32::MAX as u64;
/// Room for a few merged batches.
const SMALLEST_SEGMENT: u64 = 64 << 10;
/// The queues of acknowledgements start with room for a stall this long.
const STALL_SECONDS: f64 = 0.5;

/// The size that gives the job the rolls that it asks for.
pub fn segment_bytes(job: &Job) -> Option<u64> {
    let Work::Paced { rate, rolling, .. } = job.work else { return None };
    let bytes_per_second = rate * job.value_len as f64 / job.partitions as f64;
    match rolling {
        Rolling::AsConfigured => None,
        Rolling::Never => Some(LARGEST_SEGMENT),
        Rolling::EverySeconds(seconds) => {
            Some(((bytes_per_second * seconds) as u64).clamp(SMALLEST_SEGMENT, LARGEST_SEGMENT))
        }
    }
}

impl Log<'_> {
    pub fn paced(&self, rate: f64, seconds: f64) -> Result<Sample> {
        let mut schedule = Schedule::new(self.job, rate)?;
        let room = (rate * STALL_SECONDS) as usize / self.job.partitions;
        self.send_when_due(&mut schedule, room, Schedule::warm_up_seconds(seconds))?;
        let rolls_before = self.engine.stats().rolls;
        let sample = self.send_when_due(&mut schedule, room, seconds)?;
        self.expect_records(schedule.writer.sent)?;
        Ok(sample.with(Figure::Rolls, (self.engine.stats().rolls - rolls_before) as f64))
    }

    /// As the peers do it: this thread waits for all that is due in one call.
    pub fn paced_in_groups(&self, rate: f64, seconds: f64) -> Result<Sample> {
        let mut schedule = Schedule::new(self.job, rate)?;
        let append = async |&(partition, index): &Place| {
            let key = key(index);
            self.partitions[partition]
                .append(Record::new(self.payload.value(index)).key(&key))
                .await
        };
        let commit = async |places: &[Place]| {
            Ok(try_join_all(places.iter().map(append)).wait().map(drop)?)
        };
        let sample = block_on(schedule.commit_in_groups(self.job, seconds, commit))?;
        self.expect_records(schedule.writer.sent).map(|()| sample)
    }

    fn send_when_due(&self, schedule: &mut Schedule, room: usize, seconds: f64) -> Result<Sample> {
        let mut producers: Vec<_> = self.partitions.iter().map(Partition::producer).collect();
        let mut in_flight: Vec<VecDeque<(Instant, Ack)>> =
            producers.iter().map(|_| VecDeque::with_capacity(room)).collect();
        let mut latencies = Latencies::default();

        let stopwatch = Stopwatch::start();
        schedule.start_phase(seconds);
        while schedule.next_due().is_some() || in_flight.iter().any(|acks| !acks.is_empty()) {
            let now = Instant::now();
            while let Some((due, (partition, index))) = schedule.take_due_by(now) {
                let key = key(index);
                let record = Record::new(self.payload.value(index)).key(&key);
                in_flight[partition].push_back((due, producers[partition].send(record).wait()?));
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
