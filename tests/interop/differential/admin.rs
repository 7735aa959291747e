//! Discovery, topics and their settings.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use crate::batches::plain;
use crate::records::produce;
use crate::side::{Side, metadata_of, new_topic, text};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

pub fn create(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics)
}

pub fn widen(topic: &TopicName, count: i32) -> CreatePartitionsRequest {
    let entry = CreatePartitionsTopic::default()
        .with_name(topic.clone())
        .with_count(count)
        .with_assignments(None);
    CreatePartitionsRequest::default().with_topics(vec![entry]).with_timeout_ms(10_000)
}

pub fn delete(side: &Side, names: &[&TopicName]) -> DeleteTopicsRequest {
    let (request, names) =
        (DeleteTopicsRequest::default().with_timeout_ms(10_000), names.iter().copied().cloned());
    match side.version::<DeleteTopicsRequest>() {
        ..6 => request.with_topic_names(names.collect()),
        _ => request
            .with_topics(names.map(|it| DeleteTopicState::default().with_name(Some(it))).collect()),
    }
}

fn describe(kind: i8, name: &str, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resource =
        DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let keys = keys.map(|keys| keys.iter().map(|key| text(key)).collect());
    DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(keys)])
}

pub fn all(side: &mut Side) {
    let (topic, absent) = (
        side.create("admin", 2, &[("retention.ms", "604800000"), ("local.retention.ms", "5")]),
        side.topic("absent"),
    );
    discovery(side, &topic, &absent);
    creation(side, &topic);
    settings(side, &topic, &absent);
    changes(side, &topic, &absent);
}

fn discovery(side: &mut Side, topic: &TopicName, absent: &TopicName) {
    let named = ApiVersionsRequest::default().with_client_software_name("test".into());
    side.ask("what is offered", &named.with_client_software_version("1".into()));
    side.ask("with no login", &SaslHandshakeRequest::default().with_mechanism("PLAIN".into()));
    side.ask("with no login", &SaslAuthenticateRequest::default());

    side.ask("a topic, twice", &metadata_of(&[topic, topic]));
    side.ask("a bad name", &metadata_of(&[&TopicName("a b".into())]));
    side.ask("a topic that is made on demand", &metadata_of(&[&side.topic("on-demand")]));
    if side.version::<MetadataRequest>() >= 12 {
        side.ask("no topics", &metadata_of(&[]));
        let request = metadata_of(&[topic, absent, &TopicName("a b".into())])
            .with_allow_auto_topic_creation(false);
        side.ask("with operations", &request.with_include_topic_authorized_operations(true));
        for name in [topic, absent] {
            let by_id =
                MetadataRequestTopic::default().with_name(None).with_topic_id(side.id(name));
            side.ask("by id", &MetadataRequest::default().with_topics(Some(vec![by_id])));
        }
    }
    side.ask("to have a size", &produce(side, topic, 1, plain(&["a"])));
    let wanted = |name: &TopicName| {
        DescribableLogDirTopic::default().with_topic(name.clone()).with_partitions(vec![1, 7])
    };
    let response = side.arrange(
        &DescribeLogDirsRequest::default().with_topics(Some([topic, absent].map(wanted).into())),
    );
    side.note::<DescribeLogDirsRequest>("a partition", &response);
}

fn creation(side: &mut Side, existing: &TopicName) {
    let name = side.topic("created");
    let good = new_topic(&name, 1, &[]);
    let assigned = |partitions: &[i32], broker: i32| {
        let each = partitions.iter().map(|&it| {
            CreatableReplicaAssignment::default()
                .with_partition_index(it)
                .with_broker_ids(vec![broker.into()])
        });
        new_topic(&name, -1, &[]).with_replication_factor(-1).with_assignments(each.collect())
    };
    for (case, topics) in [
        ("defaults", vec![new_topic(&name, -1, &[]).with_replication_factor(-1)]),
        ("it exists", vec![new_topic(existing, 1, &[])]),
        ("a name twice", vec![good.clone(), good.clone()]),
        ("a bad name", vec![new_topic(&TopicName("a b".into()), 1, &[])]),
        ("the metadata log", vec![new_topic(&TopicName("__cluster_metadata".into()), 1, &[])]),
        ("no partitions", vec![new_topic(&name, 0, &[])]),
        ("no replicas", vec![good.clone().with_replication_factor(0)]),
        ("two replicas", vec![good.clone().with_replication_factor(2)]),
        ("an assignment", vec![assigned(&[1, 0], 1)]),
        ("an assignment with a gap", vec![assigned(&[0, 2], 1)]),
        ("an assignment elsewhere", vec![assigned(&[0], 9)]),
        ("an assignment and a count", vec![assigned(&[0], 1).with_num_partitions(1)]),
    ] {
        side.ask(case, &create(topics).with_validate_only(true));
    }
    for setting in [
        ("no.such", "1"),
        ("retention.ms", "soon"),
        ("retention.ms", "-2"),
        ("retention.bytes", "-2"),
        ("cleanup.policy", "compact, delete"),
        ("unclean.leader.election.enable", "TRUE"),
        ("unclean.leader.election.enable", "maybe"),
        ("file.delete.delay.ms", "-1"),
        ("leader.replication.throttled.replicas", "0:1, 1:1"),
        ("leader.replication.throttled.replicas", "all"),
        ("min.insync.replicas", "2"),
        ("compression.zstd.level", "9"),
        ("segment.bytes", "65536"),
    ] {
        let mut response =
            side.arrange(&create(vec![new_topic(&name, 1, &[setting])]).with_validate_only(true));
        response.topics[0].configs = None;
        side.note::<CreateTopicsRequest>(&format!("{}={}", setting.0, setting.1), &response);
    }
}

