//! Drives uringlog through its public API, checks every record it reads back, and reports rates
//! and latency percentiles. The manual is `docs/load-generator.md`.
//!
//! `commands` plan a run out of `tasks`, which the `harness` runs and times. `data` knows what the
//! log must hold, and `report` presents the outcome.

mod baseline;
mod cli;
mod commands;
mod data;
mod failure;
mod files;
mod harness;
mod host;
mod report;
mod tasks;
mod units;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use cli::{Cli, Command};
use commands::Session;
use report::Outputs;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let shown = std::env::var("RUST_LOG").ok().and_then(|targets| targets.parse().ok());
    let shown = shown.unwrap_or_else(|| Targets::new().with_default(Level::ERROR));
    let log = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_filter(shown);
    tracing_subscriber::registry().with(log).with(harness::span_layer()).init();

    let errors = run(&cli).unwrap_or_else(|error| vec![error]);
    // Tasks tend to fail alike, so the first error stands for the rest.
    let Some(error) = errors.first() else {
        return ExitCode::SUCCESS;
    };
    let _ = writeln!(io::stderr(), "error: {}", report::plain(&failure::describe(error)));
    ExitCode::from(if failure::is_wrong_call(error) { 2 } else { 1 })
}

/// Returns the errors of a run that got far enough to be reported.
fn run(cli: &Cli) -> Result<Vec<anyhow::Error>> {
    if let Some(Command::Compare(args)) = &cli.command {
        return commands::compare(cli, args);
    }
    harness::stop_on_signals()?;
    let dir = cli.run.dir.as_deref();
    if let Some(Command::Follow) = cli.command {
        return tasks::follower::follow(dir.context("a follower needs --dir")?)
            .map(|()| Vec::new());
    }
    let outputs = Outputs::check(&cli.output, &commands::row_names(cli), dir)?;
    let report = Session::run(cli)?;
    let document = report.document(&cli.gates);
    let published = outputs.publish_run(&report, &document);
    let mut errors = report.errors;
    errors.extend(published.err().into_iter().chain(report::failed_gates(&document.gates)));
    Ok(errors)
}
