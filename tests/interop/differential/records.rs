//! Writing, reading, finding and deleting records.

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;

use crate::batches::{NO_PRODUCER, TIME, batch, plain};
use crate::side::Side;
use crate::support::waiting::eventually;

pub fn produce(side: &Side, topic: &TopicName, partition: i32, batch: Vec<u8>) -> ProduceRequest {
    let partition =
        PartitionProduceData::default().with_index(partition).with_records(Some(batch.into()));
    let entry = TopicProduceData::default().with_name(topic.clone()).with_topic_id(side.id(topic));
    let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(10_000);
    request.with_topic_data(vec![entry.with_partition_data(vec![partition])])
}

pub fn fetch(side: &Side, topic: &TopicName, partition: i32, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default().with_partition(partition).with_fetch_offset(offset);
    let entry = FetchTopic::default().with_topic(topic.clone()).with_topic_id(side.id(topic));
    FetchRequest::default()
        .with_topics(vec![entry.with_partitions(vec![partition.with_partition_max_bytes(1 << 20)])])
}

pub fn offset_at(topic: &TopicName, partition: i32, time: i64) -> ListOffsetsRequest {
    let partition =
        ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(time);
    let entry =
        ListOffsetsTopic::default().with_name(topic.clone()).with_partitions(vec![partition]);
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![entry])
}

pub fn delete_before(topic: &TopicName, partition: i32, offset: i64) -> DeleteRecordsRequest {
    let partition =
        DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
    let entry =
        DeleteRecordsTopic::default().with_name(topic.clone()).with_partitions(vec![partition]);
    DeleteRecordsRequest::default().with_topics(vec![entry]).with_timeout_ms(10_000)
}

pub fn all(side: &mut Side) {
    let (topic, absent) = (side.create("records", 2, &[]), side.topic("absent"));
    writes(side, &topic, &absent);
    idempotent_writes(side);
    reads(side, &topic, &absent);
    offsets(side, &topic, &absent);
    deletions(side, &topic, &absent);
}

fn writes(side: &mut Side, topic: &TopicName, absent: &TopicName) {
    let good = plain(&["a", "b", "c"]);
    let changed = |at: usize, bits: u8| {
        let mut bytes = good.clone();
        bytes[at] ^= bits;
        bytes
    };
    for (case, bytes) in [
        ("a batch", good.clone()),
        ("another", plain(&["d", "e", "f", "g"])),
        ("a bad checksum", changed(good.len() - 2, 1)),
        ("an old message format", changed(16, 3)),
        ("two batches", good.repeat(2)),
        ("a batch cut short", good[..good.len() - 1].to_vec()),
        ("no batch", Vec::new()),
        ("a control batch", batch(NO_PRODUCER, 1 << 5, &["a"])),
        ("too large", plain(&[&"x".repeat(1_100_000)])),
    ] {
        side.ask(case, &produce(side, topic, 0, bytes));
    }
    for acks in [1, 2] {
        side.ask(&format!("acks {acks}"), &produce(side, topic, 0, good.clone()).with_acks(acks));
    }
    side.ask("no such partition", &produce(side, topic, 2, good.clone()));
    side.ask("no such topic", &produce(side, absent, 0, good.clone()));
    let strict = side.create("strict", 1, &[("message.timestamp.after.max.ms", "3600000")]);
    side.ask("dated too far ahead", &produce(side, &strict, 0, good));
}

fn idempotent_writes(side: &mut Side) {
    let (topic, request) = (
        side.create("idempotent", 1, &[]),
        InitProducerIdRequest::default().with_transactional_id(None),
    );
    eventually("Kafka has ids to give", || side.arrange(&request).error_code == 0);
    let id = side.ask("an id", &request).producer_id.0;
    for (case, epoch, sequence) in [
        ("the first", 0, 0),
        ("the next", 0, 2),
        ("a repeat", 0, 0),
        ("a gap", 0, 9),
        ("a new epoch, not from 0", 1, 4),
        ("a new epoch", 1, 0),
        ("the old epoch", 0, 4),
    ] {
        side.ask(case, &produce(side, &topic, 0, batch((id, epoch, sequence), 0, &["a", "b"])));
    }
}

