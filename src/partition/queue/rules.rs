//! What a topic asks of a record, on whichever route the record takes to the queue.

use crate::error::{Error, Result};
use crate::format::NO_TIMESTAMP;
use crate::format::batch::Measured;
use crate::format::codec::Compression;
use crate::format::record::Record;
use crate::io::Host;
use crate::partition::settings::LogSettings;

#[inline]
pub(super) fn check_timestamp(timestamp: i64) -> Result<i64> {
    if timestamp < NO_TIMESTAMP { Err(Error::before_1970(timestamp)) } else { Ok(timestamp) }
}

/// For a topic that limits timestamps.
pub(super) fn check_distance(settings: &LogSettings, timestamp: i64, now: i64) -> Result<()> {
    let (limit, side) = match timestamp > now {
        true => (settings.timestamp_after_max_ms, "after"),
        false => (settings.timestamp_before_max_ms, "before"),
    };
    if timestamp != NO_TIMESTAMP && timestamp.abs_diff(now) > limit {
        let expected =
            format!("a time within {limit} ms of now, the topic's message.timestamp.{side}.max.ms");
        return Err(Error::InvalidTimestamp { timestamp, expected });
    }
    Ok(())
}

/// Gives the record its timestamp, which is `now` unless it has its own.
#[inline]
pub(super) fn measure<'a>(
    record: &'a Record<'a>,
    now: impl FnOnce() -> i64,
) -> Result<Measured<'a>> {
    Ok(Measured::new(record, check_timestamp(record.timestamp.unwrap_or_else(now))?))
}

#[inline]
pub(super) fn check_key(settings: &LogSettings, key: Option<&[u8]>) -> Result<()> {
    if key.is_none() && settings.compacts() {
        return Err(Error::invalid_record("a compacted topic takes only records with keys"));
    }
    Ok(())
}

/// The topic's codec overrides the producer's.
#[inline]
pub(super) fn codec(settings: &LogSettings, preferred: Compression) -> Compression {
    settings.compression.unwrap_or(preferred)
}

/// The record, if it passes every rule and needs no compression, so that it can join an open batch
/// as it is. Otherwise it has to become an `Append`, which compresses it or gives the error.
#[inline(always)]
pub(crate) fn mergeable_record<'a>(
    record: &'a Record<'a>,
    settings: &LogSettings,
    preferred: Compression,
    host: &dyn Host,
) -> Option<Measured<'a>> {
    let is_plain = codec(settings, preferred) == Compression::None;
    let needs_check = record.timestamp.is_some() && settings.limits_timestamps();
    if !is_plain || needs_check || check_key(settings, record.key).is_err() {
        return None;
    }
    measure(record, || host.wall_clock()).ok()
}
