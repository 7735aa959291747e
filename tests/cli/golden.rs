//! Every directory that Kafka's classes wrote, through the command.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::command::Cli;
use crate::support::disk::{copy_tree, file_names, fingerprint};

fn cases() -> Vec<(PathBuf, Value)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/kafka-golden");
    let dirs = file_names(&root).into_iter().map(|name| root.join(name)).filter(|it| it.is_dir());
    let with_config = |dir: PathBuf| {
        (dir.clone(), fs::read_to_string(dir.join("config.json")).unwrap().parse().unwrap())
    };
    let cases = Vec::from_iter(dirs.map(with_config));
    assert!(cases.len() > 25);
    cases
}

fn essence(record: &Value) -> [Value; 5] {
    ["offset", "timestamp", "key", "value", "headers"].map(|field| record[field].clone())
}

fn expected(dir: &Path) -> Vec<[Value; 5]> {
    let text = fs::read_to_string(dir.join("records.jsonl")).unwrap();
    text.lines().map(|line| essence(&line.parse().unwrap())).collect()
}

fn consumed(cli: &Cli, config: &Value, flags: &str) -> Vec<[Value; 5]> {
    let topic = config["topic"].as_str().unwrap();
    cli.run(&format!("consume {topic} --format json --encoding base64{flags}"))
        .json()
        .iter()
        .map(essence)
        .collect()
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn each_is_read_and_dumped_in_place() {
    for (dir, config) in cases() {
        let (cli, before, records) = (Cli::on(&dir), fingerprint(&dir), expected(&dir));
        assert!(consumed(&cli, &config, "") == records, "{}", dir.display());
        let partition =
            dir.join(format!("{}-{}", config["topic"].as_str().unwrap(), config["partition"]));
        let mut dumped = 0;
        for name in
            file_names(&partition).iter().filter(|it| it.ends_with(".log") || it.ends_with("index"))
        {
            let ran = cli.run(&format!("dump {}", partition.join(name).display()));
            let may_fail = !config["edited_after_writing"].is_null() || name.ends_with(".txnindex");
            assert!(ran.code == 0 || may_fail, "{name}: {}", ran.err);
            dumped += ran.text().lines().filter(|line| line.starts_with("  offset=")).count();
        }
        assert!(
            dumped == records.len() || (dumped > records.len() && dir.ends_with("unclean-bad-crc"))
        );
        assert_eq!(fingerprint(&dir), before);
    }
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn a_copy_of_each_takes_appends_at_the_right_offset_and_loses_nothing() {
    for (dir, config) in cases() {
        let (cli, topic) = (Cli::new(), config["topic"].as_str().unwrap());
        copy_tree(&dir, &cli.dir);
        let place = cli.feed(&format!("produce {topic} --print-offsets"), "new").ok();
        assert_eq!(place, format!("{} {}\n", config["partition"], config["log_end_offset"]));
        cli.run("maintain").ok();
        let mut records = consumed(&cli, &config, "");
        assert_eq!(records.pop().unwrap()[3], "bmV3");
        assert!(records == expected(&dir), "{}", dir.display());
        cli.run("verify").ok();
    }
}
