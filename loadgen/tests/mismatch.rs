//! A log that does not hold what was written fails the run, even when its checksums are good.

mod common;

use std::fs;

use common::{BACKENDS, Sandbox, StoredRecord};
use serde_json::Value;
use uringlog::{Engine, EngineConfig, Record, TopicConfig, Wait};

/// Enough to land on every one of the few records.
const READS: [&str; 3] =
    ["--pattern random --records 2000", "--pattern time --records 2000", "--pattern sequential"];

fn forge(change: impl FnOnce(&mut Vec<Vec<StoredRecord>>)) -> Sandbox {
    forge_with("", change)
}

/// Writes `original`, then copies it to `forged` through the library with `change` applied.
fn forge_with(options: &str, change: impl FnOnce(&mut Vec<Vec<StoredRecord>>)) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(
        &format!("write --dir original --partitions 2 --records 20 --record-size 50 --timestamp-step 2ms {options}"),
    );
    let mut partitions = sandbox.records("original");
    change(&mut partitions);

    let engine = Engine::open(sandbox.path("forged"), EngineConfig::default()).unwrap();
    let topic =
        engine.create_topic("loadgen", TopicConfig::default().partitions(2)).wait().unwrap();
    for (partition, records) in topic.partitions().iter().zip(&partitions) {
        for StoredRecord { key, value, timestamp } in records {
            partition.append(Record::new(value).key(key).timestamp(*timestamp)).wait().unwrap();
        }
    }
    engine.close().wait().unwrap();
    fs::copy(sandbox.path("original/loadgen.json"), sandbox.path("forged/loadgen.json")).unwrap();
    sandbox
}

#[track_caller]
fn assert_every_read_fails(sandbox: &Sandbox, message: &str) {
    for backend in BACKENDS {
        for read in READS {
            sandbox.fails(&format!("read --dir forged --backend {backend} {read}"), 1, message);
        }
    }
}

#[test]
fn a_faithful_copy_passes() {
    let sandbox = forge(|_| {});
    for read in READS {
        sandbox.run(&format!("read --dir forged {read}"));
    }
}

#[test]
fn one_changed_bit_fails_the_run_and_shows_in_the_report() {
    let sandbox = forge(|partitions| partitions[1][4].value[49] ^= 1);
    assert_every_read_fails(&sandbox, "partition 1 at offset 4: the value");

    sandbox.fails("read --dir forged --pattern sequential --json out.json", 1, "mismatch");
    let report: Value = serde_json::from_str(&sandbox.text("out.json")).unwrap();
    assert_eq!(report["errors"], 1);
}

#[test]
fn a_changed_timestamp_fails_the_run() {
    let sandbox = forge(|partitions| partitions[0][4].timestamp += 1);
    assert_every_read_fails(&sandbox, "partition 0 at offset 4: the key or the timestamp");
}

#[test]
fn records_out_of_order_fail_the_run() {
    assert_every_read_fails(
        &forge(|partitions| partitions[0].swap(4, 5)),
        "mismatch in partition 0",
    );
}

#[test]
fn records_in_the_wrong_partition_fail_the_run() {
    assert_every_read_fails(&forge(|partitions| partitions.swap(0, 1)), "mismatch");
}

#[test]
fn a_lost_last_record_fails_the_run() {
    let sandbox = forge(|partitions| drop(partitions[1].pop()));
    assert_every_read_fails(&sandbox, "holds offsets 0..9, but 0..10 were written");
}

#[test]
fn damage_on_disk_fails_the_run() {
    let sandbox = Sandbox::new();
    sandbox.run("write --dir d --partitions 1 --records 100");
    let path = sandbox.path("d/loadgen-0/00000000000000000000.log");
    let mut bytes = fs::read(&path).unwrap();
    bytes[50_000] ^= 1;
    fs::write(&path, bytes).unwrap();
    sandbox.fails("read --dir d --pattern sequential", 1, "00000000000000000000.log");
}

#[test]
fn where_producers_raced_a_replay_still_finds_records_that_changed_places() {
    let racing = "--distribution recent";
    forge_with(racing, |_| {}).run("read --dir forged --pattern sequential");
    let swapped = forge_with(racing, |partitions| {
        partitions.iter_mut().max_by_key(|records| records.len()).unwrap().swap(1, 2);
    });
    swapped.fails("read --dir forged --pattern sequential", 1, "not at the offset");
}
