//! The commonest requests.

use std::io::{Read, Write};

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    FetchRequest, FetchResponse, MetadataRequest, ProduceRequest, ProduceResponse, TopicName,
};

pub use crate::batches::*;
use crate::rig::{Client, TOPIC};

pub fn name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}

pub fn produce(batch: Vec<u8>) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(batch.into()));
    let topic =
        TopicProduceData::default().with_name(name(TOPIC)).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

pub fn offset_of(response: ProduceResponse) -> Result<i64, i16> {
    let entry = &response.responses[0].partition_responses[0];
    if entry.error_code == 0 { Ok(entry.base_offset) } else { Err(entry.error_code) }
}

pub fn fetch(offset: i64) -> FetchRequest {
    let partition =
        FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(i32::MAX);
    FetchRequest::default().with_topics(vec![
        FetchTopic::default().with_topic(name(TOPIC)).with_partitions(vec![partition]),
    ])
}

/// One that would wait for longer than any test does.
pub fn patient_fetch(offset: i64) -> FetchRequest {
    fetch(offset).with_min_bytes(1).with_max_wait_ms(i32::MAX)
}

pub fn part(mut response: FetchResponse) -> PartitionData {
    response.responses.remove(0).partitions.remove(0)
}

#[track_caller]
pub fn records(response: FetchResponse) -> Bytes {
    let part = part(response);
    assert_eq!(part.error_code, 0);
    part.records.unwrap()
}

impl<S: Read + Write> Client<S> {
    #[track_caller]
    pub fn produce(&mut self, batch: Vec<u8>) -> Result<i64, i16> {
        offset_of(self.ask(12, &produce(batch)))
    }

    #[track_caller]
    pub fn topics(&mut self) -> Vec<String> {
        let response = self.ask(9, &MetadataRequest::default().with_topics(None));
        response.topics.into_iter().map(|topic| topic.name.unwrap().to_string()).collect()
    }
}
