//! The topic settings that a partition goes by.

use crate::format::extent::IndexRule;

/// Whose clock a record's timestamp comes from: Kafka's `message.timestamp.type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimestampType {
    /// The time given with the record.
    #[default]
    CreateTime,
    /// The time when the log took the record's batch, whatever was given.
    LogAppendTime,
}

/// Named as in Kafka. `TopicConfig` has checked their ranges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogSettings {
    pub segment_bytes: u64,
    pub segment_ms: u64,
    pub segment_jitter_ms: u64,
    pub segment_index_bytes: u64,
    pub index_interval_bytes: u64,
    pub index_interval_ms: u64,
    pub max_message_bytes: u64,
    pub flush_messages: u64,
    pub flush_ms: u64,
    pub timestamp_type: TimestampType,
    pub preallocate: bool,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: 7 * 24 * 60 * 60 * 1000,
            segment_jitter_ms: 0,
            segment_index_bytes: 10 << 20,
            index_interval_bytes: 4096,
            index_interval_ms: 0,
            max_message_bytes: 1_048_588,
            flush_messages: i64::MAX as u64,
            flush_ms: 1000,
            timestamp_type: TimestampType::CreateTime,
            preallocate: true,
        }
    }
}

impl LogSettings {
    pub fn index_rule(&self) -> IndexRule {
        IndexRule { interval_bytes: self.index_interval_bytes, interval_ms: self.index_interval_ms }
    }
}
