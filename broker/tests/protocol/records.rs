//! Writing, reading and finding records.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchResponse, ListOffsetsRequest};
use uringlog::{Compression, Engine, Record, Seek, TimestampType, TopicConfig, Wait};
use uringlog_broker::Broker;

use crate::messages::*;
use crate::rig::*;

#[test]
fn a_batch_comes_back_byte_for_byte_in_every_version() {
    let (rig, batch) = (Rig::new(), plain(&["a", "b"]));
    let mut client = rig.client();
    for (offset, version) in (0..).step_by(2).zip(3..=12) {
        assert_eq!(offset_of(client.ask(version, &produce(batch.clone()))), Ok(offset));
        let part = part(client.ask(version.max(4), &fetch(offset + 1)));
        assert_eq!((part.error_code, part.high_watermark), (0, offset + 2));
        assert_eq!(part.records.unwrap(), at(offset as u64, batch.clone()));
    }
    assert_eq!(values(&rig.partition()).len(), 20);
}

#[test]
fn a_compressed_batch_is_stored_and_served_as_it_came() {
    let rig = Rig::new();
    let (mut client, partition) = (rig.client(), rig.partition());
    for codec in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        let mut producer = partition.producer().compression(codec);
        let offset = producer.send(Record::new("x")).wait().unwrap().wait().unwrap().offset;
        let original = partition
            .reader(Seek::Offset(offset))
            .wait()
            .unwrap()
            .next_encoded()
            .wait()
            .unwrap()
            .unwrap();
        assert_ne!(original[22] & 7, 0);
        let copy = client.produce(original.to_vec()).unwrap();
        assert_eq!(records(client.ask(12, &fetch(copy))), at(copy as u64, original.into()));
    }
}

#[test]
fn only_acks_all_waits_for_a_sync_and_acks_0_gets_no_answer() {
    let rig =
        Rig::with(config(&[]), TopicConfig::default().flush_interval(Duration::from_secs(3600)));
    let mut client = rig.client();
    client.send(12, &produce(plain(&["0"])).with_acks(0));
    client.expect_none();
    assert_eq!(offset_of(client.ask(12, &produce(plain(&["1"])).with_acks(1))), Ok(1));
    assert_eq!(rig.engine.stats().syncs, 0);
    assert_eq!(client.produce(plain(&["all"])), Ok(2));
    eventually(|| rig.engine.stats().syncs > 0);

    client.send(12, &produce(vec![1, 2, 3]).with_acks(0));
    client.assert_closed();
}

#[test]
fn pipelined_requests_are_answered_in_order_and_each_sees_those_before() {
    let rig = Rig::new();
    let mut client = rig.client();
    (0..100).for_each(|n| client.send(12, &produce(plain(&[&n.to_string()]))));
    client.send(12, &fetch(99));
    (0..100).for_each(|n| assert_eq!(offset_of(client.receive(12)), Ok(n)));
    assert_eq!(records(client.receive(12)), at(99, plain(&["99"])));
}

#[test]
fn a_bad_batch_is_refused_with_its_reason_and_stores_nothing() {
    let rig = Rig::with(config(&[]), TopicConfig::default().max_message_bytes(200));
    let (mut client, good) = (rig.client(), plain(&["a"]));
    let mut flipped = good.clone();
    *flipped.last_mut().unwrap() ^= 1;
    let mut elsewhere = produce(good.clone());
    elsewhere.topic_data[0].partition_data[0].index = -1;
    for (request, error, words) in [
        (produce(flipped), CorruptMessage, "checksum"),
        (produce(Vec::new()), InvalidRecord, "cut short"),
        (produce(good.repeat(2)), InvalidRecord, "follow"),
        (produce(batch((1, 0, 0), 1 << 4, &["a"])), InvalidRecord, "transactional"),
        (produce(plain(&[&"a".repeat(200)])), MessageTooLarge, "max.message.bytes"),
        (produce(good.clone()).with_acks(2), InvalidRequiredAcks, "acks"),
        (
            produce(good.clone()).with_transactional_id(Some(name("t").0.into())),
            TransactionalIdAuthorizationFailed,
            "transactions",
        ),
        (elsewhere, UnknownTopicOrPartition, "no partition"),
    ] {
        let entry = client.ask(12, &request).responses.remove(0).partition_responses.remove(0);
        assert_eq!(entry.error_code, error.code());
        assert!(entry.error_message.as_ref().unwrap().contains(words), "{entry:?}");
    }
    assert_eq!(client.produce(good), Ok(0));
}

#[test]
fn a_topic_with_append_times_tells_the_producer_its_time() {
    let rig =
        Rig::with(config(&[]), TopicConfig::default().timestamp_type(TimestampType::LogAppendTime));
    let response = rig.client().ask(12, &produce(plain(&["a"])));
    let stored = rig.partition().fetch(0).wait().unwrap().unwrap().timestamp();
    assert!(stored < TIME);
    assert_eq!(response.responses[0].partition_responses[0].log_append_time_ms, stored);
}

