//! Takes records out of a batch, as compaction and truncation do.

use super::NO_TIMESTAMP;
use super::batch::{
    self, ATTRIBUTES, BASE_TIMESTAMP, BatchHeader, DELETE_HORIZON, HEADER_LEN, RECORD_COUNT, put,
};
use super::record::{self, Deltas};

/// A length, the attributes and two deltas.
const LONGEST_PREFIX: usize = 5 + 1 + 10 + 5;

/// An uncompressed batch that has passed `check_records`, with only the records that are `kept`.
/// It takes up the same offsets, and its checksum is stale.
///
/// A delete horizon is stored as the base timestamp, as in Kafka.
pub fn retain(header: &BatchHeader, plain: &[u8], kept: &[bool], horizon: Option<i64>) -> Vec<u8> {
    let (mut out, mut rest) = (plain[..HEADER_LEN].to_vec(), &plain[HEADER_LEN..]);
    let horizon = header.delete_horizon().or(horizon);
    let (mut base_timestamp, mut max_timestamp, mut count) = (horizon, NO_TIMESTAMP, 0i32);
    let records = std::iter::from_fn(|| record::decode(&mut rest));
    for (record, _) in records.zip(kept).filter(|(_, is_kept)| **is_kept) {
        let timestamp = header.base_timestamp.wrapping_add(record.deltas.timestamp);
        let delta = timestamp.wrapping_sub(*base_timestamp.get_or_insert(timestamp));
        let mut prefix = [0; LONGEST_PREFIX];
        let len =
            Deltas { timestamp: delta, ..record.deltas }.encode(&mut prefix, record.fields.len());
        out.extend_from_slice(&prefix[..len]);
        out.extend_from_slice(record.fields);
        (max_timestamp, count) = (max_timestamp.max(timestamp), count + 1);
    }
    let attributes = header.attributes | if horizon.is_some() { DELETE_HORIZON } else { 0 };
    put(&mut out, ATTRIBUTES, &attributes.to_be_bytes());
    put(&mut out, BASE_TIMESTAMP, &base_timestamp.unwrap_or(NO_TIMESTAMP).to_be_bytes());
    put(&mut out, RECORD_COUNT, &count.to_be_bytes());
    if !header.has_log_append_time() {
        batch::set_max_timestamp(&mut out, max_timestamp);
    }
    batch::set_length(&mut out);
    out
}
