//! Where everything is: here.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest, MetadataResponse, TopicName,
};
use uringlog::Topic;

use super::{NODE_ID, Session, topics};
use crate::refusal::Refusal;
use crate::wire::detach;

const CLUSTER_ID: &str = "uringlog";
const GROUP_COORDINATOR: i8 = 0;
const TRANSACTION_COORDINATOR: i8 = 1;

/// No leader epoch is given, so clients do not ask to check theirs.
fn topic_entry(topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..topic.partition_count()).map(|index| {
        let entry = MetadataResponsePartition::default().with_partition_index(index as i32);
        match topic.partition(index) {
            Ok(_) => entry
                .with_leader_id(NODE_ID)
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
        .with_partitions(partitions.collect())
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
        None => entries.extend(node.engine.topics().iter().map(topic_entry)),
        Some(wanted) => {
            for name in BTreeSet::from_iter(wanted.into_iter().filter_map(|topic| topic.name)) {
                let topic = match node.topic(&name) {
                    Err(_) if may_create => topics::create_by_default(node, &name).await,
                    found => found,
                };
                entries.push(match topic {
                    Ok(topic) => topic_entry(&topic),
                    Err(refusal) => MetadataResponseTopic::default()
                        .with_name(Some(name))
                        .with_error_code(refusal.code()),
                });
            }
        }
    }
    let broker = MetadataResponseBroker::default()
        .with_node_id(NODE_ID)
        .with_host(session.host.clone())
        .with_port(session.port);
    MetadataResponse::default()
        .with_brokers(vec![broker])
        .with_cluster_id(Some(CLUSTER_ID.into()))
        .with_controller_id(NODE_ID)
        .with_topics(entries)
}

pub fn find_coordinator(
    session: &Session,
    request: &FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let response = FindCoordinatorResponse::default();
    let refusal = match request.key_type {
        GROUP_COORDINATOR => {
            return response
                .with_error_message(None)
                .with_node_id(NODE_ID)
                .with_host(session.host.clone())
                .with_port(session.port);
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
    response
        .with_error_code(refusal.code())
        .with_error_message(refusal.message())
        .with_node_id((-1).into())
        .with_port(-1)
}
