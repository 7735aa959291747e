//! What each record must hold, so that any read can be checked with no table of what was written.
//!
//! - A value is a function of the seed, the partition and the offset.
//! - A partition's timestamps never go back.
//! - A key holds what cannot be derived: when the record was sent (32 bits), and how far its
//!   timestamp is past the previous record's (16 bits). A 16-bit seal ties both to the timestamp,
//!   the partition and the offset.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use uringlog::{FetchedRecord, RecordRef};

use super::noise::{self, hash};

pub const KEY_BYTES: usize = 8;
pub type Key = [u8; KEY_BYTES];

/// Send times are kept in these units, in which 32 bits span seven minutes. A warm-up of whole
/// microseconds ends on a unit, so rounding moves no record across its end.
const SENT_UNIT_NANOS: u64 = 100;
/// Stands for any gap too long for the key.
const UNKNOWN_GAP: u16 = u16::MAX;

/// Everything that decides the records' bytes.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Recipe {
    pub seed: u64,
    pub record_size: usize,
    pub compressible_percent: u8,
    /// The engine replaces the timestamps, so keys cannot vouch for them.
    pub log_append_time: bool,
}

/// The part of a record that is decided as it is sent.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub timestamp: i64,
    pub previous_timestamp: i64,
    pub sent_nanos: u64,
}

/// Makes one partition's records.
#[derive(Clone, Copy)]
pub struct Payloads {
    partition_seed: u64,
    random_bytes: usize,
    log_append_time: bool,
}

impl Payloads {
    pub fn new(recipe: Recipe, partition: u32) -> Self {
        let zeros = recipe.record_size * usize::from(recipe.compressible_percent) / 100;
        Self {
            partition_seed: hash(hash(recipe.seed) ^ u64::from(partition)),
            random_bytes: recipe.record_size.saturating_sub(zeros),
            log_append_time: recipe.log_append_time,
        }
    }

    /// Leaves the compressible tail of `value` alone: the caller zeroes it once.
    #[inline]
    pub fn fill(&self, offset: u64, stamp: Stamp, value: &mut [u8]) -> Key {
        let identity = self.fill_value(offset, value);
        let gap = stamp.timestamp.saturating_sub(stamp.previous_timestamp);
        let gap = u16::try_from(gap).unwrap_or(UNKNOWN_GAP);
        let sent = (stamp.sent_nanos / SENT_UNIT_NANOS) as u32;
        let fields = (u64::from(sent) << 16) | u64::from(gap);
        // The mask makes keys as incompressible as values.
        (self.seal(identity, fields, stamp.timestamp) ^ identity).to_le_bytes()
    }

    /// Returns a hash of the record's seed, partition and offset.
    #[inline]
    fn fill_value(&self, offset: u64, value: &mut [u8]) -> u64 {
        let identity = hash(self.partition_seed.wrapping_add(offset));
        noise::fill(identity, &mut value[..self.random_bytes]);
        identity
    }

    #[inline]
    fn seal(&self, identity: u64, fields: u64, timestamp: i64) -> u64 {
        let timestamp = if self.log_append_time { 0 } else { timestamp };
        (fields << 16)
            | (hash(identity.wrapping_add(fields) ^ (timestamp as u64).rotate_left(48)) >> 48)
    }
}

/// A record as it was read back.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub offset: u64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub has_headers: bool,
}

