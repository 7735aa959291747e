//! The report as text for a person.

use std::fmt::{self, Display, Formatter};

use super::{Measurement, Report, warnings};
use crate::cli::Cache;
use crate::units::{count, counted, latency, percent, size};

pub struct Summary<'a>(pub &'a Report);

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let report = self.0;
        write_setup(f, report)?;
        writeln!(f)?;
        write_table(f, report)?;
        writeln!(f)?;

        let width = name_width(report);
        for (position, measurement) in report.measurements.iter().enumerate() {
            // The measurements of a mixed run share one phase, whose totals are given once.
            let own_phase =
                position == 0 || report.measurements[position - 1].began != measurement.began;
            let mut label = measurement.name.as_str();
            for line in details(measurement, own_phase) {
                writeln!(f, "{:width$}  {line}", std::mem::take(&mut label))?;
            }
        }
        writeln!(f)?;
        write_verdict(f, report)
    }
}

/// The back end, write mode and shards in a few words.
pub fn engine_line(report: &Report) -> String {
    let engine = &report.engine;
    format!(
        "{} back end, {} writes, {} {}",
        engine.backend,
        engine.write_mode,
        counted(engine.shard_cpus.len() as u64, "shard"),
        placement(engine.shard_cpus.iter().copied()),
    )
}

pub fn data_line(report: &Report) -> String {
    let partitions = counted(report.partitions().into(), "partition");
    format!("{partitions}, {} values", size(report.record_size()))
}

fn write_setup(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    let budget = size(report.measurements[0].engine.memory_budget as u64);
    writeln!(f, "Engine    {}, {budget} memory budget", engine_line(report))?;
    for fallback in &report.fallbacks {
        writeln!(f, "Fallback  {fallback}")?;
    }
    let groups = report.clients.chunk_by(|a, b| a.runtime == b.runtime).map(|clients| {
        let runtimes = counted(clients.len() as u64, &format!("{} runtime", clients[0].runtime));
        format!("{runtimes} {}", placement(clients.iter().map(|client| client.cpu)))
    });
    writeln!(f, "Clients   {}", groups.collect::<Vec<_>>().join("; "))?;

    let host = &report.host;
    let fate = if report.dir_is_scratch { ", scratch" } else { "" };
    let dir = report.dir.display();
    writeln!(f, "Data      {}, in {dir} ({}{fate})", data_line(report), host.file_system)?;
    let model = host.cpu_model.as_deref().unwrap_or(host.architecture);
    let cpus = counted(host.cpus as u64, "CPU");
    writeln!(f, "Host      Linux {}, {cpus} ({model})", host.kernel)
}

fn placement(cpus: impl Iterator<Item = Option<usize>>) -> String {
    let pinned: Vec<_> = cpus.flatten().map(|cpu| cpu.to_string()).collect();
    match pinned.len() {
        0 => "(not pinned)".into(),
        1 => format!("on CPU {}", pinned[0]),
        _ => format!("on CPUs {}", pinned.join(",")),
    }
}

fn name_width(report: &Report) -> usize {
    let names = report.measurements.iter().map(|measurement| measurement.name.len());
    names.max().unwrap_or_default().max("Fallback".len())
}

fn write_table(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    let width = name_width(report);
    let mut write_row = |name: &str, [records, rate, megabytes, percentiles @ ..]: [String; 7]| {
        write!(f, "{name:width$} {records:>12} {rate:>11} {megabytes:>8}")?;
        percentiles.iter().try_for_each(|cell| write!(f, " {cell:>8}"))?;
        writeln!(f)
    };
    write_row("", ["records", "records/s", "MB/s", "p50", "p99", "p99.9", "max"].map(Into::into))?;
    for measurement in &report.measurements {
        let latencies = &measurement.tally.latencies;
        let at = |percentile| match latencies.len() {
            0 => "-".into(),
            _ => latency(latencies.value_at_percentile(percentile)),
        };
        let row = [
            count(measurement.tally.records),
            count(measurement.records_per_second().round() as u64),
            format!("{:.1}", report.bytes_per_second(measurement) / 1e6),
            at(50.0),
            at(99.0),
            at(99.9),
            at(100.0),
        ];
        write_row(&measurement.name, row)?;
    }
    Ok(())
}

fn details(measurement: &Measurement, own_phase: bool) -> Vec<String> {
    let mut lines = vec![measurement.description.clone()];
    if let Some(pacing) = &measurement.pacing {
        let late = |percentile| latency(pacing.lateness.value_at_percentile(percentile));
        lines.push(format!(
            "{} a second, timed from when due; generator late by p50 {}, p99 {}, max {}",
            pacing.rate,
            late(50.0),
            late(99.0),
            late(100.0),
        ));
    }
    if !own_phase {
        return lines;
    }
    let mut totals = format!(
        "{:.2} s, CPU {:.2} s ({:.2} s in clients)",
        measurement.duration.as_secs_f64(),
        measurement.cpu_time.as_secs_f64(),
        measurement.client_cpu_time.as_secs_f64(),
    );
    let engine = &measurement.engine;
    if let Some(cache) = &measurement.cache {
        let (least, most) = (percent(cache.least_resident), percent(cache.most_resident));
        totals += &match cache.wanted {
            Cache::Warm => format!("; at least {least} cached"),
            Cache::Cold => {
                format!("; at most {most} cached, {}", counted(cache.evictions, "eviction"))
            }
            Cache::Unchanged => format!("; {least} to {most} cached"),
        };
    } else if engine.syncs > 0 {
        let syncs = counted(engine.syncs, "sync");
        totals += &format!("; {syncs}, {:.1} records a sync", engine.records_per_sync());
    }
    lines.push(totals);
    lines
}

fn write_verdict(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    if let Some(bytes) = report.peak_resident_bytes {
        writeln!(f, "Memory    {} resident at the peak", size(bytes))?;
    }
    for warning in warnings::list(report) {
        writeln!(f, "Warning   {warning}")?;
    }
    match (report.errors.len(), report.command) {
        (0, "write") => writeln!(f, "Result    no errors"),
        (0, _) => writeln!(f, "Result    no errors; every record read was the one written"),
        (errors, _) => writeln!(f, "Result    FAILED with {}", counted(errors as u64, "error")),
    }
}
