//! Single look-ups, by offset or by time, each checked.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use uringlog::{Error, FetchedRecord, Partition, Seek};

use super::SeekPlan;
use crate::cli::SeekBy;
use crate::data::{Checker, Deletions};
use crate::harness::Context;

/// The part of one partition in which seeks land. Never empty.
#[derive(Clone)]
pub struct Span {
    pub(super) partition: Partition,
    pub(super) offsets: Range<u64>,
    pub(super) timestamps: Range<u64>,
}

impl Span {
    /// At most how many different records seeks can land on.
    pub fn targets(&self, by: SeekBy) -> u64 {
        let records = self.offsets.end - self.offsets.start;
        match by {
            SeekBy::Offset => records,
            SeekBy::Time => records.min(self.timestamps.end - self.timestamps.start),
        }
    }
}

pub struct Finder {
    checker: Checker,
    deletions: Deletions,
}

/// When a seek was answered, which is before the check, and the length of the value found.
pub(super) type Answer = (u64, u64);

impl Finder {
    pub fn new(plan: &SeekPlan) -> Self {
        Self { checker: Checker::new(plan.recipe), deletions: plan.deletions }
    }

    /// The spans of those `partitions` that hold acknowledged records.
    pub async fn survey(&mut self, partitions: &[Partition]) -> Result<Arc<[Span]>> {
        let mut spans = Vec::new();
        for partition in partitions {
            let offsets = partition.offsets()?;
            if let Some(last) = offsets.clone().next_back()
                && let Some(last) = self.timestamp_at(partition, last).await?
            {
                // Compaction may have left no record at the start, so a reader finds the first.
                let mut reader = partition.reader(Seek::Earliest).await?.skip_deleted(true);
                let batch = reader.next().await?;
                let first = batch.as_ref().and_then(|batch| batch.records().next());
                let first = first.map_or(last, |record| record.timestamp().clamp(0, last));
                let timestamps = first as u64..last as u64 + 1;
                spans.push(Span { partition: partition.clone(), offsets, timestamps });
            }
        }
        Ok(spans.into())
    }

    /// The record at `offset`, or `None` if it has rightly been deleted.
    async fn fetch(&self, partition: &Partition, offset: u64) -> Result<Option<FetchedRecord>> {
        match partition.fetch(offset).await {
            Ok(None) | Err(Error::OffsetOutOfRange { .. }) => {
                self.deletions.check(
                    partition.index(),
                    offset..offset + 1,
                    partition.offsets()?,
                )?;
                Ok(None)
            }
            fetched => Ok(fetched?),
        }
    }

    async fn timestamp_at(&mut self, partition: &Partition, offset: u64) -> Result<Option<i64>> {
        let Some(record) = self.fetch(partition, offset).await? else { return Ok(None) };
        self.checker.check(partition.index(), offset, (&record).into())?;
        Ok(Some(record.timestamp()))
    }

    /// An offset that compaction has emptied is answered too, with no bytes.
    pub(super) async fn by_offset(
        &mut self,
        partition: &Partition,
        offset: u64,
        context: &Context,
    ) -> Result<Answer> {
        let record = self.fetch(partition, offset).await?;
        let answered = context.clock.now();
        let Some(record) = record else { return Ok((answered, 0)) };
        Ok((answered, self.checker.check(partition.index(), offset, (&record).into())?.value_len))
    }

    pub(super) async fn by_time(
        &mut self,
        span: &Span,
        time: i64,
        context: &Context,
    ) -> Result<Answer> {
        let (partition, index) = (&span.partition, span.partition.index());
        let reader = partition.reader(Seek::Timestamp(time)).await?;
        let batch = reader.skip_deleted(self.deletions.from_start).next().await?;
        let record = batch.as_ref().and_then(|batch| batch.records().next());
        let answered = context.clock.now();

        let mismatch = || format!("mismatch in partition {index} at time {time}");
        let Some(record) = record else {
            if self.deletions.from_start && partition.offsets()?.start >= span.offsets.end {
                return Ok((answered, 0));
            }
            bail!("{}: no record was found", mismatch());
        };
        let offset = record.offset();
        let checked = self.checker.check(index, offset, (&record).into())?;
        // A label speaks of the record before, which may since have been deleted.
        let previous = match checked.previous_timestamp {
            _ if offset == 0 => None,
            Some(previous) if previous < time => Some(previous),
            _ => self.timestamp_at(partition, offset - 1).await?,
        };
        check_first_at_or_after(time, previous, record.timestamp()).with_context(mismatch)?;
        Ok((answered, checked.value_len))
    }
}

/// Timestamps never go back, so the record before the one found speaks for all earlier ones.
fn check_first_at_or_after(time: i64, previous: Option<i64>, found: i64) -> Result<()> {
    ensure!(found >= time, "the record found is from earlier, {found}");
    ensure!(
        previous.is_none_or(|previous| previous < time),
        "the record found is not the first at or after that time"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_seek_must_land_on_the_first_record_at_or_after_the_time() {
        for (previous, found) in [(None, 10), (Some(9), 10), (Some(3), 12)] {
            check_first_at_or_after(10, previous, found).unwrap();
        }
        for (previous, found) in [(None, 9), (Some(8), 9), (Some(10), 10), (Some(11), 12)] {
            assert!(check_first_at_or_after(10, previous, found).is_err());
        }
    }
}
