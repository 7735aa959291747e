//! What a broker wrote, in our hands.
//!
//! With `URINGLOG_WRITE_FIXTURE` set, the test that runs a broker replaces the fixture.

use std::path::Path;
use std::{env, fs};

use serde_json::{Value, json};

use crate::command::Cli;
use crate::java::{source, tool};
use crate::kafka::Broker;
use crate::support::disk::{copy_tree, file_names, fingerprint};

const FIXTURE: &str = "fixtures/kafka-4.4";

/// The record numbered `n` by `Writer.java`.
fn record(partition: u32, offset: u64, n: u64) -> Value {
    json!({
        "topic": "written", "partition": partition, "offset": offset, "timestamp": 1_700_000_000_000 + n,
        "key": format!("key-{n}"), "value": (n % 10 != 9).then(|| format!("value-{n}")),
        "headers": [{"key": "n", "value": n.to_string()}],
    })
}

fn check(dir: &Path) {
    let codecs = (3..50).map(|n| record(0, n, n));
    // A marker follows each transaction.
    let transactions = (0..30).map(|n| record(1, n + n / 10, n));
    let all = Vec::from_iter(codecs.chain(transactions));
    let committed = Vec::from_iter(
        all.iter()
            .filter(|it| it["partition"] == 0 || it["offset"].as_u64().unwrap() / 11 != 1)
            .cloned(),
    );
    let check_reads = |cli: &Cli| {
        assert_eq!(cli.run("consume written --format json --count 77").json(), all);
        assert_eq!(
            cli.run("consume written --format json --count 67 --isolation committed").json(),
            committed
        );
        assert_eq!(
            cli.run("consume written --partition 0 --from-time 1700000000042 --count 1").ok(),
            "value-42\n"
        );
        cli.run("verify").ok();
    };
    let (before, copy) = (fingerprint(dir), Cli::new());
    check_reads(&Cli::on(dir));
    assert_eq!(fingerprint(dir), before);

    copy_tree(dir, &copy.dir);
    assert_eq!(copy.feed("produce written --partition 1 --print-offsets", "new").ok(), "1 33\n");
    copy.run("maintain written").ok();
    check_reads(&copy);
}

#[test]
fn a_directory_that_a_broker_wrote_opens_whole() {
    check(&source(FIXTURE));
}

#[test]
#[ignore = "needs Java and Maven"]
fn so_does_one_that_it_writes_now_even_while_it_runs() {
    let mut broker = Broker::new();
    broker.start();
    tool(&[&source("interop/Writer.java").display().to_string(), &broker.address], "");
    let running = Cli::on(&broker.log_dir());
    assert_eq!(
        running
            .run("consume written --partition 1 --isolation committed --follow --count 20")
            .ok()
            .lines()
            .count(),
        20
    );
    running.feed("produce written", "x").fails(1, &["in use"]);
    broker.stop();
    check(&broker.log_dir());

    if env::var_os("URINGLOG_WRITE_FIXTURE").is_some() {
        let fixture = source(FIXTURE);
        let _absent = fs::remove_dir_all(&fixture);
        copy_tree(&broker.log_dir(), &fixture);
        // The broker's own topics are large, and name this run's addresses.
        for name in file_names(&fixture).iter().filter(|name| name.starts_with("__")) {
            fs::remove_dir_all(fixture.join(name)).unwrap();
        }
    }
}
