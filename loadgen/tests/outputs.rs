//! The output files are well formed and agree with each other.

mod common;

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use common::{Sandbox, measurement, number};
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use rustix::process::{Pid, Signal, kill_process};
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
    let lines = plot.descendants().filter(|node| node.has_attribute("points"));
    let widths = lines.map(|line| line.attribute("stroke-width").unwrap().parse::<f64>().unwrap());
    assert!(widths.is_sorted_by(|under, over| under > over), "no curve can hide another");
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

    // A range has exactly the lines that start within it, whichever tag is asked for.
    let lines = interval_lines(&sandbox.text("run.hlog"));
    for (tag, option) in
        [("", ""), ("delivery", "-tag delivery"), ("seek-offset", "-tag seek-offset")]
    {
        let within =
            lines.iter().filter(|line| line.tag == tag && (0.04..0.16).contains(&line.start));
        let expected: u64 = within.map(|line| line.calls).sum();
        let table = run("java", &format!("{processor} {option} -start 0.04 -end 0.16"));
        let total = table.split("Total count").nth(1).unwrap().split(['=', ']']).nth(1).unwrap();
        assert_eq!(total.trim().parse(), Ok(expected), "{tag}");
    }
}

struct IntervalLine {
    tag: String,
    start: f64,
    seconds: f64,
    calls: u64,
}

fn interval_lines(log: &str) -> Vec<IntervalLine> {
    let decode = |entry| {
        let LogEntry::Interval(interval) = entry else { return None };
        let bytes = BASE64_STANDARD.decode(interval.encoded_histogram()).unwrap();
        Some(IntervalLine {
            tag: interval.tag().map_or("", |tag| tag.as_str()).into(),
            start: interval.start_timestamp().as_secs_f64(),
            seconds: interval.duration().as_secs_f64(),
            calls: Deserializer::new().deserialize::<u64, _>(&mut &bytes[..]).unwrap().len(),
        })
    };
    IntervalLogIterator::new(log.as_bytes()).map(Result::unwrap).filter_map(decode).collect()
}

#[test]
fn the_interval_log_is_in_time_order_and_covers_each_row_with_no_gap() {
    let sandbox = Sandbox::new();
    // Most intervals have no call at all.
    let report = sandbox.report(
        "mixed --rate 10 --seek-rate 10 --duration 500ms --warmup 100ms --hlog run.hlog --hlog-interval 20ms",
    );
    let log = sandbox.text("run.hlog");
    assert!(log.lines().skip_while(|it| it.starts_with('#')).all(|it| !it.starts_with('#')));
    let lines = interval_lines(&log);
    assert!(lines.is_sorted_by_key(|line| line.start), "{log}");
    for (tag, name) in [("", "write"), ("delivery", "delivery"), ("seek-offset", "seek-offset")] {
        let (mut end, mut calls) = (0.0, 0);
        for line in lines.iter().filter(|line| line.tag == tag) {
            assert!((line.start - end).abs() < 0.002, "{log}");
            (end, calls) = (line.start + line.seconds, calls + line.calls);
        }
        assert!(end >= 0.499, "{log}");
        assert_eq!(measurement(&report, name)["latency_us"]["count"], calls);
    }

    sandbox.run("--size 1MiB --duration 30ms --rounds 2 --hlog run.hlog --hlog-interval 10ms");
    assert!(interval_lines(&sandbox.text("run.hlog")).is_sorted_by_key(|line| line.start));
}

/// Starts an hour's run, and returns once it has printed progress lines for three intervals.
fn start_long_run(sandbox: &Sandbox) -> (Child, Lines<BufReader<ChildStderr>>) {
    let options =
        "write --dir d --rate 500 --duration 1h --hlog run.hlog --hlog-interval 50ms --json -";
    let mut child =
        sandbox.command(options).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    for _ in 0..3 {
        let line = lines.next().unwrap().unwrap();
        assert!(line.starts_with("write ") && line.contains("p99"), "{line}");
    }
    (child, lines)
}

#[test]
fn a_killed_run_leaves_the_intervals_that_it_had_shown() {
    let sandbox = Sandbox::new();
    let (mut child, _lines) = start_long_run(&sandbox);
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(interval_lines(&sandbox.text("run.hlog")).len() >= 2);
}

#[test]
fn a_stall_is_listed_with_what_coincided() {
    let sandbox = Sandbox::new();
    let (child, mut lines) = start_long_run(&sandbox);
    let signal = |signal| kill_process(Pid::from_child(&child), signal).unwrap();
    signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(600));
    signal(Signal::CONT);
    // A call that was held up shows in the progress, in milliseconds or seconds.
    let shows_stall = |line: &str| {
        let (max, unit) =
            line.rsplit_once("max").unwrap().1.trim().split_once(' ').unwrap_or(("0", ""));
        unit == "s" || unit == "ms" && max.parse::<f64>().unwrap() > 500.0
    };
    assert!(lines.any(|line| shows_stall(&line.unwrap())));
    signal(Signal::INT);
    let report: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    let stalls = report["stalls"].as_array().unwrap();
    let is_explained = |stall: &Value| stall["coincided"].to_string().contains("process_paused");
    assert!(
        stalls.iter().any(|it| number(&it["latency_us"]) > 5e5 && is_explained(it)),
        "{stalls:?}"
    );
}

#[test]
fn the_stages_leave_out_the_warm_up_and_stand_beside_the_bare_disk() {
    let sandbox = Sandbox::new();
    let summary = sandbox.run("write --rate 400 --warmup 500ms --records 40 --json out.json");
    let report = sandbox.json("out.json");
    for stage in ["queue", "write", "sync", "wake"] {
        let figures = report["stages_us"][stage].as_object().unwrap();
        assert!(figures.keys().eq(report["latency_us"].as_object().unwrap().keys()));
        assert!(number(&figures["count"]) < 240.0 && summary.contains(&format!("\n  {stage} ")));
    }
    assert_eq!(report["engine"]["records"], 240);

    let report = sandbox.report("write --dir d --records 40 --in-flight 1");
    assert_eq!(report["stages_us"]["sync"]["count"], 40);
    let (disk, stored) =
        (&report["disk"], number(&report["engine"]["bytes"]) / number(&report["seconds"]));
    assert!(
        (number(&disk["share_of_bytes_per_sec"]) * number(&disk["bytes_per_sec"]) / stored - 1.0)
            .abs()
            < 1e-6
    );
    assert!(number(&disk["durable_write_us"]["p50"]) > 0.0 && summary.contains("the bare disk"));
    assert!(
        number(&sandbox.report("read --dir d --cache cold --records 9")["disk"]["reads_per_sec"])
            > 0.0
    );
    assert!(sandbox.report("write --records 40 --no-baseline")["disk"].is_null());
}
