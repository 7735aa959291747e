//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, FromArgMatches, Parser, Subcommand, ValueEnum, value_parser};
use serde::{Deserialize, Serialize};
use uringlog::{Backend, WriteMode};

use crate::units::{
    SizeRange, parse_duration, parse_gate_rate, parse_millisecond_or_more, parse_percent,
    parse_positive_size, parse_rate, parse_size, parse_size_range,
};

/// Load generator for uringlog.
///
/// With no command it writes, seeks and replays in a scratch directory on a real disk, prints one
/// report and cleans up. Every record read is checked against what was written.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub tour: TourArgs,
    #[command(flatten, next_help_heading = "Run")]
    pub run: RunArgs,
    #[command(flatten, next_help_heading = "Engine")]
    pub engine: EngineArgs,
    #[command(flatten, next_help_heading = "Output")]
    pub output: OutputArgs,
    #[command(flatten, next_help_heading = "Gates")]
    pub gates: GateArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Append records; the clock stops after the final sync
    Write(WriteArgs),
    /// Seek in or replay what `write` left in --dir
    Read(ReadArgs),
    /// Run writers, tailing readers and seekers together
    Mixed(MixedArgs),
    /// Find the highest rate of writes that holds --max-p99
    ///
    /// --duration is for each step [default: 2s], --rate is the highest to try, and --rounds is how
    /// often a rate near the limit is tried [default: 3].
    Sweep(WriteArgs),
    /// Set the --json reports of earlier runs side by side
    Compare(CompareArgs),
    /// What `mixed --followers` starts
    #[command(hide = true)]
    Follow,
}

#[derive(Args)]
pub struct TourArgs {
    /// With no command: value bytes to write [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_positive_size)]
    pub size: Option<u64>,
    /// With no command: how long each step after the write lasts [default: 1s]
    #[arg(long, value_name = "T", value_parser = parse_millisecond_or_more)]
    pub duration: Option<Duration>,
}

#[derive(Args)]
pub struct RunArgs {
    /// Data directory, kept afterwards: new, empty, or left by this tool [default: a scratch one]
    #[arg(long, global = true, value_name = "D")]
    pub dir: Option<PathBuf>,
    /// Run this long before measuring
    #[arg(long, global = true, value_name = "T", default_value = "0s", value_parser = parse_duration)]
    pub warmup: Duration,
    /// Repeat the run, and give the median and the spread
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    pub rounds: Option<u32>,
    /// Do not measure the bare disk afterwards
    #[arg(long, global = true)]
    pub no_baseline: bool,
    /// Seeds the values written and the places sought
    #[arg(long, global = true, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Client threads, each with its own runtime [default: the CPUs without a shard, 1 to 4]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    pub clients: Option<u32>,
    /// CPUs for the client threads, such as 0,1 [default: those without a shard first]
    #[arg(long, global = true, value_name = "LIST", value_delimiter = ',')]
    pub client_cpus: Vec<usize>,
    /// At a fixed rate, how long before a call is due a client spins instead of sleeping
    #[arg(long, global = true, value_name = "T", default_value = "2ms", value_parser = parse_duration)]
    pub pace_spin: Duration,
    /// Pin neither shards nor clients
    #[arg(long, global = true, conflicts_with_all = ["client_cpus", "shard_cpus"])]
    pub no_pin: bool,
}

#[derive(Args)]
pub struct EngineArgs {
    /// A file of engine settings, such as those in tuning/; other options override it
    #[arg(long, global = true, value_name = "FILE")]
    pub profile: Option<PathBuf>,
    /// How the engine reaches the disk [default: auto]
    #[arg(long, global = true, value_name = "auto|uring|syscall")]
    pub backend: Option<Backend>,
    /// Whether writes bypass the page cache [default: the engine's]
    #[arg(long, global = true, value_name = "direct|buffered")]
    pub io: Option<WriteMode>,
    /// Shard threads [default: the engine's]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    pub shards: Option<u32>,
    /// CPUs for the shards, such as 2,3
    #[arg(long, global = true, value_name = "LIST", value_delimiter = ',')]
    pub shard_cpus: Vec<usize>,
    /// Memory for records not yet stored [default: the engine's]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_positive_size)]
    pub memory_budget: Option<u64>,
    /// How long an idle shard spins before it sleeps [default: the engine's]
    #[arg(long, global = true, value_name = "T", value_parser = parse_duration)]
    pub spin: Option<Duration>,
    /// An engine setting by name, such as journal.bytes=256MiB; may be repeated
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = parse_setting)]
    pub set: Vec<(String, String)>,
}

