//! Creating, widening and deleting topics.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;

use futures_util::TryFutureExt;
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
    CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse, TopicName,
};
use uringlog::{Topic, TopicConfig};
use uuid::Uuid;

use super::{NODE_ID, configs, settings};
use crate::idempotence::STATE_TOPIC;
use crate::node::{KAFKA_METADATA_LOG, Node, check_not_internal, check_not_state_topic, id_of};
use crate::refusal::{Refusal, code_and_message};
use crate::wire::detach;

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
    if name == KAFKA_METADATA_LOG {
        return Err(Refusal::new(
            ResponseError::InvalidRequest,
            "that name is for a controller's log",
        ));
    }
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
) -> Result<(u32, TopicConfig, Uuid), Refusal> {
    if !wanted.assignments.is_empty() {
        if (wanted.num_partitions, wanted.replication_factor.into()) != (BY_DEFAULT, BY_DEFAULT) {
            let reason = "give either an assignment, or the numbers of partitions and replicas";
            return Err(Refusal::new(ResponseError::InvalidRequest, reason));
        }
        let assigned = BTreeSet::from_iter(wanted.assignments.iter().map(|it| it.partition_index));
        if !assigned.into_iter().eq(0..wanted.assignments.len() as i32) {
            let reason = "partitions must be numbered from 0, each once";
            return Err(Refusal::new(ResponseError::InvalidReplicaAssignment, reason));
        }
    }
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
        config = settings::set(config, &setting.name, setting.value.as_deref())?;
    }
    let _changing = node.change_topics().await;
    check_new(node, &wanted.name, &config, partitions)?;
    let mut id = Uuid::nil();
    if !only_validates {
        id = id_of(&node.engine.create_topic(&wanted.name, config.clone()).await?);
    }
    Ok((partitions, config, id))
}

/// Each distinct item once, with a refusal if it came more often: which of the two is meant is unknown.
fn once_each<T, Key: Ord>(items: Vec<T>, key: impl Fn(&T) -> Key) -> Vec<(T, Result<(), Refusal>)> {
    let (mut places, mut distinct) = (BTreeMap::new(), Vec::new());
    for item in items {
        match *places.entry(key(&item)).or_insert(distinct.len()) {
            place if place == distinct.len() => distinct.push((item, Ok(()))),
            place => {
                distinct[place].1 =
                    Err(Refusal::new(ResponseError::InvalidRequest, "the topic is given twice"))
            }
        }
    }
    distinct
}

pub async fn create(node: &Node, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let mut entries = Vec::new();
    for (wanted, is_single) in once_each(request.topics, |it| it.name.clone()) {
        let outcome =
            ready(is_single).and_then(|()| create_one(node, &wanted, request.validate_only)).await;
        let (code, message) = code_and_message(&outcome);
        let mut entry = CreatableTopicResult::default()
            .with_name(wanted.name)
            .with_error_code(code)
            .with_error_message(message);
        if let Ok((partitions, config, id)) = outcome {
            let settings = configs::entries(&config).map(|setting| {
                CreatableTopicConfigs::default()
                    .with_name(setting.name)
                    .with_value(setting.value)
                    .with_read_only(setting.read_only)
                    .with_config_source(setting.config_source)
            });
            entry = entry
                .with_topic_id(id)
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
    let _changing = node.change_topics().await;
    let topic = check_not_internal(node.topic(&wanted.name)?)?;
    let (present, count) = (topic.partition_count(), wanted.count.max(0) as u32);
    if count <= present {
        let reason = format_args!("the topic has {present} partitions, and can only gain more");
        return Err(Refusal::new(ResponseError::InvalidPartitions, reason));
    }
    if wanted
        .assignments
        .as_ref()
        .is_some_and(|it| !it.is_empty() && it.len() != (count - present) as usize)
    {
        let reason = "there must be one assignment for each new partition";
        return Err(Refusal::new(ResponseError::InvalidReplicaAssignment, reason));
    }
    check_replicas(wanted.assignments.iter().flatten().map(|it| &it.broker_ids))?;
    check_room(node, count - present)?;
    configs::apply(node, &topic, only_validates, move |config| Ok(config.partitions(count))).await
}

pub async fn add_partitions(
    node: &Node,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let mut entries = Vec::new();
    for (wanted, is_single) in once_each(request.topics, |it| it.name.clone()) {
        let outcome =
            ready(is_single).and_then(|()| widen(node, &wanted, request.validate_only)).await;
        let (code, message) = code_and_message(&outcome);
        let entry = CreatePartitionsTopicResult::default().with_name(wanted.name);
        entries.push(entry.with_error_code(code).with_error_message(message));
    }
    CreatePartitionsResponse::default().with_results(entries)
}

pub async fn delete(node: &Node, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let named = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let wanted = named.chain(request.topics.into_iter().map(|topic| (topic.name, topic.topic_id)));
    let (mut entries, mut by_id) = (Vec::new(), node.topics_by_id());
    for ((name, id), is_single) in once_each(wanted.collect(), Clone::clone) {
        let _changing = node.change_topics().await;
        let topic = is_single.and_then(|()| match (&name, id.is_nil()) {
            (Some(name), true) => node.topic(name),
            (None, false) => by_id(id),
            _ => Err(Refusal::new(ResponseError::InvalidRequest, "give either a name or an id")),
        });
        let found = topic.as_ref().ok().map(|it| (Some(TopicName(detach(it.name()))), id_of(it)));
        let (name, id) = found.unwrap_or((name, id));
        let deleted =
            async { Ok(node.engine.delete_topic(check_not_internal(topic?)?.name()).await?) };
        let (code, message) = code_and_message(&deleted.await);
        let entry = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        entries.push(entry.with_error_code(code).with_error_message(message));
    }
    DeleteTopicsResponse::default().with_responses(entries)
}
