//! The client threads: one runtime each, pinned away from the shards where there is room.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use core_affinity::CoreId;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::LocalSet;
use uringlog::{Backend, OpenReport};

use crate::cli::RunArgs;
use crate::host;

const MOST_DEFAULT_THREADS: usize = 4;

/// Makes its future on the client thread, so the future need not be `Send`.
pub type Job = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

/// How one client thread came up.
#[derive(Clone, Deserialize, Serialize)]
pub struct ClientSetup {
    pub runtime: String,
    pub cpu: Option<usize>,
    pub shares_cpu: bool,
    /// Why something asked for is not in use.
    #[serde(skip)]
    pub fallbacks: Vec<String>,
}

#[derive(Default)]
pub struct Clients {
    pub setups: Vec<ClientSetup>,
    inboxes: Vec<UnboundedSender<Job>>,
    threads: Vec<JoinHandle<()>>,
}

impl Clients {
    pub fn start(args: &RunArgs, engine: &OpenReport) -> Result<Self> {
        let shard_cpus: Vec<usize> = engine.shard_cpus.iter().flatten().copied().collect();
        let cpus = choose_cpus(args, &host::allowed_cpus(), &shard_cpus, engine.shard_cpus.len());
        let use_uring = engine.backend == Backend::Uring;

        let mut clients = Self::default();
        for (index, &cpu) in cpus.iter().enumerate() {
            let shares_cpu = cpu.is_some_and(|cpu| {
                let threads = cpus.iter().flatten().chain(&shard_cpus);
                threads.filter(|&&other| other == cpu).count() > 1
            });
            let setup =
                ClientSetup { runtime: "tokio".into(), cpu, shares_cpu, fallbacks: Vec::new() };
            let (inbox, jobs) = unbounded_channel();
            let (started, has_started) = mpsc::channel();
            let thread = thread::Builder::new()
                .name(format!("client-{index}"))
                .spawn(move || run_thread(setup, use_uring, &started, jobs))
                .context("cannot start a client thread")?;
            clients.inboxes.push(inbox);
            clients.threads.push(thread);
            clients.setups.push(has_started.recv()?.context("cannot start a client runtime")?);
        }
        Ok(clients)
    }

    pub fn count(&self) -> usize {
        self.inboxes.len()
    }

    /// A thread that has died drops the job, which its sender notices.
    pub(super) fn submit(&self, thread: usize, job: Job) {
        let _ = self.inboxes[thread].send(job);
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.inboxes.clear();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

/// One entry per client thread; `None` leaves it unpinned.
fn choose_cpus(
    args: &RunArgs,
    allowed: &[usize],
    shard_cpus: &[usize],
    shards: usize,
) -> Vec<Option<usize>> {
    let mut order = args.client_cpus.clone();
    let mut count = order.len();
    if order.is_empty() {
        order = allowed.to_vec();
        order.sort_by_key(|cpu| shard_cpus.contains(cpu));
        count = allowed.len().saturating_sub(shards).clamp(1, MOST_DEFAULT_THREADS);
    }
    let count = args.clients.map_or(count, |count| count as usize);
    if args.no_pin || order.is_empty() {
        return vec![None; count];
    }
    order.into_iter().cycle().take(count).map(Some).collect()
}

fn run_thread(
    mut setup: ClientSetup,
    use_uring: bool,
    started: &mpsc::Sender<std::io::Result<ClientSetup>>,
    mut jobs: UnboundedReceiver<Job>,
) {
    if let Some(id) = setup.cpu
        && !core_affinity::set_for_current(CoreId { id })
    {
        setup.fallbacks.push(format!("a client thread could not be pinned to CPU {id}"));
        setup.cpu = None;
    }
    let serve = async {
        while let Some(job) = jobs.recv().await {
            job().await;
        }
    };
    if use_uring {
        #[cfg(target_env = "musl")]
        setup.fallbacks.push("a client runs on plain Tokio, as musl has no tokio-uring".into());
        #[cfg(not(target_env = "musl"))]
        match tokio_uring::Runtime::new(&tokio_uring::builder()) {
            Ok(runtime) => {
                let _ = started.send(Ok(ClientSetup { runtime: "tokio-uring".into(), ..setup }));
                return runtime.block_on(serve);
            }
            Err(error) => setup
                .fallbacks
                .push(format!("a client runs on plain Tokio, as tokio-uring failed: {error}")),
        }
    }
    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let _ = started.send(Ok(setup));
            LocalSet::new().block_on(&runtime, serve);
        }
        Err(error) => drop(started.send(Err(error))),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::Cli;

    fn chosen(options: &str, allowed: &[usize], shard_cpus: &[usize]) -> Vec<Option<usize>> {
        let cli = Cli::parse_from(["loadgen"].into_iter().chain(options.split_whitespace()));
        choose_cpus(&cli.run, allowed, shard_cpus, shard_cpus.len())
    }

    #[test]
    fn clients_take_a_shards_cpu_only_when_no_other_is_left() {
        assert_eq!(chosen("", &[2, 3, 4, 5], &[2, 4]), [Some(3), Some(5)]);
        assert_eq!(chosen("--clients 3", &[2, 3, 4], &[2]), [Some(3), Some(4), Some(2)]);
        assert_eq!(chosen("", &[0], &[0]), [Some(0)]);
    }

    #[test]
    fn options_override_the_placement() {
        assert_eq!(chosen("--client-cpus 1,0", &[0, 1], &[1]), [Some(1), Some(0)]);
        assert_eq!(chosen("--no-pin --clients 2", &[0, 1], &[1]), [None, None]);
    }
}
