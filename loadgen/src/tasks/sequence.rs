//! Checks that a reader delivers a partition's records with none missing, doubled or out of order.

use std::ops::Range;

use anyhow::{Result, ensure};
use uringlog::{Batch, Partition};

use crate::data::{Checked, Checker, Deletions, End, Stored};
use crate::harness::{Context, Metric, Work};

pub struct Sequence {
    partition: Partition,
    deletions: Deletions,
    next_offset: u64,
    digest: u64,
    last_gap: Range<u64>,
    /// How many records had been deleted before the reader came to them.
    pub skipped: u64,
}

impl Sequence {
    pub fn new(partition: &Partition, first_offset: u64, deletions: Deletions) -> Self {
        let partition = partition.clone();
        Self {
            partition,
            deletions,
            next_offset: first_offset,
            digest: 0,
            last_gap: 0..0,
            skipped: 0,
        }
    }

    #[inline]
    pub fn accept(&mut self, checker: &mut Checker, record: Stored<'_>) -> Result<Checked> {
        if record.offset > self.next_offset {
            self.skip(self.next_offset..record.offset)?;
        }
        let checked = checker.check(self.partition.index(), self.next_offset, record)?;
        self.next_offset += 1;
        self.digest = self.digest.wrapping_add(checked.digest);
        Ok(checked)
    }

    #[cold]
    fn skip(&mut self, missing: Range<u64>) -> Result<()> {
        // A follower's idea of the end can be older than a compaction that it has seen, so whether
        // there are later records is left for `finish`.
        let known = self.partition.offsets()?.start..u64::MAX;
        self.deletions.check(self.partition.index(), missing.clone(), known)?;
        self.skipped += missing.end - missing.start;
        (self.next_offset, self.last_gap) = (missing.end, missing);
        Ok(())
    }

    /// Accepts a batch that has just arrived, and times each record from its append. Returns the time.
    pub fn deliver(
        &mut self,
        checker: &mut Checker,
        batch: &Batch,
        context: &Context,
        metric: Metric,
    ) -> Result<u64> {
        let now = context.clock.now();
        let (mut sent, mut work) = (0, Work::default());
        for record in batch.records() {
            let checked = self.accept(checker, (&record).into())?;
            let its_sent = checked.sent_nanos(now);
            if its_sent != sent && work.calls > 0 {
                context.record(metric, sent, now, std::mem::take(&mut work));
            }
            sent = its_sent;
            work += Work::call(1, checked.value_len);
        }
        if work.calls > 0 {
            context.record(metric, sent, now, work);
        }
        Ok(now)
    }

    /// Call this when the reader says that there is no more. The digest of `end` must cover the records
    /// from the first offset on.
    pub fn finish(&mut self, end: End) -> Result<()> {
        let index = self.partition.index();
        let start = self.partition.offsets()?.start;
        // Retention by age can empty a partition.
        if self.next_offset < end.offset && start == end.offset {
            self.skip(self.next_offset..end.offset)?;
        }
        self.deletions.check(index, self.last_gap.clone(), start..end.offset)?;
        ensure!(
            self.next_offset == end.offset,
            "mismatch in partition {index}: reading ended at offset {}, but writing at {}",
            self.next_offset,
            end.offset
        );
        ensure!(
            self.skipped > 0 || self.digest == end.digest,
            "mismatch in partition {index}: some record is not at the offset that was acknowledged"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use uringlog::{Engine, EngineConfig, TopicConfig, Wait};

    use super::*;
    use crate::data::{Payloads, Recipe, Stamp};

    #[test]
    fn only_the_whole_sequence_in_order_passes() {
        let dir = tempfile::tempdir().unwrap();
        let engine = Engine::open(dir.path(), EngineConfig::default()).unwrap();
        let topic = engine.create_topic("t", TopicConfig::default()).wait().unwrap();
        let recipe = Recipe { seed: 1, record_size: 8, ..Recipe::default() };
        let stamp = Stamp { timestamp: 5, previous_timestamp: Some(5), sent_nanos: 0 };

        // Delivers intact records at `offsets` from a partition to which three were written.
        let deliver = |offsets: &[u64]| {
            let mut checker = Checker::new(recipe);
            let mut sequence = Sequence::new(&topic.partition(0)?, 0, Deletions::default());
            for &offset in offsets {
                let mut value = [0; 8];
                let made = Payloads::new(recipe, 0).fill(offset, stamp, &mut value);
                let (key, value) = (Some(made.label()), Some(&value[..]));
                let record = Stored { offset, timestamp: 5, key, value, headers: [None; 2] };
                sequence.accept(&mut checker, record)?;
            }
            sequence.finish(End { offset: 3, digest: 0 })
        };
        deliver(&[0, 1, 2]).unwrap();
        for wrong in [&[0, 2][..], &[0, 1], &[1, 2], &[0, 1, 1, 2], &[0, 2, 1], &[0, 1, 2, 3]] {
            assert!(deliver(wrong).is_err(), "{wrong:?}");
        }
    }
}
