//! A topic's settings, by typed setters and by Kafka's names.

use std::time::Duration;

use super::topic_settings::{self, LONG};
use crate::error::{Error, Result};
use crate::format::codec::Compression;
use crate::format::names::MAX_PARTITIONS;
use crate::partition::settings::{CleanupPolicy, LogSettings, TimestampType, UNLIMITED};

/// Rounds up, so that a short time does not become zero, which can mean "off".
fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).min(LONG.into()) as u64
}

/// A topic's partition count and settings, which are stored with it.
///
/// Defaults are Kafka's, except for [`flush_interval`](Self::flush_interval) and
/// [`preallocate`](Self::preallocate). Values from the typed setters are checked when the topic is
/// created or reconfigured.
///
/// ```
/// use uringlog::TopicConfig;
///
/// let typed = TopicConfig::default().partitions(4).segment_bytes(1 << 20);
/// let named = TopicConfig::default().partitions(4).set("segment.bytes", "1048576")?;
/// assert_eq!(typed, named);
/// # Ok::<(), uringlog::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct TopicConfig {
    pub(crate) partitions: u32,
    pub(crate) log: LogSettings,
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self { partitions: 1, log: LogSettings::default() }
    }
}

impl TopicConfig {
    /// The settings of the internal topic that holds committed offsets. Its segments are small, since
    /// the active segment is never compacted and is read whole on first use.
    pub(crate) fn for_offsets() -> Self {
        Self::default().cleanup_policy(CleanupPolicy::Compact).segment_bytes(4 << 20)
    }

    fn with(mut self, change: impl FnOnce(&mut LogSettings)) -> Self {
        change(&mut self.log);
        self
    }

    /// The number of partitions, from 1 (the default) to 100,000.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }

    /// `segment.bytes`: the largest size of a segment. The default is 1 GiB.
    pub fn segment_bytes(self, bytes: u64) -> Self {
        self.with(|log| log.segment_bytes = bytes)
    }

    /// `segment.ms`: a segment rolls when a batch's timestamp is more than this after its first
    /// batch's, or when it has records and was created this long ago. The default is 7 days.
    pub fn segment_age(self, age: Duration) -> Self {
        self.with(|log| log.segment_ms = millis(age))
    }

    /// `segment.jitter.ms`: up to this much is taken off each segment's age limit, so that
    /// partitions do not all roll at once. The default is zero.
    pub fn segment_jitter(self, jitter: Duration) -> Self {
        self.with(|log| log.segment_jitter_ms = millis(jitter))
    }

    /// `segment.index.bytes`: a segment rolls when either index is this large. The default is
    /// 10 MiB.
    pub fn segment_index_bytes(self, bytes: u64) -> Self {
        self.with(|log| log.segment_index_bytes = bytes)
    }

    /// `index.interval.bytes`: a batch is indexed once more than this has been appended since the
    /// last entry. The default is 4 KiB.
    pub fn index_interval_bytes(self, bytes: u64) -> Self {
        self.with(|log| log.index_interval_bytes = bytes)
    }

    /// `index.interval.ms`: a batch is also indexed once timestamps have advanced this far since
    /// the last entry. The default, zero, turns it off. Kafka has no such setting.
    pub fn index_interval(self, interval: Duration) -> Self {
        self.with(|log| log.index_interval_ms = millis(interval))
    }

    /// `max.message.bytes`: the largest batch, as stored. The default is 1,048,588.
    pub fn max_message_bytes(self, bytes: u64) -> Self {
        self.with(|log| log.max_message_bytes = bytes)
    }

    /// `message.timestamp.type`. The default is [`TimestampType::CreateTime`].
    pub fn timestamp_type(self, timestamp_type: TimestampType) -> Self {
        self.with(|log| log.timestamp_type = timestamp_type)
    }

    /// `flush.messages`: fewer than this many records are ever acknowledged as
    /// [`Written`](crate::AckLevel::Written) and not yet synced. By default there is no limit.
    pub fn flush_messages(self, records: u64) -> Self {
        self.with(|log| log.flush_messages = records.min(LONG))
    }

    /// `flush.ms`: a sync starts at most this long after a record is acknowledged as
    /// [`Written`](crate::AckLevel::Written). The default is 1 second.
    pub fn flush_interval(self, interval: Duration) -> Self {
        self.with(|log| log.flush_ms = millis(interval))
    }

    /// `preallocate`: whether space is reserved ahead of writes, in growing steps, which makes
    /// syncs faster. The default is true.
    pub fn preallocate(self, preallocate: bool) -> Self {
        self.with(|log| log.preallocate = preallocate)
    }

    /// `compression.type`: the codec of every batch, whatever its producer chose. The default,
    /// `None`, leaves the choice to them.
    pub fn compression(self, codec: Option<Compression>) -> Self {
        self.with(|log| log.compression = codec)
    }

