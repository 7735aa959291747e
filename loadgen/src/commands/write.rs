//! `write`, and the writing side of `mixed` and `sweep`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};
use uringlog::{Engine, EngineConfig, Topic, Wait};

use super::{Session, workload};
use crate::baseline;
use crate::cli::WriteArgs;
use crate::data::{Manifest, Recipe, TOPIC};
use crate::failure::{is_wrong_call, refuse};
use crate::harness::{Findings, Metric, Phase, Task};
use crate::report::{Measurement, Pacing};
use crate::tasks::{Lane, ProducePlan, Writers, append_one_by_one, produce};

pub const NAME: &str = "write";

/// The engine's own intervals are minutes, and most runs would end before any maintenance.
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

/// An open log that is about to be written to.
pub struct WriteRun {
    pub engine: Engine,
    pub topic: Topic,
    pub manifest: Manifest,
    pub lanes: Arc<[Arc<Lane>]>,
}

impl Session<'_> {
    pub(super) fn write(&mut self, name: &str, args: &WriteArgs) -> Result<()> {
        workload::check_arrival(args.spacing, args.rate.is_some())?;
        let run = self.begin_write(args, false)?;
        let (measurement, errors) = self.write_phase(&run, name, args);
        self.end_write(run, vec![measurement], errors)
    }

    pub(super) fn write_phase(
        &self,
        run: &WriteRun,
        name: &str,
        args: &WriteArgs,
    ) -> (Measurement, Vec<Error>) {
        let (rows, timing) = ([(name, Metric::Append)], self.timing.clone());
        let mut phase = Phase::new(&rows, workload::goal(args), timing, &run.engine);
        phase.run_round(
            &self.clients,
            run.producer_tasks(args, workload::plan(args, &self.cli.run)).0,
        );
        let mut found = phase.finish();
        (run.measure(args, &mut found), found.errors)
    }

    pub(super) fn begin_write(&mut self, args: &WriteArgs, mapped: bool) -> Result<WriteRun> {
        workload::check(args)?;
        let (config, sizes) = (workload::topic_config(args)?, args.record_size);
        let timestamp_type = config.get("message.timestamp.type");
        let recipe = Recipe {
            seed: self.cli.run.seed,
            record_size: sizes.smallest as usize,
            largest_record_size: (sizes.largest > sizes.smallest).then_some(sizes.largest as usize),
            compressible_percent: args.compressible,
            log_append_time: timestamp_type.is_some_and(|kind| kind == "LogAppendTime"),
            keys: args.keys,
        };
        let mut manifest = self.claim_or_continue(recipe, args.partitions)?;

        let mut defaults = EngineConfig::default();
        if args
            .config
            .iter()
            .any(|(name, _)| name.starts_with("retention.") || name == "cleanup.policy")
        {
            defaults = defaults
                .retention_check_interval(MAINTENANCE_INTERVAL)
                .cleaner_backoff(MAINTENANCE_INTERVAL);
        }
        let engine = self.open_engine(defaults, args.merge, mapped)?;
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
        if workload::plan(args, &self.cli.run).races {
            manifest.note_racing();
        }
        manifest.complete = false;
        self.dir.save(&manifest)?;
        Ok(WriteRun { engine, topic, manifest, lanes })
    }

    /// Earlier records are kept and added to, so the new ones must be of the same kind.
    fn claim_or_continue(&mut self, recipe: Recipe, partitions: u32) -> Result<Manifest> {
        let Some(earlier) = &self.dir.manifest else {
            let manifest = Manifest::new(recipe, partitions);
            self.dir.save(&manifest)?;
            return Ok(manifest);
        };
        if earlier.recipe != recipe || earlier.partitions() != partitions {
            let Recipe {
                seed,
                record_size,
                largest_record_size,
                compressible_percent,
                log_append_time,
                keys,
            } = earlier.recipe;
            refuse!(
                "{} holds an earlier run; use a new directory, or add to it with --partitions {} \
                 --record-size {record_size}{} --seed {seed} --compressible {compressible_percent} \
                 --config message.timestamp.type={} {}",
                self.dir.path().display(),
                earlier.partitions(),
                largest_record_size.map_or(String::new(), |largest| format!("..{largest}")),
                if log_append_time { "LogAppendTime" } else { "CreateTime" },
                keys.map_or("and no --keys".into(), |keys| format!("--keys {keys}")),
            );
        }
        Ok(earlier.clone())
    }

    /// The first of `measurements` are of writes, and get the disk's figures.
    pub(super) fn end_write(
        &mut self,
        mut run: WriteRun,
        mut measurements: Vec<Measurement>,
        mut errors: Vec<Error>,
    ) -> Result<()> {
        errors.extend(run.engine.close().wait().err().map(Into::into));
        // A refused call stored nothing. After any other error, what the log holds is unknown.
        let only_refusals = errors.iter().all(is_wrong_call);
        if only_refusals {
            run.manifest.extend_to(&Vec::from_iter(run.lanes.iter().map(|lane| lane.end())));
            run.manifest.complete = true;
            errors.extend(self.dir.save(&run.manifest).err());
        }
        if only_refusals && !errors.is_empty() {
            return Err(errors.swap_remove(0));
        }
        self.report.errors.extend(errors);

        if self.wants_baseline() {
            let name = measurements[0].figures.name.clone();
            match baseline::writes(
                self.dir.path(),
                baseline::time_for(measurements[0].figures.seconds),
            ) {
                Ok(disk) => {
                    let writes = measurements.iter_mut().filter(|it| it.figures.name == name);
                    writes.for_each(|measurement| measurement.compare_with_writes(&disk));
                }
                Err(error) => self.report.note_no_baseline(&error),
            }
        }
        self.report.add(measurements);
        Ok(())
    }
}

impl WriteRun {
    /// With fewer producers than partitions each takes several; with more, they share.
    pub fn producer_tasks(&self, args: &WriteArgs, plan: ProducePlan) -> (Vec<Task<()>>, Writers) {
        let (writing, writers) = Writers::start();
        let task = |index: u64| {
            let first = index as usize % self.lanes.len();
            let lanes = match workload::writes_everywhere(args) {
                true => Arc::clone(&self.lanes),
                false => {
                    self.lanes[first..].iter().step_by(plan.producers as usize).cloned().collect()
                }
            };
            let engine = (args.blocking || plan.is_atomic).then(|| self.engine.clone());
            let (placement, writing) =
                (if plan.races { index as usize } else { first }, writing.clone());
            let task = Task::new(placement, move |context| async move {
                let _until_done = writing;
                match engine {
                    Some(engine) => append_one_by_one(context, plan, index, lanes, engine).await,
                    None => produce(context, plan, index, lanes).await,
                }
            });
            task.blocking(args.blocking)
        };
        ((0..plan.producers).map(task).collect(), writers)
    }

    /// Takes the first of the phase's rows.
    pub fn measure(&self, args: &WriteArgs, found: &mut Findings) -> Measurement {
        let settings = workload::settings(args, &self.topic.config());
        Measurement::take_next(found, workload::describe(args), settings)
            .paced(args.rate.map(|rate| Pacing::new(rate, args.spacing)), &found.append_lateness)
            .with_stages(&found.engine)
    }
}
