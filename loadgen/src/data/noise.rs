//! Seeded bytes that do not compress, at close to the speed of copying them.
//!
//! A generator that multiplies for every word costs more than the engine does to append it. So each
//! block is a stretch of a small random table, scrambled by two words of its own with operations
//! that vectorise. No stretch of the stream recurs, however far back a compressor looks.

const BLOCK_WORDS: usize = 128;
/// How many places in the table a block can start at.
const STARTS: usize = 256;
/// 2^64 over the golden ratio, which keeps successive seeds far apart.
const STEP: u64 = 0x9E37_79B9_7F4A_7C15;

static TABLE: [u64; STARTS + BLOCK_WORDS] = {
    let mut table = [0; STARTS + BLOCK_WORDS];
    let mut position = 0;
    while position < table.len() {
        table[position] = hash(position as u64);
        position += 1;
    }
    table
};

/// A bijection in which every input bit affects every output bit (SplitMix64).
#[inline]
pub const fn hash(input: u64) -> u64 {
    let mut state = input.wrapping_add(1).wrapping_mul(STEP);
    state = (state ^ (state >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    state = (state ^ (state >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    state ^ (state >> 31)
}

/// `seed` must itself look random, as the output of [`hash`] does.
#[inline]
pub fn fill(mut seed: u64, bytes: &mut [u8]) {
    for block in bytes.chunks_mut(BLOCK_WORDS * 8) {
        let mask = seed;
        seed = hash(seed);
        let scramble = |word: u64| (word ^ mask).wrapping_add(seed).to_le_bytes();
        let source = &TABLE[(seed >> 32) as usize % STARTS..];
        let (words, rest) = block.as_chunks_mut::<8>();
        for (word, &from) in words.iter_mut().zip(source) {
            *word = scramble(from);
        }
        for (byte, from) in rest.iter_mut().zip(scramble(source[words.len()])) {
            *byte = from;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_eight_bytes_recur_within_or_between_long_values() {
        let mut stream = vec![0; 4 * 100_003];
        for (seed, value) in (0..).zip(stream.chunks_mut(100_003)) {
            fill(hash(seed), value);
        }
        assert_eq!(stream.windows(8).collect::<HashSet<_>>().len(), stream.len() - 7);
    }
}
