//! Kafka's v2 record batch. docs/format.md has the layout.
//!
//! The checksum leaves out the base offset, so a batch can be checksummed before it has one, and
//! whoever reads a log must check base offsets against their neighbours.

use std::ops::Range;

use super::record::{self, Deltas, Record, RecordRef};
use super::{NO_TIMESTAMP, checksum, field, legacy, varint};
use crate::units::Offset;

pub const HEADER_LEN: usize = 61;

const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
pub(super) const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
pub(super) const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_FIELDS: Range<usize> = 43..57;
pub(super) const RECORD_COUNT: usize = 57;

/// The checksum covers the batch from here to its end.
pub(super) const CHECKSUMMED_FROM: usize = ATTRIBUTES;

pub(super) const CODEC_MASK: u16 = 0b111;
pub(super) const LOG_APPEND_TIME: u16 = 1 << 3;
const TRANSACTIONAL: u16 = 1 << 4;
const CONTROL: u16 = 1 << 5;
pub(super) const DELETE_HORIZON: u16 = 1 << 6;

/// The smallest length field that message formats 0 and 1 can have.
const SMALLEST_OLD_LENGTH: i32 = 14;

/// Why some bytes are not a valid batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Incomplete,
    BadHeader,
    OldFormat,
    BadChecksum,
    BadRecords,
    WrongOffset,
}

impl Flaw {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Incomplete => "the batch is cut short",
            Self::BadHeader => "the batch header is malformed",
            Self::OldFormat => "the batch is not in message format 2",
            Self::BadChecksum => "the batch fails its checksum",
            Self::BadRecords => "the batch's records are malformed",
            Self::WrongOffset => "the batch's offsets do not fit its place in the log",
        }
    }
}

/// A batch's header, checked only for values that no batch can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    pub last_offset: Offset,
    /// The size of the whole batch.
    pub len: usize,
    pub crc: u32,
    pub max_timestamp: i64,
    pub record_count: u32,
    pub(super) base_timestamp: i64,
    pub(super) attributes: u16,
    /// The message format. Below 2, see `legacy` for what the other fields mean.
    pub magic: u8,
}

impl BatchHeader {
    #[inline(always)]
    pub fn parse(bytes: &[u8]) -> Result<Self, Flaw> {
        let magic = *bytes.get(MAGIC).ok_or(Flaw::Incomplete)?;
        let length = i32::from_be_bytes(field(bytes, LENGTH));
        if magic < 2 && length >= SMALLEST_OLD_LENGTH {
            return Err(Flaw::OldFormat);
        }
        if magic != 2 || length < (HEADER_LEN - LEADER_EPOCH) as i32 {
            return Err(Flaw::BadHeader);
        }
        let bytes: &[u8; HEADER_LEN] = bytes.first_chunk().ok_or(Flaw::Incomplete)?;
        let base_offset = i64::from_be_bytes(field(bytes, BASE_OFFSET));
        let delta = i32::from_be_bytes(field(bytes, LAST_OFFSET_DELTA));
        let record_count = i32::from_be_bytes(field(bytes, RECORD_COUNT));
        let overflows = base_offset.checked_add(i64::from(delta) + 1).is_none();
        if base_offset < 0 || delta < 0 || record_count < 0 || overflows {
            return Err(Flaw::BadHeader);
        }
        Ok(Self {
            base_offset: Offset(base_offset as u64),
            last_offset: Offset(base_offset as u64 + delta as u64),
            len: length as usize + LEADER_EPOCH,
            crc: u32::from_be_bytes(field(bytes, CRC)),
            max_timestamp: i64::from_be_bytes(field(bytes, MAX_TIMESTAMP)),
            record_count: record_count as u32,
            base_timestamp: i64::from_be_bytes(field(bytes, BASE_TIMESTAMP)),
            attributes: u16::from_be_bytes(field(bytes, ATTRIBUTES)),
            magic,
        })
    }

    /// For what is read from a log, which may be in an old format.
    #[inline(always)]
    pub fn parse_stored(bytes: &[u8]) -> Result<Self, Flaw> {
        match Self::parse(bytes) {
            Err(Flaw::OldFormat) => legacy::parse(bytes),
            parsed => parsed,
        }
    }

    #[inline]
    pub fn is_legacy(&self) -> bool {
        self.magic < 2
    }

    /// Where the bytes that its checksum covers start.
    #[inline]
    pub fn checksummed_from(&self) -> usize {
        if self.is_legacy() { MAGIC } else { CHECKSUMMED_FROM }
    }

    /// Extends its kind of checksum, which starts from zero, over more bytes.
    #[inline]
    pub fn extend_checksum(&self, crc: u32, bytes: &[u8]) -> u32 {
        if self.is_legacy() {
            legacy::extend_checksum(crc, bytes)
        } else {
            checksum::extend(crc, bytes)
        }
    }

    #[inline]
    pub fn next_offset(&self) -> Offset {
        self.last_offset + 1
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.base_offset..self.next_offset()
    }

