//! A segment's `.recordindex` file, which lets a point read fetch and check a few hundred bytes
//! instead of a whole batch. docs/format.md has the layout.
//!
//! It divides the start of the segment into *spans*, with an entry for each. An entry's checksum
//! covers the span's bytes and all that the entry says of them, so each use checks both.

use std::ops::Range;

use super::batch::{BatchHeader, HEADER_LEN};
use super::extent::{LogPoint, MAX_RELATIVE};
use super::identity::{Stamp, TopicId};
use super::index::count_below;
use super::record::{self, RecordRef};
use super::version::{FormatVersion, Unreadable};
use super::{checksum, field, fields};
use crate::units::{FilePosition, Offset};

pub const ENTRY_LEN: usize = 20;
/// A span ends with the first record that makes it this long.
const SPAN_LEN: u64 = 512;
/// A longer span is not read, so that a damaged entry cannot size an allocation.
const LONGEST_SPAN: u64 = 1 << 20;
/// An entry's offset and position each leave their top bit for its kind.
const KIND_BIT: u32 = 1 << 31;

/// What ties the entries to one segment's contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexHeader {
    /// The partition's identity when the header was written.
    pub stamp: Stamp,
    /// Where the last span ends, which is the end of a batch.
    pub end: LogPoint,
    pub last_batch_position: FilePosition,
    pub last_batch_crc: u32,
    pub entries: u32,
    pub entries_crc: u32,
}

impl IndexHeader {
    const TAG: &[u8; 4] = b"ULRI";
    const FIELDS: usize = 11;
    pub const LEN: usize = fields::frame_len(Self::FIELDS);

    pub fn empty(stamp: Stamp, base_offset: Offset) -> Self {
        Self {
            stamp,
            end: LogPoint::start_of(base_offset),
            last_batch_position: FilePosition::ZERO,
            last_batch_crc: 0,
            entries: 0,
            entries_crc: 0,
        }
    }

    /// Where the entries are in the file.
    pub fn entry_bytes(&self) -> Range<FilePosition> {
        let start = FilePosition(Self::LEN as u64);
        start..start + u64::from(self.entries) * ENTRY_LEN as u64
    }

    /// Whether `batch`, found at `last_batch_position`, is the batch that was there.
    pub fn ends_with(&self, batch: &BatchHeader) -> bool {
        batch.crc == self.last_batch_crc
            && batch.next_offset() == self.end.offset
            && self.last_batch_position + batch.len as u64 == self.end.position
    }

    pub fn encode(&self) -> Vec<u8> {
        let fields: [u64; Self::FIELDS] = [
            self.stamp.topic_id.0[0],
            self.stamp.topic_id.0[1],
            self.stamp.epoch,
            self.stamp.epoch_start.get(),
            self.end.segment.get(),
            self.end.position.get(),
            self.end.offset.get(),
            self.last_batch_position.get(),
            self.last_batch_crc.into(),
            self.entries.into(),
            self.entries_crc.into(),
        ];
        fields::encode(Self::TAG, FormatVersion::V1, &fields)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let fields: [u64; Self::FIELDS] = fields::decode(Self::TAG, bytes)?;
        let narrow = |at: usize| u32::try_from(fields[at]).map_err(|_| Unreadable::Damaged);
        let topic_id = TopicId([fields[0], fields[1]]);
        let header = Self {
            stamp: Stamp { topic_id, epoch: fields[2], epoch_start: Offset(fields[3]) },
            end: fields::log_point(fields[4], fields[5], fields[6])?,
            last_batch_position: FilePosition(fields[7]),
            last_batch_crc: narrow(8)?,
            entries: narrow(9)?,
            entries_crc: narrow(10)?,
        };
        let is_possible = header.last_batch_position < header.end.position
            && u64::from(header.entries) <= header.end.position.get();
        is_possible.then_some(header).ok_or(Unreadable::Damaged)
    }
}

/// What a span starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// A batch's header. Whole batches may follow, and the last may go on in the next span.
    Batches = 0,
    /// A record whose timestamp counts from the entry's.
    Records = 1,
    /// A record that has the entry's timestamp, as do the others.
    RecordsOfOneTime = 2,
    /// Batches that can only be read whole: compressed, transactional or in an old format.
    Opaque = 3,
}

