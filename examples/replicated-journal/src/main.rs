//! A replicated journal: an append is acknowledged once a majority of the nodes have synced it.
//!
//! The Raft log is the journal, so each node writes a record once, and a record's offset is its entry's
//! index. `docs/replication.md` describes the HTTP interface.

mod api;
mod cluster;
mod http;
mod journal;
mod machine;
mod measure;
mod network;
mod node;

use std::io;

use clap::Parser;
use tracing_subscriber::EnvFilter;

/// A journal that is replicated by Raft, and served over HTTP.
#[derive(Parser)]
#[command(name = "replicated-journal")]
enum Command {
    /// Starts a whole cluster on loopback, with a process for each node.
    Cluster(cluster::Args),
    /// Runs one node.
    Node(node::Args),
    /// Appends to a running cluster, and gives the latency.
    Measure(measure::Args),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // openraft logs each message that a dead node misses, so it is quiet unless RUST_LOG asks.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "uringlog=warn".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).init();
    match Command::parse() {
        Command::Cluster(args) => cluster::run(args).await,
        Command::Node(args) => node::run(args).await,
        Command::Measure(args) => measure::run(args).await,
    }
}
