//! Finding offsets, and dropping the records before one.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, ListOffsetsRequest, ListOffsetsResponse,
};
use uringlog::{CleanupPolicy, Partition, Seek};

use super::epochs::{self, NO_EPOCH};
use crate::node::{Node, check_not_internal};
use crate::refusal::Refusal;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const LARGEST_TIMESTAMP: i64 = -3;
/// These two are for tiered storage. All is local here.
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const NONE: i64 = -1;

/// An offset, and the timestamp of its record.
type Found = Option<(u64, i64)>;

async fn first_at(partition: &Partition, time: i64) -> Result<Found, Refusal> {
    let batch = partition.reader(Seek::Timestamp(time)).await?.next().await?;
    // If the seek found none, this may be a record that has just come.
    let record = batch.as_ref().and_then(|batch| batch.records().find(|it| it.timestamp() >= time));
    Ok(record.map(|record| (record.offset(), record.timestamp())))
}

/// By halving, in at most 63 seeks. Those that find nothing read nothing.
async fn first_with_largest_timestamp(partition: &Partition) -> Result<Found, Refusal> {
    let (mut largest, mut least, mut most) = (None, 0, i64::MAX);
    while least <= most {
        let middle = least.midpoint(most);
        match first_at(partition, middle).await? {
            Some(found @ (_, i64::MAX)) => return Ok(Some(found)),
            Some(found) => (largest, least) = (Some(found), found.1 + 1),
            None => most = middle - 1,
        }
    }
    Ok(largest)
}

async fn find(
    node: &Node,
    topic: &str,
    wanted: &ListOffsetsPartition,
    version: i16,
) -> Result<(Found, i32), Refusal> {
    let partition = node.partition(topic, wanted.partition_index)?;
    let epoch = epochs::check(&partition, wanted.current_leader_epoch)?;
    let position = async |seek| partition.reader(seek).await.map(|it| Some((it.position(), NONE)));
    let found = match (wanted.timestamp, version) {
        (LATEST, _) => position(Seek::Latest).await?,
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => position(Seek::Earliest).await?,
        (LARGEST_TIMESTAMP, 7..) => first_with_largest_timestamp(&partition).await?,
        (LATEST_TIERED, 9..) => None,
        (time @ 0.., _) => first_at(&partition, time).await?,
        _ => return Err(Refusal::new(ResponseError::UnsupportedVersion, "no such time")),
    };
    node.sync_for_client(&partition, found.map_or(0, |(offset, _)| offset)).await?;
    Ok((found, if version >= 4 { epoch } else { NO_EPOCH }))
}

pub async fn list(node: &Node, request: ListOffsetsRequest, version: i16) -> ListOffsetsResponse {
    let mut asked = BTreeMap::<_, usize>::new();
    for topic in &request.topics {
        for wanted in &topic.partitions {
            *asked.entry((&topic.name, wanted.partition_index)).or_default() += 1;
        }
    }
    let mut topics = Vec::new();
    for topic in &request.topics {
        let mut entries = Vec::new();
        for wanted in &topic.partitions {
            let entry = ListOffsetsPartitionResponse::default()
                .with_partition_index(wanted.partition_index);
            let outcome = match asked.remove(&(&topic.name, wanted.partition_index)) {
                None => continue,
                Some(1) => find(node, &topic.name, wanted, version).await,
                Some(_) => {
                    Err(Refusal::new(ResponseError::InvalidRequest, "it is asked for twice"))
                }
            };
            entries.push(match outcome {
                Ok((Some((offset, timestamp)), epoch)) => entry
                    .with_offset(offset as i64)
                    .with_timestamp(timestamp)
                    .with_leader_epoch(epoch),
                Ok((None, _)) => entry,
                Err(refusal) => entry.with_error_code(refusal.code()),
            });
            // Cached seeks never wait.
            tokio::task::yield_now().await;
        }
        topics.push(
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(entries),
        );
    }
    ListOffsetsResponse::default().with_topics(topics)
}

/// Gives the new start.
async fn drop_head(partition: Result<Partition, Refusal>, offset: i64) -> Result<u64, Refusal> {
    let partition = partition?;
    check_not_internal(partition.topic().clone())?;
    if partition.topic().config().get_cleanup_policy() == CleanupPolicy::Compact {
        return Err(Refusal::new(
            ResponseError::PolicyViolation,
            "the topic's cleanup.policy lacks delete",
        ));
    }
    let offset = if offset == LATEST { partition.offsets()?.end } else { offset.cast_unsigned() };
    partition.truncate_before(offset).await?;
    Ok(partition.offsets()?.start)
}

pub async fn delete_records(node: &Node, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let mut topics = Vec::new();
    for topic in request.topics {
        let mut entries = Vec::new();
        for wanted in topic.partitions {
            let entry = DeleteRecordsPartitionResult::default()
                .with_partition_index(wanted.partition_index);
            entries.push(
                match drop_head(node.partition(&topic.name, wanted.partition_index), wanted.offset)
                    .await
                {
                    Ok(start) => entry.with_low_watermark(start as i64),
                    Err(refusal) => entry.with_low_watermark(NONE).with_error_code(refusal.code()),
                },
            );
        }
        topics.push(
            DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(entries),
        );
    }
    DeleteRecordsResponse::default().with_topics(topics)
}
