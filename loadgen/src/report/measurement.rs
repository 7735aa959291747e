//! One row of a report.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use uringlog::{Engine, Stats};

use crate::cli::Cache;
use crate::harness::{Latencies, Metric, Phase, Tally};

pub struct Measurement {
    /// Also its tag in an interval log and part of a file name, so it has no spaces or commas.
    pub name: String,
    pub description: String,
    pub settings: serde_json::Value,
    pub tally: Tally,
    /// When the warm-up ended.
    pub began: SystemTime,
    pub duration: Duration,
    pub interval: Duration,
    /// These three cover the whole phase: its warm-up, and all the measurements of a mixed run.
    pub cpu_time: Duration,
    pub client_cpu_time: Duration,
    pub engine: Stats,
    pub pacing: Option<Pacing>,
    pub cache: Option<CacheReport>,
}

pub struct Pacing {
    /// Records per second asked for.
    pub rate: f64,
    /// The part of the latency that is the generator's own.
    pub lateness: Latencies,
}

/// The share of the `.log` files in the page cache, from 0 to 1, before and after each round.
#[derive(Serialize)]
pub struct CacheReport {
    pub wanted: Cache,
    /// Whether the run was as warm or as cold as wanted; `None` if it was to be neither.
    pub confirmed: Option<bool>,
    pub least_resident: f64,
    pub most_resident: f64,
    pub evictions: u64,
}

impl Measurement {
    pub fn take(name: &str, phase: &mut Phase, metric: Metric, engine: &Engine) -> Self {
        let tally = phase.take_tally(metric);
        let warmup = phase.timing.warmup_nanos;
        Self {
            name: name.into(),
            description: String::new(),
            settings: serde_json::Value::Null,
            began: phase.began + Duration::from_nanos(warmup),
            duration: Duration::from_nanos(tally.ended.saturating_sub(warmup)),
            interval: Duration::from_nanos(phase.timing.interval_nanos),
            tally,
            cpu_time: phase.cpu_time,
            client_cpu_time: phase.client_cpu_time,
            engine: engine.stats(),
            pacing: None,
            cache: None,
        }
    }

    pub fn paced(self, rate: Option<f64>, phase: &mut Phase, lateness: Metric) -> Self {
        let lateness = phase.take_tally(lateness).latencies;
        Self { pacing: rate.map(|rate| Pacing { rate, lateness }), ..self }
    }

    pub fn records_per_second(&self) -> f64 {
        if self.duration.is_zero() {
            return 0.0;
        }
        self.tally.records as f64 / self.duration.as_secs_f64()
    }
}
