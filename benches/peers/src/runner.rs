//! Runs the rounds. A row's contenders run one after another, in a new order each round, so that
//! drift in the host and leftovers from a neighbour fall on all alike.

use std::time::Instant;

use anyhow::{Context, Result};

use crate::cli::Options;
use crate::plan::{self, Row};
use crate::report::{Results, describe_sample};
use crate::workspace::Workspace;

pub fn run(options: &Options) -> Result<Results> {
    let started = Instant::now();
    let mut rows = plan::select(options)?;
    let workspace = Workspace::open(&options.dir, options.keep_data)?;
    for row in &mut rows {
        prepare(row, &workspace).with_context(|| format!("cannot prepare {}", row.name))?;
    }

    let (mut results, mut rng) = (Results::empty(&rows, options.scale), fastrand::Rng::new());
    for round in 0..options.rounds as usize {
        for (row, measured) in rows.iter().zip(&mut results.rows) {
            let mut order: Vec<_> = (0..row.contenders.len()).collect();
            rng.shuffle(&mut order);
            for index in order {
                let contender = &row.contenders[index];
                let sample = workspace
                    .measure(&contender.job)
                    .with_context(|| format!("{} failed at {}", contender.name, row.name))?;
                eprintln!(
                    "[{:4}s] round {}/{}  {:<17} {:<20} {}",
                    started.elapsed().as_secs(),
                    round + 1,
                    options.rounds,
                    row.name,
                    contender.name,
                    describe_sample(&sample, row.columns),
                );
                measured.contenders[index].samples.push(sample);
            }
        }
        // An interrupted run keeps its finished rounds.
        results.rounds += 1;
        results.save(&options.out)?;
    }
    Ok(results)
}

fn prepare(row: &mut Row, workspace: &Workspace) -> Result<()> {
    for contender in &row.contenders {
        workspace.dataset_for(&contender.job)?;
    }
    if let Some(calibration) = &row.calibration {
        let sample = workspace.measure(&calibration.job)?;
        eprintln!("calibrated {}: {}", row.name, describe_sample(&sample, row.columns));
        for contender in &mut row.contenders {
            (calibration.apply)(&sample, &mut contender.job.work);
        }
    }
    Ok(())
}
