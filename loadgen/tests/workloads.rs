//! Each kind of workload stores what it says, and every record of it passes the checks.

mod common;

use std::collections::HashSet;

use common::{BACKENDS, Sandbox, measurement, number};

fn counts(sandbox: &Sandbox) -> Vec<usize> {
    sandbox.records("d").iter().map(Vec::len).collect()
}

#[track_caller]
fn assert_reads_pass(sandbox: &Sandbox) {
    for read in [
        "--pattern sequential --blocking --readers 2",
        "--records 300 --distribution recent",
        "--records 300 --distribution zipf --pattern time",
        "--records 30 --rate 3000 --arrival poisson --blocking",
    ] {
        assert!(
            number(&sandbox.report(&format!("read --dir d {read}"))["records"]) > 0.0,
            "{read}"
        );
    }
}

#[test]
fn every_way_of_writing_reaches_every_kind_of_reader_whole() {
    let ways = [
        "--record-size 10..4KiB --compressible 50 --batch-records 7",
        "--distribution zipf --clients 2",
        "--distribution recent --rate 20000 --arrival burst",
        "--atomic 3 --rate 20000 --arrival poisson",
        "--atomic 2 --blocking --keys 5",
        "--blocking",
        "--blocking --producers 7 --batch-records 4 --ack written",
        "--partitions 1 --producers 6 --clients 3 --timestamp-step 1ms",
    ];
    for (way, backend) in ways.into_iter().zip(BACKENDS.into_iter().cycle()) {
        let sandbox = Sandbox::new();
        for total in [600, 1200] {
            let report = sandbox.report(&format!(
                "mixed --dir d --backend {backend} --records 600 --consumers 3 --followers 2 \
                 --seek-rate 1000 --no-baseline {way}"
            ));
            let rows =
                ["write", "delivery", "group", "follower"].map(|it| measurement(&report, it));
            assert_eq!(
                rows.map(|row| number(&row["records"])),
                [600.0, 600.0, 600.0, 1200.0],
                "{way}"
            );
            assert_eq!(rows[1]["bytes"], rows[0]["bytes"], "{way}");
            assert_eq!(counts(&sandbox).iter().sum::<usize>(), total, "{way}");
        }
        assert_reads_pass(&sandbox);
    }
}

#[test]
fn sizes_span_their_range_and_the_report_has_their_exact_sum() {
    let sandbox = Sandbox::new();
    let report = sandbox.report("write --dir d --record-size 100..110 --records 2000");
    let sizes = Vec::from_iter(sandbox.records("d").into_iter().flatten().map(|it| it.value.len()));
    assert_eq!(report["bytes"], sizes.iter().sum::<usize>());
    assert_eq!(HashSet::<usize>::from_iter(sizes), HashSet::from_iter(100..=110));
}

#[test]
fn hot_partitions_get_more_and_atomic_groups_are_whole() {
    let sandbox = Sandbox::new();
    sandbox.run("write --dir d --distribution zipf --record-size 8 --records 4000");
    let hot = counts(&sandbox);
    assert!(hot.is_sorted_by(|a, b| a > b) && hot[0] > 3 * hot[3], "{hot:?}");

    let sandbox = Sandbox::new();
    let report = sandbox.report("write --dir d --partitions 3 --atomic 3 --records 100");
    assert_eq!((counts(&sandbox), &report["latency_us"]["count"]), (vec![34; 3], &34.into()));
}

#[test]
fn a_log_can_mix_producers_that_race_with_those_that_do_not() {
    let sandbox = Sandbox::new();
    for way in ["", "--atomic 2", "", "--blocking --producers 8"] {
        sandbox.run(&format!("write --dir d --records 80 {way}"));
        assert_reads_pass(&sandbox);
    }
}

#[test]
fn a_paced_run_of_few_calls_reports_no_more_than_the_rate_that_it_held() {
    for limit in ["--duration 300ms", "--duration 250ms --warmup 50ms", "--records 1500"] {
        let report = Sandbox::new()
            .report(&format!("mixed --rate 5000 --batch-records 500 --seek-rate 10 {limit}"));
        for (row, rate) in [("write", 5000.0), ("delivery", 5000.0), ("seek-offset", 10.0)] {
            assert!(
                number(&measurement(&report, row)["records_per_sec"]) < rate * 1.0001,
                "{row} {limit}"
            );
        }
    }
}

#[test]
fn readers_work_on_what_retention_and_compaction_leave() {
    let policies = [
        ("segments_deleted", "--config retention.bytes=64KiB"),
        ("segments_deleted", "--config retention.ms=20ms --pattern time --distribution zipf"),
        ("compactions", "--config cleanup.policy=compact --keys 20"),
        ("compactions", "--config cleanup.policy=compact --keys 20 --pattern time --atomic 2"),
    ];
    for (counter, policy) in policies {
        let run_at = |rate: u32| {
            let sandbox = Sandbox::new();
            let report = sandbox.report(&format!(
                "mixed --dir d --partitions 2 --rate {rate} --records 2000 --seek-rate {} --consumers 2 \
                 --followers 1 --config segment.bytes=32KiB --set log.retention.check.interval.ms=10 \
                 --set log.cleaner.backoff.ms=10 --no-baseline {policy}",
                rate / 2
            ));
            (number(&report["engine"][counter]) > 0.0).then_some((sandbox, report))
        };
        // On a slow machine a pass of maintenance may outlast a run, so each try lasts longer.
        let (sandbox, report) = [4000, 1000, 250, 60].into_iter().find_map(run_at).expect(policy);
        let activity = if counter == "compactions" { "compaction" } else { "retention" };
        assert!(
            ["roll", activity].iter().all(|it| report["activity"].get(it).is_some()),
            "{report}"
        );
        for row in ["delivery", "group", "follower"].map(|name| measurement(&report, name)) {
            assert_eq!(
                number(&row["records"]) + number(&row["skipped_records"]),
                2000.0,
                "{policy}"
            );
        }
        // Retention by age may have left nothing to read.
        if !policy.contains("retention.ms") {
            assert_reads_pass(&sandbox);
        }
    }
}

#[test]
fn a_directory_that_release_1_wrote_is_read_and_added_to() {
    let sandbox = Sandbox::new();
    let fixture = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/release-1");
    for (path, bytes) in common::snapshot(&fixture) {
        let copy = sandbox.path("d").join(path.strip_prefix(&fixture).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::write(copy, bytes).unwrap();
    }
    assert_reads_pass(&sandbox);
    sandbox.run("write --dir d --partitions 1 --record-size 50 --compressible 20 --records 5");
    assert_eq!(sandbox.report("read --dir d --pattern sequential")["records"], 15);
}
