//! Reads the command line.

use std::env;
use std::ffi::OsString;

use anyhow::Result;
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches};

use crate::cli::Cli;
use crate::engine_settings;
use crate::excerpt::Excerpt;

const SET: &str = "set";

pub fn command() -> Command {
    with_set(Cli::command())
}

/// `--set` is not global, since clap would keep only those that follow the last subcommand.
fn with_set(command: Command) -> Command {
    let set = Arg::new(SET)
        .long(SET)
        .value_name("NAME=VALUE")
        .action(ArgAction::Append)
        .help("An engine setting, such as memory.budget=256MiB. It overrides the other options")
        .help_heading("Engine");
    command.arg(set).mut_subcommands(with_set)
}

/// Exits if clap refuses the arguments, or was asked for help.
pub fn parse() -> Result<Cli> {
    let matches = command().try_get_matches().unwrap_or_else(|error| {
        // clap quotes an argument whole, so it is given short ones to complain of.
        command().try_get_matches_from(env::args_os().map(shorten)).err().unwrap_or(error).exit()
    });
    let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let levels = std::iter::successors(Some(&matches), |level| Some(level.subcommand()?.1));
    let settings = levels.flat_map(|level| level.get_many::<String>(SET).into_iter().flatten());
    cli.store.config = engine_settings::resolve(&cli.store, settings)?;
    Ok(cli)
}

fn shorten(argument: OsString) -> OsString {
    let text = argument.to_string_lossy();
    if Excerpt(&text).is_whole() { argument } else { Excerpt(&text).to_string().into() }
}
