//! One node: an engine, a Raft group on it, and an HTTP server.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::serve::ListenerExt;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Config, LogIdOptionExt, RaftMetrics, SnapshotPolicy};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use uringlog::{Engine, EngineConfig};
use uringlog_openraft::LogStore;

use crate::api;
use crate::http::Http;
use crate::journal::Types;
use crate::machine::Machine;
use crate::network::{self, Network};

pub type Raft = openraft::Raft<Types, Machine>;

#[derive(clap::Args)]
pub struct Args {
    /// The node's number. A node that has lost its directory needs a number that is new.
    #[arg(long)]
    id: u64,
    /// The node's data directory.
    #[arg(long)]
    dir: PathBuf,
    /// Where clients and the other nodes connect. Anyone who can connect has full control.
    #[arg(long)]
    listen: SocketAddr,
    /// Stop when standard input ends, as it does when the process that holds it dies.
    #[arg(long)]
    stop_with_stdin: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let listener = TcpListener::bind(args.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", args.listen))?;
    // Nodes that share a host would pin their shards to the same CPUs.
    let engine = Engine::open_async(&args.dir, EngineConfig::default().pin(false)).await?;
    let store = LogStore::open(&engine, &log_name(&engine, args.id)?).await?;
    let machine = Machine::open(&engine, store.reader()).await?;
    let network = Network(Http::new(&format!("node-{}", args.id)));
    let raft = Raft::new(args.id, raft_config()?, network, store, machine.clone()).await?;

    // Until Raft's first report, the node would say that it has no members.
    if raft.is_initialized().await? {
        let has_members = |it: &RaftMetrics<Types>| it.membership_config.nodes().next().is_some();
        let members =
            raft.wait(None).metrics(has_members, "the members are known").await?.membership_config;
        // A proxy or a host's name can account for a difference, so it is no error.
        let known_as = members.nodes().find(|(id, _)| **id == args.id).map(|(_, it)| &it.addr);
        if let Some(address) = known_as.filter(|it| **it != args.listen.to_string()) {
            eprintln!("note: the other nodes look for node {} at {address}", args.id);
        }
    }

    let routes = api::routes(raft.clone(), machine.clone()).merge(network::routes(raft.clone()));
    println!("listening on {}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let outcome = tokio::select! {
        served = axum::serve(listener, routes) => served.map_err(Into::into),
        failed = purge_deleted(&raft, &machine) => failed,
        failed = until_fatal(&raft) => failed,
        asked = until_asked_to_stop(args.stop_with_stdin) => asked,
    };
    raft.shutdown().await?;
    outcome.and(engine.close().await.map_err(Into::into))
}

/// The name has the node's id, so that one node cannot be started on another's votes.
fn log_name(engine: &Engine, id: u64) -> Result<String> {
    for topic in engine.topics() {
        if let Some(owner) =
            topic.name().strip_prefix("journal-").and_then(|it| it.parse::<u64>().ok())
        {
            ensure!(owner == id, "the directory is node {owner}'s, not node {id}'s");
        }
    }
    Ok(format!("journal-{id}"))
}

fn raft_config() -> Result<Arc<Config>> {
    let config = Config {
        heartbeat_interval: 100,
        election_timeout_min: 500,
        election_timeout_max: 1000,
        enable_pre_vote: Some(true),
        // Only a deletion makes a snapshot, and the log is then purged right up to that snapshot.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        purge_batch_size: 1,
        ..Config::default()
    };
    Ok(Arc::new(config.validate()?))
}

/// Has Raft make a snapshot whenever the journal's start is ahead of the last one.
async fn purge_deleted(raft: &Raft, machine: &Machine) -> Result<()> {
    // A crash may have come between the last snapshot and its purge.
    if let Some(last) = raft.get_snapshot().await?.and_then(|it| it.meta.last_log_id) {
        raft.trigger().purge_log(last.index).await?;
    }
    let mut journal = machine.journal.subscribe();
    loop {
        let snapshot_end = raft.metrics().borrow_watched().snapshot.next_index();
        drop(journal.wait_for(|journal| journal.start > snapshot_end).await?);
        raft.trigger().snapshot().await?;
        // Raft ignores the trigger while it is making a snapshot, so look again.
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// A node that cannot store stops, and the others go on without it.
async fn until_fatal(raft: &Raft) -> Result<()> {
    let mut metrics = raft.metrics();
    loop {
        let is_over = metrics.changed().await.is_err();
        metrics.borrow_watched().running_state.clone().context("Raft has stopped")?;
        if is_over {
            bail!("Raft has stopped");
        }
        // The metrics change with every append.
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn until_asked_to_stop(stops_with_stdin: bool) -> Result<()> {
    let (ended, stdin_ended) = oneshot::channel();
    if stops_with_stdin {
        // The runtime would wait at exit for a blocking task of its own.
        std::thread::spawn(|| ended.send(io::stdin().read_to_end(&mut Vec::new())));
    }
    tokio::select! {
        signalled = until_signalled() => signalled,
        _ = stdin_ended, if stops_with_stdin => Ok(()),
    }
}

pub async fn until_signalled() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        _ = terminate.recv() => Ok(()),
    }
}
