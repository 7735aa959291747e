//! The `uringlog` command: thin commands over the library. The manual is `docs/commands.md`.

mod cli;
mod commands;
mod failure;
mod input;
mod output;
mod progress;
mod settings;
mod signals;
mod store;
mod terminal;
mod units;

use std::io;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    // Commands report for themselves whatever matters to their users.
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::OFF.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(io::stderr)
        .init();
    commands::run(cli).map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS)
}
