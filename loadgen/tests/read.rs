//! `read`, `mixed` and the run with no command, end to end.

mod common;

use common::{BACKENDS, Sandbox, measurement, number};
use serde_json::Value;

fn is_in_memory(report: &Value) -> bool {
    report["host"]["file_system"] == "tmpfs"
}

#[test]
fn every_pattern_reads_back_what_was_written() {
    for backend in BACKENDS {
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "write --dir d --backend {backend} --partitions 3 --producers 5 --record-size 200 \
             --records 3000 --config segment.bytes=65536"
        ));
        for how in ["", "--mapped --readers 2 --in-flight 3 --clients 2", "--cache unchanged"] {
            for pattern in ["random", "time", "sequential"] {
                let report = sandbox.report(&format!(
                    "read --dir d --backend {backend} --pattern {pattern} --records 4000 {how}"
                ));
                assert_eq!(report["records"], 4000, "{pattern} {how}");
            }
        }
        let replay = format!("read --dir d --backend {backend} --pattern sequential --readers 2");
        assert_eq!(sandbox.report(&replay)["records"], 3000);
        assert_eq!(sandbox.report(&format!("{replay} --warmup 20ms"))["records"], 3000);
    }
}

#[test]
fn time_seeks_are_checked_where_keys_cannot_give_the_previous_timestamp() {
    for stamps in ["--timestamp-step 2m", "--config message.timestamp.type=LogAppendTime"] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("write --dir d --records 200 --rate 10000 {stamps}"));
        assert_eq!(sandbox.report("read --dir d --pattern time --records 200")["records"], 200);
    }
}

#[test]
fn empty_partitions_are_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.run("write --dir d --partitions 5 --records 2");
    for pattern in ["random", "time", "sequential"] {
        let report =
            sandbox.report(&format!("read --dir d --pattern {pattern} --records 9 --readers 3"));
        assert_eq!(report["records"], 9);
    }
}

#[test]
fn paced_seeks_report_the_generators_lateness() {
    let sandbox = Sandbox::new();
    sandbox.run("write --dir d --records 100");
    let report = sandbox.report("read --dir d --rate 2000 --records 100 --in-flight 4");
    assert_eq!(report["generator_lateness_us"]["count"], 100);
}

#[test]
fn warm_and_cold_are_confirmed_by_what_is_cached() {
    let sandbox = Sandbox::new();
    // The engine may read a whole segment to index it, so each is a small part of the log.
    let written =
        sandbox.report("write --dir d --size 96MiB --partitions 2 --config segment.bytes=2MiB");
    for backend in BACKENDS {
        for how in ["--records 600", "--records 600 --mapped"] {
            let read = format!("read --dir d --backend {backend} {how}");
            let warm = &sandbox.report(&format!("{read} --cache warm"))["cache"];
            assert_eq!(warm["confirmed"], number(&warm["least_resident"]) >= 0.99);
            assert!(number(&warm["most_resident"]) > 0.5, "{warm}");

            let cold = &sandbox.report(&format!("{read} --cache cold"))["cache"];
            assert_eq!(cold["confirmed"], !is_in_memory(&written), "{how}: {cold}");
            if !is_in_memory(&written) {
                let most = number(&cold["most_resident"]);
                assert!(0.0 < most && most < 0.1 && number(&cold["evictions"]) > 1.0, "{cold}");
            }
        }
    }
}

#[test]
fn a_log_too_small_to_keep_cold_is_not_called_cold() {
    let sandbox = Sandbox::new();
    sandbox.run("write --dir d --partitions 1 --records 3");
    let report = sandbox.report("read --dir d --cache cold --records 20");
    assert_eq!(report["cache"]["confirmed"], false);
    assert!(report["warnings"].to_string().contains("not cold"));
}

#[test]
fn a_directory_on_tmpfs_is_pointed_out() {
    let Ok(memory) = tempfile::tempdir_in("/dev/shm") else {
        return eprintln!("skipped: there is no /dev/shm");
    };
    let sandbox = Sandbox::new();
    let dir = memory.path().display();
    assert!(sandbox.run(&format!("write --dir {dir} --records 5000")).contains("is on tmpfs"));
    let cold = sandbox.report(&format!("read --dir {dir} --cache cold --records 10"));
    assert_eq!(cold["cache"]["confirmed"], false);
}

#[test]
fn mixed_delivers_every_record_to_every_reader() {
    for backend in BACKENDS {
        for how in [
            "--rate 20000 --pattern time --seek-rate 5000",
            "--producers 8 --in-flight 2 --clients 2",
        ] {
            let sandbox = Sandbox::new();
            let report = sandbox.report(&format!(
                "mixed --dir d --backend {backend} --records 2000 --readers 2 --seekers 2 \
                 --config segment.bytes=131072 {how}"
            ));
            assert_eq!(report["records"], 2000);
            assert_eq!(measurement(&report, "delivery")["latency_us"]["count"], 4000);
            assert_eq!(sandbox.report("read --dir d --pattern sequential")["records"], 2000);
        }
    }
}

#[test]
fn mixed_seeks_while_it_writes() {
    // One call at a time, so the seeker has a turn between acknowledgements on any machine.
    let report =
        Sandbox::new().report("mixed --partitions 1 --in-flight 1 --records 500 --rate 2000");
    assert!(number(&measurement(&report, "seek-offset")["records"]) > 0.0);
}

#[test]
fn with_no_command_it_writes_seeks_replays_and_cleans_up() {
    for backend in BACKENDS {
        let sandbox = Sandbox::new();
        let summary = sandbox
            .run(&format!("--backend {backend} --size 2MiB --duration 50ms --json out.json"));
        let report: Value = serde_json::from_str(&sandbox.text("out.json")).unwrap();
        for read in ["seek-offset", "seek-time", "replay"] {
            for name in [format!("{read}-warm"), format!("{read}-cold")] {
                assert_eq!(measurement(&report, &name)["cache"]["wanted"], name[name.len() - 4..]);
                assert!(summary.contains(&name), "{summary}");
            }
        }
        assert_eq!(report["records"], 2048);
        assert!(!std::fs::exists(report["settings"]["dir"].as_str().unwrap()).unwrap());

        let runtime = if report["backend"] == "uring" { "tokio-uring" } else { "tokio" };
        assert_eq!(report["clients"][0]["runtime"], runtime);
        assert!(summary.contains(&format!("{runtime} runtime")), "{summary}");
        assert!(backend == "auto" || report["backend"] == backend);
    }
}
