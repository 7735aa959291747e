//! Kafka's signed variable-length integers: zigzag, then seven bits a byte, low bits first.

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub fn len(value: i64) -> usize {
    match zigzag(value) {
        ..0x80 => 1,
        0x80..0x4000 => 2,
        long => long.ilog2() as usize / 7 + 1,
    }
}

/// Writes at `at`, and returns the position after.
#[inline(always)]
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

/// Nearly all have one or two bytes.
#[inline(always)]
fn take<const MAX_BYTES: usize>(input: &mut &[u8]) -> Option<i64> {
    let raw;
    (raw, *input) = match **input {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => split_long(input, MAX_BYTES)?,
    };
    Some((raw >> 1) as i64 ^ -((raw & 1) as i64))
}

fn split_long(input: &[u8], max_bytes: usize) -> Option<(u64, &[u8])> {
    let mut raw = 0u64;
    for (group, &byte) in input.iter().take(max_bytes).enumerate() {
        raw |= u64::from(byte & 0x7f) << (7 * group);
        if byte < 0x80 {
            return Some((raw, &input[group + 1..]));
        }
    }
    None
}

#[inline(always)]
pub fn take_i32(input: &mut &[u8]) -> Option<i32> {
    take::<5>(input)?.try_into().ok()
}

#[inline(always)]
pub fn take_i64(input: &mut &[u8]) -> Option<i64> {
    take::<10>(input)
}