#[derive(Args)]
pub struct OutputArgs {
    /// Write the report as JSON; `-` prints it in place of the summary
    #[arg(long, global = true, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write the report as one self-contained page
    #[arg(long, global = true, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// What to call this run in its reports and in comparisons
    #[arg(long, global = true, value_name = "TEXT")]
    pub label: Option<String>,
    /// Show no progress
    #[arg(long, short, global = true)]
    pub quiet: bool,
    /// Write HdrHistogram's percentile table, in milliseconds
    #[arg(long, global = true, value_name = "FILE")]
    pub hgrm: Option<PathBuf>,
    /// Write an HdrHistogram interval log as the run goes, in nanoseconds
    #[arg(long, global = true, value_name = "FILE")]
    pub hlog: Option<PathBuf>,
    /// Length of an interval in the --hlog and the progress lines
    #[arg(long, global = true, value_name = "T", default_value = "1s", value_parser = parse_millisecond_or_more)]
    pub hlog_interval: Duration,
    /// Draw latency by percentile
    #[arg(long, global = true, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
}

#[derive(Args)]
pub struct GateArgs {
    /// Exit 1 unless the headline's p99 is at most this; for `sweep`, the goal
    #[arg(long, global = true, value_name = "T", value_parser = parse_duration)]
    pub max_p99: Option<Duration>,
    /// Exit 1 unless the headline has at least this many records a second
    #[arg(long, global = true, value_name = "N", value_parser = parse_gate_rate)]
    pub min_rate: Option<f64>,
}

#[derive(Args)]
pub struct CompareArgs {
    /// Reports written with --json; the first is the base
    #[arg(value_name = "FILE", required = true, num_args = 2..=64)]
    pub files: Vec<PathBuf>,
    /// Exit 1 if a later run's rate or p99 is worse than the first's by more than this
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub max_regression: Option<f64>,
}

#[derive(Args, Clone, Copy)]
pub struct ArrivalArgs {
    /// How calls at a fixed rate are spaced [default: steady]
    #[arg(long, value_enum)]
    pub arrival: Option<Arrival>,
    /// With --arrival burst, the calls that fall due at once [default: 32]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000))]
    pub burst: Option<u64>,
}

#[derive(Args, Clone)]
pub struct WriteArgs {
    /// Partitions in the topic
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=100_000))]
    pub partitions: u32,
    /// Bytes in each value, or a range such as 100..4KiB; every record also has a short key
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = parse_size_range)]
    pub record_size: SizeRange,
    /// Which partitions are written, and in `mixed` which records are sought
    #[arg(long, value_enum, default_value_t = Distribution::Uniform)]
    pub distribution: Distribution,
    /// Each call appends one record to each of this many partitions, all or none
    #[arg(long, value_name = "N", conflicts_with = "batch_records", value_parser = value_parser!(u32).range(1..))]
    pub atomic: Option<u32>,
    /// Make each producer a thread that blocks on one append at a time
    #[arg(long)]
    pub blocking: bool,
    /// Have each partition's records take this many keys in turn, for compaction to work on
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub keys: Option<u64>,
    /// Records per call; more than one are stored as one atomic batch
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub batch_records: u32,
    /// Producers [default: one per partition; at most 4 if each writes to all]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    pub producers: Option<u32>,
    /// Unacknowledged calls per producer [default: as many as the memory budget admits; 16 if atomic]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub in_flight: Option<u32>,
    /// What an acknowledgement means
    #[arg(long, value_enum, default_value_t = Ack::Synced)]
    pub ack: Ack,
    /// Records per second in all; latency then counts from when each call was due
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    pub rate: Option<f64>,
    #[command(flatten)]
    pub spacing: ArrivalArgs,
    /// Largest batch that single records are merged into; 0 never merges [default: the engine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub merge: Option<u64>,
    /// A topic setting by its Kafka name, such as segment.bytes=64MiB; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    pub config: Vec<(String, String)>,
    /// Share of each value that is zeros instead of random bytes
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = value_parser!(u8).range(0..=100))]
    pub compressible: u8,
    /// Stamp a partition's records this far apart instead of with the current time
    #[arg(long, value_name = "T", value_parser = parse_millisecond_or_more)]
    pub timestamp_step: Option<Duration>,
    /// Stop after this many value bytes [default with no limit given: 1GiB or 10s]
    #[arg(long, value_name = "SIZE", value_parser = parse_positive_size)]
    pub size: Option<u64>,
    /// Stop after this many records
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub records: Option<u64>,
    /// Stop after this long
    #[arg(long, value_name = "T", value_parser = parse_millisecond_or_more)]
    pub duration: Option<Duration>,
}

