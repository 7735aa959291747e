//! The bare disk, through the job files in `tuning/fio`.

use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::in_repository;
use crate::job::{Job, Work};
use crate::measure::Sample;

const PAGE_LEN: u64 = 4096;

pub fn command(job: &Job) -> Result<Command> {
    let runtime = |seconds: f64| ("RUNTIME", format!("{}ms", (seconds * 1e3).ceil()));
    let (file, variables) = match job.work {
        Work::Write { shape, .. } | Work::Load { shape } => {
            let mebibytes = (shape.records * job.value_len as u64).div_ceil(1 << 20);
            ("bulk-write", vec![("SIZE", format!("{mebibytes}m"))])
        }
        Work::Durable { seconds, .. } => (
            "synced-writes",
            vec![
                ("FILES", job.partitions.to_string()),
                ("SIZE", "32m".into()),
                ("OVERWRITE", "0".into()),
                runtime(seconds),
            ],
        ),
        Work::ColdSeek { depth, read_bytes, seconds, .. } => (
            "random-read",
            vec![
                ("BLOCKS", blocks_averaging(read_bytes)),
                ("DEPTH", depth.to_string()),
                runtime(seconds),
            ],
        ),
        work => bail!("fio cannot do {work:?}"),
    };
    let mut command = Command::new("fio");
    // fio gives colons in a directory's name a meaning, so it is not told the name.
    command.current_dir(&job.dir).env("DIR", ".").envs(variables).envs(job.settings.clone());
    command.arg("--output-format=json").arg(in_repository(&format!("tuning/fio/{file}.fio")));
    Ok(command)
}

/// A mix of the whole numbers of pages on either side of `mean_len`, as `bssplit` takes it.
fn blocks_averaging(mean_len: u64) -> String {
    let mean_len = mean_len.max(PAGE_LEN);
    let (smaller, larger_percent) =
        (mean_len - mean_len % PAGE_LEN, mean_len % PAGE_LEN * 100 / PAGE_LEN);
    match larger_percent {
        0 => format!("{smaller}/100"),
        _ => format!("{smaller}/{}:{}/{larger_percent}", 100 - larger_percent, smaller + PAGE_LEN),
    }
}

pub fn parse(stdout: &str) -> Result<Sample> {
    // Notes may come first.
    let json = &stdout[stdout.find('{').unwrap_or(0)..];
    let report = serde_json::from_str(json).ok();
    report.as_ref().and_then(sample).with_context(|| format!("fio printed no result:\n{stdout}"))
}

fn sample(report: &Value) -> Option<Sample> {
    let job = &report["jobs"][0];
    let io = if job["read"]["total_ios"].as_u64()? > 0 { &job["read"] } else { &job["write"] };
    let percentile = |name: &str| io["clat_ns"]["percentile"][name].as_u64();
    // It is a share of all the threads' run times together, and leaves out kernel workers.
    let cpu_percent = job["usr_cpu"].as_f64()? + job["sys_cpu"].as_f64()?;
    Some(Sample {
        operations: io["total_ios"].as_u64()?,
        bytes: io["io_bytes"].as_u64()?,
        seconds: io["runtime"].as_f64()? / 1e3,
        cpu_seconds: cpu_percent / 100.0 * job["job_runtime"].as_f64()? / 1e3,
        p50_ns: percentile("50.000000"),
        p99_ns: percentile("99.000000"),
        p999_ns: percentile("99.900000"),
        ..Sample::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_have_the_mean_size_asked_for() {
        assert_eq!(blocks_averaging(7168), "4096/25:8192/75");
        assert_eq!(blocks_averaging(8192), "8192/100");
    }
}
