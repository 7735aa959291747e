//! Creating, widening and deleting topics.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
    CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use uringlog::{Topic, TopicConfig};

use super::{NODE_ID, configs};
use crate::idempotence::STATE_TOPIC;
use crate::node::{Node, check_not_state_topic};
use crate::refusal::{Refusal, code_and_message};

/// For a partition count or a replication factor.
const BY_DEFAULT: i32 = -1;
/// Each entry is large beside its question, and a request that only validates has no other bound.
const MOST_DESCRIBED: usize = 1000;
const RESERVED_PREFIX: &str = "__uringlog_";

fn check_room(node: &Node, more: u32) -> Result<(), Refusal> {
    let topics = node.engine.topics().into_iter().chain(node.engine.reserved_topics());
    let counted = topics.filter(|topic| topic.name() != STATE_TOPIC);
    let present: usize = counted.map(|topic| topic.partition_count() as usize).sum();
    let limit = node.config.settings.total_partitions;
    if present + more as usize > limit {
        let reason =
            format_args!("the broker has {present} partitions, and max.partitions is {limit}");
        return Err(Refusal::new(ResponseError::PolicyViolation, reason));
    }
    Ok(())
}

fn check_replicas<'a>(
    mut replicas: impl Iterator<Item = &'a Vec<BrokerId>>,
) -> Result<(), Refusal> {
    match replicas.all(|brokers| *brokers == [NODE_ID]) {
        true => Ok(()),
        false => Err(Refusal::new(ResponseError::InvalidReplicaAssignment, "the only broker is 1")),
    }
}

fn check_new(
    node: &Node,
    name: &str,
    config: &TopicConfig,
    partitions: u32,
) -> Result<(), Refusal> {
    check_not_state_topic(name)?;
    node.engine.check_topic(name, config)?;
    if node.topic(name).is_ok() {
        let reason = format_args!("topic {name:?} already exists");
        return Err(Refusal::new(ResponseError::TopicAlreadyExists, reason));
    }
    // Kafka takes the two characters for the same.
    if name.replace('.', "_").starts_with(RESERVED_PREFIX) {
        let reason = format_args!("names that start with {RESERVED_PREFIX} are reserved");
        return Err(Refusal::new(ResponseError::InvalidTopicException, reason));
    }
    check_room(node, partitions)
}

pub async fn create_by_default(node: &Node, name: &str) -> Result<Topic, Refusal> {
    let _changing = node.change_topics().await;
    let partitions = node.config.settings.new_topic_partitions as u32;
    let config = TopicConfig::default().partitions(partitions);
    if let Ok(topic) = node.topic(name) {
        return Ok(topic);
    }
    check_new(node, name, &config, partitions)?;
    Ok(node.engine.topic_or_create(name, config).await?)
}

async fn create_one(
    node: &Node,
    wanted: &CreatableTopic,
    only_validates: bool,
) -> Result<(u32, TopicConfig), Refusal> {
    if !matches!(wanted.replication_factor.into(), BY_DEFAULT | 1) {
        let reason = "uringlog is one node, so the replication factor must be 1";
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, reason));
    }
    check_replicas(wanted.assignments.iter().map(|it| &it.broker_ids))?;
    let partitions = match (wanted.num_partitions, wanted.assignments.len()) {
        (BY_DEFAULT, 0) => node.config.settings.new_topic_partitions as u32,
        (BY_DEFAULT, assigned) => assigned as u32,
        (count, _) => count.max(0) as u32,
    };
    let mut config = TopicConfig::default().partitions(partitions);
    for setting in &wanted.configs {
        config = configs::set(config, &setting.name, setting.value.as_deref())?;
    }
    let _changing = node.change_topics().await;
    check_new(node, &wanted.name, &config, partitions)?;
    if !only_validates {
        node.engine.create_topic(&wanted.name, config.clone()).await?;
    }
    Ok((partitions, config))
}

pub async fn create(node: &Node, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let mut entries = Vec::new();
    for wanted in request.topics {
        let outcome = create_one(node, &wanted, request.validate_only).await;
        let (code, message) = code_and_message(&outcome);
        let mut entry = CreatableTopicResult::default()
            .with_name(wanted.name)
            .with_error_code(code)
            .with_error_message(message);
        if let Ok((partitions, config)) = outcome {
            let settings = configs::entries(&config).map(|setting| {
                CreatableTopicConfigs::default()
                    .with_name(setting.name)
                    .with_value(setting.value)
                    .with_read_only(setting.read_only)
                    .with_config_source(setting.config_source)
            });
            entry = entry
                .with_num_partitions(partitions as i32)
                .with_replication_factor(1)
                .with_configs(Some(settings.filter(|_| entries.len() < MOST_DESCRIBED).collect()));
        }
        entries.push(entry);
    }
    CreateTopicsResponse::default().with_topics(entries)
}

async fn widen(
    node: &Node,
    wanted: &CreatePartitionsTopic,
    only_validates: bool,
) -> Result<(), Refusal> {
    check_replicas(wanted.assignments.iter().flatten().map(|it| &it.broker_ids))?;
    let _changing = node.change_topics().await;
    let topic = node.topic(&wanted.name)?;
    let (present, count) = (topic.partition_count(), wanted.count.max(0) as u32);
    if count <= present {
        let reason = format_args!("the topic has {present} partitions, and can only gain more");
        return Err(Refusal::new(ResponseError::InvalidPartitions, reason));
    }
    check_room(node, count - present)?;
    configs::apply(node, &topic, only_validates, move |config| Ok(config.partitions(count))).await
}

pub async fn add_partitions(
    node: &Node,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let mut entries = Vec::new();
    for wanted in request.topics {
        let (code, message) = code_and_message(&widen(node, &wanted, request.validate_only).await);
        let entry = CreatePartitionsTopicResult::default().with_name(wanted.name);
        entries.push(entry.with_error_code(code).with_error_message(message));
    }
    CreatePartitionsResponse::default().with_results(entries)
}

pub async fn delete(node: &Node, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let mut entries = Vec::new();
    for name in request.topic_names {
        let deleted = async {
            check_not_state_topic(&name)?;
            Ok(node.engine.delete_topic(&name).await?)
        };
        let (code, message) = code_and_message(&deleted.await);
        let entry = DeletableTopicResult::default().with_name(Some(name));
        entries.push(entry.with_error_code(code).with_error_message(message));
    }
    DeleteTopicsResponse::default().with_responses(entries)
}
