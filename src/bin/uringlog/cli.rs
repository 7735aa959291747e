//! The command line.

use std::path::PathBuf;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum, ValueHint, value_parser};
use uringlog::{Backend, Compression, EngineConfig, Error, WriteMode};

use crate::units::{parse_rate, parse_time};

/// Reads, writes and looks after a uringlog data directory, or a stopped Kafka broker's.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  seq 3 | uringlog produce orders --dir data
  uringlog consume orders --dir data --format json
  uringlog help produce

Exit 0 is success, 1 a failure and 2 a wrong call. RUST_LOG selects tracing."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten, next_help_heading = "Engine")]
    pub store: StoreArgs,
}

/// Lists the values, for help and completions, and parses them as the library does.
fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr<Err = Error> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

#[derive(Args)]
pub struct StoreArgs {
    /// The data directory
    #[arg(long, global = true, env = "URINGLOG_DIR", value_hint = ValueHint::DirPath)]
    pub dir: Option<PathBuf>,
    /// How to reach the disk [default: auto]
    #[arg(long, global = true, ignore_case = true)]
    #[arg(value_parser = one_of::<Backend>(&["auto", "uring", "syscall"]))]
    pub backend: Option<Backend>,
    /// How segments are written [default: direct for bulk loads, and otherwise buffered]
    #[arg(long, global = true, ignore_case = true)]
    #[arg(value_parser = one_of::<WriteMode>(&["direct", "buffered"]))]
    pub io: Option<WriteMode>,
    /// Shard threads [default: 1]
    #[arg(long, global = true, value_name = "N")]
    pub shards: Option<usize>,
    /// Let retention and compaction run in the background, as a long `produce` may need
    #[arg(long, global = true)]
    pub background_maintenance: bool,
    /// A file of engine settings, NAME=VALUE on each line. Flags override it
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub profile: Option<PathBuf>,
    /// What all the engine's options add up to.
    #[arg(skip)]
    pub config: EngineConfig,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create, list, describe, alter or delete topics
    #[command(
        subcommand,
        after_help = "\
Examples:
  uringlog topic create orders --dir data --partitions 4 --config retention.ms=30d
  uringlog topic alter orders --dir data --config-file topic.properties
  uringlog topic describe orders --dir data --json"
    )]
    Topic(TopicCommand),
    /// Append a record for each line; exit 0 means that all are durable
    #[command(after_help = r#"Examples:
  uringlog produce orders orders.tsv --dir data --key-separator '\t' --compression zstd
  echo '{"key":"k","value":{"paid":true},"timestamp":"2026-01-31T12:00:00Z"}' |
      uringlog produce orders --dir data --format json --print-offsets"#)]
    Produce(ProduceArgs),
    /// Print records; without --group it changes nothing and takes no lock
    #[command(after_help = "\
Examples:
  uringlog consume orders --dir data --from-time '15m ago' --follow
  uringlog consume orders --dir data --last 10 --acknowledged --follow
  uringlog consume orders --dir data --partition 2 --from-offset 100 --count 5 --format json
  uringlog consume payments --dir /var/lib/kafka --isolation committed")]
    Consume(ConsumeArgs),
    /// Drop a partition's head or tail, for good
    #[command(after_help = "\
Examples:
  uringlog truncate orders --dir data --partition 0 --before 1000
  uringlog truncate orders --dir data --partition 0 --from 5000")]
    Truncate(TruncateArgs),
    /// Run retention and compaction now
    #[command(after_help = "Examples:\n  uringlog maintain orders --dir data")]
    Maintain {
        /// [default: every topic]
        topic: Option<String>,
    },
    /// List, describe, reset or delete consumer groups
    #[command(
        subcommand,
        after_help = "\
Examples:
  uringlog group describe billing --dir data
  uringlog group reset billing --dir data --topic orders --to-time 2026-01-31"
    )]
    Group(GroupCommand),
    /// Decode one .log, .index, .timeindex or .journal file
    #[command(after_help = "Examples:\n  uringlog dump data/orders-0/00000000000000000000.log")]
    Dump {
        file: PathBuf,
        /// Leave out the records
        #[arg(long)]
        batches_only: bool,
    },
    /// Check every batch, index and offset sequence; exit 1 on damage
    #[command(after_help = "Examples:\n  uringlog verify --dir data")]
    Verify,
    /// Show how damage would be mended
    #[command(
        after_help = "Examples:\n  uringlog repair --dir data\n  uringlog repair --dir data --apply"
    )]
    Repair {
        /// Mend it. Damaged records are given up, and their bytes kept aside
        #[arg(long)]
        apply: bool,
    },
    /// Say whether this host suits
    #[command(after_help = "Examples:\n  uringlog doctor --dir /srv/data")]
    Doctor,
    /// Copy the directory, also beside a running writer; run again, it copies only what is new
    #[command(after_help = "\