    /// `max.uncompressed.bytes`: the most that a compressed batch may expand to, when it is
    /// appended or read. The default is 32 MiB. Kafka has no such setting.
    pub fn max_uncompressed_bytes(self, bytes: u64) -> Self {
        self.with(|log| log.max_uncompressed_bytes = bytes)
    }

    /// `cleanup.policy`. The default is [`CleanupPolicy::Delete`].
    pub fn cleanup_policy(self, policy: CleanupPolicy) -> Self {
        self.with(|log| log.cleanup_policy = policy)
    }

    /// `retention.ms`: a segment is deleted once its newest timestamp is older than this. The
    /// default is 7 days, and `None` is for ever.
    ///
    /// **Records that are appended with old timestamps expire at once.** To back-fill, raise this
    /// first, or use [`TimestampType::LogAppendTime`].
    pub fn retention(self, age: Option<Duration>) -> Self {
        self.with(|log| log.retention_ms = age.map_or(UNLIMITED, millis))
    }

    /// `retention.bytes`: the oldest segment is deleted while its partition would be at least this
    /// large without it. The default, `None`, is no limit.
    pub fn retention_bytes(self, bytes: Option<u64>) -> Self {
        self.with(|log| log.retention_bytes = bytes.map_or(UNLIMITED, |bytes| bytes.min(LONG)))
    }

    /// `retention.groups`: retention deletes nothing that any of these consumer groups has not
    /// committed, and nothing at all from a partition for which one has no commit. Compaction and
    /// [`truncate_before`](crate::Partition::truncate_before) take no notice. The default is none.
    /// Kafka has no such setting.
    pub fn retention_groups(self, groups: &[&str]) -> Self {
        self.with(|log| log.retention_groups = groups.iter().map(|&it| it.into()).collect())
    }

    /// `partition.max.bytes`: an append that would take a partition past this fails with
    /// [`Error::PartitionFull`] until space is freed. Segments roll at a quarter of it at the latest,
    /// and retention runs as it fills. The default, `None`, is no limit. Kafka has no such setting.
    pub fn partition_max_bytes(self, bytes: Option<u64>) -> Self {
        self.with(|log| log.max_bytes = bytes.map_or(UNLIMITED, |bytes| bytes.min(LONG)))
    }

    /// `delete.retention.ms`: how long a tombstone stays after compaction first meets it. The
    /// default is a day.
    pub fn tombstone_retention(self, age: Duration) -> Self {
        self.with(|log| log.delete_retention_ms = millis(age))
    }

    /// `min.cleanable.dirty.ratio`: a partition is compacted once more than this share of its
    /// sealed bytes has never been. The default is 0.5.
    pub fn min_cleanable_dirty_ratio(self, ratio: f64) -> Self {
        self.with(|log| log.min_dirty_share = topic_settings::share(ratio))
    }

    /// `min.compaction.lag.ms`: records younger than this are not compacted. The default is zero.
    pub fn min_compaction_lag(self, lag: Duration) -> Self {
        self.with(|log| log.min_compaction_lag_ms = millis(lag))
    }

    /// `max.compaction.lag.ms`: a record this old has its segment rolled and compacted, whatever
    /// the ratio. By default there is no limit.
    pub fn max_compaction_lag(self, lag: Duration) -> Self {
        self.with(|log| log.max_compaction_lag_ms = millis(lag))
    }

    /// Changes a setting by its Kafka name.
    ///
    /// # Errors
    /// [`Error::UnknownSetting`] or [`Error::InvalidSetting`].
    pub fn set(mut self, name: &str, value: &str) -> Result<Self> {
        topic_settings::set(&mut self.log, name, value).map(|()| self)
    }

    /// A setting's value by its Kafka name, or `None` if there is no such setting.
    pub fn get(&self, name: &str) -> Option<String> {
        topic_settings::get(self.log.clone(), name)
    }

    /// Every setting's Kafka name and value. `endpoint.settings` is left out while it is empty.
    pub fn settings(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let config = self.clone();
        topic_settings::names()
            .filter_map(move |name| Some((name, config.get(name)?)))
            .filter(|(name, value)| topic_settings::is_listed(name, value))
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=MAX_PARTITIONS).contains(&self.partitions) {
            return Err(Error::invalid_setting(
                "partitions",
                self.partitions,
                format!("1 to {MAX_PARTITIONS}"),
            ));
        }
        topic_settings::check(self.log.clone())
    }

    /// A stored topic may name a codec that this build lacks, but a new setting may not.
    pub(crate) fn check_for_use(&self) -> Result<()> {
        match self.log.compression.filter(|codec| !codec.is_built_in()) {
            Some(codec) => {
                let expected = "a codec whose cargo feature this build has";
                Err(Error::invalid_setting("compression.type", codec, expected))
            }
            None => self.check(),
        }
    }
}
