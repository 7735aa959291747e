//! What each record must hold, so that any read can be checked with no table of what was written.
//!
//! - A record has a *number*, and its value is a function of the seed, the partition and that number.
//! - The number is the offset, unless producers race for the partition, so that no offset is known
//!   before the call. Then the record carries its number, and a *digest* ties numbers to offsets.
//! - A partition's timestamps never go back, unless producers race.
//! - A *label* holds what cannot be derived: when the record was sent (32 bits), and how far its
//!   timestamp is past the previous record's (16 bits). A 16-bit seal ties both to the timestamp,
//!   the partition and the number. The label is the key, or a header if keys are to recur.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use uringlog::{FetchedRecord, Header, RecordRef};

use super::noise::{self, hash};

pub const KEY_BYTES: usize = 8;
pub const LABEL_HEADER: &str = "label";

/// Send times are kept in these units, in which 32 bits span seven minutes. A warm-up of whole
/// microseconds ends on a unit, so rounding moves no record across its end.
const SENT_UNIT_NANOS: u64 = 100;
/// Stands for any gap too long for the label.
const UNKNOWN_GAP: u16 = u16::MAX;

/// Everything that decides the records' bytes.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Recipe {
    pub seed: u64,
    /// Of every value, or of the smallest.
    pub record_size: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub largest_record_size: Option<usize>,
    pub compressible_percent: u8,
    /// The engine replaces the timestamps, so labels cannot vouch for them.
    pub log_append_time: bool,
    /// How many keys a partition's records take in turn. With `None`, no key recurs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<u64>,
}

impl Recipe {
    pub fn largest_value(&self) -> usize {
        self.largest_record_size.unwrap_or(self.record_size)
    }
}

/// The part of a record that is decided as it is sent.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub timestamp: i64,
    /// `None` if producers race.
    pub previous_timestamp: Option<i64>,
    pub sent_nanos: u64,
}

/// All of a record but the bytes of its value.
#[derive(Clone, Copy, Default)]
pub struct Made {
    label: [[u8; KEY_BYTES]; 2],
    carries_number: bool,
    pub recurring_key: Option<[u8; KEY_BYTES]>,
    pub timestamp: i64,
    pub value_len: usize,
}

impl Made {
    #[inline]
    pub fn label(&self) -> &[u8] {
        self.label[..1 + usize::from(self.carries_number)].as_flattened()
    }
}

/// What a record that carries its `number` adds to its partition's digest.
#[inline]
pub fn digest(number: u64, offset: u64) -> u64 {
    hash(number ^ hash(offset))
}

/// Makes one partition's records.
#[derive(Clone, Copy)]
pub struct Payloads {
    partition_seed: u64,
    recipe: Recipe,
}

impl Payloads {
    pub fn new(recipe: Recipe, partition: u32) -> Self {
        Self { partition_seed: hash(hash(recipe.seed) ^ u64::from(partition)), recipe }
    }

    /// Puts the value at the start of `buffer`, which must begin as zeros and fit the largest value.
    #[inline]
    pub fn fill(&self, number: u64, stamp: Stamp, buffer: &mut [u8]) -> Made {
        let Stamp { timestamp, previous_timestamp, sent_nanos } = stamp;
        let (identity, value_len) = self.fill_value(number, buffer);
        let gap =
            previous_timestamp.and_then(|it| u16::try_from(timestamp.saturating_sub(it)).ok());
        let sent = (sent_nanos / SENT_UNIT_NANOS) as u32;
        let fields = (u64::from(sent) << 16) | u64::from(gap.unwrap_or(UNKNOWN_GAP));
        // The masks make labels as incompressible as values.
        let sealed = self.seal(identity, fields, timestamp) ^ identity;
        Made {
            label: [sealed, number ^ sealed.rotate_left(32)].map(u64::to_le_bytes),
            carries_number: previous_timestamp.is_none(),
            recurring_key: self.recurring_key(number),
            timestamp,
            value_len,
        }
    }

    #[inline]
    fn recurring_key(&self, number: u64) -> Option<[u8; KEY_BYTES]> {
        self.recipe.keys.map(|keys| (number % keys).to_be_bytes())
    }

    /// Returns a hash of the record's seed, partition and number, and the value's length.
    #[inline]
    fn fill_value(&self, number: u64, buffer: &mut [u8]) -> (u64, usize) {
        let Recipe { record_size, largest_record_size, compressible_percent, .. } = self.recipe;
        let identity = hash(self.partition_seed.wrapping_add(number));
        let len = largest_record_size.map_or(record_size, |largest| {
            record_size + (hash(!identity) % (largest - record_size + 1) as u64) as usize
        });
        let zeros = (len * usize::from(compressible_percent) / 100).min(len);
        let (random, zeros) = buffer[..len].split_at_mut(len - zeros);
        noise::fill(identity, random);
        // Values of one size never touch their tail of zeros.
        if largest_record_size.is_some() {
            zeros.fill(0);
        }
        (identity, len)
    }