To restore, open the backup as a data directory, or a copy of it.

Examples:
  uringlog backup --dir data --to /mnt/backups/data
  uringlog backup --dir data --to /mnt/backups/data --max-rate 20MiB")]
    Backup {
        /// An empty or new directory, or an earlier backup of the same data
        #[arg(long, value_name = "DEST", value_hint = ValueHint::DirPath)]
        to: PathBuf,
        /// The most to copy in a second, or 0 for no limit [default: 100MiB]
        #[arg(long, value_name = "SIZE", value_parser = parse_rate)]
        max_rate: Option<u64>,
    },
    /// Copy a topic into a stopped Kafka broker, with its offsets
    #[command(after_help = "\
First create the topic on the broker: as many partitions, replication factor 1, and retention long
enough for the records. Produce nothing to it, and stop the broker.

Examples:
  uringlog export orders --dir data --to /var/lib/kafka")]
    Export {
        topic: String,
        /// The one of the broker's log.dirs that has the partitions
        #[arg(long, value_name = "LOG_DIR", value_hint = ValueHint::DirPath)]
        to: PathBuf,
        /// Only this one; it can be repeated
        #[arg(long, value_name = "P")]
        partition: Vec<u32>,
    },
    /// Print a shell's completions
    #[command(after_help = "Examples:\n  source <(uringlog completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum TopicCommand {
    /// Create a topic, and the directory if need be
    #[command(
        after_help = "Examples:\n  uringlog topic create state --dir data --config cleanup.policy=compact"
    )]
    Create(TopicArgs),
    /// Print the topics' names
    List {
        /// Also those with reserved names, which start with __uringlog_
        #[arg(long)]
        all: bool,
        /// Print an array of what `describe --json` gives
        #[arg(long)]
        json: bool,
    },
    /// Print a topic's offsets and settings
    Describe {
        topic: String,
        /// Print one object
        #[arg(long)]
        json: bool,
    },
    /// Change settings, or add partitions
    #[command(
        after_help = "Examples:\n  uringlog topic alter orders --dir data --partitions 8 --config retention.bytes=10GiB"
    )]
    Alter {
        #[command(flatten)]
        args: TopicArgs,
        /// Give a setting its default again
        #[arg(long, value_name = "KEY")]
        delete_config: Vec<String>,
    },
    /// Delete a topic and its records, for good
    Delete { topic: String },
}

