//! `write`, and the writing side of `mixed`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use uringlog::{AckLevel, Engine, Topic, TopicConfig, Wait};

use super::Session;
use crate::cli::{Ack, WriteArgs};
use crate::data::{Manifest, Recipe, TOPIC};
use crate::failure::{is_wrong_call, refuse};
use crate::harness::{Deadline, Goal, Metric, Phase, Schedule, Task};
use crate::report::Measurement;
use crate::tasks::{Lane, ProducePlan, Writers, produce};
use crate::units::counted;

pub const NAME: &str = "write";

const DEFAULT_SIZE: u64 = 1 << 30;
const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// Refuses an absurd call before its buffer is allocated. The engine has tighter limits.
const LARGEST_CALL_BYTES: u64 = 1 << 30;
const MOST_RECORDS_PER_CALL: u32 = 1 << 24;

/// An open log that is about to be written to.
pub struct WriteRun<'a> {
    args: &'a WriteArgs,
    pub engine: Engine,
    pub topic: Topic,
    pub manifest: Manifest,
    pub lanes: Vec<Arc<Lane>>,
    pub goal: Goal,
    plan: ProducePlan,
}

impl Session<'_> {
    pub(super) fn write(&mut self, name: &str, args: &WriteArgs) -> Result<()> {
        let run = self.begin_write(args, false)?;
        let mut phase = self.begin_phase(name, run.goal);
        phase.run_round(&self.clients, run.producer_tasks().0);
        let measurement = run.measure(name, &mut phase);
        self.end_write(run, phase, vec![measurement])
    }

    pub(super) fn begin_write<'a>(
        &mut self,
        args: &'a WriteArgs,
        mapped: bool,
    ) -> Result<WriteRun<'a>> {
        let call_bytes = args.record_size.saturating_mul(args.batch_records.into());
        if call_bytes > LARGEST_CALL_BYTES || args.batch_records > MOST_RECORDS_PER_CALL {
            refuse!("--record-size and --batch-records make one call larger than any batch can be");
        }
        // Its timestamps are made up, and a later run reads what this one wrote.
        let mut config = TopicConfig::default().retention(None);
        for (name, value) in &args.config {
            config = config.set(name, value)?;
        }
        let config = config.partitions(args.partitions);
        let timestamp_type = config.get("message.timestamp.type");
        let recipe = Recipe {
            seed: self.cli.run.seed,
            record_size: args.record_size as usize,
            compressible_percent: args.compressible,
            log_append_time: timestamp_type.is_some_and(|kind| kind == "LogAppendTime"),
        };
        let mut manifest = self.claim_or_continue(recipe, args.partitions)?;

        let engine = self.open_engine(args.merge, mapped)?;
        let topic = engine.topic_or_create(TOPIC, config.clone()).wait()?;
        let stored = topic.config();
        if let Some((name, _)) =
            args.config.iter().find(|(name, _)| stored.get(name) != config.get(name))
        {
            let dir = self.dir.path().display();
            refuse!("{dir} was written with another {name}; use a new directory");
        }
        manifest.check_offsets(&topic)?;
        let open = |partition| Lane::open(partition, recipe).wait().map(Arc::new);
        let lanes = topic.partitions().into_iter().map(open).collect::<Result<_>>()?;
        manifest.complete = false;
        self.dir.save(&manifest)?;

        let goal = goal(args);
        let plan = plan(args, goal, self.cli.run.warmup);
        Ok(WriteRun { args, engine, topic, manifest, lanes, goal, plan })
    }

    /// Earlier records are kept and added to, so the new ones must be of the same kind.
    fn claim_or_continue(&mut self, recipe: Recipe, partitions: u32) -> Result<Manifest> {
        let Some(earlier) = &self.dir.manifest else {
            let manifest = Manifest::new(recipe, partitions);
            self.dir.save(&manifest)?;
            return Ok(manifest);
        };
        if earlier.recipe != recipe || earlier.partitions() != partitions {
            let Recipe { seed, record_size, compressible_percent, log_append_time } =
                earlier.recipe;
            refuse!(
                "{} holds an earlier run; use a new directory, or add to it with --partitions {} \
                 --record-size {record_size} --seed {seed} --compressible {compressible_percent} \
                 --config message.timestamp.type={}",
                self.dir.path().display(),
                earlier.partitions(),
                if log_append_time { "LogAppendTime" } else { "CreateTime" },
            );
        }
        Ok(earlier.clone())
    }

    pub(super) fn end_write(
        &mut self,
        mut run: WriteRun<'_>,
        phase: Phase,
        measurements: Vec<Measurement>,
    ) -> Result<()> {
        let mut errors = phase.into_errors();
        errors.extend(run.engine.close().wait().err().map(Into::into));
        // A refused call stored nothing. After any other error, what the log holds is unknown.
        let only_refusals = errors.iter().all(is_wrong_call);
        if only_refusals {
            run.manifest.end_offsets = run.lanes.iter().map(|lane| lane.end_offset()).collect();
            run.manifest.complete = true;
            errors.extend(self.dir.save(&run.manifest).err());
        }
        if only_refusals && !errors.is_empty() {
            return Err(errors.swap_remove(0));
        }
        self.report.measurements.extend(measurements);
        self.report.errors.extend(errors);
        Ok(())
    }
}

