//! Producers' sequences as records of a compacted topic. docs/format.md has the layout.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, BufMut};
use uringlog::{CleanupPolicy, Engine, Record, Seek, TopicConfig};

use super::sequences::{History, REMEMBERED_BATCHES, Sequences, Written};
use crate::Error;

pub const STATE_TOPIC: &str = "__uringlog_producers";
const VERSION: u16 = 1;
/// The last segment is never compacted, and is read whole at each start.
const SEGMENT_BYTES: u64 = 4 << 20;

/// A topic and a partition.
pub type Key = (String, u32);

#[derive(Debug, Default, PartialEq)]
pub struct Checkpoint {
    /// Producers' batches from this offset on are not in `sequences`. With `None` there are none.
    pub scan_from: Option<u64>,
    pub sequences: Sequences,
}

fn encode_key((topic, partition): &Key) -> Vec<u8> {
    [&partition.to_be_bytes(), topic.as_bytes()].concat()
}

fn decode_key(mut key: &[u8]) -> Option<Key> {
    let partition = key.try_get_u32().ok()?;
    Some((String::from_utf8(key.into()).ok()?, partition))
}

/// Every batch has been settled.
fn encode(scan_from: Option<u64>, sequences: &Sequences) -> Vec<u8> {
    let mut out = VERSION.to_be_bytes().to_vec();
    out.put_i64(scan_from.map_or(-1, u64::cast_signed));
    for (&id, history) in &sequences.0 {
        out.put_i64(id);
        out.put_i16(history.epoch);
        out.put_i32(history.next);
        out.put_i64(history.last_seen_ms);
        out.put_u8(history.may_have_gap.into());
        let stored = || history.recent.iter().filter_map(|it| Some((it, it.offset?)));
        out.put_u8(stored().count() as u8);
        for (written, offset) in stored() {
            out.put_i32(written.first);
            out.put_i32(written.count);
            out.put_u64(offset);
        }
    }
    out
}

fn decode(value: &[u8]) -> Option<Checkpoint> {
    let rest = &mut value.strip_prefix(&VERSION.to_be_bytes())?;
    let scan_from = rest.try_get_i64().ok()?.try_into().ok();
    let mut sequences = Sequences::default();
    while !rest.is_empty() {
        let mut fields = rest.split_off(..24)?;
        let id = fields.get_i64();
        let mut history = History {
            epoch: fields.get_i16(),
            next: fields.get_i32(),
            last_seen_ms: fields.get_i64(),
            may_have_gap: fields.get_u8() != 0,
            recent: VecDeque::new(),
        };
        let count = Some(fields.get_u8().into()).filter(|&count| count <= REMEMBERED_BATCHES)?;
        for _ in 0..count {
            let mut fields = rest.split_off(..16)?;
            let (first, count) = (fields.get_i32(), fields.get_i32());
            history.recent.push_back(Written { first, count, offset: Some(fields.get_u64()) });
        }
        sequences.0.insert(id, history);
    }
    Some(Checkpoint { scan_from, sequences })
}

pub fn unusable(cause: uringlog::Error) -> Error {
    Error::ProducerState { cause }
}

pub async fn load_all(engine: &Engine) -> Result<BTreeMap<Key, Checkpoint>, Error> {
    let mut checkpoints = BTreeMap::new();
    let Ok(partition) = engine.topic(STATE_TOPIC).and_then(|topic| topic.partition(0)) else {
        return Ok(checkpoints);
    };
    let mut reader = partition.reader(Seek::Earliest).await.map_err(unusable)?;
    while let Some(batch) = reader.next().await.map_err(unusable)? {
        for record in batch.records() {
            let foreign = || Error::NewerFormat { offset: record.offset() };
            let key = record.key().and_then(decode_key).ok_or_else(foreign)?;
            match record.value() {
                Some(value) => checkpoints.insert(key, decode(value).ok_or_else(foreign)?),
                None => checkpoints.remove(&key),
            };
        }
    }
    Ok(checkpoints)
}

/// Durably. With nothing to remember, it removes the partition's checkpoint.
pub async fn save(
    engine: &Engine,
    key: &Key,
    scan_from: Option<u64>,
    sequences: &Sequences,
) -> uringlog::Result<()> {
    let config =
        TopicConfig::default().cleanup_policy(CleanupPolicy::Compact).segment_bytes(SEGMENT_BYTES);
    let topic = match engine.topic(STATE_TOPIC) {
        Ok(topic) => topic,
        Err(_) => engine.topic_or_create(STATE_TOPIC, config.clone()).await?,
    };
    // With its settings file lost, it would grow for ever.
    if topic.config() != config {
        topic.reconfigure(config).await?;
    }
    let value =
        (scan_from.is_some() || !sequences.0.is_empty()).then(|| encode(scan_from, sequences));
    let key = encode_key(key);
    topic
        .partition(0)?
        .append(value.as_ref().map_or(Record::null(), Record::new).key(&key))
        .await
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::idempotence::sequences::{MOST_PRODUCERS, Stamp};

    #[test]
    fn version_1_keeps_its_bytes_and_nothing_else_is_taken_for_it() {
        let mut sequences = Sequences::default();
        sequences.record(Stamp { id: 2, epoch: 3, first: 4, count: 5 }, Some(6), 7);
        let bytes = b"\0\x01\0\0\0\0\0\0\0\x0b\
            \0\0\0\0\0\0\0\x02\0\x03\0\0\0\x09\0\0\0\0\0\0\0\x07\0\x01\
            \0\0\0\x04\0\0\0\x05\0\0\0\0\0\0\0\x06";
        assert_eq!(encode(Some(11), &sequences), bytes);
        assert_eq!(encode_key(&("t".into(), 1)), b"\0\0\0\x01t");
        assert_eq!(decode_key(b"\0\0\0\x01t"), Some(("t".into(), 1)));
        assert_eq!(decode(bytes), Some(Checkpoint { scan_from: Some(11), sequences }));
        assert!((11..bytes.len()).all(|len| decode(&bytes[..len]).is_none()));
        assert_eq!(decode(&[b"\0\x02", &bytes[2..]].concat()), None);
    }

    #[test]
    fn the_largest_checkpoint_fits_a_quarter_of_the_smallest_memory_budget() {
        let mut sequences = Sequences::default();
        for (id, first) in (0..MOST_PRODUCERS as i64).flat_map(|id| (0..9).map(move |n| (id, n))) {
            sequences.record(Stamp { id, epoch: 0, first, count: 1 }, Some(0), 0);
        }
        assert!(encode(None, &sequences).len() < 250 << 10);
    }
}
