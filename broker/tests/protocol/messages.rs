//! Batches, and the commonest requests.

use std::io::{Read, Write};

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    FetchRequest, FetchResponse, MetadataRequest, ProduceRequest, ProduceResponse, TopicName,
};

use crate::rig::{Client, TOPIC};

/// Far enough ahead for retention to leave it alone.
pub const TIME: i64 = 4_000_000_000_000;
pub const NO_PRODUCER: (i64, i16, i32) = (-1, -1, -1);

pub fn name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}

fn varint(out: &mut Vec<u8>, number: usize) {
    let mut rest = number << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// All its records have the key `k`, and are a millisecond apart.
pub fn batch((id, epoch, sequence): (i64, i16, i32), attributes: u16, values: &[&str]) -> Vec<u8> {
    let (mut covered, last) = (attributes.to_be_bytes().to_vec(), values.len() as i32 - 1);
    covered.put_i32(last);
    covered.put_i64(TIME);
    covered.put_i64(TIME + i64::from(last));
    covered.put_i64(id);
    covered.put_i16(epoch);
    covered.put_i32(sequence);
    covered.put_i32(last + 1);
    for (delta, value) in values.iter().enumerate() {
        let mut record = vec![0];
        [delta, delta, 1].into_iter().for_each(|number| varint(&mut record, number));
        record.push(b'k');
        varint(&mut record, value.len());
        record.extend(value.bytes().chain([0]));
        varint(&mut covered, record.len());
        covered.extend(record);
    }
    let mut batch = vec![0; 8];
    batch.put_u32(covered.len() as u32 + 9);
    batch.extend([0, 0, 0, 0, 2]);
    batch.put_u32(crc32c::crc32c(&covered));
    [batch, covered].concat()
}

pub fn plain(values: &[&str]) -> Vec<u8> {
    batch(NO_PRODUCER, 0, values)
}

pub fn at(offset: u64, mut batch: Vec<u8>) -> Vec<u8> {
    batch[..8].copy_from_slice(&offset.to_be_bytes());
    batch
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
