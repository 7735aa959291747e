//! Records that fall due at a fixed rate, on each partition in turn. Latency runs from when a
//! record was due, so a stall counts against every record that queues behind it.

use std::num::NonZero;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::phases::WARM_UP;
use super::writer::{Place, Writer};
use crate::job::Job;
use crate::measure::{Latencies, Sample, Stopwatch};

pub struct Schedule {
    /// Gives each record its place, across the phases.
    pub writer: Writer,
    rate: f64,
    started: Instant,
    taken: u64,
    total: u64,
}

impl Schedule {
    /// Also makes this thread's sleeps precise.
    pub fn new(job: &Job, rate: f64) -> Result<Self> {
        rustix::thread::set_current_timer_slack(NonZero::new(1))?;
        let writer = Writer::all(1, job.partitions).remove(0);
        Ok(Self { writer, rate, started: Instant::now(), taken: 0, total: 0 })
    }

    /// At most half a second, so that it ends before the first roll.
    pub fn warm_up_seconds(seconds: f64) -> f64 {
        (seconds * WARM_UP).min(0.5)
    }

    pub fn start_phase(&mut self, seconds: f64) {
        (self.started, self.taken, self.total) = (Instant::now(), 0, (self.rate * seconds) as u64);
    }

    /// `None` once the phase has no more records.
    #[inline]
    pub fn next_due(&self) -> Option<Instant> {
        let after = Duration::from_secs_f64(self.taken as f64 / self.rate);
        (self.taken < self.total).then(|| self.started + after)
    }

    #[inline]
    pub fn take_due_by(&mut self, now: Instant) -> Option<(Instant, Place)> {
        let due = self.next_due().filter(|&due| due <= now)?;
        self.taken += 1;
        Some((due, self.writer.next_place()))
    }

    /// For a peer: this thread commits all that is due in one call, which spares it any hand-over
    /// between threads. It warms up first.
    pub async fn commit_in_groups(
        &mut self,
        job: &Job,
        seconds: f64,
        mut commit: impl AsyncFnMut(&[Place]) -> Result<()>,
    ) -> Result<Sample> {
        self.phase_in_groups(job, Self::warm_up_seconds(seconds), &mut commit).await?;
        self.phase_in_groups(job, seconds, &mut commit).await
    }

    async fn phase_in_groups(
        &mut self,
        job: &Job,
        seconds: f64,
        commit: &mut impl AsyncFnMut(&[Place]) -> Result<()>,
    ) -> Result<Sample> {
        let (mut latencies, mut dues, mut places) = (Latencies::default(), Vec::new(), Vec::new());
        let stopwatch = Stopwatch::start();
        self.start_phase(seconds);
        while let Some(first) = self.next_due() {
            sleep(first.saturating_duration_since(Instant::now()));
            let now = Instant::now();
            while let Some((due, place)) = self.take_due_by(now) {
                dues.push(due);
                places.push(place);
            }
            commit(&places).await?;
            let now = Instant::now();
            dues.drain(..).for_each(|due| latencies.record(now - due));
            places.clear();
        }
        Ok(latencies.into_sample(stopwatch.stop(), job.value_len))
    }
}
