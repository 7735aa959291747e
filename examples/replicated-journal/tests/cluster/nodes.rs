//! Starts, stops and asks the nodes of a cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use axum::http::Method;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::http::Http;
use crate::relay;

/// Only a hang takes this long.
pub const HANG: Duration = Duration::from_secs(120);

pub async fn until<T>(what: &str, mut found: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = found().await {
            return found;
        }
        assert!(began.elapsed() < HANG, "it never came about that {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn program() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_replicated-journal"));
    command.kill_on_drop(true).stdout(Stdio::piped());
    command
}

/// Under `target/`, because `/tmp` may be a tmpfs, where syncs are free.
pub fn scratch_dir() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

struct Node {
    process: Option<Child>,
    listens_on: watch::Sender<String>,
    /// Its relay's, which stays the same when it is restarted.
    address: String,
}

pub struct Nodes {
    nodes: BTreeMap<u64, Node>,
    pub cut_off: watch::Sender<Option<u64>>,
    pub http: Http,
    dir: TempDir,
}

impl Nodes {
    pub fn new() -> Self {
        let (cut_off, http) = (watch::Sender::new(None), Http::new("test"));
        Self { nodes: BTreeMap::new(), cut_off, http, dir: scratch_dir() }
    }

    pub fn dir(&self, id: u64) -> PathBuf {
        self.dir.path().join(id.to_string())
    }

    pub async fn start(&mut self, id: u64) {
        let mut command = program();
        command.args([
            "node",
            "--stop-with-stdin",
            "--listen",
            "127.0.0.1:0",
            "--id",
            &id.to_string(),
        ]);
        let mut process =
            command.arg("--dir").arg(self.dir(id)).stdin(Stdio::piped()).spawn().unwrap();
        let said =
            BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap();
        let listens_on =
            said.expect("it did not start").strip_prefix("listening on ").unwrap().to_owned();
        if let Some(node) = self.nodes.get_mut(&id) {
            node.listens_on.send_replace(listens_on);
            return node.process = Some(process);
        }
        let (listens_on, target) = watch::channel(listens_on);
        let address = relay::start(id, target, self.cut_off.subscribe()).await.to_string();
        self.nodes.insert(id, Node { process: Some(process), listens_on, address });
    }

    /// With `SIGKILL`.
    pub async fn kill(&mut self, id: u64) {
        let node = self.nodes.get_mut(&id).unwrap();
        // Its port may be given to another program, which the relay must not reach.
        node.listens_on.send_replace(String::new());
        let mut process = node.process.take().unwrap();
        assert_eq!(process.try_wait().unwrap(), None, "node {id} has stopped by itself");
        process.kill().await.unwrap();
    }

    /// The ids and addresses of the nodes that are running.
    pub fn running(&self) -> BTreeMap<u64, String> {
        let running = self.nodes.iter().filter(|(_, node)| node.process.is_some());
        running.map(|(id, node)| (*id, node.address.clone())).collect()
    }

    pub fn url(&self, id: u64, path: &str) -> String {
        format!("http://{}{path}", self.nodes[&id].address)
    }

    pub async fn get(&self, id: u64, path: &str) -> Value {
        self.http.call(Method::GET, &self.url(id, path), &()).await.unwrap()
    }

    /// A node that is not cut off, and that takes itself for the leader.
    pub async fn leader(&self) -> u64 {
        until("there is a leader", async || {
            for id in self.running().into_keys().filter(|id| Some(*id) != *self.cut_off.borrow()) {
                if self.get(id, "/status").await["leader"] == id {
                    return Some(id);
                }
            }
            None
        })
        .await
    }

    /// Repeats a request until a leader has carried it out.
    pub async fn ask_leader(
        &self,
        method: Method,
        path: &str,
        body: &impl serde::Serialize,
    ) -> Value {
        until(&format!("{method} {path} succeeds"), async || {
            self.http.call(method.clone(), &self.url(self.leader().await, path), body).await.ok()
        })
        .await
    }

    /// Every record that the node serves, once it has reached `end`.
    pub async fn records(&self, id: u64, end: u64) -> Vec<Value> {
        let has_all =
            async || (self.get(id, "/status").await["end"].as_u64()? >= end).then_some(());
        until(&format!("node {id} catches up"), has_all).await;
        let (mut records, mut path) = (Vec::new(), "/records".to_owned());
        loop {
            let page = self.get(id, &path).await;
            let below_end = |record: &&Value| record["offset"].as_u64().unwrap() < end;
            records.extend(page["records"].as_array().unwrap().iter().filter(below_end).cloned());
            if page["next"].as_u64().unwrap() >= end {
                return records;
            }
            path = format!("/records?from={}", page["next"]);
        }
    }
}