fn reads(side: &mut Side, topic: &TopicName, absent: &TopicName) {
    for offset in [-1, 0, 4, 10, 11] {
        side.ask(&format!("offset {offset}"), &fetch(side, topic, 0, offset));
    }
    side.ask(
        "an empty partition",
        &fetch(side, topic, 1, 0).with_min_bytes(1).with_max_wait_ms(20),
    );
    side.ask("no such partition", &fetch(side, topic, 2, 0));
    side.ask("no such topic", &fetch(side, absent, 0, 0));
    side.ask("committed only", &fetch(side, topic, 0, 0).with_isolation_level(1));
    side.ask("room for no batch", &fetch(side, topic, 0, 0).with_max_bytes(1));
    side.ask("room for a batch and a half", &fetch(side, topic, 0, 0).with_max_bytes(130));
    side.ask("nothing", &FetchRequest::default());
    if side.version::<FetchRequest>() >= 9 {
        for (id, epoch) in [(-1, -1), (-1, 0), (5, 1)] {
            side.ask(
                &format!("session {id}, {epoch}"),
                &fetch(side, topic, 0, 0).with_session_id(id).with_session_epoch(epoch),
            );
        }
        for epoch in [0, 1] {
            let mut request = fetch(side, topic, 0, 0);
            request.topics[0].partitions[0].current_leader_epoch = epoch;
            side.ask(&format!("epoch {epoch}"), &request);
        }
    }
}

fn offsets(side: &mut Side, topic: &TopicName, absent: &TopicName) {
    for (partition, time) in [0, 1]
        .into_iter()
        .flat_map(|it| [-7, -5, -4, -3, -2, -1, 0, TIME + 3, TIME + 4].map(|time| (it, time)))
    {
        side.ask(
            &format!("partition {partition}, time {time}"),
            &offset_at(topic, partition, time),
        );
    }
    side.ask("no such partition", &offset_at(topic, 2, -1));
    side.ask("no such topic", &offset_at(absent, 0, -1));
    let mut request = offset_at(topic, 0, -1);
    request.topics[0].partitions[0].current_leader_epoch = 1;
    side.ask("a later epoch", &request);
    request.topics[0].partitions.push(ListOffsetsPartition::default());
    side.ask("a partition twice", &request);

    for (name, partition, current, wanted) in [
        (topic, 0, -1, 0),
        (topic, 0, 0, 0),
        (topic, 0, 1, 0),
        (topic, 0, 0, 1),
        (topic, 0, 0, -1),
        (topic, 1, 0, 0),
        (topic, 2, 0, 0),
        (absent, 0, 0, 0),
    ] {
        let entry = OffsetForLeaderPartition::default()
            .with_partition(partition)
            .with_current_leader_epoch(current);
        let entry = OffsetForLeaderTopic::default()
            .with_topic(name.clone())
            .with_partitions(vec![entry.with_leader_epoch(wanted)]);
        side.ask(
            &format!("current {current}, wanted {wanted}"),
            &OffsetForLeaderEpochRequest::default().with_topics(vec![entry]),
        );
    }
}

fn deletions(side: &mut Side, topic: &TopicName, absent: &TopicName) {
    for offset in [4, 2, 11, -2, -1] {
        side.ask(&format!("before {offset}"), &delete_before(topic, 0, offset));
        for read in [3, 4] {
            side.ask(
                &format!("offset {read}, deleted before {offset}"),
                &fetch(side, topic, 0, read),
            );
        }
        side.ask(&format!("time 0, deleted before {offset}"), &offset_at(topic, 0, 0));
    }
    side.ask("no such topic", &delete_before(absent, 0, 0));
    let compacted = side.create("compacted", 1, &[("cleanup.policy", "compact")]);
    side.ask("to a compacted topic", &produce(side, &compacted, 0, plain(&["a"])));
    side.ask("of a compacted topic", &delete_before(&compacted, 0, 1));
}