    /// Whether it has a record at each of its offsets.
    #[inline]
    pub fn is_full(&self) -> bool {
        u64::from(self.record_count) == self.next_offset() - self.base_offset
    }

    #[inline]
    pub fn is_compressed(&self) -> bool {
        self.attributes & CODEC_MASK != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & (TRANSACTIONAL | CONTROL) != 0
    }

    /// Whether it holds a transaction's records, which a later control batch commits or aborts.
    pub fn awaits_marker(&self) -> bool {
        self.is_transactional() && !self.is_control()
    }

    /// The time from which compaction may drop the batch's tombstones, once it has set one.
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    pub fn has_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    /// Whether it has an attribute that only a broker or its transactions may set.
    pub fn has_broker_attributes(&self) -> bool {
        self.attributes & (LOG_APPEND_TIME | TRANSACTIONAL | CONTROL | DELETE_HORIZON) != 0
    }

    /// Checks the checksum of the batch at the start of `bytes`.
    #[inline]
    pub fn verify(&self, bytes: &[u8]) -> Result<(), Flaw> {
        let covered = bytes.get(self.checksummed_from()..self.len).ok_or(Flaw::Incomplete)?;
        if self.extend_checksum(0, covered) == self.crc { Ok(()) } else { Err(Flaw::BadChecksum) }
    }

    /// Checks that an uncompressed batch is exactly its records, with rising offsets in range.
    #[inline(always)]
    pub fn check_records(&self, batch: &[u8]) -> Result<(), Flaw> {
        let mut rest = batch.get(HEADER_LEN..self.len).ok_or(Flaw::Incomplete)?;
        let last_delta = (self.last_offset - self.base_offset) as i32;
        let mut previous_delta = -1;
        for _ in 0..self.record_count {
            let record = record::decode(&mut rest).ok_or(Flaw::BadRecords)?;
            let delta = record.deltas.offset;
            if delta <= previous_delta || delta > last_delta || !record.headers_are_valid() {
                return Err(Flaw::BadRecords);
            }
            previous_delta = delta;
        }
        if rest.is_empty() { Ok(()) } else { Err(Flaw::BadRecords) }
    }

    /// The records of a batch that has passed `check_records`.
    #[inline]
    pub fn records<'a>(&self, batch: &'a [u8]) -> Records<'a> {
        Records { header: *self, rest: batch.get(HEADER_LEN..self.len).unwrap_or_default() }
    }
}

/// The records of a batch, in order.
pub struct Records<'a> {
    header: BatchHeader,
    rest: &'a [u8],
}

impl Records<'_> {
    #[inline]
    pub fn skip_below(&mut self, offset: Offset) {
        if offset <= self.header.base_offset {
            return;
        }
        let mut unread = self.rest;
        while self.next().is_some_and(|record| record.offset < offset) {
            unread = self.rest;
        }
        self.rest = unread;
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = RecordRef<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<RecordRef<'a>> {
        let (record, header) = (record::decode(&mut self.rest)?, &self.header);
        Some(RecordRef {
            offset: Offset(
                header.base_offset.get().wrapping_add_signed(record.deltas.offset.into()),
            ),
            timestamp: match header.has_log_append_time() {
                true => header.max_timestamp,
                false => header.base_timestamp.wrapping_add(record.deltas.timestamp),
            },
            key: record.key,
            value: record.value,
            encoded_headers: record.encoded_headers,
        })
    }
}

/// The size that a batch or old message gives for itself, whatever else is wrong with it.
pub fn declared_len(bytes: &[u8]) -> Option<u64> {
    let length = i32::from_be_bytes(*bytes.get(LENGTH..)?.first_chunk()?);
    (length >= SMALLEST_OLD_LENGTH).then(|| length as u64 + LEADER_EPOCH as u64)
}

pub(super) fn put(batch: &mut [u8], at: usize, bytes: &[u8]) {
    batch[at..at + bytes.len()].copy_from_slice(bytes);
}

/// Gives a batch its place in the log. Leader epoch 0 is the one that any broker accepts.
pub fn set_base_offset(batch: &mut [u8], base_offset: Offset) {
    put(batch, BASE_OFFSET, &base_offset.get().to_be_bytes());
    put(batch, LEADER_EPOCH, &0i32.to_be_bytes());
}

/// `batch` is exactly one batch.
pub(super) fn set_length(batch: &mut [u8]) {
    put(batch, LENGTH, &((batch.len() - LEADER_EPOCH) as i32).to_be_bytes());
}

/// Makes a whole batch take up `offsets`, which start where it does and are at most 2^31.
pub fn set_offsets(batch: &mut [u8], offsets: Range<Offset>) {
    put(batch, LAST_OFFSET_DELTA, &((offsets.end - offsets.start - 1) as i32).to_be_bytes());
    set_checksum(batch);
}

