//! Commands that only read, while a writer creates and deletes topics.

use std::{fs, thread};

use uringlog::{Commit, Engine, EngineConfig, Error, Record, Seek, TopicConfig, Wait};

use crate::command::Cli;

fn config() -> EngineConfig {
    EngineConfig::default().shards(1).pin(false)
}

/// Each partition gets a record, and a commit by the group `g`.
fn create(engine: &Engine, name: &str, partitions: u32) {
    let topic =
        engine.create_topic(name, TopicConfig::default().partitions(partitions)).wait().unwrap();
    for partition in topic.partitions() {
        partition.append(Record::new("v")).wait().unwrap();
    }
    let commits = Vec::from_iter((0..partitions).map(|index| Commit::new(name, index, 1)));
    engine.group("g").unwrap().commit(&commits).wait().unwrap();
}

#[test]
fn none_fails_or_reports_damage_while_topics_come_and_go() {
    let cli = Cli::new();
    let engine = Engine::open(&cli.dir, config()).unwrap();
    create(&engine, "stays", 1);
    thread::scope(|scope| {
        let reading = scope.spawn(|| {
            let commands = [
                "group describe g",
                "group list --json",
                "topic list --json",
                "consume stays",
                "verify",
            ];
            for command in commands.repeat(20) {
                let ran = cli.run(command);
                assert_eq!((ran.code, &*ran.err), (0, ""), "{command}: {}", ran.text());
                assert!(!ran.text().contains("error"), "{command}: {}", ran.text());
            }
        });
        for round in (0..).take_while(|_| !reading.is_finished()) {
            let name = format!("brief{}", round % 2);
            create(&engine, &name, 1 + round % 5);
            engine.delete_topic(&name).wait().unwrap();
        }
    });
}

#[test]
fn a_topic_deleted_under_a_reader_is_unknown_but_a_lost_partition_is_an_error() {
    let cli = Cli::new();
    let writer = Engine::open(&cli.dir, config()).unwrap();
    let names = ["deleted", "half-deleted", "smaller", "stays"];
    names.iter().for_each(|name| create(&writer, name, 2));
    let reader = Engine::open_read_only(&cli.dir, config()).unwrap();
    let seek = |name| reader.topic(name)?.partition(1)?.reader(Seek::Latest).wait().map(drop);

    writer.delete_topic("deleted").wait().unwrap();
    writer.delete_topic("smaller").wait().unwrap();
    create(&writer, "smaller", 1);
    writer.close().wait().unwrap();
    fs::rename(cli.dir.join("half-deleted.topic"), cli.dir.join("half-deleted.gone")).unwrap();
    fs::remove_dir_all(cli.dir.join("half-deleted-0")).unwrap();
    fs::remove_file(cli.dir.join("half-deleted-1/00000000000000000000.log")).unwrap();
    for name in &names[..3] {
        assert!(matches!(seek(name), Err(Error::UnknownTopic { .. })), "{name}");
    }
    let lags = reader.group("g").unwrap().lag().wait().unwrap();
    assert_eq!(Vec::from_iter(lags.iter().map(|lag| &lag.topic)), ["smaller", "stays", "stays"]);

    fs::remove_dir_all(cli.dir.join("stays-1")).unwrap();
    assert!(matches!(seek("stays"), Err(Error::Io { .. })));
    cli.run("group describe g").fails(1, &["stays-1"]);
    assert!(cli.run("verify").fails(1, &["finding"]).contains("stays-1"));
}
