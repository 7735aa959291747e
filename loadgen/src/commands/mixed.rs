//! `mixed`: producers, tailing readers and seekers in one phase, which the producers end.

use std::sync::Arc;

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;
use uringlog::Wait;

use super::{Session, write};
use crate::cli::{MixedArgs, SeekBy};
use crate::data::Checker;
use crate::harness::{Deadline, Metric, Task};
use crate::report::Measurement;
use crate::tasks::{Allowance, Seeker, Tailer};
use crate::units::counted;

const DELIVERY: &str = "delivery";

pub fn measurement_names(args: &MixedArgs) -> Vec<String> {
    let delivery = (args.readers > 0).then_some(DELIVERY);
    let seek = (args.seekers > 0).then_some(seek_name(args.pattern));
    [Some(write::NAME), delivery, seek].into_iter().flatten().map(Into::into).collect()
}

fn seek_name(by: SeekBy) -> &'static str {
    match by {
        SeekBy::Offset => "seek-offset",
        SeekBy::Time => "seek-time",
    }
}

impl Session<'_> {
    pub(super) fn mixed(&mut self, args: &MixedArgs) -> Result<()> {
        let run = self.begin_write(&args.write, args.mapped)?;
        let checker = || Checker::new(run.manifest.recipe);
        let (mut tasks, writers) = run.producer_tasks();

        for _ in 0..args.readers {
            for lane in &run.lanes {
                let tailer = Tailer::open(Arc::clone(lane), checker()).wait()?;
                let writers = writers.clone();
                // One further on, so that with several threads a record crosses to another.
                let placement = tasks.len() + 1;
                tasks.push(Task::new(placement, |context| tailer.run(context, writers)));
            }
        }
        let allowance = Arc::new(Allowance::new(Deadline::NEVER, None, args.seek_rate));
        let mut random = Rng::with_seed(self.cli.run.seed);
        for _ in 0..args.seekers {
            let allowance = Arc::clone(&allowance);
            let seeker = Seeker::new(args.pattern, random.fork(), checker(), allowance, [].into())
                .following(run.topic.partitions(), writers.clone());
            tasks.push(Task::new(tasks.len(), |context| async {
                seeker.run(context).await.map(drop)
            }));
        }

        let mut phase = self.begin_phase("mixed", run.goal);
        phase.run_round(&self.clients, tasks);

        let mut measurements = vec![run.measure(write::NAME, &mut phase)];
        let settings = json!({
            "readers": args.readers,
            "seekers": args.seekers,
            "pattern": args.pattern,
            "seek_rate": args.seek_rate,
            "mapped": args.mapped,
        });
        if args.readers > 0 {
            let readers = counted(args.readers.into(), "tailing reader");
            measurements.push(Measurement {
                description: format!("from the append's call to its arrival at {readers}"),
                settings: settings.clone(),
                ..Measurement::take(DELIVERY, &mut phase, Metric::Delivery, &run.engine)
            });
        }
        if args.seekers > 0 {
            measurements.push(Measurement {
                description: format!(
                    "{} in the growing log",
                    counted(args.seekers.into(), "seeker")
                ),
                settings,
                ..Measurement::take(seek_name(args.pattern), &mut phase, Metric::Read, &run.engine)
                    .paced(args.seek_rate, &mut phase, Metric::ReadLateness)
            });
        }
        self.end_write(run, phase, measurements)
    }
}
