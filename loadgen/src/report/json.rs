//! The report for scripts. The headline measurement's fields are repeated at the top level.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use uringlog::Stats;

use super::{Measurement, Report, SIGNATURE, warnings};
use crate::data::KEY_BYTES;
use crate::failure;
use crate::harness::Latencies;

const PERCENTILES: [(&str, f64); 6] =
    [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p999", 99.9), ("p9999", 99.99), ("max", 100.0)];

pub fn render(report: &Report) -> Result<Vec<u8>> {
    let measurements: Vec<_> =
        report.measurements.iter().map(|each| measurement(report, each)).collect();
    let mut document = json!({
        "about": SIGNATURE,
        "version": env!("CARGO_PKG_VERSION"),
        "command": report.command,
    });
    extend(&mut document, measurements[0].clone());
    let rest = json!({
        "settings": settings(report),
        "errors": report.errors.len(),
        "error_messages": report.errors.iter().map(failure::describe).collect::<Vec<_>>(),
        "interrupted": report.interrupted,
        "warnings": warnings::list(report),
        "backend": report.engine.backend,
        "io": report.engine.write_mode,
        "shard_cpus": report.engine.shard_cpus,
        "fallbacks": report.fallbacks,
        "clients": report.clients,
        "peak_resident_bytes": report.peak_resident_bytes,
        "host": report.host,
        "measurements": measurements,
    });
    extend(&mut document, rest);
    Ok((serde_json::to_string_pretty(&document)? + "\n").into())
}

fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

/// Those of the whole run, and those of its headline.
fn settings(report: &Report) -> Value {
    let headline = &report.measurements[0];
    let recipe = report.manifest.as_ref().map(|manifest| manifest.recipe);
    let mut settings = json!({
        "dir": report.dir.to_string_lossy(),
        "seed": report.seed,
        "profile": report.profile.as_ref().map(|path| path.to_string_lossy()),
        "warmup_seconds": report.warmup.as_secs_f64(),
        "partitions": report.partitions(),
        "record_size": report.record_size(),
        "key_size": KEY_BYTES,
        "compressible": recipe.map(|recipe| recipe.compressible_percent),
        "shards": report.engine.shard_cpus.len(),
        "clients": report.clients.len(),
        "memory_budget": headline.engine.memory_budget,
    });
    extend(&mut settings, headline.settings.clone());
    settings
}

fn measurement(report: &Report, measurement: &Measurement) -> Value {
    json!({
        "name": measurement.name,
        "records": measurement.tally.records,
        "bytes": measurement.tally.records * report.record_size(),
        "seconds": measurement.duration.as_secs_f64(),
        "records_per_sec": measurement.records_per_second(),
        "bytes_per_sec": report.bytes_per_second(measurement),
        "latency_us": latencies(&measurement.tally.latencies),
        "generator_lateness_us": measurement.pacing.as_ref().map(|pacing| latencies(&pacing.lateness)),
        "cache": measurement.cache,
        "cpu_seconds": measurement.cpu_time.as_secs_f64(),
        "client_cpu_seconds": measurement.client_cpu_time.as_secs_f64(),
        "engine": engine(&measurement.engine),
        "settings": measurement.settings,
    })
}

fn engine(stats: &Stats) -> Value {
    let latencies = |of: &uringlog::Latencies| {
        let nanos = |duration: Duration| duration.as_nanos() as f64;
        microseconds(of.count(), nanos(of.mean()), |percentile| nanos(of.percentile(percentile)))
    };
    json!({
        "records": stats.records,
        "bytes": stats.bytes,
        "writes": stats.writes,
        "syncs": stats.syncs,
        "records_per_sync": stats.records_per_sync(),
        "rolls": stats.rolls,
        "queue_depth": stats.queue_depth,
        "memory_budget": stats.memory_budget,
        "memory_used": stats.memory_used,
        "index_memory": stats.index_memory,
        "append_latency_us": latencies(&stats.append_latency),
        "sync_latency_us": latencies(&stats.sync_latency),
    })
}

fn latencies(of: &Latencies) -> Value {
    microseconds(of.len(), of.mean(), |percentile| of.value_at_percentile(percentile) as f64)
}

fn microseconds(count: u64, mean_nanos: f64, nanos_at: impl Fn(f64) -> f64) -> Value {
    let mut object = json!({ "count": count, "mean": mean_nanos.round() / 1e3 });
    for (name, percentile) in PERCENTILES {
        object[name] = (nanos_at(percentile) / 1e3).into();
    }
    object
}
