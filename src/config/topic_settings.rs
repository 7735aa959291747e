//! A topic's settings by Kafka's names: their ranges, and their text.

use std::ops::RangeInclusive;

use crate::error::{Error, Result};
use crate::format::codec::Compression;
use crate::partition::settings::{CleanupPolicy, LogSettings, TimestampType, UNLIMITED};

const INT: u64 = i32::MAX as u64;
pub(super) const LONG: u64 = i64::MAX as u64;
/// Room for a batch header and a small record.
const SMALLEST_BATCH_LIMIT: u64 = 128;

const MAX_BYTES: &str = "partition.max.bytes";
const RETENTION_GROUPS: &str = "retention.groups";
const MOST_RETENTION_GROUPS: usize = 64;
const LONGEST_RETENTION_GROUP: usize = 255;
const MOST_BEFORE: &str = "message.timestamp.before.max.ms";
const MOST_AFTER: &str = "message.timestamp.after.max.ms";
/// Text that the Kafka endpoint keeps with a topic.
const ENDPOINT_SETTINGS: &str = "endpoint.settings";
const LONGEST_ENDPOINT_SETTINGS: usize = 8 << 10;
/// The settings that only format 2 can store.
pub(crate) const FORMAT_2: [&str; 5] =
    [MAX_BYTES, RETENTION_GROUPS, MOST_BEFORE, MOST_AFTER, ENDPOINT_SETTINGS];

