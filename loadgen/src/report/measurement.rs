//! Makes one row's figures out of what a phase found.

use serde_json::Value;
use uringlog::Stats;

use super::document::{Detail, Disk, EngineFigures, Figures, Percentiles, Stages};
use crate::baseline;
use crate::cli::{Arrival, ArrivalArgs};
use crate::harness::{Findings, Latencies, Sample};

/// A paced run below this share of its rate has not kept up.
const KEPT_UP: f64 = 0.95;
const CURVE_POINTS_PER_NINE: f64 = 10.0;

#[derive(Clone)]
pub struct Measurement {
    pub figures: Figures,
    pub latencies: Latencies,
    /// What the appends took in segments.
    stored_bytes: u64,
    /// The latest start and the latest end of any call.
    last_call_seconds: [f64; 2],
}

pub struct Pacing {
    /// Records per second asked for.
    rate: f64,
    is_random: bool,
}

impl Pacing {
    pub fn new(rate: f64, spacing: ArrivalArgs) -> Self {
        Self { rate, is_random: spacing.arrival == Some(Arrival::Poisson) }
    }
}

impl Measurement {
    /// Takes the first of the rows that `found` still has.
    pub fn take_next(found: &mut Findings, description: String, settings: Value) -> Self {
        let series = found.series.remove(0);
        let Sample { latencies, work, skipped, last_call, ended, .. } = series.total;
        let detail = Detail {
            description,
            records: work.records,
            bytes: work.bytes,
            skipped_records: skipped,
            cpu_seconds: found.cpu_time.as_secs_f64(),
            client_cpu_seconds: found.client_cpu_time.as_secs_f64(),
            engine: engine_figures(&found.engine_with_warmup),
            stalls: series.history.stalls(),
            activity: found.activity.clone(),
            curve_us: curve(&latencies),
            timeline: series.history.timeline,
            ..Detail::default()
        };
        let figures = Figures {
            name: series.name,
            records_per_sec: 0.0,
            latency_us: percentiles(&latencies),
            kept_up: None,
            seconds: 0.0,
            settings,
            cache: None,
            detail,
        };
        let seconds = |reading: u64| reading.saturating_sub(found.warmup_nanos) as f64 / 1e9;
        Self {
            figures,
            latencies,
            stored_bytes: found.engine.bytes,
            last_call_seconds: last_call.map(seconds),
        }
        .lasting_at_least(seconds(ended))
    }

    pub fn lasting_at_least(mut self, seconds: f64) -> Self {
        let figures = &mut self.figures;
        if seconds > figures.seconds {
            figures.seconds = seconds;
            figures.records_per_sec = figures.detail.records as f64 / seconds;
            figures.detail.bytes_per_sec = figures.detail.bytes as f64 / seconds;
        }
        self
    }

    /// A call stands for the whole interval until the next is due, or a few calls would seem too fast.
    pub fn paced(mut self, pacing: Option<Pacing>, lateness: &Sample) -> Self {
        let Some(Pacing { rate, is_random }) = pacing else { return self };
        let scheduled = self.figures.detail.records as f64 / rate;
        let kept_up = if is_random {
            // The calls that fell due are not quite the rate, so the last call shows any backlog.
            let [due, ended] = self.last_call_seconds;
            due + scheduled / self.latencies.len().max(1) as f64 >= ended * KEPT_UP
        } else {
            self = self.lasting_at_least(scheduled);
            self.figures.records_per_sec >= rate * KEPT_UP
        };
        self.figures.kept_up = Some(kept_up);
        self.figures.detail.asked_rate = Some(rate);
        self.figures.detail.generator_lateness_us = Some(percentiles(&lateness.latencies));
        self
    }

    pub fn with_stages(mut self, engine: &Stats) -> Self {
        let uringlog::Stages { queue, write, sync, wake, .. } = &engine.stages;
        let [queue, write, sync, wake] = [queue, write, sync, wake].map(engine_percentiles);
        self.figures.detail.stages_us = Some(Stages { queue, write, sync, wake });
        self
    }

    pub fn compare_with_writes(&mut self, disk: &baseline::Writes) {
        let (durable, Figures { latency_us, seconds, settings, detail, .. }) =
            (percentiles(&disk.durable), &mut self.figures);
        let has_calls = latency_us.count > 0;
        // Flat out, latency is the length of a full queue, whatever the disk.
        let is_flat_out = settings["rate"].is_null() && settings["in_flight"].is_null();
        detail.disk = Some(Disk {
            bytes_per_sec: Some(disk.bytes_per_second),
            share_of_bytes_per_sec: has_calls
                .then(|| self.stored_bytes as f64 / *seconds / disk.bytes_per_second),
            durable_write_us: Some(durable),
            share_of_durable_write: (has_calls && !is_flat_out && settings["ack"] == "synced")
                .then(|| durable.p50 / latency_us.p50),
            ..Disk::default()
        });
    }

    pub fn compare_with_reads(&mut self, reads_per_sec: Option<f64>) {
        let share_of_reads_per_sec = reads_per_sec.map(|disk| self.figures.records_per_sec / disk);
        self.figures.detail.disk = reads_per_sec.map(|_| Disk {
            reads_per_sec,
            share_of_reads_per_sec,
            ..Disk::default()
        });
    }
}

fn percentiles(of: &Latencies) -> Percentiles {
    Percentiles::new(of.len(), of.mean(), |percentile| of.value_at_percentile(percentile))
}

fn engine_percentiles(of: &uringlog::Latencies) -> Percentiles {
    Percentiles::new(of.count(), of.mean().as_nanos() as f64, |it| {
        of.percentile(it).as_nanos() as u64
    })
}

/// Ends where the samples run out, so it claims no percentile that was not measured: 1,000 reach 99.9%.
fn curve(latencies: &Latencies) -> Vec<(f64, f64)> {
    if latencies.is_empty() {
        return Vec::new();
    }
    let end = (latencies.len() as f64).log10();
    let steps = 0..(end * CURVE_POINTS_PER_NINE).ceil() as u32;
    let percentile = |nines: f64| 100.0 - 100.0 * 10f64.powf(-nines);
    let points = steps.map(|step| percentile(f64::from(step) / CURVE_POINTS_PER_NINE));
    let points = points
        .map(|it| (it, latencies.value_at_percentile(it)))
        .chain([(percentile(end), latencies.max())]);
    points.map(|(percentile, nanos)| (percentile, nanos as f64 / 1e3)).collect()
}

fn engine_figures(stats: &Stats) -> EngineFigures {
    EngineFigures {
        records: stats.records,
        bytes: stats.bytes,
        writes: stats.writes,
        syncs: stats.syncs,
        records_per_sync: stats.records_per_sync(),
        rolls: stats.rolls,
        segments_deleted: stats.segments_deleted,
        compactions: stats.compactions,
        queue_depth: stats.queue_depth,
        memory_budget: stats.memory_budget,
        memory_used: stats.memory_used,
        index_memory: stats.index_memory,
        append_latency_us: Some(engine_percentiles(&stats.append_latency)),
        sync_latency_us: Some(engine_percentiles(&stats.sync_latency)),
    }
}
