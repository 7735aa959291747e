//! The report as data. This is the JSON that scripts read, and all that the summary, the page and
//! `compare` go by. Whatever is not needed to compare runs is optional, so that older reports load.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cli::Cache;
use crate::harness::{ClientSetup, Point, Stall};
use crate::host::Host;

#[derive(Deserialize, Serialize)]
pub struct Document {
    #[serde(flatten)]
    pub origin: Origin,
    /// A copy of the first of `measurements`, whose settings also hold those of the whole run.
    #[serde(flatten)]
    pub headline: Figures,
    #[serde(flatten)]
    pub sweep: Option<Sweep>,
    #[serde(flatten)]
    pub run: Run,
    #[serde(default)]
    pub gates: Vec<Gate>,
    #[serde(default)]
    pub measurements: Vec<Figures>,
}

impl Document {
    pub fn rows(&self) -> impl Iterator<Item = &Figures> + Clone {
        [&self.headline].into_iter().chain(self.measurements.iter().skip(1))
    }

    /// What the run is judged by: a sweep's answer, or else the rate that was measured.
    pub fn rate(&self) -> f64 {
        let swept = self.sweep.as_ref().map(|sweep| sweep.sustainable_rate.unwrap_or(0.0));
        swept.unwrap_or(self.headline.records_per_sec)
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Origin {
    pub about: String,
    pub version: String,
    pub command: String,
    pub label: Option<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Run {
    pub started_at: Option<String>,
    pub command_line: Vec<String>,
    pub errors: usize,
    pub error_messages: Vec<String>,
    pub interrupted: bool,
    pub warnings: Vec<String>,
    pub backend: String,
    pub io: String,
    pub shard_cpus: Vec<Option<usize>>,
    /// Why something asked for is not in use.
    pub fallbacks: Vec<String>,
    pub clients: Vec<ClientSetup>,
    pub peak_resident_bytes: Option<u64>,
    pub host: Host,
}

/// One row of a report.
#[derive(Clone, Deserialize, Serialize)]
pub struct Figures {
    /// Also its tag in an interval log and part of a file name, so it has no spaces or commas.
    pub name: String,
    pub records_per_sec: f64,
    pub latency_us: Percentiles,
    /// Present if the row was paced.
    pub kept_up: Option<bool>,
    #[serde(default)]
    pub seconds: f64,
    #[serde(default)]
    pub settings: Value,
    pub cache: Option<CacheReport>,
    #[serde(flatten)]
    pub detail: Detail,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Detail {
    pub description: String,
    pub records: u64,
    /// Of values only, without keys or the log's framing.
    pub bytes: u64,
    pub bytes_per_sec: f64,
    pub skipped_records: u64,
    pub asked_rate: Option<f64>,
    pub generator_lateness_us: Option<Percentiles>,
    pub stages_us: Option<Stages>,
    pub disk: Option<Disk>,
    /// These three cover the whole phase: its warm-up, and all the rows of a mixed run.
    pub cpu_seconds: f64,
    pub client_cpu_seconds: f64,
    pub engine: EngineFigures,
    pub stalls: Vec<Stall>,
    /// The share of the time for which each thing that can coincide with a stall went on.
    pub activity: BTreeMap<String, f64>,
    /// Empty unless there were several.
    pub rounds: Vec<Round>,
    pub spread: Option<Spread>,
    /// Percentiles, each with its latency.
    pub curve_us: Vec<(f64, f64)>,
    pub timeline: Vec<Point>,
}

/// In microseconds.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Percentiles {
    pub count: u64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub p9999: f64,
    pub max: f64,
}

impl Percentiles {
    pub fn new(count: u64, mean_nanos: f64, nanos_at: impl Fn(f64) -> u64) -> Self {
        let [p50, p90, p99, p999, p9999, max] = [50.0, 90.0, 99.0, 99.9, 99.99, 100.0]
            .map(|percentile| nanos_at(percentile) as f64 / 1e3);
        Self { count, mean: mean_nanos.round() / 1e3, p50, p90, p99, p999, p9999, max }
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Stages {
    pub queue: Percentiles,
    pub write: Percentiles,
    pub sync: Percentiles,
    pub wake: Percentiles,
}

pub struct Stage {
    pub name: &'static str,
    pub percentiles: Option<Percentiles>,
    pub mean_us: f64,
    /// Of all the stages' means.
    pub share: f64,
}

impl Figures {
    /// The last is whatever the engine's stages leave of the latency: the time before admission.
    pub fn stages(&self) -> Option<[Stage; 5]> {
        let Stages { queue, write, sync, wake } = self.detail.stages_us.clone()?;
        let in_engine = queue.mean + write.mean + sync.mean + wake.mean;
        // The engine overstates queueing, so the difference alone could hide the generator's lateness.
        let lateness = self.detail.generator_lateness_us.map_or(0.0, |it| it.mean);
        let whole = (in_engine + lateness).max(self.latency_us.mean).max(f64::MIN_POSITIVE);
        let stage = |(name, percentiles): (_, Option<Percentiles>)| {
            let mean_us = percentiles.map_or(whole - in_engine, |it| it.mean);
            Stage { name, percentiles, mean_us, share: mean_us / whole }
        };
        let [queue, write, sync, wake] = [queue, write, sync, wake].map(Some);
        Some(
            [("queue", queue), ("write", write), ("sync", sync), ("wake", wake), ("outside", None)]
                .map(stage),
        )
    }
}

/// What the bare disk did. A share of 1 is as good as the disk alone.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Disk {
    pub bytes_per_sec: Option<f64>,
    pub share_of_bytes_per_sec: Option<f64>,
    pub durable_write_us: Option<Percentiles>,
    pub share_of_durable_write: Option<f64>,
    pub reads_per_sec: Option<f64>,
    pub share_of_reads_per_sec: Option<f64>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct EngineFigures {
    pub records: u64,
    pub bytes: u64,
    pub writes: u64,
    pub syncs: u64,
    pub records_per_sync: f64,
    pub rolls: u64,
    pub segments_deleted: u64,
    pub compactions: u64,
    pub queue_depth: u64,
    pub memory_budget: usize,
    pub memory_used: usize,
    pub index_memory: usize,
    pub append_latency_us: Option<Percentiles>,
    pub sync_latency_us: Option<Percentiles>,
}

/// The share of the `.log` files in the page cache, from 0 to 1, before and after each round.
#[derive(Clone, Deserialize, Serialize)]
pub struct CacheReport {
    pub wanted: Cache,
    /// Whether the run was as warm or as cold as wanted; `None` if it was to be neither.
    pub confirmed: Option<bool>,
    pub least_resident: f64,
    pub most_resident: f64,
    pub evictions: u64,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Round {
    pub records_per_sec: f64,
    pub latency_us: Percentiles,
    #[serde(default)]
    pub activity: BTreeMap<String, f64>,
}

/// The least and the most of each figure over the rounds.
#[derive(Clone, Deserialize, Serialize)]
pub struct Spread {
    pub records_per_sec: [f64; 2],
    pub p50_us: [f64; 2],
    pub p99_us: [f64; 2],
    pub p999_us: [f64; 2],
    pub max_us: [f64; 2],
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Sweep {
    pub max_p99_us: f64,
    pub sustainable_rate: Option<f64>,
    /// Whether the steps disagree too much for one answer.
    pub noisy: bool,
    pub highest_rate_held: Option<f64>,
    pub lowest_rate_failed: Option<f64>,
    pub flat_out_rate: Option<f64>,
    /// In the order in which they ran.
    pub steps: Vec<Step>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Step {
    pub rate: f64,
    /// Whether the step reached its rate and met the goal.
    pub held: bool,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Deserialize, Serialize)]
pub struct Gate {
    pub option: String,
    pub passed: bool,
    pub message: String,
}
