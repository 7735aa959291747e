//! A consumer group, whose members divide the partitions, commit as they go, and time each record from
//! its append.

use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::yield_now;
use uringlog::{Commit, Consumer, ConsumerConfig, Delivery, Engine};

use super::Lane;
use super::sequence::Sequence;
use super::writers::{Writers, Writing, unless};
use crate::data::{Checker, Deletions, Recipe, TOPIC};
use crate::harness::{Context, Metric};

const GROUP: &str = "loadgen";
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// What the members share, so that a record which two of them get, or none, is a mismatch.
struct Progress {
    lanes: Arc<[Arc<Lane>]>,
    sequences: Vec<Mutex<Sequence>>,
    /// Ends when every member has read all its records.
    readers: Writers,
}

impl Progress {
    fn sequence(&self, partition: u32) -> MutexGuard<'_, Sequence> {
        self.sequences[partition as usize].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Member {
    consumer: Consumer,
    checker: Checker,
    progress: Arc<Progress>,
    reading: Writing,
    checks_ends: bool,
}

impl Member {
    /// Forms a group that starts at the lanes' ends. Call this before the producers start.
    pub async fn join_all(
        engine: &Engine,
        count: u32,
        lanes: &Arc<[Arc<Lane>]>,
        recipe: Recipe,
        deletions: Deletions,
    ) -> Result<Vec<Self>> {
        let start =
            |lane: &Arc<Lane>| Commit::new(TOPIC, lane.partition.index(), lane.end().offset);
        engine.group(GROUP)?.commit(&Vec::from_iter(lanes.iter().map(start))).await?;
        let sequence =
            |lane: &Arc<Lane>| Sequence::new(&lane.partition, lane.end().offset, deletions);
        let (reading, readers) = Writers::start();
        let sequences = lanes.iter().map(sequence).map(Mutex::new).collect();
        let progress = Arc::new(Progress { lanes: Arc::clone(lanes), sequences, readers });

        let config = ConsumerConfig::default().group(GROUP).commit_interval(COMMIT_INTERVAL);
        let mut members = Vec::new();
        for index in 0..count {
            members.push(Self {
                consumer: engine
                    .consumer(&[TOPIC], config.clone().skip_deleted(deletions.from_start))
                    .await?,
                checker: Checker::new(recipe),
                progress: Arc::clone(&progress),
                reading: reading.clone(),
                checks_ends: index == 0,
            });
        }
        // Members take up their partitions when they poll, which is best done off the clock.
        for member in &mut members {
            let early = member.consumer.poll().await?;
            ensure!(
                early.is_none(),
                "mismatch: the group was given records from before its commits"
            );
        }
        Ok(members)
    }

    /// Returns when the producers have finished, and the whole group has read all that they sent.
    pub async fn run(mut self, context: Rc<Context>, mut writers: Writers) -> Result<()> {
        let mut finished = pin!(writers.finished());
        let mut yield_at = context.clock.now() + context.turn_nanos;
        while let Some(delivery) = unless(finished.as_mut(), self.consumer.poll_or_wait()).await {
            let now = self.accept(&delivery?, &context)?;
            if context.stopped() {
                break;
            }
            if now >= yield_at {
                yield_now().await;
                yield_at = context.clock.now() + context.turn_nanos;
            }
        }
        while !context.stopped()
            && let Some(delivery) = self.consumer.poll().await?
        {
            self.accept(&delivery, &context)?;
        }
        context.extend(Metric::Group, 0);
        self.consumer.commit().await?;

        // Leaving sooner would start a rebalance, after which others may be given records again.
        drop(self.reading);
        self.progress.readers.clone().finished().await;
        if self.checks_ends && !context.stopped() {
            for lane in &*self.progress.lanes {
                let mut sequence = self.progress.sequence(lane.partition.index());
                sequence.finish(lane.end())?;
                context.recorder.update(Metric::Group, |sample| sample.skipped += sequence.skipped);
            }
        }
        Ok(())
    }

    fn accept(&mut self, delivery: &Delivery, context: &Context) -> Result<u64> {
        let mut sequence = self.progress.sequence(delivery.partition());
        sequence.deliver(&mut self.checker, delivery.batch(), context, Metric::Group)
    }
}
