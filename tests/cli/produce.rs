//! Input as people have it, and what happens at a bad line.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;

use serde_json::json;

use crate::command::{Cli, Ran};
use crate::numbers;
use crate::support::disk::segments;

#[test]
fn every_way_of_saving_lines_gives_the_same_records() {
    for input in ["a\n\nb é\n", "a\r\n\r\nb é\r\n", "\u{feff}a\n\nb é\n", "a\n\nb é"] {
        let cli = Cli::new();
        fs::write(cli.scratch.path().join("in"), input).unwrap();
        assert_eq!(cli.run("produce t in").ok() + &cli.feed("produce t", input).ok(), "");
        assert_eq!(cli.run("consume t").ok(), "a\n\nb é\n".repeat(2), "{input:?}");
    }
}

#[test]
fn every_way_of_writing_json_gives_the_same_record() {
    let expected = r#"{"topic":"t","partition":0,"offset":0,"timestamp":1700000000123,"key":"7","value":"{\"a\":[1]}","headers":[{"key":"h","value":null}]}"#;
    for input in [
        expected.replace(r#""offset":0"#, r#""offset":9"#).replace(r#""t""#, r#""other""#),
        "\u{feff}\r\n {\"headers\":[{\"key\":\"h\"}],\"value\":{\"a\":[1]},\"key\":7,\"timestamp\":\"2023-11-14T22:13:20.123Z\"} \r\n\r\n".into(),
        r#"{"value":{"a":[1]},"key":"\u0037","timestamp":"2023-11-15 00:13:20.123+02:00","partition":null,"headers":[{"value":null,"key":"h"}]}"#.into(),
        r#"{"value":{"a":[1]},"key":"7","timestamp":1.700000000123e12,"headers":[{"key":"h"}]}"#.into(),
    ] {
        let cli = Cli::new();
        let ran = cli.feed("produce t --format json", &input);
        assert!(ran.code == 0 && ran.err.contains("older than retention.ms"), "{ran:?}");
        assert_eq!(cli.run("consume t --format json").ok(), format!("{expected}\n"), "{input}");
    }
}

#[test]
fn a_bad_line_is_named_with_its_cause_and_just_those_before_it_are_stored() {
    let too_large = format!(r#"{{"key":"k","value":"{}"}}"#, "x".repeat(2000));
    for (bad, cause) in [
        (r#"{"value":"v","keey":"k"}"#, "unknown field `keey`"),
        (r#"{"value":"v","value":"w"}"#, "duplicate field"),
        (r#"{"key":"k"}"#, "no \"value\""),
        (r#"{"value":"v""#, "does not end on its line"),
        (r#"[{"value":"v"}]"#, "not an array"),
        (r#"{"value":"v"} {"value":"w"}"#, "trailing characters at column 15"),
        (r#"{"value":"\ud800"}"#, "in the value"),
        (r#"{"value":"v","timestamp":"01/02/2024"}"#, "timestamp \"01/02/2024\""),
        (r#"{"value":"v","timestamp":1700000000.5}"#, "whole milliseconds"),
        (r#"{"value":"v","partition":3}"#, "no partition 3; it has 0 to 2"),
        (r#"{"value":"keyless"}"#, "compacted"),
        (&too_large, "max.message.bytes"),
    ] {
        let cli = Cli::new();
        cli.run("topic create t --partitions 3 --config cleanup.policy=compact --config max.message.bytes=1000").ok();
        let good = |range: std::ops::Range<u32>| {
            String::from_iter(range.map(|n| format!("{{\"key\":{n},\"value\":{n}}}\n")))
        };
        let ran = cli.feed(
            "produce t --format json --print-offsets",
            format!("{}\n{bad}\n{}", good(0..50), good(50..60)),
        );
        assert_eq!(
            ran.fails(1, &["line 52: ", cause, "50 records were stored"]).lines().count(),
            50
        );
        let mut stored =
            Vec::from_iter(cli.run("consume t").ok().lines().map(|it| it.parse::<u32>().unwrap()));
        stored.sort_unstable();
        assert_eq!(stored, Vec::from_iter(0..50));
    }
    let cli = Cli::new();
    cli.feed("produce t --key-separator =", "k=v\nv\n")
        .fails(1, &["line 2", "separator", "1 record was"]);
    cli.feed("produce t --encoding base64", "dg==\n*\n").fails(1, &["line 2", "base64"]);
    cli.feed("produce t", b"\xff\xfea\0\n\0").fails(1, &["line 1", "UTF-16", "0 records"]);
    cli.feed("produce t --format json", b"{\"value\":\"\xe9\"}").fails(1, &["line 1", "not UTF-8"]);
}

#[test]
fn an_endless_line_is_refused_without_being_read_whole() {
    let cli = Cli::new();
    let mut child = cli.command("produce t").spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"first\n").unwrap();
    let megabytes = (0..100).take_while(|_| stdin.write_all(&vec![b'x'; 1 << 20]).is_ok()).count();
    assert!(megabytes < 3);
    Ran::of(child).fails(1, &["line 2", "max.message.bytes", "1 record was stored"]);
}

#[test]
fn offsets_come_in_input_order_while_the_input_stays_open() {
    let cli = Cli::new();
    cli.run("topic create t --partitions 3").ok();
    let (mut child, mut offsets) = cli.start("produce t --print-offsets --key-separator \\t");
    let (mut stdin, mut places) = (child.stdin.take().unwrap(), BTreeMap::new());
    for burst in [0..1, 1..2000, 2000..2001] {
        stdin
            .write_all(
                String::from_iter(burst.clone().map(|n| format!("k{n}\t{n}\tx\n"))).as_bytes(),
            )
            .unwrap();
        places.extend(burst.map(|n| (offsets.next().unwrap(), format!("{n}\tx"))));
    }
    // Whatever it has printed is durable.
    child.kill().unwrap();
    child.wait().unwrap();
    let stored = cli.run("consume t --format json").json();
    let stored = stored.iter().map(|it| {
        (format!("{} {}", it["partition"], it["offset"]), it["value"].as_str().unwrap().to_owned())
    });
    assert!(places.len() == 2001 && BTreeMap::from_iter(stored) == places);

    let engine = uringlog::Engine::open_read_only(&cli.dir, Default::default()).unwrap();
    let partition = engine.topic("t").unwrap().partition_for_key(b"k0");
    assert_eq!(places[&format!("{partition} 0")], "0\tx");
}

#[test]
fn bytes_that_are_not_text_pass_through_base64_and_are_never_mangled() {
    let cli = Cli::new();
    let record = json!({"key": "/wA=", "value": "gAo", "headers": [{"key": "h", "value": "/g=="}], "timestamp": -1});
    cli.feed("produce t --format json --encoding base64", format!("{{\"value\":null}}\n{record}"))
        .ok();
    let read = cli.run("consume t --format json --encoding base64").json();
    assert_eq!(
        (&read[1]["key"], &read[1]["value"], &read[1]["timestamp"]),
        (&record["key"], &json!("gAo="), &json!(-1))
    );
    assert_eq!(read[1]["headers"], record["headers"]);
    let before = cli.run("consume t --format json").fails(1, &["offset 1", "--encoding base64"]);
    assert!(before.lines().count() == 1 && before.contains(r#""value":null"#));
    assert_eq!(cli.run("consume t --key-separator =").out, b"=\n\xff\0=\x80\n\n");
}

#[test]
fn each_codec_and_back_end_stores_the_same_records() {
    let input = numbers(0..30_000);
    for (codec, flags) in [
        ("gzip", "--backend syscall"),
        ("snappy", "--io buffered"),
        ("lz4", "--shards 2"),
        ("ZSTD", "--io direct"),
    ] {
        let cli = Cli::new();
        cli.feed(&format!("produce t --partition 1 --compression {codec} {flags}"), &input).ok();
        assert!(cli.run(&format!("consume t {flags}")).ok() == input);
        let segments = segments(&cli.dir.join("t-1"));
        assert!(
            segments[0].batches().len() < 100
                && segments[0].batches().iter().all(|it| it.compressed)
        );
    }
}