#[derive(Args)]
pub struct TopicArgs {
    pub topic: String,
    /// The number of partitions
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub partitions: Option<u32>,
    /// A setting, by Kafka's name. Sizes and times may have units
    #[arg(long, value_name = "KEY=VALUE")]
    pub config: Vec<String>,
    /// A .properties file of settings, for a topic or a broker. Flags override it
    #[arg(long, value_name = "F")]
    pub config_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// A value on each line
    Lines,
    /// An object on each line
    Json,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Encoding {
    #[value(alias = "utf-8")]
    Utf8,
    Base64,
}

#[derive(Args, Clone)]
pub struct FormatArgs {
    /// How a record is written down
    #[arg(long, value_enum, ignore_case = true, default_value = "lines")]
    pub format: Format,
    /// Of keys, values and header values
    #[arg(long, value_enum, ignore_case = true, default_value = "utf8")]
    pub encoding: Encoding,
    /// In lines, what comes between a key and its value. \t is a tab
    #[arg(long, value_name = "S", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new().map(|it| it.replace(r"\t", "\t")))]
    pub key_separator: Option<String>,
}

#[derive(Args)]
pub struct ProduceArgs {
    /// It is created if need be, as is the directory
    pub topic: String,
    /// [default: standard input]
    pub file: Option<PathBuf>,
    /// Send all to this one, whatever their keys or `partition` fields
    #[arg(long, value_name = "P")]
    pub partition: Option<u32>,
    #[command(flatten)]
    pub format: FormatArgs,
    /// Unless the topic has a compression.type of its own
    #[arg(long, value_name = "CODEC", default_value = "none", ignore_case = true)]
    #[arg(value_parser = one_of::<Compression>(&["none", "gzip", "snappy", "lz4", "zstd"]))]
    pub compression: Compression,
    /// Print PARTITION OFFSET for each record, in input order, once it is durable
    #[arg(long)]
    pub print_offsets: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Isolation {
    #[value(alias = "read_uncommitted")]
    Uncommitted,
    #[value(alias = "read_committed")]
    Committed,
}

#[derive(Args)]
#[command(group = ArgGroup::new("from").args(["from_offset", "from_time", "from_end", "last"]))]
pub struct ConsumeArgs {
    pub topic: String,
    /// [default: each in turn]
    #[arg(long, value_name = "P")]
    pub partition: Option<u32>,
    /// Start here, in each partition
    #[arg(long, value_name = "N")]
    pub from_offset: Option<u64>,
    /// Start at this time: milliseconds since 1970, RFC 3339, a date, or "15m ago"
    #[arg(long, value_name = "T", value_parser = parse_time)]
    pub from_time: Option<i64>,
    /// Start after the last record
    #[arg(long)]
    pub from_end: bool,
    /// Start this many records before the end, in each partition
    #[arg(long, value_name = "N")]
    pub last: Option<u64>,
    /// Only records that the writer has acknowledged. With --follow it is woken, and does not poll
    #[arg(long)]
    pub acknowledged: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    pub count: Option<u64>,
    /// At the end, wait for more
    #[arg(long, short)]
    pub follow: bool,
    /// Go on from this group's committed offsets, and commit what is printed. No writer can run
    #[arg(long, value_name = "G")]
    pub group: Option<String>,
    /// Skip records that are deleted before they are read, instead of failing
    #[arg(long)]
    pub skip_deleted: bool,
    /// Which records of Kafka's transactions to print
    #[arg(long, value_enum, ignore_case = true, default_value = "uncommitted")]
    pub isolation: Isolation,
    #[command(flatten)]
    pub format: FormatArgs,
}

#[derive(Args)]
#[command(group = ArgGroup::new("end").args(["before", "from"]).required(true))]
pub struct TruncateArgs {
    pub topic: String,
    /// The partition
    #[arg(long, value_name = "P")]
    pub partition: u32,
    /// Drop the records below this offset
    #[arg(long, value_name = "N")]
    pub before: Option<u64>,
    /// Drop the records from this offset on. Their offsets will be used again
    #[arg(long, value_name = "N")]
    pub from: Option<u64>,
}

#[derive(Subcommand)]
pub enum GroupCommand {
    /// Print the groups' names
    List {
        /// Print an array of what `describe --json` gives
        #[arg(long)]
        json: bool,
    },
    /// Print a group's committed offsets and lag
    Describe {
        group: String,
        /// Print one object
        #[arg(long)]
        json: bool,
    },
    /// Set where a group goes on
    #[command(
        after_help = "Examples:\n  uringlog group reset billing --dir data --topic orders --to-earliest"
    )]
    Reset(ResetArgs),
    /// Forget a group's committed offsets
    Delete {
        group: String,
        /// Only this topic's
        #[arg(long)]
        topic: Option<String>,
    },
}

#[derive(Args)]
#[command(group = ArgGroup::new("to")
    .args(["to_offset", "to_time", "to_earliest", "to_latest"])
    .required(true))]
pub struct ResetArgs {
    pub group: String,
    /// [default: each that the group has offsets for]
    #[arg(long)]
    pub topic: Option<String>,
    /// [default: each]
    #[arg(long, value_name = "P")]
    pub partition: Option<u32>,
    /// To this offset
    #[arg(long, value_name = "N")]
    pub to_offset: Option<u64>,
    /// To the first record at or after this time
    #[arg(long, value_name = "T", value_parser = parse_time)]
    pub to_time: Option<i64>,
    /// To the first record
    #[arg(long)]
    pub to_earliest: bool,
    /// To the end
    #[arg(long)]
    pub to_latest: bool,
}

#[test]
fn the_command_line_is_consistent() {
    crate::arguments::command().debug_assert();
}
