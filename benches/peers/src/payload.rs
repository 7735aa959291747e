//! The records that every contender writes, and the check that every read makes.
//! The Kafka driver makes the same bytes.

use std::sync::LazyLock;

use anyhow::{Result, ensure};

use crate::job::Job;

pub const KEY_LEN: usize = 8;
const POOL_LEN: usize = 4 << 20;
const STRIDE: u64 = 4099;
const FIRST_TIMESTAMP: i64 = 1_700_000_000_000;

/// splitmix64 from seed 0, which does not compress.
static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let word = |step: u64| {
        let state = step.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)).to_le_bytes()
    };
    (1..=POOL_LEN as u64 / 8).flat_map(word).collect()
});

/// Values of one length, by the record's index in its partition.
#[derive(Clone, Copy, Debug)]
pub struct Payload {
    pool: &'static [u8],
    pub value_len: usize,
}

impl Payload {
    pub fn new(value_len: usize) -> Self {
        Self { pool: &POOL, value_len }
    }

    #[inline]
    pub fn value(self, index: u64) -> &'static [u8] {
        let position = index * STRIDE % (POOL_LEN - self.value_len) as u64;
        &self.pool[position as usize..][..self.value_len]
    }

    /// Compares only the value's ends, so that the check costs little beside the read.
    #[inline]
    pub fn check(self, index: u64, found_key: &[u8], found_value: &[u8]) -> Result<()> {
        let value = self.value(index);
        ensure!(found_key == key(index), "record {index} has the key {found_key:?}");
        ensure!(
            found_value.len() == value.len()
                && found_value.first_chunk::<8>() == value.first_chunk()
                && found_value.last_chunk::<8>() == value.last_chunk(),
            "record {index} has the wrong value"
        );
        Ok(())
    }

    /// For logs with no keys, which store the key and then the value.
    #[inline]
    pub fn check_joined(self, index: u64, joined: &[u8]) -> Result<()> {
        let (key, value) = joined.split_at(KEY_LEN.min(joined.len()));
        self.check(index, key, value)
    }
}

/// The values of a peer's lanes, of which the last may be a neighbour's.
#[derive(Clone, Copy, Debug)]
pub struct Payloads {
    own: Payload,
    neighbours: Payload,
    first_neighbour: usize,
}

impl Payloads {
    pub fn new(job: &Job) -> Self {
        let (first_neighbour, value_len) = match job.neighbour() {
            Some(neighbour) => (job.partitions, neighbour.value_len),
            None => (usize::MAX, job.value_len),
        };
        let (own, neighbours) = (Payload::new(job.value_len), Payload::new(value_len));
        Self { own, neighbours, first_neighbour }
    }

    #[inline]
    pub fn of(&self, lane: usize) -> Payload {
        if lane < self.first_neighbour { self.own } else { self.neighbours }
    }
}

#[inline]
pub fn key(index: u64) -> [u8; KEY_LEN] {
    index.to_be_bytes()
}

/// In read datasets only.
pub fn timestamp(index: u64) -> i64 {
    FIRST_TIMESTAMP + index as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_starts_with_splitmix64s_reference_output() {
        assert_eq!(Payload::new(8).value(0), 0xe220_a839_7b1d_cdaf_u64.to_le_bytes());
    }

    #[test]
    fn a_wrong_record_is_rejected() {
        let payload = Payload::new(100);
        let value = payload.value(7);
        payload.check(7, &key(7), value).unwrap();
        assert!(payload.check(7, &key(8), value).is_err());
        assert!(payload.check(7, &key(7), payload.value(8)).is_err());
        assert!(payload.check(7, &key(7), &value[..99]).is_err());
        assert!(payload.check_joined(7, &[0; 3]).is_err());
        let mut torn = value.to_vec();
        torn[99] ^= 1;
        assert!(payload.check(7, &key(7), &torn).is_err());
    }
}
