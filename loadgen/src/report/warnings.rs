//! Reasons not to take a run's figures at face value.

use super::{CacheReport, Measurement, Report};
use crate::cli::Cache;
use crate::units::{count, latency, percent};

/// A paced run below this share of its rate has not kept up.
const KEPT_UP: f64 = 0.95;
/// Lateness above this share of the latency changes the picture.
const NOTABLE_LATENESS: f64 = 0.25;

pub fn list(report: &Report) -> Vec<String> {
    let mut warnings = Vec::new();
    if report.interrupted {
        warnings.push("the run was interrupted; the figures cover what it had done".into());
    }
    if cfg!(debug_assertions) {
        warnings.push("this is a debug build; measure with --release".into());
    }
    if report.dir_is_in_memory {
        warnings.push(format!(
            "the directory is on {}: nothing reaches a disk, syncs are free and no read is cold",
            report.host.file_system
        ));
    }
    if report.clients.iter().any(|client| client.shares_cpu) {
        warnings.push("a client thread shares its CPU with a shard or another client".into());
    }
    warnings.extend(report.recovery.iter().map(|event| format!("recovery: {event}")));
    for measurement in &report.measurements {
        let cache = measurement.cache.as_ref().and_then(|cache| unconfirmed(cache, report));
        let found = cache.into_iter().chain(pacing(measurement));
        warnings.extend(found.map(|warning| format!("{}: {warning}", measurement.name)));
    }
    warnings
}

fn unconfirmed(cache: &CacheReport, report: &Report) -> Option<String> {
    if cache.confirmed? {
        return None;
    }
    Some(if cache.wanted == Cache::Warm {
        format!("not warm, as only {} of the log stayed cached", percent(cache.least_resident))
    } else {
        let advice = if report.dir_is_in_memory { "use a disk" } else { "write a larger log" };
        format!(
            "not cold, as up to {} of the log was cached; {advice}",
            percent(cache.most_resident)
        )
    })
}

fn pacing(measurement: &Measurement) -> Vec<String> {
    let Some(pacing) = &measurement.pacing else {
        return Vec::new();
    };
    let mut warnings = Vec::new();
    let achieved = measurement.records_per_second();
    if achieved < pacing.rate * KEPT_UP {
        warnings.push(format!(
            "reached {} of the {} records a second asked for, so latency includes the backlog",
            count(achieved as u64),
            pacing.rate
        ));
    }
    for percentile in [50.0, 99.0] {
        let late = pacing.lateness.value_at_percentile(percentile);
        let whole = measurement.tally.latencies.value_at_percentile(percentile);
        if late as f64 > whole as f64 * NOTABLE_LATENESS {
            warnings.push(format!(
                "at p{percentile} the generator itself called {} late, against a latency of {}",
                latency(late),
                latency(whole)
            ));
            break;
        }
    }
    warnings
}