#[derive(Args)]
pub struct ReadArgs {
    /// What to read
    #[arg(long, value_enum, default_value_t = Pattern::Random)]
    pub pattern: Pattern,
    /// What the page cache holds of the log
    #[arg(long, value_enum, default_value_t = Cache::Warm)]
    pub cache: Cache,
    /// Readers, spread over the client threads
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    pub readers: u32,
    /// Reads that each reader keeps going at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    pub in_flight: u32,
    /// Read sealed segments through mappings
    #[arg(long)]
    pub mapped: bool,
    /// Seeks per second in all; latency then counts from when each was due
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    pub rate: Option<f64>,
    #[command(flatten)]
    pub spacing: ArrivalArgs,
    /// Which records are sought
    #[arg(long, value_enum, default_value_t = Distribution::Uniform)]
    pub distribution: Distribution,
    /// Make each reader a thread that blocks on one read at a time
    #[arg(long)]
    pub blocking: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub records: Option<u64>,
    /// Stop after this long [default with no limit given: 5s of seeks, or one replay]
    #[arg(long, value_name = "T", value_parser = parse_millisecond_or_more)]
    pub duration: Option<Duration>,
}

#[derive(Args)]
pub struct MixedArgs {
    #[command(flatten)]
    pub write: WriteArgs,
    /// Tailing readers, each of which follows every partition
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(0..=1024))]
    pub readers: u32,
    /// Members of a consumer group, who divide the partitions and commit every second
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(0..=1024))]
    pub consumers: u32,
    /// Other processes, each of which follows every partition
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(0..=64))]
    pub followers: u32,
    /// Tasks that seek in what has been acknowledged so far
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(0..=1024))]
    pub seekers: u32,
    /// What the seekers look up
    #[arg(long, value_enum, default_value_t = SeekBy::Offset)]
    pub pattern: SeekBy,
    /// Which records are sought [default: as --distribution]
    #[arg(long, value_enum)]
    pub seek_distribution: Option<Distribution>,
    /// Seeks per second in all [default: as fast as they go]
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    pub seek_rate: Option<f64>,
    /// Read sealed segments through mappings
    #[arg(long)]
    pub mapped: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    /// Every partition and record alike
    Uniform,
    /// A few hot partitions, and a few hot records
    Zipf,
    /// Seeks favour the newest records, and writes the partition written last
    Recent,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Arrival {
    /// Evenly
    Steady,
    /// At random, as many independent users call
    Poisson,
    /// --burst calls at once, and then a pause
    Burst,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Ack {
    /// Survives a power cut
    Synced,
    /// Survives the death of the process
    Written,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Pattern {
    /// One record at a random offset
    Random,
    /// The first record at or after a random time
    Time,
    /// Every record, in order
    Sequential,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum SeekBy {
    /// One record at a random offset
    #[value(name = "random")]
    #[serde(rename = "random")]
    Offset,
    /// The first record at or after a random time
    Time,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Cache {
    /// All of it, read in first
    Warm,
    /// Less than a tenth, by evicting again and again
    Cold,
    /// Whatever it happens to hold
    Unchanged,
}

/// The options of a command that is given none.
pub fn defaults<T: Args + FromArgMatches>() -> T {
    let matches = T::augment_args(clap::Command::new("defaults")).get_matches_from([""]);
    T::from_arg_matches(&matches).expect("every option has a default or is optional")
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}
