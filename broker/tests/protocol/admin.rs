//! Versions, metadata, topics and their settings.

use std::io::Write;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use uringlog::{TopicConfig, Wait};

use crate::messages::{name, plain};
use crate::rig::*;

fn metadata(topic: &str) -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(vec![
        MetadataRequestTopic::default()
            .with_name(Some(name(topic)));
        2
    ]))
}

fn new_topic(
    topic: &str,
    partitions: i32,
    settings: &[(&'static str, &'static str)],
) -> CreateTopicsRequest {
    let settings = settings.iter().map(|&(name, value)| {
        CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
    });
    let topic = CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(settings.collect());
    CreateTopicsRequest::default().with_topics(vec![topic])
}

fn widen(topic: &str, count: i32) -> CreatePartitionsRequest {
    CreatePartitionsRequest::default().with_topics(vec![
        CreatePartitionsTopic::default().with_name(name(topic)).with_count(count),
    ])
}

#[test]
fn a_newer_client_is_told_the_versions_and_none_is_for_transactions() {
    let rig = Rig::new();
    let mut client = rig.client();
    for version in 0..=4 {
        let response = client.ask(version, &ApiVersionsRequest::default());
        let has = |key: ApiKey| response.api_keys.iter().any(|it| it.api_key == key as i16);
        assert!(response.error_code == 0 && has(ApiKey::Fetch) && !has(ApiKey::EndTxn));
    }
    client.stream.write_all(&framed(&[0, 18, 0, 99, 0, 0, 0, 6, 1, 2, 3])).unwrap();
    let response: ApiVersionsResponse = client.receive(0);
    assert!(response.error_code == UnsupportedVersion.code() && !response.api_keys.is_empty());
}

#[test]
fn metadata_names_the_advertised_address_and_creates_a_topic_only_if_both_sides_allow() {
    let rig = Rig::with(
        config(&[("num.partitions", "3")]).advertise("log.example", 7),
        TopicConfig::default(),
    );
    let mut client = rig.client();
    let refused = client.ask(9, &metadata("new").with_allow_auto_topic_creation(false));
    assert_eq!(refused.topics[0].error_code, UnknownTopicOrPartition.code());
    for version in 0..=9 {
        let response = client.ask(version, &metadata("new"));
        assert_eq!((&*response.brokers[0].host, response.brokers[0].port), ("log.example", 7));
        assert_eq!((response.topics.len(), response.topics[0].partitions.len()), (1, 3));
    }
    for bad in ["../up", "", "__uringlog_producers", "._uringlog.producers", "__uringlog_offsets"] {
        assert_eq!(
            client.ask(9, &metadata(bad)).topics[0].error_code,
            InvalidTopicException.code(),
            "{bad}"
        );
    }
    let closed =
        Rig::with(config(&[("auto.create.topics.enable", "FALSE")]), TopicConfig::default());
    assert_eq!(
        closed.client().ask(9, &metadata("new")).topics[0].error_code,
        UnknownTopicOrPartition.code()
    );
}

