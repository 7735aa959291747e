//! A topic's settings, by typed setters and by Kafka's names.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::format::names::MAX_PARTITIONS;
use crate::partition::{LogSettings, TimestampType};

const INT: u64 = i32::MAX as u64;
const LONG: u64 = i64::MAX as u64;
/// Room for a batch header and a small record.
const SMALLEST_BATCH_LIMIT: u64 = 128;

struct Number {
    name: &'static str,
    range: RangeInclusive<u64>,
    field: fn(&mut LogSettings) -> &mut u64,
}

const fn number(
    name: &'static str,
    range: RangeInclusive<u64>,
    field: fn(&mut LogSettings) -> &mut u64,
) -> Number {
    Number { name, range, field }
}

static NUMBERS: [Number; 9] = [
    number("segment.bytes", SMALLEST_BATCH_LIMIT..=INT, |s| &mut s.segment_bytes),
    number("segment.ms", 1..=LONG, |s| &mut s.segment_ms),
    number("segment.jitter.ms", 0..=LONG, |s| &mut s.segment_jitter_ms),
    // One time entry, and the closing one.
    number("segment.index.bytes", 24..=INT, |s| &mut s.segment_index_bytes),
    number("index.interval.bytes", 0..=INT, |s| &mut s.index_interval_bytes),
    number("index.interval.ms", 0..=LONG, |s| &mut s.index_interval_ms),
    number("max.message.bytes", SMALLEST_BATCH_LIMIT..=INT, |s| &mut s.max_message_bytes),
    number("flush.messages", 1..=LONG, |s| &mut s.flush_messages),
    number("flush.ms", 0..=LONG, |s| &mut s.flush_ms),
];
const TIMESTAMP_TYPE: &str = "message.timestamp.type";
const PREALLOCATE: &str = "preallocate";

impl Number {
    fn check(&self, given: impl std::fmt::Display, parsed: Option<u64>) -> Result<u64> {
        parsed.filter(|value| self.range.contains(value)).ok_or_else(|| {
            let expected =
                format!("a whole number from {} to {}", self.range.start(), self.range.end());
            Error::invalid_setting(self.name, given, expected)
        })
    }
}

/// Rounds up, so that a short time does not become zero, which can mean "off".
fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).min(LONG.into()) as u64
}

/// A topic's partition count and settings, which are stored with it.
///
/// Defaults are Kafka's, except for [`flush_interval`](Self::flush_interval) and
/// [`preallocate`](Self::preallocate). Values from the typed setters are checked when the topic is
/// created.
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
    pub(super) partitions: u32,
    pub(super) log: LogSettings,
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self { partitions: 1, log: LogSettings::default() }
    }
}

impl TopicConfig {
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
        self.with(|log| log.flush_messages = records)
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

    /// Changes a setting by its Kafka name.
    ///
    /// # Errors
    /// [`Error::UnknownSetting`] or [`Error::InvalidSetting`].
    pub fn set(mut self, name: &str, value: &str) -> Result<Self> {
        let word = value.trim().to_ascii_lowercase();
        match (name, word.as_str()) {
            (TIMESTAMP_TYPE, "createtime") => Ok(self.timestamp_type(TimestampType::CreateTime)),
            (TIMESTAMP_TYPE, "logappendtime") => {
                Ok(self.timestamp_type(TimestampType::LogAppendTime))
            }
            (TIMESTAMP_TYPE, _) => {
                Err(Error::invalid_setting(TIMESTAMP_TYPE, value, "CreateTime or LogAppendTime"))
            }
            (PREALLOCATE, "true" | "false") => Ok(self.preallocate(word == "true")),
            (PREALLOCATE, _) => Err(Error::invalid_setting(PREALLOCATE, value, "true or false")),
            _ => {
                let number = NUMBERS.iter().find(|number| number.name == name);
                let number = number.ok_or_else(|| Error::UnknownSetting { name: name.into() })?;
                *(number.field)(&mut self.log) = number.check(value, word.parse().ok())?;
                Ok(self)
            }
        }
    }

    /// A setting's value by its Kafka name, or `None` if there is no such setting.
    pub fn get(&self, name: &str) -> Option<String> {
        self.settings().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// Every setting's Kafka name and value.
    pub fn settings(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let mut log = self.log.clone();
        let timestamp_type = match log.timestamp_type {
            TimestampType::CreateTime => "CreateTime",
            TimestampType::LogAppendTime => "LogAppendTime",
        };
        let others =
            [(TIMESTAMP_TYPE, timestamp_type.into()), (PREALLOCATE, log.preallocate.to_string())];
        NUMBERS
            .iter()
            .map(move |number| (number.name, (number.field)(&mut log).to_string()))
            .chain(others)
    }

    pub(super) fn check(&self) -> Result<()> {
        if !(1..=MAX_PARTITIONS).contains(&self.partitions) {
            return Err(Error::invalid_setting(
                "partitions",
                self.partitions,
                format!("1 to {MAX_PARTITIONS}"),
            ));
        }
        let mut log = self.log.clone();
        NUMBERS.iter().try_for_each(|number| {
            let value = *(number.field)(&mut log);
            number.check(value, Some(value)).map(drop)
        })
    }
}
