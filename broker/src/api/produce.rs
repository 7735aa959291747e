//! Writes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse, TopicName,
};
use uringlog::{AckLevel, BatchInfo, Partition, TimestampType, Topic};

use crate::idempotence::Stamp;
use crate::node::{Node, check_not_internal};
use crate::refusal::Refusal;
use crate::wire::detach;

const FIRST_VERSION_WITH_IDS: i16 = 13;

/// Resolves to the batch's first offset once it is stored.
type Admitted = (Partition, BoxFuture<'static, uringlog::Result<u64>>);

/// An id needs no record of those given out before, and will not meet its twin in a real cluster.
pub fn new_producer(request: &InitProducerIdRequest) -> io::Result<InitProducerIdResponse> {
    let response = InitProducerIdResponse::default();
    if request.transactional_id.is_some() {
        let code = ResponseError::TransactionalIdAuthorizationFailed.code();
        return Ok(response.with_error_code(code).with_producer_epoch(-1));
    }
    let id = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))? >> 1;
    Ok(response.with_producer_id((id as i64).into()))
}

fn ack_level(request: &ProduceRequest) -> Result<AckLevel, Refusal> {
    match request.acks {
        _ if request.transactional_id.is_some() => {
            Err(Refusal::no_transactions(ResponseError::TransactionalIdAuthorizationFailed))
        }
        -1 => Ok(AckLevel::Synced),
        0 | 1 => Ok(AckLevel::Written),
        _ => Err(Refusal::new(ResponseError::InvalidRequiredAcks, "acks must be 0, 1 or all")),
    }
}

async fn admit_batch(
    node: &Node,
    topic: &Result<Topic, Refusal>,
    data: PartitionProduceData,
    level: &Result<AckLevel, Refusal>,
) -> Result<Admitted, Refusal> {
    let (level, batch) = (level.clone()?, data.records.unwrap_or_default());
    let partition =
        topic.as_ref().map_err(Refusal::clone)?.partition(data.index.cast_unsigned())?;
    let admitted = async {
        Ok(match Stamp::of(&batch) {
            Some(stamp) => node.producers.append(&partition, stamp, &batch).await?,
            None => {
                let ack = partition.producer().ack_level(level).send_encoded(&batch).await?;
                ack.map_ok(|appended| appended.offset).boxed()
            }
        })
    };
    let offset = admitted.await.map_err(|refusal: Refusal| match refusal.error {
        // Clients send a batch again after this code, as suits damage on the way.
        ResponseError::InvalidRecord if fails_checksum(&batch) => {
            Refusal::new(ResponseError::CorruptMessage, "the batch fails its checksum")
        }
        _ => refusal,
    })?;
    Ok((partition, offset))
}

fn fails_checksum(batch: &[u8]) -> bool {
    const CHECKSUM: usize = 17;
    let whole = BatchInfo::of(batch).ok().and_then(|header| batch.get(CHECKSUM..header.len));
    let parts = whole.and_then(<[u8]>::split_first_chunk);
    parts.is_some_and(|(&stated, covered)| u32::from_be_bytes(stated) != crc32c::crc32c(covered))
}

/// Gives each batch its place in its log. What it returns waits until they are stored, unless the
/// client wants no answer.
pub async fn admit(
    node: &Arc<Node>,
    request: ProduceRequest,
    version: i16,
) -> io::Result<Option<impl Future<Output = ProduceResponse> + Send + use<>>> {
    let (level, mut topics, mut is_first) = (ack_level(&request), Vec::new(), true);
    let mut by_id = node.topics_by_id();
    for data in request.topic_data {
        let topic = if version < FIRST_VERSION_WITH_IDS {
            node.topic(&data.name)
        } else {
            by_id(data.topic_id)
        };
        let (topic, mut batches) = (topic.and_then(check_not_internal), Vec::new());
        for data in data.partition_data {
            // Checking a compressed batch can take a while.
            if !std::mem::take(&mut is_first) {
                tokio::task::yield_now().await;
            }
            batches.push((data.index, admit_batch(node, &topic, data, &level).await));
        }
        let has_append_times = topic
            .is_ok_and(|topic| topic.config().get_timestamp_type() == TimestampType::LogAppendTime);
        let entry = TopicProduceResponse::default().with_name(TopicName(detach(&data.name)));
        topics.push((entry.with_topic_id(data.topic_id), has_append_times, batches));
    }
    if request.acks == 0 {
        // As in Kafka, closing the connection is the only way to tell it.
        let mut batches = topics.iter().flat_map(|(_, _, batches)| batches);
        let Some(refusal) = batches.find_map(|(_, batch)| batch.as_ref().err()) else {
            return Ok(None);
        };
        node.counters.batches_refused.fetch_add(1, Relaxed);
        return Err(io::Error::other(format!(
            "a write with acks=0 failed: {:?}",
            refusal.message().unwrap_or_default()
        )));
    }
    let node = Arc::clone(node);
    Ok(Some(async move {
        let mut responses = Vec::new();
        for (mut response, has_append_times, batches) in topics {
            for (index, admitted) in batches {
                let entry = stored(admitted, has_append_times).await.unwrap_or_else(|refusal| {
                    node.counters.batches_refused.fetch_add(1, Relaxed);
                    PartitionProduceResponse::default()
                        .with_error_code(refusal.code())
                        .with_error_message(refusal.message())
                        .with_base_offset(-1)
                });
                response.partition_responses.push(entry.with_index(index));
            }
            responses.push(response);
        }
        ProduceResponse::default().with_responses(responses)
    }))
}

async fn stored(
    admitted: Result<Admitted, Refusal>,
    has_append_times: bool,
) -> Result<PartitionProduceResponse, Refusal> {
    let (partition, offset) = admitted?;
    let offset = offset.await?;
    // It is stored, so nothing from here on may turn into a refusal.
    let first = if has_append_times { partition.fetch(offset).await.ok().flatten() } else { None };
    Ok(PartitionProduceResponse::default()
        .with_base_offset(offset as i64)
        .with_log_append_time_ms(first.map_or(-1, |record| record.timestamp()))
        .with_log_start_offset(partition.offsets().map_or(-1, |offsets| offsets.start as i64)))
}
