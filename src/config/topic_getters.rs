//! A topic's settings, read back as their setters take them.

use std::time::Duration;

use super::TopicConfig;
use crate::format::codec::Compression;
use crate::partition::settings::{CleanupPolicy, LogSettings, TimestampType, UNLIMITED};

fn limit(value: u64) -> Option<u64> {
    Some(value).filter(|&value| value != UNLIMITED)
}

impl TopicConfig {
    /// What [`partitions`](Self::partitions) sets.
    pub fn get_partitions(&self) -> u32 {
        self.partitions
    }

    /// What [`segment_bytes`](Self::segment_bytes) sets.
    pub fn get_segment_bytes(&self) -> u64 {
        self.log.segment_bytes
    }

    /// What [`segment_age`](Self::segment_age) sets.
    pub fn get_segment_age(&self) -> Duration {
        Duration::from_millis(self.log.segment_ms)
    }

    /// What [`segment_jitter`](Self::segment_jitter) sets.
    pub fn get_segment_jitter(&self) -> Duration {
        Duration::from_millis(self.log.segment_jitter_ms)
    }

    /// What [`segment_index_bytes`](Self::segment_index_bytes) sets.
    pub fn get_segment_index_bytes(&self) -> u64 {
        self.log.segment_index_bytes
    }

    /// What [`index_interval_bytes`](Self::index_interval_bytes) sets.
    pub fn get_index_interval_bytes(&self) -> u64 {
        self.log.index_interval_bytes
    }

    /// What [`index_interval`](Self::index_interval) sets.
    pub fn get_index_interval(&self) -> Duration {
        Duration::from_millis(self.log.index_interval_ms)
    }

    /// What [`max_message_bytes`](Self::max_message_bytes) sets.
    pub fn get_max_message_bytes(&self) -> u64 {
        self.log.max_message_bytes
    }

    /// What [`timestamp_type`](Self::timestamp_type) sets.
    pub fn get_timestamp_type(&self) -> TimestampType {
        self.log.timestamp_type
    }

    /// What [`flush_messages`](Self::flush_messages) sets.
    pub fn get_flush_messages(&self) -> u64 {
        self.log.flush_messages
    }

    /// What [`flush_interval`](Self::flush_interval) sets.
    pub fn get_flush_interval(&self) -> Duration {
        Duration::from_millis(self.log.flush_ms)
    }

    /// What [`preallocate`](Self::preallocate) sets.
    pub fn get_preallocate(&self) -> bool {
        self.log.preallocate
    }

    /// What [`compression`](Self::compression) sets.
    pub fn get_compression(&self) -> Option<Compression> {
        self.log.compression
    }

    /// What [`max_uncompressed_bytes`](Self::max_uncompressed_bytes) sets.
    pub fn get_max_uncompressed_bytes(&self) -> u64 {
        self.log.max_uncompressed_bytes
    }

    /// What [`cleanup_policy`](Self::cleanup_policy) sets.
    pub fn get_cleanup_policy(&self) -> CleanupPolicy {
        self.log.cleanup_policy
    }

    /// What [`retention`](Self::retention) sets.
    pub fn get_retention(&self) -> Option<Duration> {
        limit(self.log.retention_ms).map(Duration::from_millis)
    }

    /// What [`retention_bytes`](Self::retention_bytes) sets.
    pub fn get_retention_bytes(&self) -> Option<u64> {
        limit(self.log.retention_bytes)
    }

    /// What [`retention_groups`](Self::retention_groups) sets.
    pub fn get_retention_groups(&self) -> Vec<&str> {
        self.log.retention_groups.iter().map(String::as_str).collect()
    }

    /// What [`partition_max_bytes`](Self::partition_max_bytes) sets.
    pub fn get_partition_max_bytes(&self) -> Option<u64> {
        limit(self.log.max_bytes)
    }

    /// What [`tombstone_retention`](Self::tombstone_retention) sets.
    pub fn get_tombstone_retention(&self) -> Duration {
        Duration::from_millis(self.log.delete_retention_ms)
    }

    /// What [`min_cleanable_dirty_ratio`](Self::min_cleanable_dirty_ratio) sets.
    pub fn get_min_cleanable_dirty_ratio(&self) -> f64 {
        self.log.min_dirty_share as f64 / LogSettings::WHOLE as f64
    }

    /// What [`min_compaction_lag`](Self::min_compaction_lag) sets.
    pub fn get_min_compaction_lag(&self) -> Duration {
        Duration::from_millis(self.log.min_compaction_lag_ms)
    }

    /// What [`max_compaction_lag`](Self::max_compaction_lag) sets.
    pub fn get_max_compaction_lag(&self) -> Duration {
        Duration::from_millis(self.log.max_compaction_lag_ms)
    }
}
