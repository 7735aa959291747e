//! Where `consume` starts and stops, and groups.

use std::fs::File;
use std::io::Write;

use serde_json::json;

use crate::command::{Cli, Ran};
use crate::manners::signal;
use crate::numbers;
use crate::support::disk::fingerprint;

#[test]
fn it_starts_and_stops_where_it_is_told_and_changes_nothing() {
    let cli = Cli::new();
    let days = (1..=9).map(|day| format!("{{\"value\":{day},\"timestamp\":\"2001-01-0{day}\"}}\n"));
    cli.feed("produce t --format json", String::from_iter(days) + r#"{"value":10}"#).ok();
    cli.run("truncate t --partition 0 --before 1").ok();
    let before = fingerprint(&cli.dir);
    for (flags, expected) in [
        ("--from-offset 3 --count 2", 4..6),
        ("--from-offset 10", 0..0),
        ("--from-time 2001-01-08", 8..11),
        ("--from-time 2001-01-08T01:00:00+02:00 --partition 0", 8..11),
        ("--from-end", 0..0),
        ("--count 0", 0..0),
        ("--count 99", 2..11),
    ] {
        assert_eq!(cli.run(&format!("consume t {flags}")).ok(), numbers(expected), "{flags}");
    }
    assert_eq!(Ran::of(cli.command("consume t --from-time").spawn().unwrap()).code, 2);
    assert_eq!(
        Ran::of(cli.command("consume t").args(["--from-time", "15m ago"]).spawn().unwrap()).ok(),
        "10\n"
    );
    for offset in [0, 11] {
        cli.run(&format!("consume t --from-offset {offset}"))
            .fails(1, &["starts at 1", "next offset is 10"]);
    }
    for listing in ["topic list", "topic describe t", "group list", "verify", "repair"] {
        cli.run(listing).ok();
    }
    assert_eq!(fingerprint(&cli.dir), before);
}

#[test]
fn it_follows_a_running_writer_until_its_count_or_a_signal() {
    let cli = Cli::new();
    cli.run("topic create t --partitions 2 --config segment.bytes=200").ok();
    let (mut writer, mut offsets) = cli.start("produce t --print-offsets");
    let (follower, mut lines) = cli.start("consume t --follow");
    let (counting, counted) = cli.start("consume t --follow --count 3");
    for number in 0..12 {
        writeln!(writer.stdin.as_ref().unwrap(), "{number}").unwrap();
        offsets.next().unwrap();
        assert_eq!(lines.next().unwrap(), number.to_string());
    }
    cli.run("verify").ok();
    cli.feed("produce t", "x").fails(1, &["in use by another writer"]);
    signal(&follower, libc::SIGINT);
    drop(writer.stdin.take());
    assert_eq!([follower, counting, writer].map(|child| Ran::of(child).code), [0; 3]);
    assert_eq!(counted.count(), 3);
}

#[test]
fn a_group_goes_on_after_the_last_record_that_was_printed() {
    let cli = Cli::new();
    cli.feed("produce t", numbers(0..10)).ok();
    assert_eq!(cli.run("consume t --group billing --count 4").ok(), numbers(0..4));
    let full =
        cli.command("consume t --group billing").stdout(File::create("/dev/full").unwrap()).spawn();
    Ran::of(full.unwrap()).fails(1, &["cannot print"]);
    let offsets = json!([{"topic": "t", "partition": 0, "offset": 4, "end_offset": 10, "lag": 6, "start_offset": 0, "lost": 0}]);
    assert_eq!(
        cli.run("group describe billing --json").json(),
        [json!({"group": "billing", "offsets": offsets})]
    );
    assert_eq!(cli.run("consume t --group billing").ok(), numbers(4..10));
    assert_eq!(cli.run("consume t --group billing").ok(), "");

    assert!(
        cli.run("group reset billing --to-offset 7")
            .ok()
            .ends_with("t      0          7       10   3\n")
    );
    cli.run("group reset billing --to-offset 11").fails(1, &["out of range"]);
    cli.run("group reset audit --topic t --to-latest").ok();
    cli.run("truncate t --partition 0 --from 8").ok();
    assert_eq!(
        cli.run("consume t --group billing").ok() + &cli.run("consume t --group audit").ok(),
        "7\n"
    );

    cli.run("group delete biling").fails(1, &["did you mean \"billing\""]);
    cli.run("group delete billing").ok();
    assert_eq!(
        (cli.run("group list").ok(), cli.run("topic list").ok()),
        ("audit\n".into(), "t\n".into())
    );
}

#[test]
fn records_deleted_before_a_group_read_them_are_shown_apart_from_its_lag() {
    let cli = Cli::new();
    cli.feed("produce t", numbers(0..10)).ok();
    cli.run("consume t --group g --count 2").ok();
    let table = || Vec::from_iter(cli.run("group describe g").ok().split_whitespace()).join(" ");
    assert_eq!(table(), "TOPIC PARTITION OFFSET END LAG t 0 2 10 8");
    cli.run("truncate t --partition 0 --before 7").ok();
    assert_eq!(table(), "TOPIC PARTITION OFFSET END LOST LAG t 0 2 10 5 3");
    assert_eq!(
        cli.run("group describe g --json").json()[0]["offsets"],
        json!([{"topic": "t", "partition": 0, "offset": 2, "end_offset": 10, "lag": 3, "start_offset": 7, "lost": 5}])
    );
}
