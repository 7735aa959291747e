//! A reader that looks up one random record after another, by offset or by time.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::task::yield_now;
use uringlog::Partition;

use super::finder::{Answer, Finder, Span};
use super::popularity::{partition_to_seek, place_to_seek};
use super::{Allowance, Ended, Writers};
use crate::cli::{Distribution, SeekBy};
use crate::data::{Deletions, Recipe};
use crate::harness::{Context, Metric, Work};

/// How often a seeker in a growing log looks at how far it has grown.
const SURVEY_PERIOD_NANOS: u64 = 100_000_000;

/// What all seekers have in common.
#[derive(Clone, Copy)]
pub struct SeekPlan {
    pub by: SeekBy,
    pub distribution: Distribution,
    pub recipe: Recipe,
    pub deletions: Deletions,
}

pub struct Seeker {
    plan: SeekPlan,
    random: Rng,
    finder: Finder,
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
    pub fn new(plan: SeekPlan, random: Rng, allowance: Arc<Allowance>, spans: Arc<[Span]>) -> Self {
        Self { plan, random, finder: Finder::new(&plan), allowance, spans, growing: None }
    }

    /// Widens the seeks as `partitions` grow, and ends when `writers` do.
    pub fn following(self, partitions: Vec<Partition>, writers: Writers) -> Self {
        Self { growing: Some(GrowingLog { partitions, writers, survey_at: 0 }), ..self }
    }

    pub async fn run(mut self, context: Rc<Context>) -> Result<Ended<Self>> {
        let mut now = context.clock.now();
        let mut yield_at = now + context.turn_nanos;
        let mut skipped = 0;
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
                context.extend(Metric::Read, skipped);
                return Ok(Ended::Paused(self));
            }

            now = context.clock.now();
            let scheduled = self.allowance.next_due(now);
            let due = scheduled.unwrap_or(now);
            let measured = due >= context.measure_from;
            if self.allowance.deadline.excludes(due, now) {
                context.wait_out(self.allowance.deadline).await;
                break;
            }
            if measured && self.allowance.take_from_phase(1) == 0 {
                break;
            }
            if scheduled.is_some() {
                now = context.wait_until(due, || self.writers_finished()).await;
                if now < due {
                    break;
                }
                context.record(Metric::ReadLateness, due.max(free_since), now, Work::call(0, 0));
            }

            let bytes;
            (now, bytes) = self.seek(&context).await?;
            context.record(Metric::Read, due, now, Work::call(1, bytes));
            skipped += u64::from(measured && bytes == 0);
        }
        context.extend(Metric::Read, skipped);
        Ok(Ended::Finished)
    }

    fn writers_finished(&self) -> bool {
        self.growing.as_ref().is_some_and(|log| log.writers.have_finished())
    }

    async fn survey_if_due(&mut self, now: u64) -> Result<bool> {
        let Some(log) = self.growing.as_mut().filter(|log| now >= log.survey_at) else {
            return Ok(false);
        };
        self.spans = self.finder.survey(&log.partitions).await?;
        if !self.spans.is_empty() {
            // A young log grows fast for its size, so it is looked at more often.
            log.survey_at = now + (now / 4).min(SURVEY_PERIOD_NANOS);
        }
        Ok(true)
    }

    async fn seek(&mut self, context: &Context) -> Result<Answer> {
        let (distribution, random) = (self.plan.distribution, &mut self.random);
        let span = &self.spans[partition_to_seek(distribution, random, self.spans.len())];
        if self.plan.by == SeekBy::Time {
            let time = place_to_seek(distribution, random, span.timestamps.clone());
            return self.finder.by_time(span, time as i64, context).await;
        }
        // A growing log's offsets move between surveys, at both ends.
        let live = self.growing.as_ref().map(|_| span.partition.offsets()).transpose()?;
        let offsets = live.filter(|it| !it.is_empty()).unwrap_or(span.offsets.clone());
        self.finder
            .by_offset(&span.partition, place_to_seek(distribution, random, offsets), context)
            .await
    }
}