#[test]
fn a_waiting_fetch_is_woken_by_the_hosts_append_or_a_deletion_and_does_not_hold_up_closing() {
    let rig = Rig::new();
    let (mut client, mut fetches) = (rig.client(), 0);
    let mut start_waiting = |client: &mut Client, offset| {
        client.send(12, &patient_fetch(offset));
        fetches += 1;
        eventually(|| rig.metric("broker_requests_total{api=\"Fetch\"}") == fetches);
    };
    start_waiting(&mut client, 0);
    rig.partition().append(Record::new("from the host")).wait().unwrap();
    assert!(records(client.receive(12)).ends_with(b"from the host\0"));

    start_waiting(&mut client, 1);
    rig.engine.delete_topic(TOPIC).wait().unwrap();
    assert_eq!(part(client.receive(12)).error_code, UnknownTopicOrPartition.code());

    rig.engine.create_topic(TOPIC, TopicConfig::default()).wait().unwrap();
    start_waiting(&mut client, 0);
    rig.broker.close().wait().unwrap();
    client.assert_closed();
}

#[test]
fn a_fetch_keeps_to_its_limits_but_always_gets_one_batch() {
    let rig = Rig::with(config(&[]), TopicConfig::default().partitions(2));
    let (mut client, len) = (rig.client(), plain(&["a"]).len() as i32);
    for index in [0, 0, 0, 1, 1, 1] {
        let mut request = produce(plain(&["a"]));
        request.topic_data[0].partition_data[0].index = index;
        client.ask(12, &request);
    }
    for (each, total, expected) in
        [(1, 1, [1, 0]), (1, 999, [1, 0]), (2 * len, 999, [2, 2]), (999, 4 * len + 1, [3, 1])]
    {
        let mut request = fetch(0).with_max_bytes(total);
        let first = request.topics[0].partitions[0].clone().with_partition_max_bytes(each);
        request.topics[0].partitions = vec![first.clone(), first.clone().with_partition(1), first];
        let response: FetchResponse = client.ask(12, &request);
        let counts = response.responses[0]
            .partitions
            .iter()
            .map(|it| it.records.as_ref().unwrap().len() as i32 / len);
        assert_eq!(Vec::from_iter(counts), expected);
    }
    let short = fetch(3).with_min_bytes(1).with_max_wait_ms(20);
    assert_eq!(records(client.ask(12, &short)), "");
    for outside in [-1, 4] {
        assert_eq!(
            part(client.ask(12, &patient_fetch(outside))).error_code,
            OffsetOutOfRange.code()
        );
    }
}

#[test]
fn a_batch_that_was_read_ahead_is_not_served_once_it_has_been_truncated_away() {
    let rig = Rig::new();
    let mut client = rig.client();
    for value in ["a", "b"] {
        client.produce(plain(&[value])).unwrap();
    }
    assert_eq!(records(client.ask(12, &fetch(0).with_max_bytes(1))), plain(&["a"]));
    rig.partition().truncate_from(1).wait().unwrap();
    assert_eq!(client.produce(plain(&["c"])), Ok(1));
    let mut expected = at(1, plain(&["c"])).to_vec();
    expected[12..16].copy_from_slice(&1i32.to_be_bytes());
    assert_eq!(records(client.ask(12, &fetch(1).with_max_bytes(1))), expected);
}

#[test]
fn a_client_that_has_read_past_a_truncation_is_told_though_the_log_has_grown_again() {
    let rig = Rig::new();
    let mut client = rig.client();
    client.produce(plain(&["a", "b"])).unwrap();
    assert_eq!(records(client.ask(12, &fetch(0))), plain(&["a", "b"]));
    rig.partition().truncate_from(0).wait().unwrap();
    client.produce(plain(&["c", "d", "e"])).unwrap();
    assert_eq!(part(client.ask(12, &fetch(2))).error_code, OffsetOutOfRange.code());
}

#[test]
fn damage_is_reported_after_what_lies_before_it() {
    let rig = Rig::new();
    for value in ["a", "b", "c"] {
        rig.client().produce(plain(&[value])).unwrap();
    }
    let (rig, len) = (rig.restart(), plain(&["a"]).len() as u64);
    let segment = rig.partition().path().join("00000000000000000000.log");
    OpenOptions::new().write(true).open(segment).unwrap().write_all_at(b"?", 2 * len - 2).unwrap();
    let mut client = rig.client();
    assert_eq!(records(client.ask(12, &fetch(0))), plain(&["a"]));
    assert_eq!(part(client.ask(12, &fetch(1))).error_code, CorruptMessage.code());
}

