//! CRC-32C, by whichever of two crates is the faster for the length and the CPU.

use crc_fast::{CrcAlgorithm, Digest};

/// Below this, `crc32c` does not yet run three streams at once.
const SHORT: usize = 768;
/// From here, 512-bit carry-less multiplication repays its set-up.
const LONG: usize = 4096;

#[inline]
pub fn of(bytes: &[u8]) -> u32 {
    match suits_crc_fast(bytes.len()) {
        true => crc_fast::crc32_iscsi(bytes),
        false => crc32c::crc32c(bytes),
    }
}

/// The checksum of the bytes that gave `crc`, followed by `bytes`.
#[inline]
pub fn extend(crc: u32, bytes: &[u8]) -> u32 {
    match suits_crc_fast(bytes.len()) {
        true => extend_by_crc_fast(crc, bytes),
        false => crc32c::crc32c_append(crc, bytes),
    }
}

#[inline]
fn extend_by_crc_fast(crc: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, u64::from(!crc));
    digest.update(bytes);
    digest.finalize() as u32
}

#[inline]
fn suits_crc_fast(len: usize) -> bool {
    len < SHORT || (len >= LONG && has_wide_multiplication())
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn has_wide_multiplication() -> bool {
    is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("vpclmulqdq")
}

#[cfg(not(target_arch = "x86_64"))]
fn has_wide_multiplication() -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_crates_give_the_standard_checksum_however_the_bytes_are_split() {
        assert_eq!(of(b"123456789"), 0xe306_9283);
        let mut bytes = vec![0; 3 * LONG];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for len in (0..2 * SHORT).chain(LONG - 1..LONG + 70).chain([bytes.len()]) {
            let (whole, (front, back)) = (&bytes[..len], bytes[..len].split_at(len / 3));
            let expected = crc32c::crc32c(whole);
            assert_eq!(of(whole), expected);
            assert_eq!(extend(of(front), back), expected);
            assert_eq!(extend_by_crc_fast(of(front), back), expected);
        }
    }
}