/// The part of a segment that has the records of some offsets.
#[derive(Clone, Debug)]
pub struct Span {
    pub bytes: Range<FilePosition>,
    offsets: Range<Offset>,
    kind: Kind,
    timestamp: i64,
    check: u32,
}

impl Span {
    /// The span of `entries` that would hold `offset`, if that can be read by itself. Nothing in it
    /// is to be believed until `is_intact`.
    #[inline]
    pub fn find(base_offset: Offset, entries: &[u8], offset: Offset) -> Option<Self> {
        let word = |entry: &[u8], at| u32::from_be_bytes(field(entry, at));
        let last_offset = |entry: &[u8; ENTRY_LEN]| u64::from(word(entry, 0) & !KIND_BIT);
        let end_of = |entry: &[u8; ENTRY_LEN]| {
            (
                base_offset + last_offset(entry) + 1,
                FilePosition((word(entry, 4) & !KIND_BIT).into()),
            )
        };
        let (entries, wanted) = (entries.as_chunks().0, offset.checked_since(base_offset)?);
        let slot = count_below(entries, |entry| last_offset(entry).into(), wanted.into());
        let (entry, before) = (entries.get(slot)?, slot.checked_sub(1));
        let start = before.map_or((base_offset, FilePosition::ZERO), |it| end_of(&entries[it]));
        let kind = match (word(entry, 0) >= KIND_BIT, word(entry, 4) >= KIND_BIT) {
            (false, false) => Kind::Batches,
            (false, true) => Kind::Records,
            (true, false) => Kind::RecordsOfOneTime,
            (true, true) => return None,
        };
        let end = end_of(entry);
        (start.1 < end.1 && end.1 - start.1 <= LONGEST_SPAN).then(|| Self {
            bytes: start.1..end.1,
            offsets: start.0..end.0,
            kind,
            timestamp: i64::from_be_bytes(field(entry, 8)),
            check: word(entry, 16),
        })
    }

    /// `crc` is that of the span's bytes.
    #[inline]
    fn check_from(&self, crc: u32) -> u32 {
        let claims = [
            self.offsets.start.get(),
            self.offsets.end.get(),
            self.bytes.start.get() << 32 | self.bytes.end.get(),
            self.timestamp as u64,
            self.kind as u64,
        ];
        checksum::extend(crc, claims.map(u64::to_be_bytes).as_flattened())
    }

    /// Whether both `bytes` and the entry are as they were when the entry was made.
    #[inline]
    pub fn is_intact(&self, bytes: &[u8]) -> bool {
        self.check_from(checksum::of(bytes)) == self.check
    }

    /// The record at `offset` among the span's intact `bytes`, unless that offset is a gap.
    #[inline]
    pub fn record<'a>(&self, mut bytes: &'a [u8], offset: Offset) -> Option<RecordRef<'a>> {
        let (base_offset, timestamp, has_one_time) = if self.kind == Kind::Batches {
            let mut batch = BatchHeader::parse(bytes).ok()?;
            while batch.last_offset < offset {
                bytes = bytes.get(batch.len..)?;
                batch = BatchHeader::parse(bytes).ok()?;
            }
            bytes = &bytes[HEADER_LEN..batch.len.min(bytes.len())];
            (batch.base_offset, timestamp_of(&batch), batch.has_log_append_time())
        } else {
            let first = record::decode(&mut { bytes })?.deltas.offset;
            let base_offset = self.offsets.start.get().checked_sub(u64::try_from(first).ok()?)?;
            (Offset(base_offset), self.timestamp, self.kind == Kind::RecordsOfOneTime)
        };
        let wanted = i32::try_from(offset.checked_since(base_offset)?).ok()?;
        let mut records = std::iter::from_fn(|| record::decode(&mut bytes));
        let found = records.find(|record| record.deltas.offset == wanted)?;
        Some(RecordRef {
            offset,
            timestamp: timestamp.wrapping_add(if has_one_time {
                0
            } else {
                found.deltas.timestamp
            }),
            key: found.key,
            value: found.value,
            encoded_headers: found.encoded_headers,
        })
    }

    fn encode(&self, base_offset: Offset, out: &mut Vec<u8>) {
        let last_offset = self.offsets.end - base_offset - 1;
        debug_assert!(last_offset <= MAX_RELATIVE && self.bytes.end.get() <= MAX_RELATIVE);
        let kind = self.kind as u32;
        out.extend((last_offset as u32 | ((kind >> 1) * KIND_BIT)).to_be_bytes());
        out.extend((self.bytes.end.get() as u32 | ((kind & 1) * KIND_BIT)).to_be_bytes());
        out.extend(self.timestamp.to_be_bytes());
        out.extend(self.check.to_be_bytes());
    }
}

