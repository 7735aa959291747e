//! Finding offsets, and dropping the records before one.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, ListOffsetsRequest, ListOffsetsResponse,
};
use uringlog::{Partition, Seek};

use crate::node::Node;
use crate::refusal::Refusal;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const NONE: i64 = -1;

/// The offset, and the timestamp of its record.
async fn find(partition: Result<Partition, Refusal>, time: i64) -> Result<(i64, i64), Refusal> {
    let seek = match time {
        LATEST => Seek::Latest,
        EARLIEST => Seek::Earliest,
        0.. => Seek::Timestamp(time),
        _ => return Err(Refusal::new(ResponseError::UnsupportedVersion, "no such time")),
    };
    let mut reader = partition?.reader(seek).await?;
    if time < 0 {
        return Ok((reader.position() as i64, NONE));
    }
    let batch = reader.next().await?;
    // If the seek found none, this may be a record that has just come.
    let record = batch.as_ref().and_then(|batch| batch.records().find(|it| it.timestamp() >= time));
    Ok(record.map_or((NONE, NONE), |record| (record.offset() as i64, record.timestamp())))
}

pub async fn list(node: &Node, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut topics = Vec::new();
    for topic in request.topics {
        let mut entries = Vec::new();
        for wanted in topic.partitions {
            let entry = ListOffsetsPartitionResponse::default()
                .with_partition_index(wanted.partition_index);
            entries.push(
                match find(node.partition(&topic.name, wanted.partition_index), wanted.timestamp)
                    .await
                {
                    Ok((offset, timestamp)) => entry.with_offset(offset).with_timestamp(timestamp),
                    Err(refusal) => entry.with_error_code(refusal.code()),
                },
            );
            // Cached seeks never wait.
            tokio::task::yield_now().await;
        }
        topics.push(
            ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(entries),
        );
    }
    ListOffsetsResponse::default().with_topics(topics)
}

/// Gives the new start.
async fn drop_head(partition: Result<Partition, Refusal>, offset: i64) -> Result<u64, Refusal> {
    let partition = partition?;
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
