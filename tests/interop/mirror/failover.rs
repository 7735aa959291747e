//! The shipped configuration, from the first record to the death of a leader.

use rustix::process::Signal;
use serde_json::Value;
use uringlog::{TopicConfig, Wait};

use crate::endpoint::Endpoint;
use crate::feed::Feed;
use crate::kafka::Broker;
use crate::kcat::kcat;
use crate::mirror_maker::{MirrorMaker, await_mirror};
use crate::process::{Process, run};
use crate::support::waiting::eventually;

const PARTITIONS: usize = 4;
const COMMITTED: u64 = 50;

fn endpoint_with_topic() -> Endpoint {
    // Kafka would refuse to create a topic with the last two.
    let settings = [
        ("retention.ms", "86400000"),
        ("index.interval.ms", "100"),
        ("max.uncompressed.bytes", "8000000"),
    ];
    let mut config = TopicConfig::default().partitions(PARTITIONS as u32);
    for (name, value) in settings {
        config = config.set(name, value).unwrap();
    }
    let mut endpoint = Endpoint::new(&[]);
    let engine = endpoint.embed();
    engine.create_topic("orders", config).wait().unwrap();
    engine.close().wait().unwrap();
    endpoint.start();
    endpoint
}

/// `None` while the topic or one of its leaders is missing.
fn ends(address: &str) -> Option<[u64; PARTITIONS]> {
    let queries = String::from_iter((0..PARTITIONS).map(|it| format!(" -t orders:{it}:-1")));
    let mut query = Process::start(&mut kcat(address, &format!("-Q {queries}")));
    query.wait();
    let answer = query.out();
    let end = |partition| {
        let prefix = format!("orders [{partition}] offset ");
        answer.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    };
    (0..PARTITIONS).map(end).collect::<Option<Vec<u64>>>()?.try_into().ok()
}

fn has_passed(address: &str, marks: [u64; PARTITIONS]) -> bool {
    ends(address).is_some_and(|ends| ends.iter().zip(marks).all(|(end, mark)| *end > mark))
}

fn partitions(address: &str) -> Vec<Value> {
    let metadata: Value = run(&mut kcat(address, "-L -J -t orders"), "").0.parse().unwrap();
    metadata["topics"][0]["partitions"].as_array().unwrap().clone()
}

/// Each record's offset, timestamp, headers, key and value.
fn records(address: &str, partition: usize) -> String {
    let arguments = format!(r"-C -t orders -p {partition} -e -f %o,%T,%h,%k,%s\n");
    run(&mut kcat(address, &arguments), "").0
}

/// What group `billing` has committed for the first partition.
fn commit_in(broker: &Broker) -> Option<u64> {
    let table = broker.ask("consumer.group.ConsumerGroupCommand", "--describe --all-groups", "");
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.find(|row| row.starts_with(&["billing", "orders", "0"]))?[3].parse().ok()
}

#[test]
fn the_copy_is_complete_and_in_order_after_a_leader_is_killed() {
    let maker = MirrorMaker::alone();
    let mut cluster =
        Broker::cluster::<3>("min.insync.replicas=2\nauto.create.topics.enable=false\n");
    Broker::start_all(&mut cluster);
    let target = cluster.each_ref().map(|it| &*it.address).join(",");

    let source = endpoint_with_topic();
    let feed = Feed::start(&source.address, "orders", "");
    eventually("there is a backlog", || has_passed(&source.address, [COMMITTED; PARTITIONS]));
    let commit = format!(
        "--reset-offsets --group billing --topic orders:0 --to-offset {COMMITTED} --execute"
    );
    source.ask("consumer.group.ConsumerGroupCommand", &commit);

    maker.configure(&source.address, &target, "");
    let mut mirror = maker.start();
    let backlog = ends(&source.address).unwrap();
    await_mirror(&mut mirror, "the backlog is copied", || has_passed(&target, backlog));
    await_mirror(&mut mirror, "each partition has three replicas in sync", || {
        partitions(&target).iter().all(|it| it["isrs"].as_array().unwrap().len() == 3)
    });

    let leader = partitions(&target)[0]["leader"].as_u64().unwrap() as usize - 1;
    cluster[leader].end_with(Signal::KILL);
    let at_the_kill = ends(&source.address).unwrap();
    let survivor = &cluster[(leader + 1) % 3];
    await_mirror(&mut mirror, "newer records arrive", || {
        has_passed(&survivor.address, at_the_kill)
    });
    let sent = feed.finish();
    let last = ends(&source.address).unwrap().map(|end| end - 1);
    await_mirror(&mut mirror, "the copy catches up", || has_passed(&survivor.address, last));

    let mut copied = 0;
    for partition in 0..PARTITIONS {
        let [original, copy] =
            [&source.address, &survivor.address].map(|it| records(it, partition));
        let difference = original.lines().zip(copy.lines()).find(|(a, b)| a != b);
        assert!(original == copy, "partition {partition}: {difference:?}");
        let numbers = copy.lines().map(|it| it.rsplit(',').next().unwrap().parse::<u64>().unwrap());
        assert!(numbers.is_sorted_by(|a, b| a < b), "partition {partition}");
        copied += copy.lines().count() as u64;
    }
    assert_eq!(copied, sent);
    println!("{copied} records are the same on both sides");

    let described = survivor.ask("TopicCommand", "--describe --topic orders", "");
    for fact in ["ReplicationFactor: 3", "min.insync.replicas=2", "retention.ms=86400000"] {
        assert!(described.contains(fact), "{fact} in: {described}");
    }
    await_mirror(&mut mirror, "the group's commit arrives", || commit_in(survivor).is_some());
    // It may be behind, but must never skip a record.
    assert!(commit_in(survivor).unwrap() <= COMMITTED);
    assert_eq!(source.ask("TopicCommand", "--list"), "orders\n");
}