    #[inline]
    fn seal(&self, identity: u64, fields: u64, timestamp: i64) -> u64 {
        let timestamp = if self.recipe.log_append_time { 0 } else { timestamp };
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
    /// The first two headers.
    pub headers: [Option<Header<'a>>; 2],
}

/// The library's two record types have the same accessors but no trait in common.
macro_rules! stored_from {
    ($record:ty) => {
        impl<'a> From<&'a $record> for Stored<'a> {
            #[inline]
            fn from(record: &'a $record) -> Self {
                let mut headers = record.headers();
                Self {
                    offset: record.offset(),
                    timestamp: record.timestamp(),
                    key: record.key(),
                    value: record.value(),
                    headers: headers
                        .next()
                        .map_or([None; 2], |first| [Some(first), headers.next()]),
                }
            }
        }
    };
}
stored_from!(RecordRef<'_>);
stored_from!(FetchedRecord);

/// What a record that passed the check says about itself.
pub struct Checked {
    /// The timestamp of the record before, if the label can tell.
    pub previous_timestamp: Option<i64>,
    pub value_len: u64,
    /// Zero unless the record carries its number.
    pub digest: u64,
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
    /// For the partition last checked, which is usually the next one too.
    payloads: (u32, Payloads),
    expected_value: Vec<u8>,
}

impl Checker {
    pub fn new(recipe: Recipe) -> Self {
        Self {
            payloads: (0, Payloads::new(recipe, 0)),
            expected_value: vec![0; recipe.largest_value()],
        }
    }

    /// Fails unless `record` is the one that was written at `offset` of `partition`.
    #[inline]
    pub fn check(&mut self, partition: u32, offset: u64, record: Stored<'_>) -> Result<Checked> {
        if self.payloads.0 != partition {
            self.payloads = (partition, Payloads::new(self.payloads.1.recipe, partition));
        }
        let payloads = &self.payloads.1;
        let (label, other_header) = match (payloads.recipe.keys, record.headers) {
            (Some(_), [Some(first), second]) if first.name() == LABEL_HEADER => {
                (first.value(), second)
            }
            (_, [first, _]) => (record.key, first),
        };
        let (sealed, carried) = match label.unwrap_or_default().as_chunks() {
            (&[sealed], []) => (Some(u64::from_le_bytes(sealed)), None),
            (&[sealed, number], []) => {
                let sealed = u64::from_le_bytes(sealed);
                (Some(sealed), Some(u64::from_le_bytes(number) ^ sealed.rotate_left(32)))
            }
            _ => (None, None),
        };
        let number = carried.unwrap_or(offset);
        let (identity, len) = payloads.fill_value(number, &mut self.expected_value);
        let sealed = sealed.map(|sealed| sealed ^ identity);
        let fields = sealed.unwrap_or_default() >> 16;

        let fault = if record.offset != offset {
            format!("the record at offset {} came instead", record.offset)
        } else if record.value != Some(&self.expected_value[..len]) {
            "the value is not the one written".into()
        } else if sealed != Some(payloads.seal(identity, fields, record.timestamp))
            || payloads.recurring_key(number).is_some_and(|key| record.key != Some(&key))
        {
            "the key or the timestamp is not the one written".into()
        } else if other_header.is_some() {
            "it has a header that was not written".into()
        } else {
            let gap = fields as u16;
            let gap_known = gap != UNKNOWN_GAP && !payloads.recipe.log_append_time;
            return Ok(Checked {
                previous_timestamp: gap_known.then(|| record.timestamp - i64::from(gap)),
                value_len: len as u64,
                digest: carried.map_or(0, |number| digest(number, offset)),
                sent: (fields >> 16) as u32,
            });
        };
        bail!("mismatch in partition {partition} at offset {offset}: {fault}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECIPE: Recipe = Recipe {
        seed: 7,
        record_size: 21,
        largest_record_size: None,
        compressible_percent: 0,
        log_append_time: false,
        keys: None,
    };
    const STAMP: Stamp =
        Stamp { timestamp: 1_000_000, previous_timestamp: Some(999_990), sent_nanos: 1_280_000 };

    fn made(stamp: Stamp) -> (Vec<u8>, Vec<u8>) {
        let mut value = vec![0; RECIPE.record_size];
        (Payloads::new(RECIPE, 1).fill(5, stamp, &mut value).label().into(), value)
    }

    fn stored<'a>(key: &'a [u8], value: &'a [u8]) -> Stored<'a> {
        Stored {
            offset: 5,
            timestamp: STAMP.timestamp,
            key: Some(key),
            value: Some(value),
            headers: [None; 2],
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
        let (key, value) = made(Stamp { previous_timestamp: Some(0), sent_nanos, ..STAMP });
        let checked = check(stored(&key, &value)).unwrap();
        assert_eq!(checked.previous_timestamp, None);
        assert_eq!(checked.sent_nanos(sent_nanos + 1_280), sent_nanos);
    }

    #[test]
    fn any_flipped_bit_fails_the_check() {
        for (key, value) in [STAMP, Stamp { previous_timestamp: None, ..STAMP }].map(made) {
            check(stored(&key, &value)).unwrap();
            let whole = [&key[..], &value].concat();
            for bit in 0..whole.len() * 8 {
                let mut damaged = whole.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                let (key, value) = damaged.split_at(key.len());
                assert!(check(stored(key, value)).is_err(), "bit {bit}");
            }
        }
    }

    #[test]
    fn a_recurring_key_and_its_label_are_both_checked() {
        let (recipe, mut value) = (Recipe { keys: Some(3), ..RECIPE }, [0; 21]);
        let made = Payloads::new(recipe, 1).fill(5, STAMP, &mut value);
        let (key, label) = (2u64.to_be_bytes(), Some(Header::new(LABEL_HEADER, made.label())));
        let good = Stored { headers: [label, None], ..stored(&key, &value) };
        let passes = |record| Checker::new(recipe).check(1, 5, record).is_ok();
        assert!(passes(good));
        assert!(!passes(Stored { key: Some(&[0; 8]), ..good }));
        assert!(!passes(Stored { headers: [None; 2], ..good }));
        assert!(!passes(Stored { headers: [label; 2], ..good }));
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
            Stored { headers: [Some(Header::null("extra")), None], ..good },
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
