//! Kafka's tools for topics, settings and offsets.

use std::fs;

use serde_json::json;
use uringlog::{TopicConfig, Wait};

use crate::endpoint::Endpoint;
use crate::java::kafka_tool;
use crate::kcat::kcat;
use crate::process::{Process, run};
use crate::support::entry::{EPOCH, append_batches, numbered};
use crate::support::site::scratch_dir;

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} in: {text}");
}

#[test]
#[ignore = "needs Java and Maven"]
fn the_tools_create_change_and_delete_a_topic() {
    let mut endpoint = Endpoint::started(&[]);
    let create =
        "--create --topic t --partitions 2 --config retention.ms=86400000 --config segment.ms=7000";
    endpoint.ask("TopicCommand", create);
    let mut again = Process::start(&mut kafka_tool("TopicCommand", &endpoint.address, create));
    assert!(!again.wait().success());
    assert_has(&again.err(), &["TopicExistsException"]);

    endpoint.ask("TopicCommand", "--alter --topic t --partitions 3");
    let change = "--alter --topic t --add-config cleanup.policy=compact --delete-config segment.ms";
    endpoint.ask("ConfigCommand", change);
    endpoint.stop();
    endpoint.start();

    assert_eq!(endpoint.ask("TopicCommand", "--list"), "t\n");
    let described = endpoint.ask("TopicCommand", "--describe --topic t");
    assert_has(&described, &["PartitionCount: 3", "ReplicationFactor: 1", "Partition: 2"]);
    let settings = endpoint.ask("ConfigCommand", "--describe --topic t");
    let mut changed =
        Vec::from_iter(settings.lines().skip(1).filter_map(|it| it.split_whitespace().next()));
    changed.sort_unstable();
    assert_eq!(changed, ["cleanup.policy=compact", "retention.ms=86400000"], "{settings}");

    endpoint.ask("TopicCommand", "--delete --topic t");
    endpoint.stop();
    let engine = endpoint.embed();
    assert!(engine.topics().is_empty());
    engine.close().wait().unwrap();
}

#[test]
#[ignore = "needs Java, Maven and kcat"]
fn the_tools_find_offsets_by_time_and_delete_records() {
    let mut endpoint = Endpoint::new(&[]);
    let engine = endpoint.embed();
    let mut config = TopicConfig::default().partitions(2);
    // The records are stamped years ago.
    config = config.set("retention.ms", "-1").unwrap();
    let topic = engine.create_topic("t", config).wait().unwrap();
    append_batches(&topic.partition(0).unwrap(), numbered(0..100).chunks(10));
    append_batches(&topic.partition(1).unwrap(), numbered(30..80).chunks(10));
    engine.close().wait().unwrap();
    endpoint.start();

    let offsets = |time: &str| endpoint.ask("GetOffsetShell", &format!("--topic t --time {time}"));
    assert_eq!(offsets(&(EPOCH + 42).to_string()), "t:0:42\nt:1:12\n");
    assert_eq!(offsets("latest"), "t:0:100\nt:1:50\n");

    let scratch = scratch_dir();
    let plan = scratch.path().join("plan.json");
    let partitions = json!([{"topic": "t", "partition": 0, "offset": 25}]);
    fs::write(&plan, json!({"version": 1, "partitions": partitions}).to_string()).unwrap();
    let mut delete = kafka_tool("DeleteRecordsCommand", &endpoint.address, "--offset-json-file");
    assert_has(&run(delete.arg(plan), "").0, &["low_watermark: 25"]);
    assert_eq!(offsets("earliest"), "t:0:25\nt:1:0\n");

    let read_from = |start: &str| {
        run(&mut kcat(&endpoint.address, &format!(r"-C -t t -p 0 -o {start} -e -f %o\n")), "").0
    };
    let from = |first| String::from_iter((first..100).map(|offset| format!("{offset}\n")));
    assert_eq!(read_from("beginning"), from(25));
    assert_eq!(read_from(&format!("s@{}", EPOCH + 77)), from(77));
}
