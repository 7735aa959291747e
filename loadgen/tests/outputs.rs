//! The output files are well formed and agree with each other.

mod common;

use std::process::Command;

use common::{Sandbox, measurement, number};
use serde_json::Value;

const JAVA_LIBRARY: &str = "org.hdrhistogram:HdrHistogram:2.2.2";

/// A run with three measurements, several intervals, two threads and every output.
fn mixed_run() -> (Sandbox, Value) {
    let sandbox = Sandbox::new();
    let report = sandbox.report(
        "mixed --records 1000 --record-size 64 --rate 5000 --readers 2 --clients 2 \
         --hgrm run.hgrm --hlog run.hlog --hlog-interval 50ms --plot run.svg",
    );
    (sandbox, report)
}

/// A row of a percentile table.
struct Row {
    milliseconds: f64,
    quantile: f64,
    total: u64,
}

/// Checks a percentile table, ours or Java's, against a measurement in the JSON.
#[track_caller]
fn assert_table_matches(table: &str, measurement: &Value) {
    let parse = |line: &str| {
        let mut fields = line.split_whitespace();
        Some(Row {
            milliseconds: fields.next()?.parse().ok()?,
            quantile: fields.next()?.parse().ok()?,
            total: fields.next()?.parse().ok()?,
        })
    };
    let rows: Vec<Row> = table.lines().filter_map(parse).collect();
    let (median, last) =
        (rows.iter().find(|row| row.quantile == 0.5).unwrap(), &rows[rows.len() - 1]);
    let latency = &measurement["latency_us"];
    assert_eq!(latency["count"], last.total);
    assert_eq!(last.quantile, 1.0);
    assert!(rows.is_sorted_by_key(|row| (row.milliseconds, row.quantile, row.total)));
    // Java rounds to a microsecond.
    assert!((median.milliseconds * 1e3 - number(&latency["p50"])).abs() <= 0.51, "{table}");
    assert!((last.milliseconds * 1e3 - number(&latency["max"])).abs() <= 0.51, "{table}");
}

#[test]
fn the_json_has_the_promised_fields_and_they_agree() {
    let report =
        Sandbox::new().report("write --records 300 --record-size 2KB --batch-records 3 --shards 1");
    let rate = number(&report["records_per_sec"]);
    assert!((rate * number(&report["seconds"]) - 300.0).abs() < 1e-6);
    assert!((number(&report["bytes_per_sec"]) / rate - 2000.0).abs() < 1e-6);
    let percentiles = ["p50", "p99", "p999", "max"].map(|name| number(&report["latency_us"][name]));
    assert!(percentiles[0] > 0.0 && percentiles.is_sorted());
    assert_eq!(report["latency_us"]["count"], 100);
    assert_eq!(report["settings"]["batch_records"], 3);
    assert_eq!(report["shard_cpus"].as_array().unwrap().len(), 1);
    assert!(report["backend"] == "uring" || report["backend"] == "syscall");
    assert!(number(&report["engine"]["bytes"]) > number(&report["bytes"]));
    for positive in
        [&report["cpu_seconds"], &report["peak_resident_bytes"], &report["host"]["cpus"]]
    {
        assert!(number(positive) > 0.0);
    }
}

#[test]
fn each_measurement_has_a_table_interval_lines_and_a_curve() {
    let (sandbox, report) = mixed_run();
    assert_table_matches(&sandbox.text("run.hgrm"), &report);
    assert_table_matches(&sandbox.text("run.delivery.hgrm"), measurement(&report, "delivery"));

    let log = sandbox.text("run.hlog");
    let intervals = |start: fn(&str) -> bool| {
        log.lines().filter(|line| start(line) && line.contains(",HISTF")).count()
    };
    assert!(intervals(|line| !line.starts_with("Tag=")) >= 1, "{log}");
    assert!(intervals(|line| line.starts_with("Tag=delivery,")) >= 1, "{log}");

    let svg = sandbox.text("run.svg");
    let plot = roxmltree::Document::parse(&svg).unwrap();
    let curves: Vec<_> = plot.descendants().filter_map(|node| node.attribute("points")).collect();
    let measurements = report["measurements"].as_array().unwrap();
    assert_eq!(curves.len(), measurements.iter().filter(|each| each["records"] != 0).count());
    for curve in curves {
        let point = |text: &str| -> (f64, f64) {
            let (x, y) = text.split_once(',').unwrap();
            (x.parse().unwrap(), y.parse().unwrap())
        };
        let points: Vec<_> = curve.split_whitespace().map(point).collect();
        assert!(points.is_sorted_by(|a, b| a.0 <= b.0 && a.1 >= b.1), "a curve only rises");
    }
}

#[test]
#[ignore = "needs Java and Maven: runs HdrHistogram's own HistogramLogProcessor"]
fn hdrhistograms_log_processor_reads_the_interval_log() {
    let (sandbox, report) = mixed_run();
    let run = |program: &str, arguments: &str| {
        let mut command = Command::new(program);
        let output =
            command.args(arguments.split_whitespace()).current_dir(sandbox.path("")).output();
        let output = output.expect(program);
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(output.status.success(), "{stdout}{}", String::from_utf8_lossy(&output.stderr));
        stdout
    };
    run(
        "mvn",
        &format!(
            "-B -q dependency:copy -Dartifact={JAVA_LIBRARY} -DoutputDirectory=. -Dmdep.stripVersion"
        ),
    );

    let processor = "-cp HdrHistogram.jar org.HdrHistogram.HistogramLogProcessor -i run.hlog";
    assert_table_matches(&run("java", processor), &report);
    let delivery = run("java", &format!("{processor} -tag delivery"));
    assert_table_matches(&delivery, measurement(&report, "delivery"));
}