#[test]
fn offsets_are_found_by_time_in_every_version() {
    let rig = Rig::new();
    let mut client = rig.client();
    client.produce(plain(&["a", "b", "c", "d"])).unwrap();
    rig.partition().truncate_before(1).wait().unwrap();
    for version in 1..=6 {
        for (time, expected) in [
            (-2, (1, -1)),
            (-1, (4, -1)),
            (0, (1, TIME + 1)),
            (TIME + 2, (2, TIME + 2)),
            (TIME + 4, (-1, -1)),
        ] {
            let topic = ListOffsetsTopic::default()
                .with_name(name(TOPIC))
                .with_partitions(vec![ListOffsetsPartition::default().with_timestamp(time)]);
            let response =
                client.ask(version, &ListOffsetsRequest::default().with_topics(vec![topic]));
            let entry = &response.topics[0].partitions[0];
            assert_eq!((entry.error_code, (entry.offset, entry.timestamp)), (0, expected));
        }
    }
}

/// Each transaction there is ten records and a marker, and the second was aborted.
#[test]
fn a_directory_from_kafka_is_served_read_only_with_its_markers_and_without_what_was_aborted() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/kafka-4.4");
    let engine = Engine::open_read_only(fixture, engine_config()).unwrap();
    let broker = Broker::start(&engine, config(&[])).unwrap();
    let mut client = Client::to(broker.address());
    for (isolation, expected) in
        [(0, Vec::from_iter(0..33)), (1, Vec::from_iter((0..11).chain(21..33)))]
    {
        let mut request = fetch(0).with_isolation_level(isolation);
        (request.topics[0].topic, request.topics[0].partitions[0].partition) = (name("written"), 1);
        let (mut rest, mut offsets) = (records(client.ask(12, &request)), Vec::new());
        while !rest.is_empty() {
            let number = |at: usize| u32::from_be_bytes(*rest[at..].first_chunk().unwrap());
            offsets.extend(number(4)..=number(4) + number(23));
            rest = rest.slice(12 + number(8) as usize..);
        }
        assert_eq!(offsets, expected);
    }
    let mut request = produce(plain(&["a"]));
    request.topic_data[0].name = name("written");
    assert_eq!(offset_of(client.ask(12, &request)), Err(PolicyViolation.code()));
}

#[test]
fn a_batch_that_was_read_ahead_is_not_served_once_it_has_been_deleted() {
    let rig = Rig::new();
    let mut client = rig.client();
    for value in ["a", "b", "c"] {
        client.produce(plain(&[value])).unwrap();
    }
    records(client.ask(12, &fetch(0).with_max_bytes(1)));
    rig.partition().truncate_before(2).wait().unwrap();
    assert_eq!(part(client.ask(12, &fetch(1))).error_code, OffsetOutOfRange.code());
}

#[test]
fn no_empty_batch_is_served_before_another_batch() {
    let compacted =
        TopicConfig::default().set("cleanup.policy", "compact").unwrap().segment_bytes(128);
    let rig = Rig::with(config(&[]), compacted);
    // Each batch has a segment, and compaction leaves an empty batch for each segment that it empties.
    for producer in 0..6 {
        rig.client().produce(batch((producer, 0, 0), 0, &["a"])).unwrap();
    }
    rig.partition().maintain().wait().unwrap();
    let mut reader = rig.partition().reader(Seek::Earliest).wait().unwrap();
    let first = reader.next_encoded().wait().unwrap().unwrap();
    assert_eq!(uringlog::BatchInfo::of(&first).unwrap().record_count, 0);

    assert_eq!(records(rig.client().ask(12, &fetch(0))), at(5, batch((5, 0, 0), 0, &["a"])));
}

#[test]
fn kafkas_internal_topics_are_marked_or_hidden_and_take_no_writes() {
    let rig = Rig::new();
    let mut client = rig.client();
    for (topic, code) in [
        ("__consumer_offsets", InvalidTopicException),
        ("__cluster_metadata", UnknownTopicOrPartition),
    ] {
        rig.engine.create_topic(topic, TopicConfig::default()).wait().unwrap();
        let mut request = produce(plain(&["a"]));
        request.topic_data[0].name = name(topic);
        assert_eq!(offset_of(client.ask(12, &request)), Err(code.code()));
        let delete = kafka_protocol::messages::DeleteTopicsRequest::default();
        let deleted = client.ask(4, &delete.with_topic_names(vec![name(topic)]));
        assert_eq!(deleted.responses[0].error_code, code.code());
    }
    let all = kafka_protocol::messages::MetadataRequest::default().with_topics(None);
    let listed =
        client.ask(9, &all).topics.into_iter().map(|it| (it.name.unwrap(), it.is_internal));
    assert_eq!(Vec::from_iter(listed), [(name("__consumer_offsets"), true), (name(TOPIC), false)]);
}
