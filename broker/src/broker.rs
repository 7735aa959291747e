//! The host's handle, and the thread behind it.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use tokio::runtime::Builder;
use tokio::sync::{Mutex, oneshot, watch};
use uringlog::{Engine, Wait};

use crate::node::Node;
use crate::server::Server;
use crate::{BrokerConfig, Error, metrics};

const THREAD_NAME: &str = "uringlog-broker";

/// A running endpoint. Run one at a time on an engine.
///
/// It keeps the engine open. Dropping it does what [`close`](Self::close) does, but blocks the
/// thread until that is done and only logs any error.
pub struct Broker {
    address: SocketAddr,
    metrics_address: Option<SocketAddr>,
    /// Weak, so that the engine is let go on the endpoint's thread.
    node: Weak<Node>,
    stop: watch::Sender<bool>,
    /// Absent once it has told how the endpoint stopped.
    stopped: Mutex<Option<oneshot::Receiver<Result<(), Error>>>>,
    thread: Option<JoinHandle<()>>,
}

/// tokio panics if it cannot start its workers, so that many threads are tried out first.
fn check_threads(count: usize) -> Result<(), Error> {
    let gate = std::sync::Mutex::new(());
    let tried = thread::scope(|scope| {
        let closed = gate.lock();
        let start = |_| thread::Builder::new().spawn_scoped(scope, || drop(gate.lock()));
        let started: io::Result<Vec<_>> = (0..count).map(start).collect();
        drop(closed);
        // A scope does not wait for its threads to exit, and until then they count.
        started.map(|threads| threads.into_iter().for_each(|thread| drop(thread.join())))
    });
    tried.map_err(|cause| Error::Threads { cause })
}

fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let bound = TcpListener::bind(address).and_then(|listener| {
        listener.set_nonblocking(true)?;
        listener.local_addr().map(|address| (listener, address))
    });
    bound.map_err(|cause| Error::Listen { address, cause })
}

fn died<T>(_: T) -> Error {
    Error::Threads { cause: io::Error::other("one panicked") }
}

impl Broker {
    /// Starts serving `engine`, and blocks until clients can connect. A read-only engine is served
    /// for reading.
    ///
    /// # Errors
    /// As for [`BrokerConfig::check`], or [`Error::Listen`], [`Error::Threads`],
    /// [`Error::ProducerState`] or [`Error::NewerFormat`].
    pub fn start(engine: &Engine, config: BrokerConfig) -> Result<Self, Error> {
        config.check()?;
        let (clients, address) = bind(config.listen)?;
        let (scrapers, metrics_address) = config.metrics.map(bind).transpose()?.unzip();
        let mut runtime = Builder::new_current_thread();
        if config.settings.threads > 1 {
            // One more thread runs the runtime.
            check_threads(config.settings.threads + 1)?;
            runtime = Builder::new_multi_thread();
            runtime.worker_threads(config.settings.threads).thread_name(THREAD_NAME);
        }
        let (stop, stopping) = watch::channel(false);
        let (tell_started, started) = std::sync::mpsc::channel();
        let (tell_stopped, stopped) = oneshot::channel();
        let node = Arc::new(Node::load(engine.clone(), config, stopping).wait()?);
        let weak_node = Arc::downgrade(&node);

        // The runtime lives and dies here, since the host's thread may be in another.
        let run = move || {
            let built = runtime.enable_all().build().and_then(|runtime| {
                let server = runtime.block_on(async { Server::new(node, clients, scrapers) })?;
                Ok((runtime, server))
            });
            match built {
                Err(cause) => drop(tell_started.send(Err(cause))),
                Ok((runtime, server)) => {
                    drop(tell_started.send(Ok(())));
                    let outcome = runtime.block_on(server.run());
                    drop(runtime);
                    drop(tell_stopped.send(outcome));
                }
            }
        };
        let failed = |cause| Error::Threads { cause };
        let thread = thread::Builder::new().name(THREAD_NAME.into()).spawn(run).map_err(failed)?;
        started.recv().map_err(died)?.map_err(failed)?;
        tracing::info!(%address, "broker listening");
        let stopped = Some(stopped).into();
        Ok(Self { address, metrics_address, node: weak_node, stop, stopped, thread: Some(thread) })
    }

    /// Where it listens, with the port that it got.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where it serves metrics, if it was asked to.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }

    /// The engine's and the endpoint's metrics, in the OpenMetrics text format that Prometheus
    /// reads. It is for a host that has an HTTP server of its own, and is empty once the endpoint has
    /// closed.
    pub fn metrics(&self) -> String {
        self.node.upgrade().map(metrics::render).unwrap_or_default()
    }

    /// Answers the writes that are under way, disconnects every client and frees the ports. The
    /// engine stays open: close it afterwards. A second call only waits for the first.
    ///
    /// # Errors
    /// [`Error::ProducerState`] loses nothing: the next start finds that state in the logs.
    /// [`Error::Threads`] if the endpoint had died.
    ///
    /// # Cancellation
    /// If the future is dropped, closing goes on.
    pub async fn close(&self) -> Result<(), Error> {
        self.stop.send_replace(true);
        let mut stopped = self.stopped.lock().await;
        let Some(news) = &mut *stopped else { return Ok(()) };
        let outcome = news.await;
        *stopped = None;
        outcome.map_err(died)?
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.stop.send_replace(true);
        let _panic_was_printed = self.thread.take().map(JoinHandle::join);
        if let Some(Ok(Err(error))) =
            self.stopped.get_mut().as_mut().map(oneshot::Receiver::try_recv)
        {
            tracing::warn!(%error, "broker closed uncleanly");
        }
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("address", &self.address).finish_non_exhaustive()
    }
}
