//! Consumer groups: rebalances, commits, and Kafka's tool for them.

use rustix::process::Signal;
use uringlog::{ConsumerConfig, Engine, Header, Record, TopicConfig, Wait};

use crate::client::{CLIENTS, Client};
use crate::endpoint::Endpoint;
use crate::process::{Process, run};
use crate::support::waiting::eventually;

const GROUP_TOOL: &str = "consumer.group.ConsumerGroupCommand";

/// The rows about group `g` in one of the tool's tables.
fn rows(table: &str) -> Vec<Vec<&str>> {
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.filter(|row| row.first() == Some(&"g")).collect()
}

fn values(printed: &str) -> Vec<&str> {
    printed.lines().map(|line| line.rsplit('\t').next().unwrap()).collect()
}

/// Sends each of four partitions a record whose key is its number and whose value is `round`.
fn send_round(endpoint: &Endpoint, round: &str) {
    for partition in ["0", "1", "2", "3"] {
        let (input, _) = Client::Kcat.lines([(partition.into(), round.into())]);
        run(Client::Kcat.producer(&endpoint.address, "t").args(["-p", partition]), &input);
    }
}

/// The partitions from which a member got this round's record.
fn got(member: &Process, round: &str) -> Vec<u32> {
    let printed = member.out();
    let keys = printed.lines().filter_map(|it| it.strip_suffix(round)?.split('\t').nth(1));
    let mut partitions = Vec::from_iter(keys.map(|key| key.parse().unwrap()));
    partitions.sort_unstable();
    partitions
}

#[test]
#[ignore = "needs Java, Maven, kcat and Python"]
fn partitions_move_when_a_consumer_joins_and_when_one_leaves() {
    let endpoint = Endpoint::started(&["--set", "num.partitions=4"]);
    let join =
        |client: Client| Process::start(&mut client.consumer(&endpoint.address, "t", "g", None));
    let members = || endpoint.ask(GROUP_TOOL, "--describe --group g --members");
    send_round(&endpoint, "alone");
    let mut first = join(Client::Java);
    first.until("the first reads it all", |it| got(it, "alone").len() == 4);

    let mut second = join(Client::Confluent);
    second.until("the second has half", |it| it.err().contains("assigned 2"));
    send_round(&endpoint, "shared");
    eventually("both read", || [&first, &second].iter().all(|it| got(it, "shared").len() >= 2));
    let table = members();
    assert_eq!(Vec::from_iter(rows(&table).iter().map(|row| *row.last().unwrap())), ["2", "2"]);
    assert!(table.contains("console-consumer") && table.contains("rdkafka"), "{table}");

    first.end_with(Signal::TERM);
    // It left. It did not have to be timed out.
    assert_eq!(rows(&members()).len(), 1);
    send_round(&endpoint, "left");
    second.until("the second takes over", |it| got(it, "left").len() >= 4);
    assert!(second.end_with(Signal::TERM).success());

    // Each went on from the other's commits, so nothing came twice.
    for round in ["alone", "shared", "left"] {
        let mut both = [got(&first, round), got(&second, round)].concat();
        both.sort_unstable();
        assert_eq!(both, [0, 1, 2, 3], "{round}");
    }
}

/// Reads and commits the next record of group `g`, and gives its offset.
fn take_one(engine: &Engine) -> u64 {
    let mut consumer =
        engine.consumer(&["t"], ConsumerConfig::default().group("g")).wait().unwrap();
    let delivery = consumer.poll().wait().unwrap().unwrap();
    delivery.commit().wait().unwrap();
    delivery.records().next().unwrap().offset()
}

#[test]
#[ignore = "needs Java, Maven, kcat and Python"]
fn clients_the_group_tool_and_embedded_consumers_share_commits() {
    let mut endpoint = Endpoint::new(&[]);
    let engine = endpoint.embed();
    let topic = engine.create_topic("t", TopicConfig::default()).wait().unwrap();
    for n in 0..10 {
        let (value, headers) = (n.to_string(), [Header::new("from", "host")]);
        topic.append(Record::new(&value).key("k").headers(&headers)).wait().unwrap();
    }
    assert_eq!(take_one(&engine), 0);
    engine.close().wait().unwrap();

    endpoint.start();
    for (client, expected) in CLIENTS.into_iter().zip([["1", "2"], ["3", "4"], ["5", "6"]]) {
        let read = client.read(client.consumer(&endpoint.address, "t", "g", Some(2)));
        assert_eq!(values(&read), expected, "{client:?}");
    }
    // A commit that was answered is durable.
    endpoint.kill();
    let engine = endpoint.embed();
    assert_eq!(take_one(&engine), 7);
    engine.close().wait().unwrap();

    endpoint.start();
    assert_eq!(endpoint.ask(GROUP_TOOL, "--list"), "g\n");
    let table = endpoint.ask(GROUP_TOOL, "--describe --group g");
    assert_eq!(rows(&table), [["g", "t", "0", "8", "10", "2", "-", "-", "-"]], "{table}");
    let next = || Client::Kcat.read(Client::Kcat.consumer(&endpoint.address, "t", "g", Some(1)));
    endpoint.ask(GROUP_TOOL, "--reset-offsets --group g --topic t --to-offset 4 --execute");
    assert_eq!(values(&next()), ["4"]);
    let deleted = endpoint.ask(GROUP_TOOL, "--delete --group g");
    assert!(deleted.contains("was successful"), "{deleted}");
    assert_eq!(values(&next()), ["0"]);
}
