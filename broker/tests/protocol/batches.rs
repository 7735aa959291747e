//! Record batches, as a client encodes them.

use bytes::BufMut;

/// Far enough ahead for retention to leave it alone.
pub const TIME: i64 = 4_000_000_000_000;
pub const NO_PRODUCER: (i64, i16, i32) = (-1, -1, -1);

fn varint(out: &mut Vec<u8>, number: usize) {
    let mut rest = number << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// All its records have the key `k`, and are a millisecond apart.
pub fn batch((id, epoch, sequence): (i64, i16, i32), attributes: u16, values: &[&str]) -> Vec<u8> {
    let (mut covered, last) = (attributes.to_be_bytes().to_vec(), values.len() as i32 - 1);
    covered.put_i32(last);
    covered.put_i64(TIME);
    covered.put_i64(TIME + i64::from(last));
    covered.put_i64(id);
    covered.put_i16(epoch);
    covered.put_i32(sequence);
    covered.put_i32(last + 1);
    for (delta, value) in values.iter().enumerate() {
        let mut record = vec![0];
        [delta, delta, 1].into_iter().for_each(|number| varint(&mut record, number));
        record.push(b'k');
        varint(&mut record, value.len());
        record.extend(value.bytes().chain([0]));
        varint(&mut covered, record.len());
        covered.extend(record);
    }
    let mut batch = vec![0; 8];
    batch.put_u32(covered.len() as u32 + 9);
    batch.extend([0, 0, 0, 0, 2]);
    batch.put_u32(crc32c::crc32c(&covered));
    [batch, covered].concat()
}

pub fn plain(values: &[&str]) -> Vec<u8> {
    batch(NO_PRODUCER, 0, values)
}

pub fn at(offset: u64, mut batch: Vec<u8>) -> Vec<u8> {
    batch[..8].copy_from_slice(&offset.to_be_bytes());
    batch
}
