//! Reasons not to take a run's figures at face value.

use super::document::{CacheReport, Document, Figures};
use crate::cli::Cache;
use crate::units::{count, micros, percent, rate};

/// Lateness above this share of the latency changes the picture.
const NOTABLE_LATENESS: f64 = 0.25;

pub fn list(document: &Document, dir_is_in_memory: bool) -> Vec<String> {
    let (run, mut warnings) = (&document.run, Vec::new());
    if run.interrupted {
        warnings.push("the run was interrupted; the figures cover what it had done".into());
    }
    if cfg!(debug_assertions) {
        warnings.push("this is a debug build; measure with --release".into());
    }
    if dir_is_in_memory {
        warnings.push(format!(
            "the directory is on {}: nothing reaches a disk, syncs are free and no read is cold",
            run.host.file_system
        ));
    }
    if run.clients.iter().any(|client| client.shares_cpu) {
        warnings.push("a client thread shares its CPU with a shard or another client".into());
    }
    if let Some(sweep) = document.sweep.as_ref().filter(|sweep| sweep.noisy && !run.interrupted) {
        warnings.push(format!(
            "the host is too noisy for one answer: a step failed at {} records a second, and another held at {}; \
             try a longer --duration",
            rate(sweep.lowest_rate_failed.unwrap_or_default()),
            rate(sweep.highest_rate_held.unwrap_or_default()),
        ));
    }
    for row in document.rows() {
        let cache = row.cache.as_ref().and_then(|cache| unconfirmed(cache, dir_is_in_memory));
        let skipped = Some(row.detail.skipped_records).filter(|&records| records > 0);
        let skipped = skipped.map(|records| {
            format!("{} records were deleted before they were read", count(records))
        });
        let found = cache.into_iter().chain(skipped).chain(pacing(row));
        warnings.extend(found.map(|warning| format!("{}: {warning}", row.name)));
    }
    warnings
}

fn unconfirmed(cache: &CacheReport, dir_is_in_memory: bool) -> Option<String> {
    if cache.confirmed? {
        return None;
    }
    Some(if cache.wanted == Cache::Warm {
        format!("not warm, as only {} of the log stayed cached", percent(cache.least_resident))
    } else {
        let advice = if dir_is_in_memory { "use a disk" } else { "write a larger log" };
        format!(
            "not cold, as up to {} of the log was cached; {advice}",
            percent(cache.most_resident)
        )
    })
}

fn pacing(row: &Figures) -> Vec<String> {
    let (Some(asked), Some(late)) = (row.detail.asked_rate, row.detail.generator_lateness_us)
    else {
        return Vec::new();
    };
    let mut warnings = Vec::new();
    if row.kept_up == Some(false) && row.latency_us.count > 0 {
        warnings.push(format!(
            "reached {} of the {} records a second asked for, so latency includes the backlog",
            rate(row.records_per_sec),
            rate(asked)
        ));
    }
    let pairs = [("p50", late.p50, row.latency_us.p50), ("p99", late.p99, row.latency_us.p99)];
    if let Some((name, late, whole)) = pairs.into_iter().find(|it| it.1 > it.2 * NOTABLE_LATENESS) {
        warnings.push(format!(
            "at {name} the generator itself called {} late, against a latency of {}",
            micros(late),
            micros(whole)
        ));
    }
    warnings
}
