//! What a run measures: rows of work, each with its contenders.

mod contenders;
mod durable;
mod pipelined;
mod reads;
mod rows;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::cli::Options;
use crate::job::{Job, Subject, Work};
use crate::measure::{Figure, Sample};
use crate::settings::configure;

/// In `--contenders`, every uringlog contender.
const OURS: &str = "ours";

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    /// The first is the headline.
    pub columns: &'static [Figure],
    pub contenders: Vec<Contender>,
    /// The peers that are not in the row, and why.
    pub absent: Vec<(Subject, &'static str)>,
    pub calibration: Option<Calibration>,
}

pub struct Contender {
    pub name: String,
    pub job: Job,
}

/// A job that runs once, before the rounds, to settle a parameter of the row's work.
pub struct Calibration {
    pub job: Job,
    pub apply: fn(&Sample, &mut Work),
}

/// The rows and contenders that the options select, with `--set` applied.
pub fn select(options: &Options) -> Result<Vec<Row>> {
    let mut rows = rows::all(options.scale)?;
    if !cfg!(feature = "commonware") {
        rows.iter_mut().for_each(|row| row.leave_out(Subject::Commonware, "not in this build"));
    }
    check_names("row", &options.rows, rows.iter().map(|row| row.name))?;
    let contenders = rows.iter().flat_map(|row| &row.contenders).map(|each| each.name.as_str());
    check_names("contender", &options.contenders, contenders.chain([OURS]))?;

    let chosen = |names: &[String], name: &str| names.is_empty() || names.iter().any(|n| n == name);
    rows.retain(|row| chosen(&options.rows, row.name));
    for row in &mut rows {
        row.contenders.retain(|Contender { name, job }| {
            chosen(&options.contenders, name)
                || (job.subject == Subject::Uringlog && chosen(&options.contenders, OURS))
        });
        let jobs = row.contenders.iter_mut().map(|contender| &mut contender.job);
        let jobs = jobs.chain(row.calibration.as_mut().map(|calibration| &mut calibration.job));
        for job in jobs.filter(|job| job.subject == Subject::Uringlog) {
            job.settings.retain(|(name, _)| options.set.iter().all(|(other, _)| other != name));
            job.settings.extend_from_slice(&options.set);
            // A misspelt setting should fail now, not minutes into the run.
            drop(configure(&job.settings)?);
        }
    }
    rows.retain(|row| !row.contenders.is_empty());
    ensure!(!rows.is_empty(), "none of those contenders is in those rows");
    Ok(rows)
}

fn check_names<'a>(
    kind: &str,
    given: &[String],
    known: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let known: BTreeSet<_> = known.collect();
    for name in given {
        let choices = Vec::from_iter(known.iter().copied()).join(", ");
        ensure!(known.contains(name.as_str()), "there is no {kind} `{name}`; there are: {choices}");
    }
    Ok(())
}

#[cfg(test)]
pub fn every_row() -> Vec<Row> {
    rows::all(1.0).unwrap()
}
