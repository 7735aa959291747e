//! `mixed`: producers, readers of the log's end and seekers in one phase, which the producers end.

use std::sync::Arc;

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;
use uringlog::Wait;

use super::write::{self, WriteRun};
use super::{Session, workload};
use crate::cli::{MixedArgs, SeekBy};
use crate::data::Checker;
use crate::harness::{Deadline, Metric, Phase, Task};
use crate::report::{Measurement, Pacing};
use crate::tasks::follower::{Follower, Setup};
use crate::tasks::{Allowance, Member, ProducePlan, SeekPlan, Seeker, Tailer, Writers};
use crate::units::counted;

pub fn rows(args: &MixedArgs) -> Vec<(&'static str, Metric)> {
    let seek = if args.pattern == SeekBy::Offset { "seek-offset" } else { "seek-time" };
    let rows = [
        (1, write::NAME, Metric::Append),
        (args.readers, "delivery", Metric::Delivery),
        (args.consumers, "group", Metric::Group),
        (args.followers, "follower", Metric::Follower),
        (args.seekers, seek, Metric::Read),
    ];
    rows.into_iter().filter(|row| row.0 > 0).map(|(_, name, metric)| (name, metric)).collect()
}

impl Session<'_> {
    pub(super) fn mixed(&mut self, args: &MixedArgs) -> Result<()> {
        workload::check_arrival(args.write.spacing, args.write.rate.or(args.seek_rate).is_some())?;
        let mut run = self.begin_write(&args.write, args.mapped)?;
        let plan =
            ProducePlan { has_no_readers: false, ..workload::plan(&args.write, &self.cli.run) };
        let (mut tasks, writers) = run.producer_tasks(&args.write, plan);
        if let Err(error) = self.add_readers(args, &run, &writers, &mut tasks) {
            // Nothing has been written, so the directory is still good.
            run.engine.close().wait()?;
            run.manifest.complete = true;
            self.dir.save(&run.manifest)?;
            return Err(error);
        }

        let rows = rows(args);
        let mut phase =
            Phase::new(&rows, workload::goal(&args.write), self.timing.clone(), &run.engine);
        phase.run_round(&self.clients, tasks);
        let mut found = phase.finish();

        let mut measurements = vec![run.measure(&args.write, &mut found)];
        let settings = json!({
            "readers": args.readers,
            "consumers": args.consumers,
            "followers": args.followers,
            "seekers": args.seekers,
            "pattern": args.pattern,
            "seek_distribution": args.seek_distribution.unwrap_or(args.write.distribution),
            "seek_rate": args.seek_rate,
            "mapped": args.mapped,
        });
        for &(_, metric) in &rows[1..] {
            let measurement =
                Measurement::take_next(&mut found, describe(args, metric), settings.clone());
            measurements.push(if metric == Metric::Read {
                let pacing = args.seek_rate.map(|rate| Pacing::new(rate, args.write.spacing));
                measurement.paced(pacing, &found.read_lateness)
            } else {
                measurement.lasting_at_least(measurements[0].figures.seconds)
            });
        }
        self.end_write(run, measurements, found.errors)
    }

    fn add_readers(
        &self,
        args: &MixedArgs,
        run: &WriteRun,
        writers: &Writers,
        tasks: &mut Vec<Task<()>>,
    ) -> Result<()> {
        let (recipe, deletions) = (run.manifest.recipe, run.manifest.deletions(&run.topic));
        for lane in (0..args.readers).flat_map(|_| run.lanes.iter().cloned()) {
            let tailer =
                Tailer::open(&lane.partition, lane.end().offset, Checker::new(recipe), deletions);
            let (tailer, writers) = (tailer.wait()?, writers.clone());
            // One further on, so that with several threads a record crosses to another.
            tasks.push(Task::new(tasks.len() + 1, async move |context| {
                tailer.run(&context, Metric::Delivery, writers, || lane.end()).await
            }));
        }
        if args.consumers > 0 {
            for member in
                Member::join_all(&run.engine, args.consumers, &run.lanes, recipe, deletions)
                    .wait()?
            {
                let writers = writers.clone();
                tasks.push(Task::new(tasks.len() + 1, |context| member.run(context, writers)));
            }
        }
        for _ in 0..args.followers {
            let first_offsets = run.lanes.iter().map(|lane| lane.end().offset).collect();
            let backend = run.engine.report().backend.to_string();
            let follower = Follower::start(
                self.dir.path(),
                &Setup { backend, recipe, deletions, first_offsets },
            )?;
            tasks.extend(follower.into_tasks(Arc::clone(&run.lanes), writers.clone()));
        }

        let (seed, distribution) =
            (self.cli.run.seed, args.seek_distribution.unwrap_or(args.write.distribution));
        let schedule =
            args.seek_rate.map(|rate| workload::schedule(rate, args.write.spacing, !seed));
        let allowance = Arc::new(Allowance::new(Deadline::NEVER, None, schedule));
        let (plan, mut random) =
            (SeekPlan { by: args.pattern, distribution, recipe, deletions }, Rng::with_seed(seed));
        for _ in 0..args.seekers {
            let seeker = Seeker::new(plan, random.fork(), Arc::clone(&allowance), [].into())
                .following(run.topic.partitions(), writers.clone());
            tasks.push(Task::new(tasks.len(), async |context| seeker.run(context).await.map(drop)));
        }
        Ok(())
    }
}

fn describe(args: &MixedArgs, metric: Metric) -> String {
    let receivers = match metric {
        Metric::Delivery => counted(args.readers.into(), "tailing reader"),
        Metric::Group => format!("a group of {}", counted(args.consumers.into(), "consumer")),
        Metric::Follower => {
            format!("{} outside the process", counted(args.followers.into(), "follower"))
        }
        _ => return format!("{} in the growing log", counted(args.seekers.into(), "seeker")),
    };
    format!("from the append's call to its arrival at {receivers}")
}
