//! A client's position never comes to mean other records without its being told.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    FetchRequest, ListOffsetsRequest, MetadataRequest, OffsetForLeaderEpochRequest,
};
use uringlog::{TopicConfig, Wait};
use uuid::Uuid;

use crate::messages::*;
use crate::rig::*;

/// The topic's id, and its partition's epoch.
fn identity(client: &mut Client) -> (Uuid, i32) {
    let topic = client.ask(13, &MetadataRequest::default().with_topics(None)).topics.remove(0);
    (topic.topic_id, topic.partitions[0].leader_epoch)
}

fn fetch_as((id, epoch): (Uuid, i32), offset: i64) -> FetchRequest {
    let mut request = fetch(offset);
    request.topics[0].topic_id = id;
    request.topics[0].partitions[0].current_leader_epoch = epoch;
    request
}

fn end_of(client: &mut Client, epoch: i32) -> i64 {
    let partitions = vec![OffsetForLeaderPartition::default().with_leader_epoch(epoch)];
    let topic = OffsetForLeaderTopic::default().with_topic(name(TOPIC)).with_partitions(partitions);
    client.ask(4, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic])).topics[0]
        .partitions[0]
        .end_offset
}

#[test]
fn a_client_that_was_away_during_truncations_learns_where_its_records_end() {
    let rig = Rig::new();
    let write = |values: &str| {
        values.split(' ').for_each(|it| assert!(rig.client().produce(plain(&[it])).is_ok()))
    };
    write("a b c d");
    let before = identity(&mut rig.client());
    rig.partition().truncate_from(2).wait().unwrap();
    write("w x y z");
    rig.partition().truncate_from(5).wait().unwrap();
    write("q r");

    let rig = rig.restart();
    let mut client = rig.client();
    assert_eq!(part(client.ask(16, &fetch_as(before, 4))).error_code, FencedLeaderEpoch.code());
    let after = identity(&mut client);
    assert_eq!((after.0, before.1, after.1), (before.0, 0, 2));
    assert_eq!([0, 1, 2, 3].map(|epoch| end_of(&mut client, epoch)), [2, 5, 7, -1]);
    // Even an old batch carries today's epoch, which is what the client will ask about next time.
    assert_eq!(records(client.ask(16, &fetch_as(after, 0)))[12..16], 2i32.to_be_bytes());
}

#[test]
fn a_fetch_that_waits_through_a_truncation_is_fenced() {
    let rig = Rig::new();
    let mut client = rig.client();
    client.produce(plain(&["a"])).unwrap();
    let request = fetch_as(identity(&mut client), 1).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    client.send(16, &request);
    eventually(|| rig.broker.metrics().contains(r#"{api="Fetch"} 1"#));
    rig.partition().truncate_from(0).wait().unwrap();
    rig.client().produce(plain(&["x", "y"])).unwrap();
    assert_eq!(part(client.receive(16)).error_code, FencedLeaderEpoch.code());
}

#[test]
fn a_topic_that_is_made_again_has_another_id() {
    let rig = Rig::new();
    let mut client = rig.client();
    let before = identity(&mut client);
    assert_eq!(part(client.ask(16, &fetch_as(before, 0))).error_code, 0);
    rig.engine.delete_topic(TOPIC).wait().unwrap();
    rig.engine.create_topic(TOPIC, TopicConfig::default()).wait().unwrap();
    assert_eq!(part(client.ask(16, &fetch_as(before, 0))).error_code, UnknownTopicId.code());
    let after = identity(&mut client);
    assert_eq!(part(client.ask(16, &fetch_as(after, 0))).error_code, 0);
}

#[test]
fn records_and_offsets_are_synced_before_a_client_gets_them_unless_that_is_turned_off() {
    let latest = vec![ListOffsetsPartition::default().with_timestamp(-1)];
    let latest = ListOffsetsTopic::default().with_name(name(TOPIC)).with_partitions(latest);
    for (serves_unsynced, synced_ends) in [("false", [0, 1, 1, 2]), ("true", [0; 4])] {
        let never_flushed = TopicConfig::default().set("flush.ms", "3600000").unwrap();
        let rig = Rig::with(config(&[("fetch.unsynced.enable", serves_unsynced)]), never_flushed);
        let (mut client, mut seen) = (rig.client(), Vec::new());
        for round in 0..2 {
            offset_of(client.ask(12, &produce(plain(&["a"])).with_acks(1))).unwrap();
            seen.push(rig.partition().synced_end());
            match round {
                0 => assert!(!records(client.ask(4, &fetch(0))).is_empty()),
                _ => drop(
                    client.ask(1, &ListOffsetsRequest::default().with_topics(vec![latest.clone()])),
                ),
            }
            seen.push(rig.partition().synced_end());
        }
        assert_eq!(seen, synced_ends);
    }
}

#[test]
fn a_client_that_takes_the_new_epoch_and_keeps_its_offset_is_told() {
    let rig = Rig::new();
    let mut client = rig.client();
    client.produce(plain(&["a", "b"])).unwrap();
    let before = identity(&mut client);
    assert!(!records(client.ask(16, &fetch_as(before, 0))).is_empty());
    rig.partition().truncate_from(0).wait().unwrap();
    client.produce(plain(&["x", "y", "z"])).unwrap();
    assert_eq!(part(client.ask(16, &fetch_as(before, 2))).error_code, FencedLeaderEpoch.code());
    let after = identity(&mut client);
    assert_eq!(part(client.ask(16, &fetch_as(after, 2))).error_code, OffsetOutOfRange.code());
    assert!(!records(client.ask(16, &fetch_as(after, 0))).is_empty());
}

#[test]
fn a_client_without_topic_ids_is_told_that_its_topic_was_made_again() {
    let rig = Rig::new();
    let mut client = rig.client();
    client.produce(plain(&["a", "b"])).unwrap();
    assert!(!records(client.ask(4, &fetch(0))).is_empty());
    rig.engine.delete_topic(TOPIC).wait().unwrap();
    rig.engine.create_topic(TOPIC, TopicConfig::default()).wait().unwrap();
    client.produce(plain(&["x", "y", "z"])).unwrap();
    assert_eq!(part(client.ask(4, &fetch(2))).error_code, OffsetOutOfRange.code());
}
