//! Committed offsets. They are the engine's, so embedded consumers share them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse, TopicName,
};
use uringlog::{Commit, Error, Partition};

use super::{epochs, group_admin};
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

/// The engine's commits lie within their logs, and Kafka's need not. So a commit that does not is stored at
/// the nearer end, with the offset as given at the start of its metadata, between two of these.
const GIVEN_OFFSET_MARK: char = '\0';

fn to_engine(
    partition: &Partition,
    entry: &OffsetCommitRequestPartition,
) -> Result<Commit, Refusal> {
    let (offsets, given) = (partition.offsets()?, entry.committed_offset);
    // A position from before a truncation stands only as far as the records that it was reached through.
    let holds_to = match u64::try_from(entry.committed_leader_epoch) {
        Ok(epoch) if epoch <= partition.epoch() => partition.reused_since(epoch),
        _ => (partition.epoch() > 0).then_some(offsets.end),
    };
    let given = given
        .min(holds_to.map_or(i64::MAX, |offset| offset.clamp(offsets.start, offsets.end) as i64));
    let stored = u64::try_from(given).map_or(offsets.start, |offset| offset.min(offsets.end));
    let metadata = entry.committed_metadata.as_deref().unwrap_or_default();
    let mut commit = Commit::new(partition.topic().name(), partition.index(), stored);
    commit.metadata = match stored as i64 == given && !metadata.starts_with(GIVEN_OFFSET_MARK) {
        true => metadata.into(),
        false => format!("{GIVEN_OFFSET_MARK}{given}{GIVEN_OFFSET_MARK}{metadata}"),
    };
    Ok(commit)
}

/// The offset and the metadata as the client gave them.
fn from_engine(commit: &Commit) -> (i64, &str) {
    let marked = commit
        .metadata
        .strip_prefix(GIVEN_OFFSET_MARK)
        .and_then(|it| it.split_once(GIVEN_OFFSET_MARK));
    let given = marked.and_then(|(offset, metadata)| Some((offset.parse().ok()?, metadata)));
    given.unwrap_or((commit.offset as i64, &commit.metadata))
}

pub async fn store(
    node: &Node,
    request: OffsetCommitRequest,
    version: i16,
) -> OffsetCommitResponse {
    let caller =
        Caller { member_id: &request.member_id, instance_id: request.group_instance_id.as_ref() };
    let mut allowed =
        node.groups.check_commit(&request.group_id, caller, request.generation_id_or_member_epoch);
    if allowed.is_err() && !group_admin::exists(node, &request.group_id).await.unwrap_or(true) {
        allowed = Err(if version >= 9 {
            ResponseError::GroupIdNotFound
        } else {
            ResponseError::IllegalGeneration
        });
    }
    let (mut wanted, mut codes) = (BTreeMap::new(), BTreeMap::new());
    for topic in &request.topics {
        for entry in &topic.partitions {
            let key = (&topic.name, entry.partition_index);
            let commit = node
                .partition(&topic.name, entry.partition_index)
                .and_then(|it| to_engine(&it, entry));
            match commit.map_err(|refusal| refusal.error).and_then(|it| allowed.map(|()| it)) {
                Ok(commit) => drop(wanted.insert(key, commit)),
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

/// One group's answer, in the form of version 8. With `None` for `topics`, it has all the group's commits.
async fn offsets_of(
    node: &Node,
    group: GroupId,
    topics: Option<Vec<(TopicName, Vec<i32>)>>,
) -> OffsetFetchResponseGroup {
    let committed = async { node.engine.group(&group)?.committed().await };
    let (commits, code) =
        committed.await.map_or_else(|error| (Vec::new(), group_code(error)), |it| (it, 0));
    let commits =
        BTreeMap::from_iter(commits.iter().map(|it| ((&*it.topic, it.partition as i32), it)));
    let mut wanted = BTreeMap::<&str, BTreeSet<i32>>::new();
    for (topic, partitions) in topics.iter().flatten() {
        wanted.entry(topic).or_default().extend(partitions);
    }
    for &(topic, partition) in commits.keys().filter(|_| topics.is_none()) {
        wanted.entry(topic).or_default().insert(partition);
    }
    let topics = wanted.into_iter().map(|(topic, partitions)| {
        let partitions = partitions.into_iter().map(|partition| {
            let commit = commits.get(&(topic, partition));
            let (offset, metadata) = commit.map_or((-1, ""), |it| from_engine(it));
            // With this, a client notices a truncation that comes before its first record.
            let epoch = commit.and_then(|_| node.partition(topic, partition).ok());
            OffsetFetchResponsePartitions::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
                .with_committed_leader_epoch(epoch.as_ref().map_or(epochs::NO_EPOCH, epochs::of))
                .with_metadata(Some(detach(metadata)))
                .with_error_code(code)
        });
        OffsetFetchResponseTopics::default()
            .with_name(TopicName(detach(topic)))
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponseGroup::default()
        .with_topics(topics.collect())
        .with_group_id(group)
        .with_error_code(code)
}

pub async fn look_up(
    node: &Node,
    request: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    if version >= 8 {
        let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
        for group in request.groups.into_iter().filter(|it| seen.insert(it.group_id.clone())) {
            let topics = group
                .topics
                .map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
            groups.push(offsets_of(node, group.group_id, topics).await);
        }
        return OffsetFetchResponse::default().with_groups(groups);
    }
    let topics = request
        .topics
        .map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
    let group = offsets_of(node, request.group_id, topics).await;
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|entry| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(entry.partition_index)
                .with_committed_offset(entry.committed_offset)
                .with_committed_leader_epoch(entry.committed_leader_epoch)
                .with_metadata(entry.metadata)
                .with_error_code(entry.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    let code = if version >= 2 { group.error_code } else { 0 };
    OffsetFetchResponse::default().with_topics(topics.collect()).with_error_code(code)
}

pub async fn delete(node: &Node, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let deleted = async {
        if !group_admin::exists(node, &request.group_id).await.map_err(group_code)? {
            return Err(ResponseError::GroupIdNotFound.code());
        }
        let subscribed = node
            .groups
            .subscriptions(&request.group_id)
            .ok_or(ResponseError::NonEmptyGroup.code())?;
        let (mut topics, mut doomed) = (Vec::new(), Vec::new());
        for topic in &request.topics {
            let partitions = topic.partitions.iter().map(|wanted| {
                let code = match node.partition(&topic.name, wanted.partition_index) {
                    Err(refusal) => refusal.code(),
                    Ok(_) if subscribed.contains(topic.name.as_bytes()) => {
                        ResponseError::GroupSubscribedToTopic.code()
                    }
                    Ok(partition) => {
                        doomed.push((topic.name.as_str(), partition.index()));
                        0
                    }
                };
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(wanted.partition_index)
                    .with_error_code(code)
            });
            topics.push(
                OffsetDeleteResponseTopic::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions.collect()),
            );
        }
        let group = node.engine.group(&request.group_id).map_err(group_code)?;
        group.delete_partition_offsets(&doomed).await.map_err(group_code)?;
        node.groups.note_empty(&request.group_id);
        Ok(OffsetDeleteResponse::default().with_topics(topics))
    };
    deleted.await.unwrap_or_else(|code| OffsetDeleteResponse::default().with_error_code(code))
}
