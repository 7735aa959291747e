//! `read`: seeks in, or replays, what `write` left.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use fastrand::Rng;
use serde_json::json;
use uringlog::{Partition, Wait};

use super::Session;
use super::cache::CacheControl;
use crate::cli::{Cache, Pattern, ReadArgs, SeekBy};
use crate::data::{Checker, LogFiles, Manifest, TOPIC};
use crate::failure::refuse;
use crate::harness::{Context, Deadline, Goal, Metric, Phase, Task};
use crate::report::Measurement;
use crate::tasks::{Allowance, Ended, Replayer, Seeker, Span};
use crate::units::counted;

const DEFAULT_SEEK_DURATION: Duration = Duration::from_secs(5);

pub fn name(pattern: Pattern, cache: Cache) -> String {
    let pattern = match pattern {
        Pattern::Random => "seek-offset",
        Pattern::Time => "seek-time",
        Pattern::Sequential => "replay",
    };
    match cache {
        Cache::Warm => format!("{pattern}-warm"),
        Cache::Cold => format!("{pattern}-cold"),
        Cache::Unchanged => pattern.into(),
    }
}

impl Session<'_> {
    pub(super) fn read(&mut self, args: &ReadArgs) -> Result<()> {
        let manifest = self.dir.manifest.clone().context("nothing has been written")?;
        if manifest.records() == 0 {
            refuse!("{} holds no records", self.dir.path().display());
        }
        let seek_by = match args.pattern {
            Pattern::Random => Some(SeekBy::Offset),
            Pattern::Time => Some(SeekBy::Time),
            Pattern::Sequential if args.rate.is_some() => {
                refuse!("--rate paces seeks, not replays")
            }
            Pattern::Sequential => None,
        };
        let unlimited = args.records.is_none() && args.duration.is_none();
        let default_duration = (unlimited && seek_by.is_some()).then_some(DEFAULT_SEEK_DURATION);
        let goal = Goal { records: args.records, duration: args.duration.or(default_duration) };
        let deadline = Deadline::new(self.cli.run.warmup, goal.duration);
        let allowance = Arc::new(Allowance::new(deadline, goal.records, args.rate));

        let files = LogFiles::list(self.dir.path(), manifest.partitions())?;
        let engine = self.open_engine(None, args.mapped)?;
        let topic = engine.topic(TOPIC)?;
        manifest.check_offsets(&topic)?;

        let name = name(args.pattern, args.cache);
        let one_replay = (unlimited && seek_by.is_none()).then(|| manifest.records());
        let mut phase =
            self.begin_phase(&name, Goal { records: goal.records.or(one_replay), ..goal });
        let tasks = (args.readers * args.in_flight) as usize;
        let checker = || Checker::new(manifest.recipe);
        let mut cache;
        let outcome = if let Some(by) = seek_by {
            let spans = Span::survey(&topic.partitions(), &mut checker()).wait()?;
            let targets = spans.iter().map(|span| span.targets(by)).sum();
            cache = CacheControl::new(args.cache, files, targets);
            let mut random = Rng::with_seed(self.cli.run.seed);
            let seeker =
                |_| Seeker::new(by, random.fork(), checker(), allowance.clone(), spans.clone());
            let seekers = (0..tasks).map(seeker).collect();
            self.run_rounds(args, &mut phase, &mut cache, &allowance, seekers, Seeker::run)
        } else {
            cache = CacheControl::new(args.cache, files, manifest.records());
            let shares = share_out(topic.partitions(), &manifest, tasks).into_iter();
            let replayer = |share| Replayer::new(share, checker(), allowance.clone(), unlimited);
            let replayers = shares.map(replayer).collect();
            self.run_rounds(args, &mut phase, &mut cache, &allowance, replayers, Replayer::run)
        };

        self.report.measurements.push(Measurement {
            description: describe(args),
            settings: json!({
                "pattern": args.pattern,
                "cache": args.cache,
                "readers": args.readers,
                "in_flight": args.in_flight,
                "mapped": args.mapped,
                "rate": args.rate,
                "records": goal.records,
                "duration_seconds": goal.duration.map(|duration| duration.as_secs_f64()),
            }),
            cache: Some(cache.into_report()),
            ..Measurement::take(&name, &mut phase, Metric::Read, &engine).paced(
                args.rate,
                &mut phase,
                Metric::ReadLateness,
            )
        });
        self.report.errors.extend(phase.into_errors());
        outcome?;
        Ok(engine.close().wait()?)
    }

    /// Runs `readers` until they finish. They pause whenever the cache needs attention.
    fn run_rounds<R: Send + 'static, F: Future<Output = Result<Ended<R>>> + 'static>(
        &self,
        args: &ReadArgs,
        phase: &mut Phase,
        cache: &mut CacheControl,
        allowance: &Allowance,
        readers: Vec<R>,
        run: fn(R, Rc<Context>) -> F,
    ) -> Result<()> {
        let placements = (0..args.readers as usize).cycle();
        let mut readers: Vec<(usize, R)> = placements.zip(readers).collect();
        while !readers.is_empty() && !phase.stopped() {
            allowance.begin_round(cache.begin_round(phase)?);
            let task = |(placement, reader)| {
                Task::new(placement, move |context| async move {
                    Ok(match run(reader, context).await? {
                        Ended::Paused(reader) => Some((placement, reader)),
                        Ended::Finished => None,
                    })
                })
            };
            let paused = phase.run_round(&self.clients, readers.into_iter().map(task).collect());
            readers = paused.into_iter().flatten().collect();
            cache.end_round()?;
        }
        Ok(())
    }
}

/// Deals the partitions that hold records out to `tasks`; spare tasks read one of them again.
fn share_out(
    partitions: Vec<Partition>,
    manifest: &Manifest,
    tasks: usize,
) -> Vec<Vec<(Partition, u64)>> {
    let ends = manifest.end_offsets.iter().copied();
    let filled: Vec<_> = partitions.into_iter().zip(ends).filter(|&(_, end)| end > 0).collect();
    let share = |task| filled[task % filled.len()..].iter().step_by(tasks).cloned().collect();
    (0..tasks).map(share).collect()
}

fn describe(args: &ReadArgs) -> String {
    let readers = counted(args.readers.into(), "reader");
    let mapped = if args.mapped { ", through mappings" } else { "" };
    let per_batch = if args.pattern == Pattern::Sequential { ", latency per batch" } else { "" };
    format!("{readers}, {} in flight each{mapped}{per_batch}", args.in_flight)
}
