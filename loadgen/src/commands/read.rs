//! `read`: seeks in, or replays, what `write` left.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use uringlog::{EngineConfig, Wait};

use super::cache::CacheControl;
use super::{Session, workload};
use crate::baseline;
use crate::cli::{Arrival, Cache, Distribution, Pattern, ReadArgs, SeekBy};
use crate::data::{Checker, LogFiles, TOPIC};
use crate::failure::refuse;
use crate::harness::{Context, Deadline, Goal, Metric, Phase, Task};
use crate::report::{Measurement, Pacing};
use crate::tasks::{Allowance, Ended, Finder, Replayer, SeekPlan, Seeker};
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
        let seek_by = check(args)?;
        let unlimited = args.records.is_none() && args.duration.is_none();
        let default_duration = (unlimited && seek_by.is_some()).then_some(DEFAULT_SEEK_DURATION);
        let goal = Goal { records: args.records, duration: args.duration.or(default_duration) };
        let (deadline, seed) =
            (Deadline::new(self.cli.run.warmup, goal.duration), self.cli.run.seed);
        let schedule = args.rate.map(|rate| workload::schedule(rate, args.spacing, seed));
        let allowance = Arc::new(Allowance::new(deadline, goal.records, schedule));

        let files = LogFiles::list(self.dir.path(), manifest.partitions())?;
        // Reading leaves the log as it is, so that the next run reads the same.
        let config = EngineConfig::default().background_maintenance(false);
        let engine = self.open_engine(config, None, args.mapped)?;
        let topic = engine.topic(TOPIC)?;
        manifest.check_offsets(&topic)?;
        let (recipe, deletions) = (manifest.recipe, manifest.deletions(&topic));
        let (mut filled, mut records) = (Vec::new(), 0);
        for partition in topic.partitions() {
            let (offsets, end) = (partition.offsets()?, manifest.end(partition.index()));
            records += offsets.end - offsets.start;
            filled.extend((!offsets.is_empty()).then_some((partition, end)));
        }
        if records == 0 {
            refuse!("{} holds no records", self.dir.path().display());
        }

        let name = name(args.pattern, args.cache);
        let one_replay = (unlimited && seek_by.is_none()).then_some(records);
        let shown_goal = Goal { records: goal.records.or(one_replay), ..goal };
        let mut phase =
            Phase::new(&[(&name, Metric::Read)], shown_goal, self.timing.clone(), &engine);
        let tasks = args.readers * args.in_flight;
        let mut cache;
        let outcome = if let Some(by) = seek_by {
            let plan = SeekPlan { by, distribution: args.distribution, recipe, deletions };
            let spans = Finder::new(&plan).survey(&topic.partitions()).wait()?;
            ensure!(!spans.is_empty(), "mismatch: the last record of every partition is missing");
            cache =
                CacheControl::new(args.cache, files, spans.iter().map(|it| it.targets(by)).sum());
            let mut random = Rng::with_seed(seed);
            let seeker = |_| Seeker::new(plan, random.fork(), allowance.clone(), spans.clone());
            let seekers = (0..tasks).map(seeker).collect();
            self.run_rounds(args, &mut phase, &mut cache, &allowance, seekers, Seeker::run)
        } else {
            cache = CacheControl::new(args.cache, files, records);
            // Spare tasks read one of the partitions again.
            let share = |task: usize| {
                filled[task % filled.len()..].iter().step_by(tasks as usize).cloned().collect()
            };
            let replayer = |task| {
                Replayer::new(
                    share(task),
                    deletions,
                    Checker::new(recipe),
                    allowance.clone(),
                    unlimited,
                )
            };
            let replayers = (0..tasks as usize).map(replayer).collect();
            self.run_rounds(args, &mut phase, &mut cache, &allowance, replayers, Replayer::run)
        };

        let mut found = phase.finish();
        let mut measurement =
            Measurement::take_next(&mut found, describe(args), settings(args, goal))
                .paced(args.rate.map(|rate| Pacing::new(rate, args.spacing)), &found.read_lateness);
        self.report.errors.extend(found.errors);
        let outcome = outcome.and(engine.close().wait().map_err(Into::into));
        if seek_by.is_some() && args.cache == Cache::Cold && self.wants_baseline() {
            match baseline::random_reads(
                cache.files(),
                tasks,
                baseline::time_for(measurement.figures.seconds),
            ) {
                Ok(reads) => measurement.compare_with_reads(reads),
                Err(error) => self.report.note_no_baseline(&error),
            }
        }
        measurement.figures.cache = Some(cache.into_report());
        self.report.add(vec![measurement]);
        outcome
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
                .blocking(args.blocking)
            };
            let paused = phase.run_round(&self.clients, readers.into_iter().map(task).collect());
            readers = paused.into_iter().flatten().collect();
            cache.end_round()?;
        }
        Ok(())
    }
}

/// What the reads seek by, or `None` for a replay.
fn check(args: &ReadArgs) -> Result<Option<SeekBy>> {
    workload::check_arrival(args.spacing, args.rate.is_some())?;
    if args.blocking && args.in_flight > 1 {
        refuse!("a --blocking thread has one read in flight; raise --readers, not --in-flight");
    }
    Ok(match args.pattern {
        Pattern::Random => Some(SeekBy::Offset),
        Pattern::Time => Some(SeekBy::Time),
        Pattern::Sequential if args.rate.is_some() => refuse!("--rate paces seeks, not replays"),
        Pattern::Sequential if args.distribution != Distribution::Uniform => {
            refuse!("--distribution chooses what is sought, and a replay reads everything")
        }
        Pattern::Sequential => None,
    })
}

fn settings(args: &ReadArgs, goal: Goal) -> Value {
    json!({
        "pattern": args.pattern,
        "distribution": args.distribution,
        "cache": args.cache,
        "readers": args.readers,
        "blocking": args.blocking,
        "in_flight": args.in_flight,
        "mapped": args.mapped,
        "rate": args.rate,
        "arrival": args.spacing.arrival.unwrap_or(Arrival::Steady),
        "records": goal.records,
        "duration_seconds": goal.duration.map(|duration| duration.as_secs_f64()),
    })
}

fn describe(args: &ReadArgs) -> String {
    let readers =
        counted(args.readers.into(), if args.blocking { "blocking thread" } else { "reader" });
    let target = match args.distribution {
        Distribution::Uniform => "",
        Distribution::Zipf => ", of hot records",
        Distribution::Recent => ", of recent records",
    };
    let mapped = if args.mapped { ", through mappings" } else { "" };
    let per_batch = if args.pattern == Pattern::Sequential { ", latency per batch" } else { "" };
    format!("{readers}, {} in flight each{target}{mapped}{per_batch}", args.in_flight)
}