/// In a batch that has a producer id, the last offset also stands for a sequence number.
pub fn producer_id(batch: &[u8]) -> Option<i64> {
    Some(i64::from_be_bytes(field(batch, PRODUCER_FIELDS.start))).filter(|&id| id >= 0)
}

/// The producer's epoch, and the sequence number of the first record.
pub fn producer_sequence(batch: &[u8]) -> (i16, i32) {
    let at = PRODUCER_FIELDS.start + size_of::<i64>();
    (i16::from_be_bytes(field(batch, at)), i32::from_be_bytes(field(batch, at + size_of::<i16>())))
}

/// Whether a control batch commits its producer's transaction. `None` if it does not end one.
pub fn commits_transaction(header: &BatchHeader, plain: &[u8]) -> Option<bool> {
    match header.records(plain).next()?.key? {
        [_, _, 0, kind @ (0 | 1), ..] => Some(*kind == 1),
        _ => None,
    }
}

/// Leaves the checksum stale.
pub fn set_max_timestamp(batch: &mut [u8], timestamp: i64) {
    put(batch, MAX_TIMESTAMP, &timestamp.to_be_bytes());
}

/// Leaves the checksum stale.
pub fn set_log_append_time(batch: &mut [u8], timestamp: i64) {
    batch[ATTRIBUTES + 1] |= LOG_APPEND_TIME as u8;
    set_max_timestamp(batch, timestamp);
}

/// `batch` is exactly one batch.
pub fn set_checksum(batch: &mut [u8]) {
    let crc = checksum::of(&batch[CHECKSUMMED_FROM..]);
    put(batch, CRC, &crc.to_be_bytes());
}

/// A batch that takes up `offsets`, at most 2^31 of them, and holds nothing.
pub fn without_records(offsets: Range<Offset>) -> Vec<u8> {
    let mut batch = vec![0; HEADER_LEN];
    BatchBuilder::EMPTY.finish(&mut batch, offsets.start);
    set_offsets(&mut batch, offsets);
    batch
}

/// A record with its timestamp chosen and its fields measured.
pub struct Measured<'a> {
    record: &'a Record<'a>,
    timestamp: i64,
    fields_len: usize,
}

impl<'a> Measured<'a> {
    #[inline]
    pub fn new(record: &'a Record<'a>, timestamp: i64) -> Self {
        Self { record, timestamp, fields_len: record.fields_len() }
    }

    pub fn record(&self) -> &'a Record<'a> {
        self.record
    }

    #[inline]
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    pub fn fields_len(&self) -> usize {
        self.fields_len
    }
}

/// Lays out a batch record by record, in bytes that the caller holds.
#[derive(Clone, Copy, Debug)]
pub struct BatchBuilder {
    len: usize,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    pub const EMPTY: Self = Self {
        len: HEADER_LEN,
        count: 0,
        base_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
    };

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn deltas(&self, record: &Measured<'_>) -> Deltas {
        let base = if self.count == 0 { record.timestamp } else { self.base_timestamp };
        Deltas { offset: self.count, timestamp: record.timestamp.wrapping_sub(base) }
    }

    /// The batch as it would be with `record` added.
    #[inline(always)]
    pub fn with(&self, record: &Measured<'_>) -> Self {
        let body_len = self.deltas(record).body_len(record.fields_len);
        Self {
            len: self.len.saturating_add(body_len).saturating_add(varint::len(body_len as i64)),
            count: self.count.saturating_add(1),
            base_timestamp: if self.count == 0 { record.timestamp } else { self.base_timestamp },
            max_timestamp: self.max_timestamp.max(record.timestamp),
        }
    }

    /// Adds `record` to the batch that starts at `batch[0]`, which must have room.
    #[inline]
    pub fn push(&mut self, batch: &mut [u8], record: &Measured<'_>) {
        assert!(self.try_push(batch, record), "the batch was measured");
    }

    /// Adds `record` if `batch` has room.
    #[inline(always)]
    pub fn try_push(&mut self, batch: &mut [u8], record: &Measured<'_>) -> bool {
        let grown = self.with(record);
        let Some(out) = batch.get_mut(self.len..grown.len) else { return false };
        record::encode(out, record.record, self.deltas(record), record.fields_len);
        *self = grown;
        true
    }

    /// Writes the header, all but its checksum.
    pub fn finish(&self, batch: &mut [u8], base_offset: Offset) {
        set_base_offset(batch, base_offset);
        set_length(&mut batch[..self.len]);
        batch[MAGIC] = 2;
        put(batch, ATTRIBUTES, &0u16.to_be_bytes());
        put(batch, LAST_OFFSET_DELTA, &(self.count - 1).to_be_bytes());
        put(batch, BASE_TIMESTAMP, &self.base_timestamp.to_be_bytes());
        set_max_timestamp(batch, self.max_timestamp);
        // All three fields are -1: no producer id, epoch or sequence.
        batch[PRODUCER_FIELDS].fill(0xff);
        put(batch, RECORD_COUNT, &self.count.to_be_bytes());
    }
}
