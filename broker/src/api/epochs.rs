//! Leader epochs, which are the engine's epochs. By them a client finds out that the offsets it has read
//! have been given to other records.
//!
//! A batch is served with the epoch of the time when it is read, not written. When the epoch has risen,
//! the client asks where the old epoch ends, and is told the lowest offset that has been reused since.

use std::cmp::Ordering;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use uringlog::Partition;

use crate::node::Node;
use crate::refusal::Refusal;

pub const NO_EPOCH: i32 = -1;

pub fn of(partition: &Partition) -> i32 {
    partition.epoch().try_into().unwrap_or(i32::MAX)
}

/// Gives the partition's epoch, unless the client takes it to have another.
pub fn check(partition: &Partition, assumed: i32) -> Result<i32, Refusal> {
    let epoch = of(partition);
    let error = match assumed.cmp(&epoch) {
        _ if assumed == NO_EPOCH => return Ok(epoch),
        Ordering::Equal => return Ok(epoch),
        Ordering::Less => ResponseError::FencedLeaderEpoch,
        Ordering::Greater => ResponseError::UnknownLeaderEpoch,
    };
    Err(Refusal::new(error, format_args!("the leader epoch is {epoch}")))
}

async fn end_of(
    node: &Node,
    topic: &str,
    wanted: &OffsetForLeaderPartition,
) -> Result<EpochEndOffset, Refusal> {
    let partition = node.partition(topic, wanted.partition)?;
    if !(0..=check(&partition, wanted.current_leader_epoch)?).contains(&wanted.leader_epoch) {
        return Ok(EpochEndOffset::default());
    }
    let offsets = partition.offsets()?;
    let reused = partition.reused_since(wanted.leader_epoch as u64);
    let end = reused.map_or(offsets.end, |offset| offset.clamp(offsets.start, offsets.end));
    node.sync_for_client(&partition, end).await?;
    Ok(EpochEndOffset::default().with_leader_epoch(wanted.leader_epoch).with_end_offset(end as i64))
}

pub async fn find_ends(
    node: &Node,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut topics = Vec::new();
    for topic in request.topics {
        let mut entries = Vec::new();
        for wanted in &topic.partitions {
            let refused =
                |refusal: Refusal| EpochEndOffset::default().with_error_code(refusal.code());
            let entry = end_of(node, &topic.topic, wanted).await.unwrap_or_else(refused);
            entries.push(entry.with_partition(wanted.partition));
        }
        topics.push(
            OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(entries),
        );
    }
    OffsetForLeaderEpochResponse::default().with_topics(topics)
}
