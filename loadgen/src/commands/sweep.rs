//! `sweep`: paced writes at one rate after another, to find the highest that holds a p99 goal.
//!
//! The engine stays open throughout, so that the steps find its journal and buffers as a service would.

use std::time::Duration;

use anyhow::{Error, Result};
use futures_util::future::try_join_all;
use uringlog::Wait;

use super::search::search;
use super::write::{self, WriteRun};
use super::{Session, workload};
use crate::cli::WriteArgs;
use crate::failure::refuse;
use crate::harness::interrupted;
use crate::report::{Measurement, Step, Sweep};

const DEFAULT_STEP: Duration = Duration::from_secs(2);
const DEFAULT_REPEATS: u32 = 3;
/// With fewer calls than this, a step's p99 would be its slowest call.
const FEWEST_CALLS: f64 = 100.0;

impl Session<'_> {
    pub(super) fn sweep(&mut self, args: &WriteArgs) -> Result<()> {
        let Some(goal) = self.cli.gates.max_p99 else {
            refuse!("`sweep` needs the goal to hold, such as --max-p99 2ms");
        };
        let duration = args.duration.unwrap_or(DEFAULT_STEP);
        let at = |rate| WriteArgs { rate, duration: Some(duration), ..args.clone() };
        workload::check_arrival(args.spacing, true)?;
        let mut run = self.begin_write(args, false)?;

        let mut errors = Vec::new();
        let flat_out = args.rate.is_none().then(|| self.step(&mut run, &at(None), &mut errors));
        let flat_out_rate = flat_out.as_ref().map(|it| it.figures.records_per_sec);
        let ceiling = args.rate.or(flat_out_rate.map(f64::round)).unwrap_or_default().max(1e-3);
        let floor =
            FEWEST_CALLS * f64::from(workload::records_per_call(args)) / duration.as_secs_f64();

        let (goal_us, mut steps) = (goal.as_secs_f64() * 1e6, Vec::new());
        let repeats = self.cli.run.rounds.unwrap_or(DEFAULT_REPEATS);
        let verdict = search(floor, ceiling, repeats as usize, |rate| {
            // A report needs a step, even if that step ends at once.
            let has_any = flat_out.is_some() || !steps.is_empty();
            if !errors.is_empty() || interrupted() && has_any {
                return None;
            }
            let step = self.step(&mut run, &at(Some(rate)), &mut errors);
            let figures = &step.figures;
            let meets_goal = figures.latency_us.count > 0 && figures.latency_us.p99 <= goal_us;
            let is_whole = errors.is_empty() && !interrupted();
            let held = is_whole && meets_goal && figures.kept_up == Some(true);
            steps.extend((is_whole || !has_any).then_some((rate, held, step)));
            is_whole.then_some(held)
        });

        // The headline is the sustainable rate's tries, or failing that the lowest rate's.
        let shown = verdict.sustainable.or(steps.first().map(|step| step.0));
        let tries = steps.iter().filter(|step| Some(step.0) == shown).map(|step| step.2.clone());
        let mut headline = Vec::from_iter(tries);
        headline.extend(flat_out.filter(|_| headline.is_empty()));
        headline.iter_mut().for_each(|it| it.figures.name = write::NAME.into());
        self.report.sweep = Some(Sweep {
            max_p99_us: goal_us,
            sustainable_rate: verdict.sustainable,
            noisy: verdict.is_noisy,
            highest_rate_held: verdict.highest_held,
            lowest_rate_failed: verdict.lowest_failed,
            flat_out_rate,
            steps: steps
                .into_iter()
                .map(|(rate, held, it)| Step { rate, held, figures: it.figures })
                .collect(),
        });
        self.end_write(run, headline, errors)
    }

    fn step(&self, run: &mut WriteRun, args: &WriteArgs, errors: &mut Vec<Error>) -> Measurement {
        // A sweep can write more than a disk holds, so it deletes as it goes, but only what is its own.
        if self.dir.is_claimed() && run.lanes.iter().any(|lane| lane.end().offset > 0) {
            run.manifest.note_truncation();
            let truncations =
                run.lanes.iter().map(|lane| lane.partition.truncate_before(lane.end().offset));
            errors.extend(try_join_all(truncations).wait().err().map(Into::into));
            errors.extend(self.dir.settle().err());
        }
        let name = args.rate.map_or("flat-out".into(), |rate| format!("rate-{rate}"));
        let (measurement, more_errors) = self.write_phase(run, &name, args);
        errors.extend(more_errors);
        measurement
    }
}
