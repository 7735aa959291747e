//! What we wrote, in Kafka's hands.

use serde_json::{Value, json};

use crate::command::Cli;
use crate::java::tool;
use crate::kafka::Broker;
use crate::support::disk::{base_offsets, fingerprint, segment_file};

const PARTITIONS: usize = 4;

/// Partition 0 has every codec, 1 is compacted, 2 is cut at both ends, and 3 has lost every record.
fn fill() -> Cli {
    let cli = Cli::new();
    cli.run("topic create t --partitions 4 --config segment.bytes=6000 --config index.interval.bytes=200 --config retention.ms=-1").ok();
    let produce = |partition: usize, codec: &str, numbers: std::ops::Range<u64>| {
        let record = |n: u64| {
            let (key, value) = (
                format!("key-{}", if n % 50 == 7 { n } else { n % 40 }),
                (n % 11 != 3).then(|| format!("value-{n}")),
            );
            let headers =
                json!([{"key": "n", "value": n.to_string()}, {"key": "n", "value": null}]);
            format!(
                "{}\n",
                json!({"key": key, "value": value, "timestamp": 1_700_000_000_000 + n * 7 % 1000, "headers": headers})
            )
        };
        let command =
            format!("produce t --format json --partition {partition} --compression {codec}");
        cli.feed(&command, String::from_iter(numbers.map(record))).ok();
    };
    for partition in [1, 0, 2, 3] {
        for (codec, first) in
            ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip((0..).step_by(200))
        {
            produce(partition, codec, first..first + 200);
        }
        if partition == 1 {
            for command in [
                "topic alter t --config cleanup.policy=compact",
                "maintain",
                "topic alter t --config cleanup.policy=delete",
            ] {
                cli.run(command).ok();
            }
        }
    }
    for cut in ["2 --before 333", "2 --from 777", "3 --before 1000"] {
        cli.run(&format!("truncate t --partition {cut}")).ok();
    }
    cli
}

fn ours(cli: &Cli) -> Vec<Value> {
    cli.run("consume t --format json").json()
}

#[test]
#[ignore = "needs Java and Maven"]
fn kafkas_dump_tool_accepts_our_segments_and_indexes() {
    let cli = fill();
    let mut files = Vec::new();
    for dir in (0..PARTITIONS).map(|number| cli.dir.join(format!("t-{number}"))) {
        let names = base_offsets(&dir)
            .into_iter()
            .flat_map(|base| ["log", "index", "timeindex"].map(|it| segment_file(&dir, base, it)));
        files.extend(names.map(|path| path.display().to_string()));
    }
    let (out, err) = tool(
        &[
            "org.apache.kafka.tools.DumpLogSegments",
            "--deep-iteration",
            "--files",
            &files.join(","),
        ],
        "",
    );
    for complaint in [
        "isvalid: false",
        "invalid bytes",
        "Mismatches",
        "out of order",
        "not found",
        "mismatch",
        "Exception",
    ] {
        assert!(!out.contains(complaint) && !err.contains(complaint), "{complaint}: {err}");
    }
    for sign in
        ["none", "gzip", "snappy", "lz4", "zstd"].map(|codec| format!("compresscodec: {codec}"))
    {
        assert!(out.contains(&sign), "{sign}");
    }
    assert!(
        out.contains("deleteHorizonMs: OptionalLong[")
            && out.contains("\ntimestamp: ")
            && out.contains("\noffset: ")
    );
    // It also shows the records that are before a log's start.
    let stored = files
        .iter()
        .filter(|it| it.ends_with(".log"))
        .map(|it| cli.run(&format!("dump {it}")).ok().matches("\n  offset=").count());
    assert_eq!(out.matches("\n| offset: ").count(), stored.sum::<usize>());
}

/// As the console consumer prints it.
fn console_line(record: &Value) -> String {
    let text = |field: &Value| field.as_str().unwrap_or("null").to_owned();
    let headers = record["headers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{}:{}", text(&it["key"]), text(&it["value"])));
    let (timestamp, partition, offset) =
        (&record["timestamp"], &record["partition"], &record["offset"]);
    format!(
        "CreateTime:{timestamp}\tPartition:{partition}\tOffset:{offset}\t{}\t{}\t{}",
        Vec::from_iter(headers).join(","),
        text(&record["key"]),
        text(&record["value"])
    )
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_broker_serves_an_exported_topic_and_appends_to_it() {
    let (cli, mut broker) = (fill(), Broker::new());
    let (source, export) =
        (fingerprint(&cli.dir), format!("export t --to {}", broker.log_dir().display()));
    broker.start();
    broker.ask(
        "TopicCommand",
        "--create --topic t --partitions 4 --replication-factor 1 --config retention.ms=-1",
        "",
    );
    let ends = |broker: &Broker, time| {
        broker.ask("GetOffsetShell", &format!("--topic t --time {time}"), "")
    };
    assert_eq!(ends(&broker, "latest"), "t:0:0\nt:1:0\nt:2:0\nt:3:0\n");
    cli.run(&export).fails(1, &["stop the broker"]);
    broker.stop();
    cli.run(&export).ok();
    cli.run(&export).fails(1, &["holds records"]);
    assert_eq!(fingerprint(&cli.dir), source);

    broker.start();
    assert_eq!(ends(&broker, "latest"), "t:0:1000\nt:1:1000\nt:2:777\nt:3:1000\n");
    let mut expected = Vec::from_iter(ours(&cli).iter().map(console_line));
    assert!((1500..1600).contains(&expected.len()), "{}", expected.len());
    let printing = ["timestamp", "partition", "offset", "headers", "key"]
        .map(|it| format!("--formatter-property print.{it}=true"))
        .join(" ");
    let arguments = format!(
        "--topic t --from-beginning --timeout-ms 40000 --max-messages {} {printing}",
        expected.len()
    );
    let served = broker.ask("consumer.ConsoleConsumer", &arguments, "");
    let mut served = Vec::from_iter(served.lines().filter(|line| line.starts_with("CreateTime:")));
    served.sort_unstable();
    expected.sort_unstable();
    assert!(served == expected, "{:?}", served.iter().zip(&expected).find(|(a, b)| a != b));

    let more = String::from_iter((0..40).map(|n| format!("new-{n}\tmore\n")));
    broker.ask("ConsoleProducer", "--topic t --reader-property parse.key=true", &more);
    broker.stop();
    let (old, new): (Vec<_>, Vec<_>) =
        ours(&Cli::on(&broker.log_dir())).into_iter().partition(|it| it["value"] != "more");
    assert!(old == ours(&cli) && new.len() == 40);
    let first_new =
        |partition| new.iter().find(|it| it["partition"] == partition).unwrap()["offset"].clone();
    assert_eq!([0, 1, 2, 3].map(first_new), [1000, 1000, 777, 1000]);
}