struct Number {
    name: &'static str,
    /// A range that reaches `UNLIMITED` takes -1 for that.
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

static NUMBERS: [Number; 18] = [
    number("segment.bytes", SMALLEST_BATCH_LIMIT..=INT, |s| &mut s.segment_bytes),
    number("segment.ms", 1..=LONG, |s| &mut s.segment_ms),
    number("segment.jitter.ms", 0..=LONG, |s| &mut s.segment_jitter_ms),
    // One time entry, and the closing one.
    number("segment.index.bytes", 24..=INT, |s| &mut s.segment_index_bytes),
    number("index.interval.bytes", 0..=INT, |s| &mut s.index_interval_bytes),
    number("index.interval.ms", 0..=LONG, |s| &mut s.index_interval_ms),
    number("max.message.bytes", SMALLEST_BATCH_LIMIT..=INT, |s| &mut s.max_message_bytes),
    // Data that does not compress grows a little, and must still fit a batch's length field.
    number("max.uncompressed.bytes", SMALLEST_BATCH_LIMIT..=1 << 30, |s| {
        &mut s.max_uncompressed_bytes
    }),
    number("flush.messages", 1..=LONG, |s| &mut s.flush_messages),
    number("flush.ms", 0..=LONG, |s| &mut s.flush_ms),
    number("retention.ms", 0..=UNLIMITED, |s| &mut s.retention_ms),
    number("retention.bytes", 0..=UNLIMITED, |s| &mut s.retention_bytes),
    number(MAX_BYTES, SMALLEST_BATCH_LIMIT..=UNLIMITED, |s| &mut s.max_bytes),
    number("delete.retention.ms", 0..=LONG, |s| &mut s.delete_retention_ms),
    number("min.compaction.lag.ms", 0..=LONG, |s| &mut s.min_compaction_lag_ms),
    number("max.compaction.lag.ms", 1..=LONG, |s| &mut s.max_compaction_lag_ms),
    number(MOST_BEFORE, 0..=LONG, |s| &mut s.timestamp_before_max_ms),
    number(MOST_AFTER, 0..=LONG, |s| &mut s.timestamp_after_max_ms),
];

impl Number {
    fn check(&self, given: impl std::fmt::Display, parsed: Option<u64>) -> Result<u64> {
        parsed.filter(|value| self.range.contains(value)).ok_or_else(|| {
            let expected = match *self.range.end() {
                UNLIMITED => match *self.range.start() {
                    0 => format!("a whole number up to {LONG}, or -1 for no limit"),
                    start => format!("a whole number from {start} to {LONG}, or -1 for no limit"),
                },
                end => format!("a whole number from {} to {end}", self.range.start()),
            };
            Error::invalid_setting(self.name, given, expected)
        })
    }
}

struct Word {
    name: &'static str,
    expected: &'static str,
    /// `parse` is given the value in lower case.
    parse: fn(&mut LogSettings, &str) -> Option<()>,
    print: fn(&LogSettings) -> String,
}

const DIRTY_RATIO: Word = Word {
    name: "min.cleanable.dirty.ratio",
    expected: "a number from 0 to 1",
    parse: |s, word| {
        s.min_dirty_share =
            Some(share(word.parse().ok()?)).filter(|&it| it <= LogSettings::WHOLE)?;
        Some(())
    },
    print: |s| (s.min_dirty_share as f64 / LogSettings::WHOLE as f64).to_string(),
};

static WORDS: [Word; 5] = [
    Word {
        name: "message.timestamp.type",
        expected: "CreateTime or LogAppendTime",
        parse: |s, word| {
            s.timestamp_type = match word {
                "createtime" => TimestampType::CreateTime,
                "logappendtime" => TimestampType::LogAppendTime,
                _ => return None,
            };
            Some(())
        },
        print: |s| format!("{:?}", s.timestamp_type),
    },
    Word {
        name: "preallocate",
        expected: "true or false",
        parse: |s, word| word.parse().ok().map(|preallocate| s.preallocate = preallocate),
        print: |s| s.preallocate.to_string(),
    },
    Word {
        name: "compression.type",
        expected: "producer, uncompressed, gzip, snappy, lz4 or zstd",
        parse: |s, word| {
            s.compression = match word {
                "producer" => None,
                "uncompressed" => Some(Compression::None),
                codec => Some(codec.parse().ok()?),
            };
            Some(())
        },
        print: |s| match s.compression {
            None => "producer".into(),
            Some(Compression::None) => "uncompressed".into(),
            Some(codec) => codec.to_string(),
        },
    },
    Word {
        name: "cleanup.policy",
        expected: "delete, compact or compact,delete",
        parse: |s, word| {
            let mut words: Vec<_> = word.split(',').map(str::trim).collect();
            words.sort_unstable();
            s.cleanup_policy = match words[..] {
                ["delete"] => CleanupPolicy::Delete,
                ["compact"] => CleanupPolicy::Compact,
                ["compact", "delete"] => CleanupPolicy::CompactAndDelete,
                _ => return None,
            };
            Some(())
        },
        print: |s| match s.cleanup_policy {
            CleanupPolicy::Delete => "delete".into(),
            CleanupPolicy::Compact => "compact".into(),
            CleanupPolicy::CompactAndDelete => "compact,delete".into(),
        },
    },
    DIRTY_RATIO,
];

/// A negative number or NaN gives more than the whole, which is then refused.
pub(super) fn share(ratio: f64) -> u64 {
    let share = (ratio * LogSettings::WHOLE as f64).round() as u64;
    if ratio >= 0.0 { share } else { u64::MAX }
}

pub(super) fn set(settings: &mut LogSettings, name: &str, value: &str) -> Result<()> {
    if name == RETENTION_GROUPS {
        let names = value.split(',').map(str::trim).filter(|name| !name.is_empty());
        let groups = Vec::from_iter(names.take(MOST_RETENTION_GROUPS + 1).map(String::from));
        return check_groups(&groups).map(|()| settings.retention_groups = groups);
    }
    if name == ENDPOINT_SETTINGS {
        if value.len() > LONGEST_ENDPOINT_SETTINGS || value.contains(char::is_control) {
            return Err(Error::invalid_setting(
                ENDPOINT_SETTINGS,
                value,
                "one line of up to 8 KiB",
            ));
        }
        settings.endpoint_settings = value.into();
        return Ok(());
    }
    let text = value.trim().to_ascii_lowercase();
    if let Some(word) = WORDS.iter().find(|word| word.name == name) {
        return (word.parse)(settings, &text)
            .ok_or_else(|| Error::invalid_setting(word.name, value, word.expected));
    }
    let number = NUMBERS.iter().find(|number| number.name == name);
    let number = number.ok_or_else(|| Error::UnknownSetting { name: name.into() })?;
    let parsed = text.parse::<i64>().ok().filter(|&parsed| parsed >= -1);
    *(number.field)(settings) = number.check(value, parsed.map(i64::cast_unsigned))?;
    Ok(())
}

/// The names have to come back the same from a list on one line of a text file.
fn check_groups(groups: &[String]) -> Result<()> {
    let is_listable = |name: &String| {
        (1..=LONGEST_RETENTION_GROUP).contains(&name.len())
            && name.trim() == name
            && !name.contains(|it: char| it == ',' || it.is_control())
    };
    if groups.len() <= MOST_RETENTION_GROUPS && groups.iter().all(is_listable) {
        return Ok(());
    }
    let expected = format!(
        "up to {MOST_RETENTION_GROUPS} group names of 1 to {LONGEST_RETENTION_GROUP} bytes, with no \
         comma, control character or space at either end"
    );
    Err(Error::invalid_setting(RETENTION_GROUPS, groups.join(","), expected))
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    let numbers = NUMBERS.iter().map(|number| number.name);
    numbers.chain(WORDS.iter().map(|word| word.name)).chain([RETENTION_GROUPS, ENDPOINT_SETTINGS])
}

/// Whether a setting with this value is shown among a topic's settings, and stored with them.
pub(super) fn is_listed(name: &str, value: &str) -> bool {
    name != ENDPOINT_SETTINGS || !value.is_empty()
}

pub(super) fn get(mut settings: LogSettings, name: &str) -> Option<String> {
    match NUMBERS.iter().find(|number| number.name == name) {
        Some(number) => Some((number.field)(&mut settings).cast_signed().to_string()),
        None if name == RETENTION_GROUPS => Some(settings.retention_groups.join(",")),
        None if name == ENDPOINT_SETTINGS => Some(settings.endpoint_settings),
        None => WORDS.iter().find(|word| word.name == name).map(|word| (word.print)(&settings)),
    }
}

/// For values that came through the typed setters.
pub(super) fn check(mut settings: LogSettings) -> Result<()> {
    for number in &NUMBERS {
        let value = *(number.field)(&mut settings);
        number.check(value, Some(value))?;
    }
    check_groups(&settings.retention_groups)?;
    if settings.min_dirty_share > LogSettings::WHOLE {
        let Word { name, expected, print, .. } = DIRTY_RATIO;
        return Err(Error::invalid_setting(name, print(&settings), expected));
    }
    let (least, most) = (settings.min_compaction_lag_ms, settings.max_compaction_lag_ms);
    if least > most {
        let expected = format!("at most max.compaction.lag.ms, which is {most}");
        return Err(Error::invalid_setting("min.compaction.lag.ms", least, expected));
    }
    Ok(())
}
