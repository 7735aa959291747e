//! The `uringlog` command: thin commands over the library. The manual is `docs/commands.md`.

mod arguments;
mod cli;
mod commands;
mod engine_settings;
#[path = "../../error/excerpt.rs"]
mod excerpt;
mod failure;
mod input;
mod output;
mod progress;
mod reserved;
mod settings;
mod signals;
mod store;
mod terminal;
mod threads;
mod units;

use std::io;
use std::process::ExitCode;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

fn main() -> ExitCode {
    // Commands report for themselves whatever matters to their users.
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::OFF.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(io::stderr)
        .init();
    let outcome = arguments::parse().and_then(commands::run);
    outcome.map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS)
}
