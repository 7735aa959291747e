//! Which records may rightly be missing from a log.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Deletions {
    /// Whether retention or truncation may have moved a partition's start.
    pub from_start: bool,
    /// Present if compaction may remove a record, once one that is this many offsets later exists.
    pub superseded_after: Option<u64>,
}

impl Deletions {
    /// Fails unless the `missing` offsets may have gone from a partition that now has `offsets`.
    pub fn check(&self, partition: u32, missing: Range<u64>, offsets: Range<u64>) -> Result<()> {
        let first = if self.from_start { missing.start.max(offsets.start) } else { missing.start };
        let is_superseded = |distance: u64| missing.end.saturating_add(distance) <= offsets.end;
        ensure!(
            first >= missing.end || self.superseded_after.is_some_and(is_superseded),
            "mismatch in partition {partition} at offset {first}: the record is missing"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_records_before_the_start_or_with_a_successor_may_be_missing() {
        let passes = |from_start, superseded_after| {
            let deletions = Deletions { from_start, superseded_after };
            [0..10, 5..11, 89..90, 90..91].map(|gap| deletions.check(0, gap, 10..100).is_ok())
        };
        assert_eq!(passes(false, None), [false; 4]);
        assert_eq!(passes(true, None), [true, false, false, false]);
        assert_eq!(passes(false, Some(10)), [true, true, true, false]);
    }
}