impl WriteRun<'_> {
    /// With fewer producers than partitions each takes several; with more, they share.
    pub fn producer_tasks(&self) -> (Vec<Task<()>>, Writers) {
        let (writing, writers) = Writers::start();
        let plan = self.plan;
        let task = |index: u64| {
            let first = index as usize % self.lanes.len();
            let lanes = self.lanes[first..].iter().step_by(plan.producers as usize);
            let (lanes, writing) = (lanes.cloned().collect(), writing.clone());
            Task::new(first, move |context| async move {
                let _until_done = writing;
                produce(context, plan, index, lanes).await
            })
        };
        ((0..plan.producers).map(task).collect(), writers)
    }

    pub fn measure(&self, name: &str, phase: &mut Phase) -> Measurement {
        let Self { args, plan, goal, .. } = self;
        let topic_config = self.topic.config();
        let topic_settings =
            topic_config.settings().map(|(name, value)| (name.into(), value.into()));
        let in_flight = match args.in_flight {
            Some(calls) => format!("{calls} in flight each"),
            None => "pipelined up to the memory budget".into(),
        };
        let ack = match args.ack {
            Ack::Synced => "synced",
            Ack::Written => "written",
        };
        Measurement {
            description: format!(
                "{}, {} a call, {in_flight}, acknowledged when {ack}",
                counted(plan.producers, "producer"),
                counted(args.batch_records.into(), "record"),
            ),
            settings: json!({
                "batch_records": args.batch_records,
                "producers": plan.producers,
                "in_flight": args.in_flight,
                "ack": args.ack,
                "rate": args.rate,
                "merge": args.merge,
                "timestamp_step_ms": plan.timestamp_step_ms,
                "records": goal.records,
                "duration_seconds": goal.duration.map(|duration| duration.as_secs_f64()),
                "config": topic_settings.collect::<serde_json::Map<_, _>>(),
            }),
            ..Measurement::take(name, phase, Metric::Append, &self.engine).paced(
                args.rate,
                phase,
                Metric::AppendLateness,
            )
        }
    }
}

fn goal(args: &WriteArgs) -> Goal {
    let (size, duration) = match (args.size, args.records, args.duration) {
        (None, None, None) => (Some(DEFAULT_SIZE), Some(DEFAULT_DURATION)),
        (size, _, duration) => (size, duration),
    };
    let by_size = size.map(|size| size.div_ceil(args.record_size));
    Goal { records: by_size.into_iter().chain(args.records).min(), duration }
}

fn plan(args: &WriteArgs, goal: Goal, warmup: Duration) -> ProducePlan {
    let producers = args.producers.unwrap_or(args.partitions);
    ProducePlan {
        producers: producers.into(),
        lanes_are_shared: producers > args.partitions,
        record_size: args.record_size as usize,
        batch_records: args.batch_records as usize,
        in_flight: args.in_flight.map_or(usize::MAX, |calls| calls as usize),
        ack_level: match args.ack {
            Ack::Synced => AckLevel::Synced,
            Ack::Written => AckLevel::Written,
        },
        timestamp_step_ms: args.timestamp_step.map(|step| step.as_millis() as i64),
        schedule: args.rate.map(|rate| Schedule::new(rate / f64::from(args.batch_records))),
        records: goal.records,
        deadline: Deadline::new(warmup, goal.duration),
    }
}