fn settings(side: &mut Side, topic: &TopicName, absent: &TopicName) {
    let described = side.ask("a topic", &describe(TOPIC, topic, None)).results.remove(0).configs;
    let values = Vec::from_iter(
        described.iter().filter_map(|it| Some((it.name.as_str(), it.value.as_deref()?))),
    );
    side.create("at-its-own-defaults", 1, &values);
    side.ask(
        "synonyms",
        &describe(TOPIC, topic, Some(&["retention.bytes"])).with_include_synonyms(true),
    );
    for (kind, name) in [(TOPIC, absent.as_str()), (TOPIC, "a b"), (BROKER, "9")] {
        side.ask(&format!("{kind} {name}"), &describe(kind, name, None));
    }
    side.ask(
        "the broker",
        &describe(
            BROKER,
            "1",
            Some(&["log.cleanup.policy", "num.partitions", "message.max.bytes", "no.such"]),
        ),
    );

    let shown = [
        "retention.ms",
        "local.retention.ms",
        "cleanup.policy",
        "file.delete.delay.ms",
        "segment.ms",
    ];
    let amendments: [&[(&str, i8, Option<&str>)]; 9] = [
        &[("segment.ms", 0, Some("604800000")), ("file.delete.delay.ms", 0, Some("1"))],
        &[("retention.ms", 1, None), ("local.retention.ms", 1, None), ("no.such", 1, None)],
        &[("cleanup.policy", 2, Some("compact"))],
        &[("cleanup.policy", 3, Some("delete"))],
        &[("retention.ms", 2, Some("1"))],
        &[("retention.ms", 0, None)],
        &[("retention.ms", 0, Some("1")), ("retention.ms", 0, Some("2"))],
        &[("retention.ms", 0, Some("1")), ("segment.ms", 0, Some("0"))],
        &[("no.such", 0, Some("1"))],
    ];
    for (name, changes) in amendments.iter().map(|it| (topic, *it)).chain([(absent, amendments[0])])
    {
        use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
        let change = |&(name, operation, value): &(&str, i8, Option<&str>)| {
            AlterableConfig::default()
                .with_name(text(name))
                .with_config_operation(operation)
                .with_value(value.map(text))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(name.0.clone());
        let (case, resources) = (
            format!("{changes:?}"),
            vec![resource.with_configs(changes.iter().map(change).collect())],
        );
        side.ask(&case, &IncrementalAlterConfigsRequest::default().with_resources(resources));
        side.settle();
        side.ask(&format!("after {case}"), &describe(TOPIC, topic, Some(&shown)));
    }
    for (name, value, only_validates) in
        [(topic, "7", true), (topic, "x", false), (absent, "7", false), (topic, "7", false)]
    {
        use alter_configs_request::{AlterConfigsResource, AlterableConfig};
        let setting = AlterableConfig::default()
            .with_name("retention.ms".into())
            .with_value(Some(value.into()));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(name.0.clone());
        let request = AlterConfigsRequest::default()
            .with_resources(vec![resource.with_configs(vec![setting])]);
        side.ask(value, &request.with_validate_only(only_validates));
        side.settle();
        side.ask("after replacing", &describe(TOPIC, topic, Some(&shown)));
    }
}

fn changes(side: &mut Side, topic: &TopicName, absent: &TopicName) {
    for (name, count) in [(topic, 1), (topic, 2), (absent, 3)] {
        side.ask(&format!("to {count}"), &widen(name, count));
    }
    for (case, brokers) in [
        ("too few assignments", &[1][..]),
        ("an assignment elsewhere", &[1, 9]),
        ("assignments", &[1, 1]),
    ] {
        let mut request = widen(topic, 4);
        let each = brokers
            .iter()
            .map(|&it| CreatePartitionsAssignment::default().with_broker_ids(vec![it.into()]));
        request.topics[0].assignments = Some(each.collect());
        side.ask(case, &request);
    }
    let mut twice = widen(topic, 5);
    twice.topics.extend(twice.topics.clone());
    side.ask("a topic twice", &twice);
    side.await_partitions(topic, 4);
    side.ask("after widening", &metadata_of(&[topic]));

    side.ask("a name twice", &delete(side, &[topic, topic]));
    if side.version::<DeleteTopicsRequest>() >= 6 {
        let other = side.create("deleted-by-id", 1, &[]);
        let by_id = |name| DeleteTopicState::default().with_name(None).with_topic_id(side.id(name));
        let both = by_id(topic).with_name(Some(topic.clone()));
        for entry in
            [by_id(&other), by_id(absent), both, DeleteTopicState::default().with_name(None)]
        {
            side.ask("by id", &delete(side, &[]).with_topics(vec![entry]));
        }
    }
    side.ask("one that exists, and one that does not", &delete(side, &[topic, absent]));
}
