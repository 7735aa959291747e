//! Wall time, CPU time and latency.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};

use super::Sample;

const LONGEST_NANOS: u64 = 60_000_000_000;

pub struct Stopwatch {
    started: Instant,
    cpu_seconds: f64,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { cpu_seconds: process_cpu_seconds(), started: Instant::now() }
    }

    pub fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn stop(self) -> Sample {
        let seconds = self.seconds();
        let cpu_seconds = process_cpu_seconds() - self.cpu_seconds;
        Sample { seconds, cpu_seconds, ..Sample::default() }
    }
}

/// io_uring's kernel workers are threads of the process, so they count.
fn process_cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Exact to 1%, which keeps 64 of them small.
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST_NANOS, 2).expect("the bounds are valid"))
    }
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_nanos() as u64);
    }

    pub fn merged(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        parts.into_iter().for_each(|part| all.0 += part.0);
        all
    }

    /// Completes `timed` with one operation for each latency.
    pub fn into_sample(self, timed: Sample, value_len: usize) -> Sample {
        let at = |quantile| Some(self.0.value_at_quantile(quantile));
        Sample { p50_ns: at(0.5), p99_ns: at(0.99), p999_ns: at(0.999), ..timed }
            .counting(self.0.len(), value_len)
    }
}

/// Times back-to-back operations until a deadline, reading the clock once for each.
pub struct Laps {
    pub latencies: Latencies,
    last: Instant,
    deadline: Instant,
}

impl Laps {
    pub fn lasting(seconds: f64) -> Self {
        let latencies = Latencies::default();
        let last = Instant::now();
        Self { latencies, last, deadline: last + Duration::from_secs_f64(seconds) }
    }

    #[inline]
    pub fn running(&self) -> bool {
        self.last < self.deadline
    }

    #[inline]
    pub fn lap(&mut self) {
        let now = Instant::now();
        self.latencies.record(now - self.last);
        self.last = now;
    }
}

/// Runs `work` on a thread for each state. The timing starts once they have all been spawned.
pub fn on_threads<State: Send, Output: Send>(
    states: &mut [State],
    work: impl Fn(&mut State) -> Result<Output> + Sync,
) -> Result<(Sample, Vec<Output>)> {
    let start = Barrier::new(states.len() + 1);
    let run = |state| {
        start.wait();
        work(state)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = states.iter_mut().map(|state| scope.spawn(|| run(state))).collect();
        let stopwatch = Stopwatch::start();
        start.wait();
        let outputs = threads.into_iter().map(|thread| thread.join().expect("a writer panicked"));
        let outputs = outputs.collect::<Result<_>>()?;
        Ok((stopwatch.stop(), outputs))
    })
}
