//! A v2 batch encoder written from the format's description, independent of the library's.

use super::entry::Entry;

/// Where the fields of a batch header start.
pub mod at {
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const COUNT: usize = 57;
    pub const RECORDS: usize = 61;
}

pub fn encode_batch(base_offset: u64, entries: &[Entry]) -> Vec<u8> {
    let count = entries.len() as i32;
    let base_timestamp = entries[0].timestamp;
    let max_timestamp = entries.iter().map(|entry| entry.timestamp).max().unwrap();

    let mut batch = vec![0; at::LAST_OFFSET_DELTA];
    overwrite(&mut batch, 0, &base_offset.to_be_bytes());
    batch[at::MAGIC] = 2;
    batch.extend((count - 1).to_be_bytes());
    batch.extend(base_timestamp.to_be_bytes());
    batch.extend(max_timestamp.to_be_bytes());
    batch.extend([0xff; 14]); // Producer id, epoch and sequence are all -1.
    batch.extend(count.to_be_bytes());

    for (offset_delta, entry) in (0..).zip(entries) {
        let mut record = vec![0];
        put_varint(&mut record, entry.timestamp - base_timestamp);
        put_varint(&mut record, offset_delta);
        put_field(&mut record, entry.key.as_deref());
        put_field(&mut record, entry.value.as_deref());
        put_varint(&mut record, entry.headers.len() as i64);
        for (name, value) in &entry.headers {
            put_field(&mut record, Some(name.as_bytes()));
            put_field(&mut record, value.as_deref());
        }
        put_field(&mut batch, Some(&record));
    }
    seal(&mut batch);
    batch
}

/// Makes the length and the checksum agree with the bytes.
pub fn seal(batch: &mut [u8]) {
    let length = (batch.len() - at::LEADER_EPOCH) as u32;
    overwrite(batch, at::LENGTH, &length.to_be_bytes());
    let crc = crc32c::crc32c(&batch[at::ATTRIBUTES..]);
    overwrite(batch, at::CRC, &crc.to_be_bytes());
}

pub fn overwrite(bytes: &mut [u8], position: usize, with: &[u8]) {
    bytes[position..][..with.len()].copy_from_slice(with);
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend(field.unwrap_or_default());
}

fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag > 0x7f {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}