#[test]
fn a_topic_is_created_described_altered_widened_and_deleted_in_every_version() {
    let rig = Rig::new();
    let mut client = rig.client();
    for version in 0..=6 {
        let create = new_topic("t", 2, &[("retention.ms", "5"), ("min.insync.replicas", "1")]);
        assert_eq!(client.ask(6, &create.clone().with_validate_only(true)).topics[0].error_code, 0);
        assert_eq!(client.ask(version.max(2), &create).topics[0].error_code, 0);
        assert_eq!(client.ask(version.min(3), &widen("t", 3)).results[0].error_code, 0);
        let overrides = |client: &mut Client| {
            let resource = DescribeConfigsResource::default()
                .with_resource_type(2)
                .with_resource_name("t".into());
            let request = DescribeConfigsRequest::default()
                .with_resources(vec![resource.with_configuration_keys(None)]);
            let settings =
                client.ask(version.clamp(1, 4), &request).results.remove(0).configs.into_iter();
            Vec::from_iter(
                settings
                    .filter(|it| it.config_source == 1)
                    .map(|it| format!("{}={}", it.name, it.value.unwrap())),
            )
        };
        assert_eq!(overrides(&mut client), ["retention.ms=5", "min.insync.replicas=1"]);

        let setting = alter_configs_request::AlterableConfig::default()
            .with_name("segment.ms".into())
            .with_value(Some("9".into()));
        let resource = alter_configs_request::AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name("t".into());
        client.ask(
            version.min(2),
            &AlterConfigsRequest::default()
                .with_resources(vec![resource.with_configs(vec![setting])]),
        );
        assert_eq!(overrides(&mut client), ["segment.ms=9"]);

        let changes = [("segment.ms", 1, None), ("cleanup.policy", 2, Some("compact".into()))].map(
            |(name, operation, value)| {
                incremental_alter_configs_request::AlterableConfig::default()
                    .with_name(name.into())
                    .with_config_operation(operation)
                    .with_value(value)
            },
        );
        let resource = incremental_alter_configs_request::AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name("t".into());
        let amend = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource.with_configs(changes.into())]);
        client.ask(1, &amend.clone().with_validate_only(true));
        assert_eq!(overrides(&mut client), ["segment.ms=9"]);
        client.ask(version.min(1), &amend);
        assert_eq!(overrides(&mut client), ["cleanup.policy=compact,delete"]);
        assert_eq!(rig.engine.topic("t").unwrap().partition_count(), 3);

        let delete = DeleteTopicsRequest::default().with_topic_names(vec![name("t")]);
        assert_eq!(client.ask(version.clamp(1, 5), &delete).responses[0].error_code, 0);
        assert_eq!(client.ask(5, &delete).responses[0].error_code, UnknownTopicOrPartition.code());
    }
}

#[test]
fn what_one_node_cannot_give_is_refused_with_the_reason() {
    let rig = Rig::with(config(&[("max.partitions", "4")]), TopicConfig::default());
    let (mut client, mut replicated) = (rig.client(), new_topic("t", 1, &[]));
    replicated.topics[0].replication_factor = 3;
    for (request, error, words) in [
        (replicated, InvalidReplicationFactor, "one node"),
        (new_topic(TOPIC, 1, &[]), TopicAlreadyExists, "exists"),
        (new_topic(&"x".repeat(32_767), 1, &[]), InvalidTopicException, "invalid topic name"),
        (new_topic("t", 0, &[]), InvalidPartitions, "partitions"),
        (new_topic("t", 4, &[]), PolicyViolation, "max.partitions"),
        (new_topic("t", 1, &[("retention.ms", "soon")]), InvalidConfig, "retention.ms"),
        (new_topic("t", 1, &[("no.such", "1")]), InvalidConfig, "no.such"),
        (new_topic("t", 1, &[("min.insync.replicas", "2")]), InvalidConfig, "one node"),
        (new_topic("t", 1, &[("max.uncompressed.bytes", "1073741824")]), InvalidConfig, "host"),
    ] {
        for only_validates in [true, false] {
            let entry =
                client.ask(4, &request.clone().with_validate_only(only_validates)).topics.remove(0);
            assert_eq!(entry.error_code, error.code());
            assert!(entry.error_message.unwrap().contains(words));
        }
    }
    assert_eq!(client.ask(3, &widen(TOPIC, 1)).results[0].error_code, InvalidPartitions.code());
    assert_eq!(client.ask(3, &widen(TOPIC, 5)).results[0].error_code, PolicyViolation.code());
    assert_eq!(client.topics(), [TOPIC]);
}