/// The library's two record types have the same accessors but no trait in common.
macro_rules! stored_from {
    ($record:ty) => {
        impl<'a> From<&'a $record> for Stored<'a> {
            #[inline]
            fn from(record: &'a $record) -> Self {
                Self {
                    offset: record.offset(),
                    timestamp: record.timestamp(),
                    key: record.key(),
                    value: record.value(),
                    has_headers: record.headers().next().is_some(),
                }
            }
        }
    };
}
stored_from!(RecordRef<'_>);
stored_from!(FetchedRecord);

/// What a record that passed the check says about itself.
pub struct Checked {
    /// The timestamp of the record before, if the key can tell.
    pub previous_timestamp: Option<i64>,
    sent: u32,
}

impl Checked {
    /// When the record was sent, given a later reading of the same clock.
    pub fn sent_nanos(&self, now: u64) -> u64 {
        let now = now / SENT_UNIT_NANOS;
        let age = (now as u32).wrapping_sub(self.sent);
        now.saturating_sub(age.into()) * SENT_UNIT_NANOS
    }
}

/// Compares records with what was written.
pub struct Checker {
    recipe: Recipe,
    /// For the partition last checked, which is usually the next one too.
    payloads: (u32, Payloads),
    expected_value: Vec<u8>,
}

impl Checker {
    pub fn new(recipe: Recipe) -> Self {
        Self {
            recipe,
            payloads: (0, Payloads::new(recipe, 0)),
            expected_value: vec![0; recipe.record_size],
        }
    }

    /// Fails unless `record` is the one that was written at `offset` of `partition`.
    #[inline]
    pub fn check(&mut self, partition: u32, offset: u64, record: Stored<'_>) -> Result<Checked> {
        if self.payloads.0 != partition {
            self.payloads = (partition, Payloads::new(self.recipe, partition));
        }
        let payloads = &self.payloads.1;
        let identity = payloads.fill_value(offset, &mut self.expected_value);
        let key = record.key.and_then(|key| Key::try_from(key).ok());
        let sealed = key.map(|key| u64::from_le_bytes(key) ^ identity);
        let fields = sealed.unwrap_or_default() >> 16;

        let fault = if record.offset != offset {
            format!("the record at offset {} came instead", record.offset)
        } else if record.value != Some(&self.expected_value) {
            "the value is not the one written".into()
        } else if sealed != Some(payloads.seal(identity, fields, record.timestamp)) {
            "the key or the timestamp is not the one written".into()
        } else if record.has_headers {
            "it has headers, but none were written".into()
        } else {
            let gap = fields as u16;
            let gap_known = gap != UNKNOWN_GAP && !payloads.log_append_time;
            return Ok(Checked {
                previous_timestamp: gap_known.then(|| record.timestamp - i64::from(gap)),
                sent: (fields >> 16) as u32,
            });
        };
        bail!("mismatch in partition {partition} at offset {offset}: {fault}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECIPE: Recipe =
        Recipe { seed: 7, record_size: 21, compressible_percent: 0, log_append_time: false };
    const STAMP: Stamp =
        Stamp { timestamp: 1_000_000, previous_timestamp: 999_990, sent_nanos: 1_280_000 };

    fn made(stamp: Stamp) -> (Key, Vec<u8>) {
        let mut value = vec![0; RECIPE.record_size];
        (Payloads::new(RECIPE, 1).fill(5, stamp, &mut value), value)
    }

    fn stored<'a>(key: &'a [u8], value: &'a [u8]) -> Stored<'a> {
        Stored {
            offset: 5,
            timestamp: STAMP.timestamp,
            key: Some(key),
            value: Some(value),
            has_headers: false,
        }
    }

    fn check(record: Stored<'_>) -> Result<Checked> {
        Checker::new(RECIPE).check(1, 5, record)
    }

    #[test]
    fn a_key_gives_back_the_send_time_and_the_previous_timestamp() {
        let (key, value) = made(STAMP);
        let checked = check(stored(&key, &value)).unwrap();
        assert_eq!(checked.previous_timestamp, Some(999_990));
        assert_eq!(checked.sent_nanos(2_000_000), STAMP.sent_nanos);
    }

    #[test]
    fn a_long_gap_is_unknown_and_the_send_time_survives_wrapping() {
        let sent_nanos = (SENT_UNIT_NANOS << 32) - SENT_UNIT_NANOS;
        let (key, value) = made(Stamp { previous_timestamp: 0, sent_nanos, ..STAMP });
        let checked = check(stored(&key, &value)).unwrap();
        assert_eq!(checked.previous_timestamp, None);
        assert_eq!(checked.sent_nanos(sent_nanos + 1_280), sent_nanos);
    }

    #[test]
    fn any_flipped_bit_fails_the_check() {
        let (key, value) = made(STAMP);
        let whole = [&key[..], &value].concat();
        for bit in 0..whole.len() * 8 {
            let mut damaged = whole.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let (key, value) = damaged.split_at(KEY_BYTES);
            assert!(check(stored(key, value)).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn any_other_change_fails_the_check() {
        let (key, value) = made(STAMP);
        let good = stored(&key, &value);
        let changed = [
            Stored { offset: 6, ..good },
            Stored { timestamp: good.timestamp + 1, ..good },
            Stored { key: None, ..good },
            Stored { value: None, ..good },
            Stored { value: Some(&value[..20]), ..good },
            Stored { has_headers: true, ..good },
        ];
        for (case, record) in changed.into_iter().enumerate() {
            assert!(check(record).is_err(), "case {case}");
        }
    }

    #[test]
    fn an_intact_record_from_elsewhere_fails_the_check() {
        let (key, value) = made(STAMP);
        let good = stored(&key, &value);
        assert!(Checker::new(RECIPE).check(0, 5, good).is_err());
        assert!(Checker::new(RECIPE).check(1, 6, Stored { offset: 6, ..good }).is_err());
        assert!(Checker::new(Recipe { seed: 8, ..RECIPE }).check(1, 5, good).is_err());
    }
}
