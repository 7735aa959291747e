//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, value_parser};

use crate::in_repository;
use crate::settings::{Setting, parse_setting};

/// Measures uringlog side by side with other logs and with fio.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// Draws the table and the chart again, beside a saved results.json
    Render { results: PathBuf },
    /// Makes one measurement, described in JSON
    #[command(hide = true)]
    Child { job: String },
}

#[derive(Args)]
pub struct Options {
    /// A directory on the disk to measure; data goes in its subdirectory `uringlog-peers-data`
    #[arg(long, default_value_os_t = in_repository("benches/peers/target"))]
    pub dir: PathBuf,
    /// Where results.json, table.md and chart.svg go
    #[arg(long, default_value_os_t = in_repository("benches/peers/target/report"))]
    pub out: PathBuf,
    /// How many times everything is measured
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Multiplies sizes and durations
    #[arg(long, default_value_t = 1.0, value_parser = parse_scale)]
    pub scale: f64,
    /// Only these rows; an unknown name lists them all
    #[arg(long, value_delimiter = ',')]
    pub rows: Vec<String>,
    /// Only these contenders; `ours` means every uringlog one
    #[arg(long, value_delimiter = ',')]
    pub contenders: Vec<String>,
    /// Overrides a setting of every uringlog contender; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    pub set: Vec<Setting>,
    /// Leaves the read datasets for the next run to reuse
    #[arg(long)]
    pub keep_data: bool,
}

fn parse_scale(text: &str) -> Result<f64, &'static str> {
    let scale = text.parse().ok().filter(|scale| (0.005..=3.0).contains(scale));
    scale.ok_or("expected a number from 0.005 to 3")
}
