//! A group's committed offset, as a record. Key and value are laid out as Kafka's are.

use bytes::{Buf, BufMut};

use super::identity::{Stamp, TopicId};
use crate::units::Offset;

const KEY_VERSION: i16 = 1;
const VALUE_VERSION: i16 = 3;
const NO_LEADER_EPOCH: i32 = -1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommitKey {
    pub group: String,
    pub topic: String,
    pub partition: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommitValue {
    pub offset: Offset,
    pub metadata: String,
    /// It follows Kafka's fields. Release 1 neither writes nor reads it.
    pub stamp: Option<Stamp>,
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

fn take_text(input: &mut &[u8]) -> Option<String> {
    let len = input.try_get_u16().ok()?;
    String::from_utf8(input.split_off(..usize::from(len))?.to_vec()).ok()
}

fn take_stamp(input: &mut &[u8]) -> Option<Stamp> {
    let mut next = || input.try_get_u64().ok();
    let (_committed_at, topic_id) = (next()?, TopicId([next()?, next()?]));
    let epoch = next().filter(|&epoch| epoch <= i64::MAX as u64)?;
    Some(Stamp { topic_id, epoch, epoch_start: Offset(next()?) })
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

impl CommitValue {
    pub fn encode(&self, committed_at: i64) -> Vec<u8> {
        let mut value = VALUE_VERSION.to_be_bytes().to_vec();
        value.put_u64(self.offset.get());
        value.put_i32(NO_LEADER_EPOCH);
        put_text(&mut value, &self.metadata);
        value.put_i64(committed_at);
        if let Some(Stamp { topic_id: TopicId([high, low]), epoch, epoch_start }) = self.stamp {
            [high, low, epoch, epoch_start.get()].into_iter().for_each(|it| value.put_u64(it));
        }
        value
    }

    pub fn decode(value: &[u8]) -> Option<Self> {
        let rest = &mut value.strip_prefix(&VALUE_VERSION.to_be_bytes())?;
        let offset = Offset(rest.try_get_i64().ok()?.try_into().ok()?);
        let _leader_epoch = rest.try_get_i32().ok()?;
        Some(Self { offset, metadata: take_text(rest)?, stamp: take_stamp(rest) })
    }
}
