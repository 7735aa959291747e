//! The topic settings that a partition goes by.

use crate::format::codec::Compression;
use crate::format::extent::IndexRule;

/// What Kafka writes as -1.
pub(crate) const UNLIMITED: u64 = u64::MAX;
const DAY_MS: u64 = 24 * 60 * 60 * 1000;

/// How a topic sheds old records: Kafka's `cleanup.policy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CleanupPolicy {
    /// Retention deletes the oldest segments.
    #[default]
    Delete,
    /// Compaction keeps the newest record of each key, however old.
    Compact,
    /// Both.
    CompactAndDelete,
}

/// Whose clock a record's timestamp comes from: Kafka's `message.timestamp.type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
    /// `None` leaves it to the producer.
    pub compression: Option<Compression>,
    pub max_uncompressed_bytes: u64,
    pub cleanup_policy: CleanupPolicy,
    pub retention_ms: u64,
    pub retention_bytes: u64,
    /// `retention.groups`.
    pub retention_groups: Vec<String>,
    /// `partition.max.bytes`.
    pub max_bytes: u64,
    pub delete_retention_ms: u64,
    /// `min.cleanable.dirty.ratio`, times `WHOLE`.
    pub min_dirty_share: u64,
    pub min_compaction_lag_ms: u64,
    pub max_compaction_lag_ms: u64,
    /// `message.timestamp.before.max.ms`, and the same for after.
    pub timestamp_before_max_ms: u64,
    pub timestamp_after_max_ms: u64,
    /// It means nothing to the engine.
    pub endpoint_settings: String,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: 7 * DAY_MS,
            segment_jitter_ms: 0,
            segment_index_bytes: 10 << 20,
            index_interval_bytes: 4096,
            index_interval_ms: 0,
            max_message_bytes: 1_048_588,
            flush_messages: i64::MAX as u64,
            flush_ms: 1000,
            timestamp_type: TimestampType::CreateTime,
            preallocate: true,
            compression: None,
            max_uncompressed_bytes: 32 << 20,
            cleanup_policy: CleanupPolicy::Delete,
            retention_ms: 7 * DAY_MS,
            retention_bytes: UNLIMITED,
            retention_groups: Vec::new(),
            max_bytes: UNLIMITED,
            delete_retention_ms: DAY_MS,
            min_dirty_share: Self::WHOLE / 2,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: i64::MAX as u64,
            timestamp_before_max_ms: i64::MAX as u64,
            timestamp_after_max_ms: i64::MAX as u64,
            endpoint_settings: String::new(),
        }
    }
}

impl LogSettings {
    pub const WHOLE: u64 = 1_000_000;

    pub fn deletes(&self) -> bool {
        self.cleanup_policy != CleanupPolicy::Compact
    }

    pub fn compacts(&self) -> bool {
        self.cleanup_policy != CleanupPolicy::Delete
    }

    #[inline]
    pub fn limits_timestamps(&self) -> bool {
        self.timestamp_before_max_ms & self.timestamp_after_max_ms != i64::MAX as u64
            && self.timestamp_type == TimestampType::CreateTime
    }

    /// Compaction cannot reach a record until its segment has rolled.
    pub fn max_segment_age_ms(&self) -> u64 {
        self.segment_ms.min(if self.compacts() { self.max_compaction_lag_ms } else { UNLIMITED })
    }

    /// Space is freed by whole segments, so a partition with a limit needs several within that.
    pub fn roll_bytes(&self) -> u64 {
        self.segment_bytes.min(self.max_bytes / 4)
    }

    pub fn index_rule(&self) -> IndexRule {
        IndexRule { interval_bytes: self.index_interval_bytes, interval_ms: self.index_interval_ms }
    }
}
