//! The frame that our binary files share: a 4-byte tag, the format version, 64-bit fields and a
//! CRC-32C, all big-endian.

use super::extent::{LogPoint, MAX_RELATIVE};
use super::field;
use super::version::{FormatVersion, Unreadable};
use crate::units::{FilePosition, Offset};

const PREFIX_LEN: usize = 8;

/// The size of a frame of `count` fields.
pub(super) const fn frame_len(count: usize) -> usize {
    PREFIX_LEN + 8 * count + 4
}

pub(super) fn encode(tag: &[u8; 4], version: FormatVersion, fields: &[u64]) -> Vec<u8> {
    let mut bytes = [*tag, version.get().to_be_bytes()].concat();
    bytes.extend(fields.iter().flat_map(|field| field.to_be_bytes()));
    bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
    bytes
}

/// Every version starts with the frame of version 1, so the checksum is checked before the version.
pub(super) fn decode<const N: usize>(tag: &[u8; 4], bytes: &[u8]) -> Result<[u64; N], Unreadable> {
    let (body, rest) = bytes.split_at_checked(PREFIX_LEN + 8 * N).ok_or(Unreadable::Damaged)?;
    if !body.starts_with(tag) || !rest.starts_with(&crc32c::crc32c(body).to_be_bytes()) {
        return Err(Unreadable::Damaged);
    }
    FormatVersion::from_stored(u32::from_be_bytes(field(body, tag.len())))?;
    Ok(std::array::from_fn(|n| u64::from_be_bytes(field(body, PREFIX_LEN + 8 * n))))
}

/// Three fields as a point in a log, if a log could have that point.
pub(super) fn log_point(segment: u64, position: u64, offset: u64) -> Result<LogPoint, Unreadable> {
    let point = LogPoint {
        segment: Offset(segment),
        position: FilePosition(position),
        offset: Offset(offset),
    };
    let is_possible =
        segment <= offset && point.offset <= Offset::LIMIT && position <= MAX_RELATIVE;
    is_possible.then_some(point).ok_or(Unreadable::Damaged)
}
