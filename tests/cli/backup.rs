//! `backup`, and the other commands that a running service calls for.

use uringlog::{Engine, EngineConfig, Record, Wait};

use crate::command::{Cli, Ran};
use crate::numbers;
use crate::support::disk::file_names;
use crate::support::waiting::eventually;

#[test]
fn a_backup_beside_a_writer_can_be_killed_run_again_and_restored() {
    let cli = Cli::new();
    let copy = Cli::on(&cli.scratch.path().join("copy"));
    cli.run("topic create t --config segment.bytes=64KiB").ok();
    cli.feed("produce t", numbers(0..100_000)).ok();
    let writer = Engine::open(&cli.dir, EngineConfig::default().shards(1).pin(false)).unwrap();
    cli.run("topic create other").fails(1, &["in use", "backing up", "library"]);

    let mut slow = cli.command("backup --to copy --max-rate 64KiB").spawn().unwrap();
    let has_segment = || {
        let dir = copy.dir.join("t-0");
        dir.exists() && file_names(&dir).iter().any(|name| name.ends_with(".su~"))
    };
    eventually("a segment is copied", has_segment);
    slow.kill().unwrap();
    slow.wait().unwrap();
    copy.run("consume t").fails(1, &["part of a backup"]);

    writer.topic("t").unwrap().append(Record::new("100000")).wait().unwrap();
    assert!(cli.run("backup --to copy").ok().starts_with("backed up 1 partition to copy: "));
    assert!(cli.run("backup --to copy --max-rate 0").ok().contains("of which 0 B was copied"));
    copy.run("verify").ok();
    copy.feed("produce t", "100001\n").ok();
    assert!(copy.run("consume t").ok() == numbers(0..100_002));
    cli.run("backup --to copy").fails(1, &["written to"]);
    cli.run("backup --to .").fails(1, &["inside"]);
    cli.run("backup --to copy/t-0").fails(1, &["is no backup"]);
    cli.run("backup --to new --max-rate fast").fails(2, &["20MiB"]);
}

#[test]
fn a_sidecar_prints_the_last_records_and_then_each_that_is_acknowledged() {
    let cli = Cli::new();
    cli.feed("produce t", numbers(0..10)).ok();
    assert_eq!(cli.run("consume t --last 3").ok(), numbers(7..10));
    assert_eq!(cli.run("consume t --last 30 --acknowledged").ok(), numbers(0..10));
    cli.run("consume t --last 3 --from-end").fails(2, &["--last"]);
    let (child, mut lines) = cli.start("consume t --last 1 --acknowledged --follow --count 3");
    for number in 9..12 {
        assert_eq!(lines.next(), Some(number.to_string()));
        cli.feed("produce t", numbers(number + 1..number + 2)).ok();
    }
    Ran::of(child).ok();
}

#[test]
fn a_group_can_forget_one_topic() {
    let cli = Cli::new();
    for topic in ["orders", "ledger"] {
        cli.feed(&format!("produce {topic}"), "v\n").ok();
        cli.run(&format!("consume {topic} --group g")).ok();
    }
    cli.run("group delete g --topic order").fails(1, &["no offsets", "orders"]);
    cli.run("group delete g --topic orders").ok();
    let left = cli.run("group describe g").ok();
    assert!(left.contains("ledger") && !left.contains("orders"), "{left}");
}