#[test]
fn records_are_deleted_up_to_an_offset_or_the_end() {
    let rig = Rig::new();
    let mut client = rig.client();
    client.produce(plain(&["a", "b", "c"])).unwrap();
    for (version, offset, expected) in [
        (0, 1, (0, 1)),
        (1, 4, (OffsetOutOfRange.code(), -1)),
        (2, -2, (OffsetOutOfRange.code(), -1)),
        (2, -1, (0, 3)),
    ] {
        let topic = DeleteRecordsTopic::default()
            .with_name(name(TOPIC))
            .with_partitions(vec![DeleteRecordsPartition::default().with_offset(offset)]);
        let response =
            client.ask(version, &DeleteRecordsRequest::default().with_topics(vec![topic]));
        let entry = &response.topics[0].partitions[0];
        assert_eq!((entry.error_code, entry.low_watermark), expected);
    }
}

#[test]
fn a_reserved_name_is_not_created_but_a_topic_that_has_one_counts_and_can_be_deleted() {
    let rig = Rig::with(config(&[("max.partitions", "4")]), TopicConfig::default());
    let mut client = rig.client();
    for reserved in ["__uringlog_x", "._uringlog.x"] {
        let codes = [
            client.ask(6, &new_topic(reserved, 1, &[])).topics[0].error_code,
            client.ask(9, &metadata(reserved)).topics[0].error_code,
        ];
        assert_eq!(codes, [InvalidTopicException.code(); 2]);
        assert!(rig.engine.topic(reserved).is_err());
    }
    let old = "__uringlog_old";
    for (topic, count) in [(old, 2), ("__uringlog_producers", 1)] {
        rig.engine.topic_or_create(topic, TopicConfig::default().partitions(count)).wait().unwrap();
    }
    assert_eq!(client.ask(9, &metadata(old)).topics[0].partitions.len(), 2);
    assert_eq!(client.ask(6, &new_topic("t", 2, &[])).topics[0].error_code, PolicyViolation.code());
    assert_eq!(client.ask(3, &widen(old, 3)).results[0].error_code, 0);
    assert_eq!(client.ask(3, &widen(old, 4)).results[0].error_code, PolicyViolation.code());
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![name(old)]);
    assert_eq!(client.ask(5, &delete).responses[0].error_code, 0);
    assert_eq!(client.ask(6, &new_topic("t", 3, &[])).topics[0].error_code, 0);
}

#[test]
fn a_clients_changes_and_the_hosts_at_the_same_time_are_all_kept() {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let rig = Rig::new();
    let (mut client, topic) = (rig.client(), rig.engine.topic(TOPIC).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let add_one = |config: TopicConfig| {
                let present: u64 = config.get("segment.jitter.ms").unwrap().parse().unwrap();
                config.set("segment.jitter.ms", &(present + 1).to_string())
            };
            for _ in 0..20 {
                topic.alter(add_one).wait().unwrap();
            }
        });
        for round in 1..=20 {
            let setting = AlterableConfig::default()
                .with_name("segment.ms".into())
                .with_value(Some(round.to_string().into()));
            let resource = AlterConfigsResource::default()
                .with_resource_type(2)
                .with_resource_name(TOPIC.into())
                .with_configs(vec![setting]);
            let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
            assert_eq!(client.ask(1, &request).responses[0].error_code, 0);
        }
    });
    assert_eq!(
        ["segment.jitter.ms", "segment.ms"].map(|it| topic.config().get(it).unwrap()),
        ["20", "20"]
    );
}

#[test]
fn settings_that_the_engine_lacks_or_has_by_default_are_remembered_across_a_restart() {
    let given = [("file.delete.delay.ms", "5"), ("segment.ms", "604800000")];
    let rig = Rig::new();
    let created = rig.client().ask(7, &new_topic("t", 1, &given));
    assert_eq!(created.topics[0].error_code, 0);
    let rig = rig.restart();
    let topic =
        DescribeConfigsResource::default().with_resource_type(2).with_resource_name("t".into());
    let described =
        rig.client().ask(4, &DescribeConfigsRequest::default().with_resources(vec![topic]));
    let set = described.results[0].configs.iter().filter(|it| it.config_source == 1);
    let mut set = Vec::from_iter(set.map(|it| (it.name.as_str(), it.value.as_deref().unwrap())));
    set.sort_unstable();
    assert_eq!(set, given);
}
