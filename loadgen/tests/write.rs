//! `write` stores what it is told to and reports what it stored.

mod common;

use std::io::Write;

use common::{BACKENDS, Sandbox, number};
use flate2::Compression;
use flate2::write::DeflateEncoder;

#[test]
fn every_way_of_writing_stores_exactly_the_records_asked_for() {
    let ways = [
        "",
        "--io buffered --ack written",
        "--producers 1 --merge 0",
        "--producers 2 --batch-records 7",
        "--producers 16 --in-flight 1 --clients 2",
        "--producers 7 --batch-records 3 --in-flight 4 --shards 2 --no-pin",
        "--rate 50000 --config segment.bytes=16384",
    ];
    for backend in BACKENDS {
        for way in ways {
            let sandbox = Sandbox::new();
            let report = sandbox.report(&format!(
                "write --dir d --backend {backend} --partitions 3 --record-size 100 --records 1000 {way}"
            ));
            assert_eq!(report["records"], 1000, "{way}");
            assert_eq!(report["engine"]["records"], 1000, "{way}");
            let stored = sandbox.records("d");
            assert!(stored.iter().all(|partition| !partition.is_empty()), "{way}");
            let sizes: Vec<_> = stored.iter().flatten().map(|record| record.value.len()).collect();
            assert_eq!(sizes, [100; 1000], "{way}");
        }
    }
}

#[test]
fn producers_that_share_a_partition_keep_its_order_under_back_pressure() {
    for backend in BACKENDS {
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "write --dir d --backend {backend} --shards 1 --memory-budget 1MiB --partitions 2 \
             --producers 9 --record-size 4KiB --size 12MiB"
        ));
        assert_eq!(sandbox.report("read --dir d --pattern sequential")["records"], 3072);
    }
}

#[test]
fn the_clock_stops_after_a_final_sync() {
    let options = "--partitions 1 --records 10 --ack written --config flush.ms=3600000";
    let report = Sandbox::new().report(&format!("write {options}"));
    assert!(number(&report["engine"]["syncs"]) >= 1.0);
}

#[test]
fn a_fixed_rate_makes_the_calls_that_fall_due_and_leaves_out_the_warm_up() {
    let report = Sandbox::new().report("write --rate 1000 --warmup 50ms --records 100");
    assert_eq!(report["records"], 100);
    assert_eq!(report["engine"]["records"], 150);
    assert_eq!(report["generator_lateness_us"]["count"], 100);
}

#[test]
fn at_a_fixed_rate_latency_includes_the_wait_behind_earlier_calls() {
    // All calls are due at once, so on any machine the last has waited for most of the run.
    let options = "--partitions 1 --in-flight 1 --records 200 --rate 1e9";
    let report = Sandbox::new().report(&format!("write {options}"));
    let latency = &report["latency_us"];
    let in_engine = number(&report["engine"]["append_latency_us"]["p50"]);
    assert!(number(&latency["p50"]) > 10.0 * in_engine, "{report}");
    assert!(report["warnings"].to_string().contains("backlog"));
}

#[test]
fn values_depend_on_the_seed_alone_and_do_not_compress() {
    let values = |options: &str| -> Vec<u8> {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("write --dir d --record-size 100 --records 2000 {options}"));
        sandbox.records("d").into_iter().flatten().flat_map(|record| record.value).collect()
    };
    let compressed_share = |bytes: &[u8]| {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap().len() as f64 / bytes.len() as f64
    };
    let stream = values("--seed 5");
    assert!(stream == values("--seed 5 --batch-records 10 --producers 1"));
    assert!(stream != values("--seed 6"));
    assert!(compressed_share(&stream) >= 1.0);
    assert!((0.25..0.35).contains(&compressed_share(&values("--compressible 75"))));

    // Deflate sees only 32 KiB back; no window of any size can find a match if no 8 bytes recur.
    let distinct: std::collections::HashSet<_> = stream.windows(8).collect();
    assert_eq!(distinct.len(), stream.len() - 7);
}

#[test]
fn a_second_write_adds_to_the_first() {
    let sandbox = Sandbox::new();
    sandbox.run("write --dir d --records 100 --timestamp-step 2ms");
    sandbox.run("write --dir d --records 60 --timestamp-step 2ms");
    let timestamps: Vec<_> =
        sandbox.records("d")[0].iter().map(|record| record.timestamp).collect();
    assert!(timestamps.windows(2).all(|pair| pair[1] - pair[0] == 2));
    assert_eq!(sandbox.report("read --dir d --pattern sequential")["records"], 160);
}

#[test]
fn a_profile_sets_the_engine_and_options_override_it() {
    let sandbox = Sandbox::new();
    let write_with = |profile: &str| std::fs::write(sandbox.path("profile"), profile).unwrap();
    let call = "write --records 10 --profile profile";
    write_with("backend=syscall\nshards=3");
    let report = sandbox.report(&format!("{call} --shards 2"));
    assert!(report["backend"] == "syscall" && report["settings"]["shards"] == 2);

    write_with(include_str!("../../tuning/throughput.properties"));
    assert_eq!(sandbox.report(call)["settings"]["memory_budget"], 256 << 20);
    write_with(include_str!("../../tuning/latency.properties"));
    assert_eq!(sandbox.report(call)["records"], 10);
    write_with("# Saved with CR line ends\rmemory.budget=32MiB\r");
    assert_eq!(sandbox.report(call)["settings"]["memory_budget"], 32 << 20);
    write_with("shards=two");
    sandbox.fails(call, 2, "in --profile profile: invalid value \"two\" for shards");
}
