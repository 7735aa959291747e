//! Topics and their settings.

use std::fs;

use serde_json::{Value, json};
use uringlog::{Engine, EngineConfig, TopicConfig, Wait};

use crate::command::Cli;
use crate::numbers;
use crate::support::disk::file_names;

fn described(cli: &Cli) -> Value {
    cli.run("topic describe t --json").json().remove(0)
}

fn with_file(contents: impl AsRef<[u8]>) -> Cli {
    let cli = Cli::new();
    fs::write(cli.scratch.path().join("f"), contents).unwrap();
    cli
}

#[test]
fn every_form_of_a_properties_file_gives_what_the_flags_do() {
    let clean = Cli::new();
    clean.run("topic create t --partitions 2 --config retention.ms=7200000 --config segment.bytes=1048576 --config cleanup.policy=compact,delete").ok();
    let plain =
        "num.partitions=2\nretention.ms=2h\nsegment.bytes=1 mib\ncleanup.policy=compact,delete";
    let utf16 =
        Vec::from_iter(format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes));
    for file in [
        plain.as_bytes(),
        &utf16,
        "\u{feff}# Comment\r\n! too\r\n\r\n  num.partitions : 2 \r\nlog.retention.hours = 2\r\nlog.segment.bytes 1048576\r\nlog.cleanup.policy=delete, \\\r\n  compact\r\n".as_bytes(),
        b"node.id=1\nlog.dirs=/x\nnum.partitions=2\nlog.retention.minutes=120\nlog.retention.hours=168\nsegment.bytes=1MiB\nlog.segment.bytes=999\ncleanup.policy=compact,delete\nlog.retention.check.interval.ms=1\n",
    ] {
        let cli = with_file(file);
        cli.run("topic create t --config-file f").ok();
        assert_eq!(described(&cli), described(&clean));
    }
    let cli = with_file("log.retention.hours=-1\nflush.ms=5");
    cli.run("topic create t --config-file f --config flush.ms=6").ok();
    let config = &described(&cli)["config"];
    fs::write(cli.scratch.path().join("f"), "num.partitions=3").unwrap();
    assert!(cli.run("topic alter t --config-file f").ok().contains("with 1 partition"));
    assert_eq!((&config["retention.ms"], &config["flush.ms"]), (&json!("-1"), &json!("6")));
}

#[test]
fn a_doubtful_setting_is_named_with_its_line_and_nothing_is_created() {
    for (line, cause) in [
        ("retension.ms=5", "did you mean \"retention.ms\""),
        ("log.retention.hour=5", "did you mean \"log.retention.hours\""),
        ("num.partition=5", "did you mean \"num.partitions\""),
        ("retention.ms=5 # soon", "invalid value \"5 # soon\""),
        ("retention.ms=30M", "invalid value"),
        ("segment.bytes=1.048", "invalid value"),
        ("flush.ms=2", "another value at f, line 2"),
    ] {
        let cli = with_file(format!("# First\nflush.ms=1\n{line}\n"));
        cli.run("topic create t --config-file f").fails(2, &["f, line 3", cause]);
        assert!(!cli.dir.exists());
    }
    let cli = Cli::new();
    cli.run("topic create t --config segmnet.bytes=1")
        .fails(2, &["did you mean \"segment.bytes\""]);
    cli.run("topic create t --config min.insync.replicas=1").fails(2, &["means nothing"]);
    cli.run("topic create t --config retention.ms").fails(2, &["KEY=VALUE"]);
    cli.run("topic create a/b").fails(2, &["invalid topic name"]);
}

#[test]
fn what_the_endpoint_remembers_can_be_copied_and_cleared() {
    let cli = with_file("endpoint.settings=file.delete.delay.ms=5");
    cli.run("topic create t --config-file f").ok();
    assert_eq!(described(&cli)["config"]["endpoint.settings"], "file.delete.delay.ms=5");
    cli.run("topic alter t --delete-config endpoint.settings").ok();
    assert_eq!(described(&cli)["config"].get("endpoint.settings"), None);
}

#[test]
fn a_topic_is_altered_maintained_and_deleted() {
    let cli = Cli::new();
    cli.run("topic create t --config segment.bytes=1000").ok();
    cli.run("topic create t").fails(1, &["already exists"]);
    cli.feed("produce t --key-separator =", "a=1\nb=2\na=3\n").ok();
    cli.run("topic alter t --partitions 2 --config cleanup.policy=compact --delete-config segment.bytes").ok();
    cli.run("topic alter t --partitions 1").fails(2, &["at least the 2"]);
    cli.run("maintain").ok();
    assert_eq!(cli.run("consume t").ok(), numbers(2..4));
    let topic = described(&cli);
    assert_eq!(topic["partitions"][0], json!({"partition": 0, "start_offset": 0, "end_offset": 3}));
    assert_eq!(
        (&topic["partition_count"], &topic["config"]["segment.bytes"]),
        (&json!(2), &json!("1073741824"))
    );
    assert_eq!(cli.run("topic list --json").json(), [json!([topic])]);
    assert!(cli.run("topic describe t").ok().contains("\ncleanup.policy=compact\n"));
    cli.run("topic delete t").ok();
    assert_eq!(cli.run("topic list").ok(), "");
}

#[test]
fn a_mistyped_topic_or_directory_gets_a_hint_and_is_left_alone() {
    let cli = Cli::new();
    cli.feed("produce orders", "v").ok();
    let commands = [
        "consume ordres",
        "topic describe order",
        "topic delete Orders",
        "maintain ordrs",
        "truncate oders --partition 0 --from 0",
    ];
    for command in commands {
        cli.run(command).fails(1, &["did you mean \"orders\""]);
        let elsewhere = Cli::new();
        elsewhere.run(command).fails(1, &["no directory"]);
        fs::create_dir(&elsewhere.dir).unwrap();
        elsewhere.run(command).fails(1, &["no topic"]);
        elsewhere.run("maintain").fails(1, &["no topics"]);
        assert!(file_names(&elsewhere.dir).is_empty());
    }
    assert!(cli.feed("produce ordres", "v").err.contains("did you mean \"orders\""));
    Cli::on(&cli.dir.join("orders-0")).run("verify").fails(2, &["is a partition"]);
}

#[test]
fn a_reserved_name_is_not_created_but_a_topic_that_has_one_can_be_used() {
    let cli = Cli::new();
    let assert_refused = || {
        for name in ["__uringlog_x", "._uringlog.x", "__uringlog_offsets"] {
            cli.run(&format!("topic create {name}")).fails(2, &["reserved"]);
            cli.feed(&format!("produce {name}"), "v").fails(2, &["reserved"]);
        }
    };
    assert_refused();
    assert!(!cli.dir.exists());

    let engine = Engine::open(&cli.dir, EngineConfig::default().pin(false)).unwrap();
    for name in ["__uringlog_old", "__uringlog_producers", "__uringlog"] {
        engine.create_topic(name, TopicConfig::default()).wait().unwrap();
    }
    engine.close().wait().unwrap();
    assert_refused();
    let listed = cli.run("topic list");
    assert!(listed.err.contains("__uringlog_old") && !listed.err.contains("producers"));
    assert_eq!(listed.ok(), "__uringlog\n");
    cli.feed("produce __uringlog_old", "v").ok();
    assert_eq!(cli.run("consume __uringlog_old --group g").ok(), "v\n");
    let all = || cli.run("topic list --all").ok();
    assert_eq!(all(), "__uringlog\n__uringlog_old\n__uringlog_producers\n");
    cli.run("topic delete __uringlog_old").ok();
    assert_eq!(all(), "__uringlog\n__uringlog_producers\n");
}
