//! Measures uringlog side by side with other logs and with the bare disk.
//!
//! `plan` says what to measure, `runner` gives each measurement to a fresh process, `drivers` does
//! the work there, and `report` compares the results with the targets.

mod cli;
mod drivers;
mod job;
mod measure;
mod payload;
mod plan;
mod report;
mod runner;
mod settings;
mod workspace;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

use cli::{Cli, Command};
use report::Results;

#[global_allocator]
static ALLOCATOR: measure::heap::Counting = measure::heap::Counting;

fn main() -> Result<()> {
    let Cli { command, options } = Cli::parse();
    match command {
        None => report::publish(&runner::run(&options)?, &options.out),
        Some(Command::Render { results }) => {
            report::publish(&Results::load(&results)?, results.parent().unwrap_or(Path::new(".")))
        }
        Some(Command::Child { job }) => {
            let sample = drivers::run_here(&serde_json::from_str(&job)?)?;
            println!("{}", serde_json::to_string(&sample)?);
            Ok(())
        }
    }
}

/// A path in the checkout that this program was built from.
fn in_repository(path: &str) -> PathBuf {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    here.ancestors().nth(2).unwrap_or(here).join(path)
}
