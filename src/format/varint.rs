//! Kafka's signed variable-length integers: zigzag, then seven bits a byte, low bits first.

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub fn len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

/// Writes at `at`, and returns the position after.
#[inline]
pub fn put(out: &mut [u8], mut at: usize, value: i64) -> usize {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out[at] = rest as u8 | 0x80;
        rest >>= 7;
        at += 1;
    }
    out[at] = rest as u8;
    at + 1
}

#[inline]
fn take<const MAX_BYTES: usize>(input: &mut &[u8]) -> Option<i64> {
    let mut raw = 0u64;
    for group in 0..MAX_BYTES {
        let (&byte, rest) = input.split_first()?;
        *input = rest;
        raw |= u64::from(byte & 0x7f) << (7 * group);
        if byte < 0x80 {
            return Some((raw >> 1) as i64 ^ -((raw & 1) as i64));
        }
    }
    None
}

#[inline]
pub fn take_i32(input: &mut &[u8]) -> Option<i32> {
    take::<5>(input)?.try_into().ok()
}

#[inline]
pub fn take_i64(input: &mut &[u8]) -> Option<i64> {
    take::<10>(input)
}
