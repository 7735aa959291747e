//! A reader that looks up one random record after another, by offset or by time.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use fastrand::Rng;
use tokio::task::yield_now;
use uringlog::{FetchedRecord, Partition, Seek};

use super::{Allowance, Ended, Writers};
use crate::cli::SeekBy;
use crate::data::Checker;
use crate::harness::{Context, Metric};

/// How often a seeker in a growing log looks at how far it has grown.
const SURVEY_PERIOD_NANOS: u64 = 100_000_000;

/// The part of one partition in which seeks land. Never empty.
#[derive(Clone)]
pub struct Span {
    partition: Partition,
    end_offset: u64,
    timestamps: RangeInclusive<i64>,
}

impl Span {
    /// The spans of those `partitions` that hold acknowledged records.
    pub async fn survey(partitions: &[Partition], checker: &mut Checker) -> Result<Arc<[Self]>> {
        let mut spans = Vec::new();
        for partition in partitions {
            let end_offset = partition.offsets()?.end;
            if end_offset > 0 {
                let first = checked_timestamp(partition, 0, checker).await?;
                let last = checked_timestamp(partition, end_offset - 1, checker).await?;
                let timestamps = first..=last.max(first);
                spans.push(Self { partition: partition.clone(), end_offset, timestamps });
            }
        }
        Ok(spans.into())
    }

    /// At most how many different records seeks can land on.
    pub fn targets(&self, by: SeekBy) -> u64 {
        let milliseconds = self.timestamps.end().abs_diff(*self.timestamps.start()) + 1;
        match by {
            SeekBy::Offset => self.end_offset,
            SeekBy::Time => self.end_offset.min(milliseconds),
        }
    }
}

pub struct Seeker {
    by: SeekBy,
    random: Rng,
    checker: Checker,
    allowance: Arc<Allowance>,
    spans: Arc<[Span]>,
    growing: Option<GrowingLog>,
}

struct GrowingLog {
    partitions: Vec<Partition>,
    writers: Writers,
    survey_at: u64,
}

impl Seeker {
    pub fn new(
        by: SeekBy,
        random: Rng,
        checker: Checker,
        allowance: Arc<Allowance>,
        spans: Arc<[Span]>,
    ) -> Self {
        Self { by, random, checker, allowance, spans, growing: None }
    }

    /// Widens the seeks as `partitions` grow, and ends when `writers` do.
    pub fn following(self, partitions: Vec<Partition>, writers: Writers) -> Self {
        Self { growing: Some(GrowingLog { partitions, writers, survey_at: 0 }), ..self }
    }

    pub async fn run(mut self, context: Rc<Context>) -> Result<Ended<Self>> {
        let mut now = context.clock.now();
        let mut yield_at = now + context.turn_nanos;
        while !context.stopped() && !self.writers_finished() {
            if self.survey_if_due(now).await? {
                now = context.clock.now();
                if self.spans.is_empty() {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    continue;
                }
            }
            let free_since = now;
            if now >= yield_at {
                yield_now().await;
                yield_at = context.clock.now() + context.turn_nanos;
            }
            if self.allowance.take_from_round(1) == 0 {
                return Ok(Ended::Paused(self));
            }

            now = context.clock.now();
            let scheduled = self.allowance.next_due(now);
            let due = scheduled.unwrap_or(now);
            let measured = due >= context.measure_from;
            if self.allowance.deadline.excludes(due, now)
                || measured && self.allowance.take_from_phase(1) == 0
            {
                break;
            }
            if scheduled.is_some() {
                now = context.wait_until(due, || self.writers_finished()).await;
                if now < due {
                    break;
                }
                context.record(Metric::ReadLateness, due.max(free_since), now, 0);
            }

            now = self.seek(&context).await?;
            context.record(Metric::Read, due, now, 1);
            if self.growing.is_none() {
                context.show_progress(now, 1);
            }
        }
        Ok(Ended::Finished)
    }

    fn writers_finished(&self) -> bool {
        self.growing.as_ref().is_some_and(|log| log.writers.have_finished())
    }

    async fn survey_if_due(&mut self, now: u64) -> Result<bool> {
        let Some(log) = self.growing.as_mut().filter(|log| now >= log.survey_at) else {
            return Ok(false);
        };
        self.spans = Span::survey(&log.partitions, &mut self.checker).await?;
        if !self.spans.is_empty() {
            // A young log grows fast for its size, so it is looked at more often.
            log.survey_at = now + (now / 4).min(SURVEY_PERIOD_NANOS);
        }
        Ok(true)
    }

    /// Makes one seek and checks it. Returns when the answer came, which is before the check.
    async fn seek(&mut self, context: &Context) -> Result<u64> {
        let span = &self.spans[self.random.usize(..self.spans.len())];
        let (partition, index) = (&span.partition, span.partition.index());
        if self.by == SeekBy::Offset {
            let offset = self.random.u64(..span.end_offset);
            let record = fetch(partition, offset).await?;
            let answered = context.clock.now();
            self.checker.check(index, offset, (&record).into())?;
            return Ok(answered);
        }

        let time = self.random.i64(span.timestamps.clone());
        let mut reader = partition.reader(Seek::Timestamp(time)).await?;
        let batch = reader.next().await?;
        let record = batch.as_ref().and_then(|batch| batch.records().next());
        let answered = context.clock.now();

        let mismatch = || format!("mismatch in partition {index} at time {time}");
        let record = record.context("no record was found").with_context(mismatch)?;
        let offset = record.offset();
        let checked = self.checker.check(index, offset, (&record).into())?;
        let previous = match checked.previous_timestamp {
            _ if offset == 0 => None,
            None => Some(checked_timestamp(partition, offset - 1, &mut self.checker).await?),
            known => known,
        };
        check_first_at_or_after(time, previous, record.timestamp()).with_context(mismatch)?;
        Ok(answered)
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

async fn fetch(partition: &Partition, offset: u64) -> Result<FetchedRecord> {
    partition.fetch(offset).await?.with_context(|| {
        let index = partition.index();
        format!("mismatch in partition {index} at offset {offset}: the record is missing")
    })
}

async fn checked_timestamp(
    partition: &Partition,
    offset: u64,
    checker: &mut Checker,
) -> Result<i64> {
    let record = fetch(partition, offset).await?;
    checker.check(partition.index(), offset, (&record).into())?;
    Ok(record.timestamp())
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
