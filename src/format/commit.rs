//! A group's committed offset, as a record. Key and value are laid out as Kafka's are.

use bytes::{Buf, BufMut};

const KEY_VERSION: i16 = 1;
const VALUE_VERSION: i16 = 3;
const NO_LEADER_EPOCH: i32 = -1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommitKey {
    pub group: String,
    pub topic: String,
    pub partition: u32,
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

fn take_text(input: &mut &[u8]) -> Option<String> {
    let len = input.try_get_u16().ok()?;
    String::from_utf8(input.split_off(..usize::from(len))?.to_vec()).ok()
}

impl CommitKey {
    pub fn encode(&self) -> Vec<u8> {
        let mut key = KEY_VERSION.to_be_bytes().to_vec();
        put_text(&mut key, &self.group);
        put_text(&mut key, &self.topic);
        key.put_u32(self.partition);
        key
    }

    pub fn decode(key: &[u8]) -> Option<Self> {
        let rest = &mut key.strip_prefix(&KEY_VERSION.to_be_bytes())?;
        let (group, topic) = (take_text(rest)?, take_text(rest)?);
        Some(Self { group, topic, partition: rest.try_get_u32().ok()? })
    }
}

pub fn encode_value(offset: u64, committed_at: i64) -> Vec<u8> {
    let mut value = VALUE_VERSION.to_be_bytes().to_vec();
    value.put_u64(offset);
    value.put_i32(NO_LEADER_EPOCH);
    // The consumer's own note.
    put_text(&mut value, "");
    value.put_i64(committed_at);
    value
}

/// The offset.
pub fn decode_value(value: &[u8]) -> Option<u64> {
    value.strip_prefix(&VALUE_VERSION.to_be_bytes())?.try_get_i64().ok()?.try_into().ok()
}
