//! Committed offsets. They are the engine's, so embedded consumers share them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartition, OffsetFetchResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse, TopicName,
};
use uringlog::{Commit, Error};

use crate::groups::Caller;
use crate::node::Node;
use crate::refusal::Refusal;
use crate::wire::detach;

/// Group requests have codes of their own for what clients should try again.
pub fn group_code(error: Error) -> i16 {
    match Refusal::from(error).error {
        ResponseError::KafkaStorageError => ResponseError::CoordinatorNotAvailable,
        other => other,
    }
    .code()
}

/// One code for each commit.
async fn commit(node: &Node, group: &str, commits: &[Commit]) -> Vec<i16> {
    let attempt = async |commits: &[Commit]| {
        let committed = async { node.engine.group(group)?.commit(commits).await };
        match committed.await {
            Ok(()) => 0,
            Err(Error::GroupInUse { .. }) => ResponseError::UnknownMemberId.code(),
            Err(error) => group_code(error),
        }
    };
    match attempt(commits).await {
        // One that is refused must not take the others with it.
        code if code != 0 && commits.len() > 1 => join_all(commits.chunks(1).map(&attempt)).await,
        code => vec![code; commits.len()],
    }
}

pub async fn store(node: &Node, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let caller =
        Caller { member_id: &request.member_id, instance_id: request.group_instance_id.as_ref() };
    let allowed =
        node.groups.check_commit(&request.group_id, caller, request.generation_id_or_member_epoch);
    let (mut wanted, mut codes) = (BTreeMap::new(), BTreeMap::new());
    for topic in &request.topics {
        for entry in &topic.partitions {
            let key = (&topic.name, entry.partition_index);
            let partition = node.partition(&topic.name, entry.partition_index);
            match allowed.and(partition.map_err(|refusal| refusal.error)) {
                Ok(partition) => {
                    let mut commit = Commit::new(
                        topic.name.as_str(),
                        partition.index(),
                        entry.committed_offset.cast_unsigned(),
                    );
                    commit.metadata =
                        entry.committed_metadata.as_deref().unwrap_or_default().into();
                    wanted.insert(key, commit);
                }
                Err(error) => drop(codes.insert(key, error.code())),
            }
        }
    }
    let (keys, commits): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
    codes.extend(keys.into_iter().zip(commit(node, &request.group_id, &commits).await));
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|entry| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(entry.partition_index)
                .with_error_code(codes[&(&topic.name, entry.partition_index)])
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

pub async fn look_up(
    node: &Node,
    request: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    let committed = async { node.engine.group(&request.group_id)?.committed().await };
    let (commits, code) =
        committed.await.map_or_else(|error| (Vec::new(), group_code(error)), |it| (it, 0));
    let commits =
        BTreeMap::from_iter(commits.iter().map(|it| ((&*it.topic, it.partition as i32), it)));
    let mut wanted = BTreeMap::<&str, BTreeSet<i32>>::new();
    match &request.topics {
        Some(topics) => {
            for topic in topics {
                wanted.entry(&topic.name).or_default().extend(&topic.partition_indexes);
            }
        }
        None => {
            for &(topic, partition) in commits.keys() {
                wanted.entry(topic).or_default().insert(partition);
            }
        }
    }
    let topics = wanted.into_iter().map(|(topic, partitions)| {
        let partitions = partitions.into_iter().map(|partition| {
            let commit = commits.get(&(topic, partition));
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition)
                .with_committed_offset(commit.map_or(-1, |it| it.offset as i64))
                .with_metadata(Some(detach(commit.map_or("", |it| &it.metadata))))
                .with_error_code(code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(TopicName(detach(topic)))
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_topics(topics.collect()).with_error_code(if version >= 2 {
        code
    } else {
        0
    })
}
