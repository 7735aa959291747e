//! Kafka's message formats 0 and 1, which are read by turning them into format 2.
//!
//! A message is a batch of its own. A compressed one wraps others and names only the last of their
//! offsets, so its header makes it look like one record that follows a gap.

use super::batch::{
    self, BatchBuilder, BatchHeader, CODEC_MASK, Flaw, HEADER_LEN, LOG_APPEND_TIME, RECORD_COUNT,
    put,
};
use super::codec::{self, CodecFault, Compression};
use super::record::{self, Deltas, Record};
use super::{NO_TIMESTAMP, field, varint};
use crate::units::Offset;

const CRC: usize = 12;
const MAGIC: usize = 16;
const ATTRIBUTES: usize = 17;
const TIMESTAMP: usize = 18;
/// Also the size of the smallest message.
pub const PREFIX_LEN: usize = 26;

#[cold]
pub(super) fn parse(bytes: &[u8]) -> Result<BatchHeader, Flaw> {
    let bytes: &[u8; PREFIX_LEN] = bytes.first_chunk().ok_or(Flaw::Incomplete)?;
    let (offset, magic) = (i64::from_be_bytes(field(bytes, 0)), bytes[MAGIC]);
    let len = batch::declared_len(bytes).filter(|_| (0..i64::MAX).contains(&offset) && magic < 2);
    let (timestamp, known_attributes) = match magic {
        0 => (NO_TIMESTAMP, CODEC_MASK),
        _ => (i64::from_be_bytes(field(bytes, TIMESTAMP)), CODEC_MASK | LOG_APPEND_TIME),
    };
    Ok(BatchHeader {
        base_offset: Offset(offset as u64),
        last_offset: Offset(offset as u64),
        len: len.ok_or(Flaw::BadHeader)? as usize,
        crc: u32::from_be_bytes(field(bytes, CRC)),
        max_timestamp: timestamp,
        record_count: 1,
        base_timestamp: timestamp,
        attributes: u16::from(bytes[ATTRIBUTES]) & known_attributes,
        magic,
    })
}

#[cold]
pub(super) fn extend_checksum(crc: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}

fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match i32::from_be_bytes(*input.split_off(..4)?.first_chunk()?) {
        -1 => Some(None),
        len => input.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

fn take_message<'a>(input: &mut &'a [u8]) -> Option<(BatchHeader, Record<'a>)> {
    let header = parse(input).ok()?;
    let mut rest =
        input.split_off(..header.len)?.get(TIMESTAMP + 8 * usize::from(header.magic)..)?;
    let record =
        Record { key: take_bytes(&mut rest)?, value: take_bytes(&mut rest)?, ..Record::null() };
    rest.is_empty().then_some((header, record))
}

/// The records of a whole message as an uncompressed batch, with its checksum.
pub fn upgrade(
    header: &BatchHeader,
    stored: &[u8],
    limit: u64,
) -> Result<(BatchHeader, Vec<u8>), CodecFault> {
    let (mut inner, codec) = (Vec::new(), Compression::of(header)?);
    if codec != Compression::None {
        let wrapped = take_message(&mut &*stored).and_then(|(_, wrapper)| wrapper.value);
        let mut wrapped = wrapped.ok_or(CodecFault::Malformed)?.to_vec();
        if (header.magic, codec) == (0, Compression::Lz4) {
            codec::mend_lz4_header(&mut wrapped);
        }
        codec::expand(codec, &wrapped, limit, &mut inner)?;
    }
    let batch = convert(header, if codec == Compression::None { stored } else { &inner });
    let batch = batch.ok_or(CodecFault::Malformed)?;
    Ok((BatchHeader::parse(&batch).map_err(|_| CodecFault::Malformed)?, batch))
}

fn convert(outer: &BatchHeader, mut messages: &[u8]) -> Option<Vec<u8>> {
    let (first, mut batch) = (parse(messages).ok()?, vec![0; HEADER_LEN]);
    let (mut last_delta, mut max_timestamp, mut count) = (0, NO_TIMESTAMP, 0i32);
    while !messages.is_empty() {
        let (header, record) = take_message(&mut messages).filter(|(it, _)| !it.is_compressed())?;
        last_delta = header.last_offset.checked_since(first.last_offset)?;
        let timestamp = header.max_timestamp.wrapping_sub(first.max_timestamp);
        let (deltas, fields_len) =
            (Deltas { offset: last_delta.try_into().ok()?, timestamp }, record.fields_len());
        let (start, body_len) = (batch.len(), deltas.body_len(fields_len));
        batch.resize(start + varint::len(body_len as i64) + body_len, 0);
        record::encode(&mut batch[start..], &record, deltas, fields_len);
        (max_timestamp, count) = (max_timestamp.max(header.max_timestamp), count + 1);
    }
    // The inner offsets are absolute in format 0 and relative in 1. Either way the last is the
    // outer.
    let base_offset = Offset(outer.last_offset.get().checked_sub(last_delta)?);
    BatchBuilder::EMPTY.finish(&mut batch, base_offset);
    put(&mut batch, batch::BASE_TIMESTAMP, &first.max_timestamp.to_be_bytes());
    put(&mut batch, RECORD_COUNT, &count.to_be_bytes());
    batch::set_max_timestamp(&mut batch, max_timestamp);
    if outer.has_log_append_time() {
        batch::set_log_append_time(&mut batch, outer.max_timestamp);
    }
    batch::set_length(&mut batch);
    batch::set_offsets(&mut batch, base_offset..outer.next_offset());
    Some(batch)
}