/// What a batch's records have as their timestamp, or count theirs from.
#[inline]
fn timestamp_of(batch: &BatchHeader) -> i64 {
    if batch.has_log_append_time() { batch.max_timestamp } else { batch.base_timestamp }
}

/// Makes the entries that follow those of a header.
pub struct SpanBuilder {
    header: IndexHeader,
    /// The span that has no entry yet. Its `check` is the checksum of its bytes so far.
    open: Span,
    entries: Vec<u8>,
}

impl SpanBuilder {
    pub fn new(header: IndexHeader) -> Self {
        let LogPoint { position, offset, .. } = header.end;
        let (bytes, offsets) = (position..position, offset..offset);
        let open = Span { bytes, offsets, kind: Kind::Batches, timestamp: 0, check: 0 };
        Self { header, open, entries: Vec::new() }
    }

    /// The size of what `take` would give.
    pub fn pending_len(&self) -> usize {
        self.entries.len()
    }

    /// Adds the segment's next batch, which has passed its checksum, and for which
    /// `LogPoint::can_index` holds.
    pub fn add(&mut self, batch: &BatchHeader, bytes: &[u8]) {
        let is_special = batch.is_transactional() || batch.is_compressed() || batch.is_legacy();
        let is_opaque = is_special || batch.check_records(bytes).is_err();
        if is_opaque != (self.open.kind == Kind::Opaque) {
            self.begin_span(if is_opaque { Kind::Opaque } else { Kind::Batches }, 0);
        }
        let end = self.header.end.after(batch);
        if is_opaque {
            (self.open.bytes.end, self.open.offsets.end) = (end.position, end.offset);
        } else {
            self.add_records(batch, bytes);
        }
        let header = &mut self.header;
        (header.last_batch_position, header.last_batch_crc) = (header.end.position, batch.crc);
        header.end = end;
    }

    fn add_records(&mut self, batch: &BatchHeader, bytes: &[u8]) {
        let kind = if batch.has_log_append_time() { Kind::RecordsOfOneTime } else { Kind::Records };
        let (mut rest, mut added) = (&bytes[HEADER_LEN..], 0);
        record::decode(&mut rest);
        while let start = bytes.len() - rest.len()
            && let Some(record) = record::decode(&mut rest)
        {
            if self.open_len() + (start - added) as u64 >= SPAN_LEN {
                self.grow(&bytes[added..start], batch.base_offset + record.deltas.offset as u64);
                self.begin_span(kind, timestamp_of(batch));
                added = start;
            }
        }
        self.grow(&bytes[added..], batch.next_offset());
        if self.open.kind != Kind::Batches || self.open_len() >= SPAN_LEN {
            self.begin_span(Kind::Batches, 0);
        }
    }

    fn open_len(&self) -> u64 {
        self.open.bytes.end - self.open.bytes.start
    }

    fn grow(&mut self, bytes: &[u8], end_offset: Offset) {
        self.open.check = checksum::extend(self.open.check, bytes);
        self.open.bytes.end += bytes.len() as u64;
        self.open.offsets.end = end_offset;
    }

    /// Gives the open span its entry, unless it is empty.
    fn begin_span(&mut self, kind: Kind, timestamp: i64) {
        let open = &mut self.open;
        if !open.bytes.is_empty() {
            open.check = open.check_from(open.check);
            open.encode(self.header.end.segment, &mut self.entries);
        }
        (open.bytes.start, open.offsets.start) = (open.bytes.end, open.offsets.end);
        (open.kind, open.timestamp, open.check) = (kind, timestamp, 0);
    }

    /// The entries since the last call, and the header that takes them in.
    pub fn take(&mut self) -> (Vec<u8>, IndexHeader) {
        self.begin_span(Kind::Batches, 0);
        self.header.entries += (self.entries.len() / ENTRY_LEN) as u32;
        self.header.entries_crc = checksum::extend(self.header.entries_crc, &self.entries);
        (std::mem::take(&mut self.entries), self.header)
    }
}
