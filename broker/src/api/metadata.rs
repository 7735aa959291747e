//! Where everything is: here.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest, MetadataResponse, TopicName,
};
use uringlog::Topic;

use super::{NODE_ID, Session, epochs, topics};
use crate::node::{Node, id_of, is_internal};
use crate::refusal::Refusal;
use crate::wire::detach;

const CLUSTER_ID: &str = "uringlog";
const GROUP_COORDINATOR: i8 = 0;
const TRANSACTION_COORDINATOR: i8 = 1;
/// With no ACLs, every operation is allowed. These are the bits of those that apply.
const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
const NOT_ASKED: i32 = i32::MIN;

fn topic_entry(topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..topic.partition_count()).map(|index| {
        let entry = MetadataResponsePartition::default().with_partition_index(index as i32);
        match topic.partition(index) {
            Ok(partition) => entry
                .with_leader_id(NODE_ID)
                .with_leader_epoch(epochs::of(&partition))
                .with_replica_nodes(vec![NODE_ID])
                .with_isr_nodes(vec![NODE_ID]),
            // A directory from a Kafka broker may hold only some.
            Err(_) => entry
                .with_leader_id((-1).into())
                .with_error_code(ResponseError::LeaderNotAvailable.code()),
        }
    });
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(detach(topic.name()))))
        .with_topic_id(id_of(topic))
        .with_is_internal(is_internal(topic.name()))
        .with_partitions(partitions.collect())
}

async fn named_entry(node: &Node, name: TopicName, may_create: bool) -> MetadataResponseTopic {
    let topic = match node.validly_named_topic(&name) {
        Err(_) if may_create && !is_internal(&name) => topics::create_by_default(node, &name).await,
        found => found,
    };
    let refused = |refusal: Refusal| {
        MetadataResponseTopic::default().with_name(Some(name)).with_error_code(refusal.code())
    };
    topic.as_ref().map(topic_entry).map_err(Refusal::clone).unwrap_or_else(refused)
}

pub async fn describe(
    session: &Session,
    request: MetadataRequest,
    version: i16,
) -> MetadataResponse {
    let node = &session.node;
    let may_create = request.allow_auto_topic_creation && node.config.settings.creates_topics;
    let mut entries = Vec::new();
    match request.topics.filter(|topics| version > 0 || !topics.is_empty()) {
        None => entries.extend(node.topics().map(|topic| topic_entry(&topic))),
        // As in Kafka, a request that has any id is answered for its ids alone.
        Some(wanted) if version >= 12 && wanted.iter().any(|topic| !topic.topic_id.is_nil()) => {
            let (ids, mut by_id) = (wanted.iter().map(|topic| topic.topic_id), node.topics_by_id());
            entries.extend(BTreeSet::from_iter(ids.filter(|id| !id.is_nil())).into_iter().map(
                |id| {
                    match by_id(id) {
                        Ok(topic) => topic_entry(&topic),
                        Err(refusal) => MetadataResponseTopic::default()
                            .with_name(None)
                            .with_topic_id(id)
                            .with_error_code(refusal.code()),
                    }
                },
            ));
        }
        Some(wanted) => {
            for name in BTreeSet::from_iter(wanted.into_iter().filter_map(|topic| topic.name)) {
                entries.push(named_entry(node, name, may_create).await);
            }
        }
    }
    if request.include_topic_authorized_operations {
        let named = entries.iter_mut().filter(|entry| entry.name.is_some());
        named.for_each(|entry| entry.topic_authorized_operations = TOPIC_OPERATIONS);
    }
    let operations =
        if request.include_cluster_authorized_operations { CLUSTER_OPERATIONS } else { NOT_ASKED };
    let broker = MetadataResponseBroker::default()
        .with_node_id(NODE_ID)
        .with_host(session.host.clone())
        .with_port(session.port);
    MetadataResponse::default()
        .with_brokers(vec![broker])
        .with_cluster_id(Some(CLUSTER_ID.into()))
        .with_controller_id(NODE_ID)
        .with_topics(entries)
        .with_cluster_authorized_operations(operations)
}

fn coordinator(session: &Session, key_type: i8) -> Coordinator {
    let refusal = match key_type {
        GROUP_COORDINATOR => {
            let here = Coordinator::default().with_node_id(NODE_ID).with_host(session.host.clone());
            return here.with_port(session.port).with_error_message(None);
        }
        // Each client gets the code on which it gives up at once and shows the message.
        TRANSACTION_COORDINATOR if session.is_java_client => {
            Refusal::no_transactions(ResponseError::UnsupportedVersion)
        }
        TRANSACTION_COORDINATOR => {
            Refusal::no_transactions(ResponseError::TransactionalIdAuthorizationFailed)
        }
        _ => Refusal::new(ResponseError::InvalidRequest, "only classic groups are supported"),
    };
    Coordinator::default()
        .with_error_code(refusal.code())
        .with_error_message(refusal.message())
        .with_node_id((-1).into())
        .with_port(-1)
}

pub fn find_coordinator(
    session: &Session,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let (found, response) =
        (coordinator(session, request.key_type), FindCoordinatorResponse::default());
    if version >= 4 {
        let each = request.coordinator_keys.into_iter().map(|key| found.clone().with_key(key));
        return response.with_coordinators(each.collect());
    }
    response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}
