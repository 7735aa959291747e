//! Sizes, durations and times, as people type them.

use bytesize::ByteSize;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;

pub fn parse_size(text: &str) -> Option<u64> {
    // Without a unit, a fraction may be a thousand in disguise.
    let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
    text.parse().ok().filter(|_| has_unit).map(|ByteSize(bytes)| bytes)
}

/// Bytes a second.
pub fn parse_rate(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().trim_end_matches("/s");
    size.parse().ok().or_else(|| parse_size(size)).ok_or("expected a size, such as 20MiB")
}

pub fn parse_millis(text: &str) -> Option<u64> {
    // That would be months, where minutes were probably meant.
    let duration = humantime::parse_duration(text).ok().filter(|_| !text.contains('M'))?;
    duration.as_nanos().div_ceil(1_000_000).try_into().ok()
}

pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Milliseconds since 1970, from those, RFC 3339 or a date. A time without a zone is UTC.
pub fn parse_instant(text: &str) -> Option<i64> {
    if let Ok(millis) = text.parse() {
        return Some(millis);
    }
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    // A zone's name alone would be dropped without a word.
    let instant =
        text.parse::<Timestamp>().ok().or_else(|| in_utc().filter(|_| !text.contains('[')));
    instant.map(Timestamp::as_millisecond)
}

pub fn parse_time(text: &str) -> Result<i64, &'static str> {
    let text = text.trim();
    let time = match text.strip_suffix("ago") {
        Some(duration) => {
            parse_millis(duration.trim()).map(|ago| now().saturating_sub_unsigned(ago))
        }
        None if text.len() == 8 && text.parse::<Date>().is_ok_and(|date| date.year() >= 1970) => {
            return Err("that may be a date or milliseconds; write a date as 2026-01-31");
        }
        None => parse_instant(text),
    };
    let expected = "expected milliseconds since 1970, a time such as 2026-01-31T12:00:00Z, a date, or \"15m ago\"";
    time.map(|time| time.max(0)).ok_or(expected)
}

#[test]
fn every_spelling_of_a_time_gives_the_same_instant() {
    for text in [
        "1769817600000",
        "2026-01-31",
        "2026-01-31 00:00",
        "2026-01-31t00:00:00.000z",
        "2026-01-31T02:00:00+02:00",
    ] {
        assert_eq!(parse_time(text), Ok(1_769_817_600_000), "{text}");
    }
    let (before, time, after) = (now(), parse_time("15m ago").unwrap(), now());
    assert!((before..=after).contains(&(time + 900_000)));
    for bad in [
        "01/02/2026",
        "yesterday",
        "2026-02-30",
        "15 ago",
        "15M ago",
        "20260131",
        "2026-01-31T00:00[Europe/Paris]",
    ] {
        assert!(parse_time(bad).is_err(), "{bad}");
    }
}
