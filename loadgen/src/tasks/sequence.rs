//! Checks that a reader delivers a partition's records with none missing, doubled or out of order.

use anyhow::{Result, ensure};

use crate::data::{Checked, Checker, Stored};

pub struct Sequence {
    partition: u32,
    next_offset: u64,
}

impl Sequence {
    pub fn new(partition: u32, first_offset: u64) -> Self {
        Self { partition, next_offset: first_offset }
    }

    pub fn next_offset(&self) -> u64 {
        self.next_offset
    }

    #[inline]
    pub fn accept(&mut self, checker: &mut Checker, record: Stored<'_>) -> Result<Checked> {
        let checked = checker.check(self.partition, self.next_offset, record)?;
        self.next_offset += 1;
        Ok(checked)
    }

    /// Call this when the reader says that there is no more.
    pub fn finish(&self, end_offset: u64) -> Result<()> {
        ensure!(
            self.next_offset == end_offset,
            "mismatch in partition {}: reading ended at offset {}, but writing at {end_offset}",
            self.partition,
            self.next_offset
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Payloads, Recipe, Stamp};

    /// Delivers intact records at `offsets` from a partition to which three were written.
    fn deliver(offsets: &[u64]) -> Result<()> {
        let recipe =
            Recipe { seed: 1, record_size: 8, compressible_percent: 0, log_append_time: false };
        let stamp = Stamp { timestamp: 5, previous_timestamp: 5, sent_nanos: 0 };
        let mut checker = Checker::new(recipe);
        let mut sequence = Sequence::new(0, 0);
        for &offset in offsets {
            let mut value = [0; 8];
            let key = Payloads::new(recipe, 0).fill(offset, stamp, &mut value);
            let (key, value) = (Some(&key[..]), Some(&value[..]));
            let record = Stored { offset, timestamp: 5, key, value, has_headers: false };
            sequence.accept(&mut checker, record)?;
        }
        sequence.finish(3)
    }

    #[test]
    fn only_the_whole_sequence_in_order_passes() {
        deliver(&[0, 1, 2]).unwrap();
        for wrong in [&[0, 2][..], &[0, 1], &[1, 2], &[0, 1, 1, 2], &[0, 2, 1], &[0, 1, 2, 3]] {
            assert!(deliver(wrong).is_err(), "{wrong:?}");
        }
    }
}
