//! Drives uringlog through its public API, checks every record it reads back, and reports rates
//! and latency percentiles. The manual is `docs/load-generator.md`.
//!
//! `commands` plan a run out of `tasks`, which the `harness` runs and times. `data` knows what the
//! log must hold, and `report` presents the outcome.

mod cli;
mod commands;
mod data;
mod failure;
mod harness;
mod host;
mod report;
mod tasks;
mod units;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tracing_subscriber::EnvFilter;

use cli::Cli;
use commands::Session;
use report::Outputs;

fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::from_default_env())
        .with_writer(io::stderr)
        .init();

    let errors = run(&cli).unwrap_or_else(|error| vec![error]);
    // Tasks tend to fail alike, so the first error stands for the rest.
    let Some(error) = errors.first() else {
        return ExitCode::SUCCESS;
    };
    let _ = writeln!(io::stderr(), "error: {}", failure::describe(error));
    ExitCode::from(if failure::is_wrong_call(error) { 2 } else { 1 })
}

/// Returns the errors of a run that got far enough to be reported.
fn run(cli: &Cli) -> Result<Vec<anyhow::Error>> {
    let outputs =
        Outputs::check(&cli.output, &commands::measurement_names(cli), cli.run.dir.as_deref())?;
    harness::stop_on_signals()?;

    let mut report = Session::run(cli)?;
    let published = outputs.publish(&report);
    report.errors.extend(published.err());
    Ok(report.errors)
}
