//! Starts a process for each node, and forms them into a cluster the first time.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::http::Method;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::http::Http;
use crate::node::until_signalled;

#[derive(clap::Args)]
pub struct Args {
    /// Holds a data directory for each node.
    #[arg(long)]
    dir: PathBuf,
    /// How many nodes there are.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// The first node's port. The others follow it. With 0, any free ports are taken, for one run.
    #[arg(long, default_value_t = 7101, value_parser = clap::value_parser!(u16).range(..65_500))]
    port: u16,
}

pub async fn run(args: Args) -> Result<()> {
    let (mut children, mut members) = (Vec::new(), BTreeMap::new());
    for id in 1..=args.nodes {
        let (child, address) = start_node(&args, id).await?;
        println!("node {id} is process {}, at http://{address}", child.id().unwrap_or_default());
        children.push(child);
        members.insert(id, address);
    }
    // Waiting for a child would close its input, and so stop it.
    let inputs = Vec::from_iter(children.iter_mut().map(|child| child.stdin.take()));
    let stopped = join_all((1..).zip(children).map(|(id, child)| report_stop(id, child)));
    let serve = async {
        let _stops_the_nodes_when_dropped = inputs;
        let form_and_stay = async {
            println!("node {} is the leader", form(&members).await?);
            std::future::pending().await
        };
        tokio::select! { failed = form_and_stay => failed, signalled = until_signalled() => signalled }
    };
    tokio::join!(serve, stopped).0
}

async fn report_stop(id: u16, mut child: Child) {
    match child.wait().await {
        Ok(status) => println!("node {id} has stopped ({status})"),
        Err(error) => eprintln!("cannot wait for node {id}: {error}"),
    }
}

/// Gives the node's address too.
async fn start_node(args: &Args, id: u16) -> Result<(Child, String)> {
    let port = if args.port == 0 { 0 } else { args.port + id - 1 };
    let mut child = Command::new(std::env::current_exe()?)
        .args(["node", "--stop-with-stdin", "--id", &id.to_string()])
        .args(["--listen", &format!("127.0.0.1:{port}"), "--dir"])
        .arg(args.dir.join(format!("node-{id}")))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let said =
        BufReader::new(child.stdout.take().context("no output")?).lines().next_line().await?;
    let address = said.as_deref().and_then(|line| line.strip_prefix("listening on "));
    Ok((child, address.with_context(|| format!("node {id} did not start"))?.into()))
}

/// Gives the leader, once every node can send clients to it.
async fn form(members: &BTreeMap<u16, String>) -> Result<Value> {
    let http = Http::new("cluster");
    let statuses = async || -> Result<Vec<Value>> {
        let ask =
            async |address| http.call(Method::GET, &format!("http://{address}/status"), &()).await;
        join_all(members.values().map(ask)).await.into_iter().collect()
    };
    let known = Vec::from_iter(statuses().await?.into_iter().map(|it| it["members"].clone()));
    if known.iter().all(|it| *it == json!({})) {
        http.call::<Value>(Method::POST, &format!("http://{}/members", members[&1]), members)
            .await?;
    } else if let Some(other) = known.iter().find(|it| **it != json!({}) && **it != json!(members))
    {
        bail!("the cluster has other members, {other}; start each of them with `node`");
    } else if let Some((id, _)) = members.keys().zip(&known).find(|(_, it)| **it == json!({})) {
        bail!(
            "node {id} is empty, and the others are not. Under its old id it could make the cluster \
             lose records, so start the others with `node`, and replace it with a node of a new id"
        );
    }
    for _ in 0..1200 {
        let all = statuses().await?;
        let leader = &all[0]["leader"];
        // A new follower hears the leader's id before it has the entry that gives the addresses.
        let can_redirect = |it: &Value| it["leader"] == *leader && it["members"] == json!(members);
        if leader.is_u64() && all.iter().all(can_redirect) {
            return Ok(leader.clone());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    bail!("the nodes have not agreed on a leader in a minute")
}
