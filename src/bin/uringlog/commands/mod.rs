//! What each command does.

mod backup;
mod batches;
mod check;
mod consume;
mod doctor;
mod dump;
mod group;
mod maintenance;
mod produce;
mod topic;

use std::io::{self, Write};

use anyhow::Result;

use crate::arguments;
use crate::cli::{Cli, Command, Format, FormatArgs, StoreArgs};
use crate::failure::wrong_call;

pub fn run(Cli { command, store }: Cli) -> Result<()> {
    match command {
        Command::Topic(command) => topic::run(&store, command),
        Command::Produce(args) => {
            check_format(&args.format).and_then(|()| produce::run(&store, &args))
        }
        Command::Consume(args) => {
            let config = store.config.clone().acknowledged_only(args.acknowledged);
            let store = StoreArgs { config, ..store };
            check_format(&args.format).and_then(|()| consume::run(&store, &args))
        }
        Command::Truncate(args) => maintenance::truncate(&store, &args),
        Command::Maintain { topic } => maintenance::maintain(&store, topic.as_deref()),
        Command::Backup { to, max_rate } => backup::run(&store, &to, max_rate),
        Command::Export { topic, to, partition } => {
            maintenance::export(&store, &topic, partition, to)
        }
        Command::Group(command) => group::run(&store, command),
        Command::Dump { file, batches_only } => dump::run(&file, batches_only),
        Command::Verify => check::verify(&store),
        Command::Repair { apply } => check::repair(&store, apply),
        Command::Doctor => doctor::run(&store),
        Command::Completions { shell } => {
            // It would panic at a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut arguments::command(), "uringlog", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

fn check_format(args: &FormatArgs) -> Result<()> {
    match (args.format, &args.key_separator) {
        (Format::Json, Some(_)) => Err(wrong_call("--key-separator is for --format lines")),
        _ => Ok(()),
    }
}
