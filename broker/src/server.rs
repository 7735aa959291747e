//! Accepts connections and runs the timers, until it is told to stop.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::node::Node;
use crate::{Error, connection, metrics};

/// How long the writes under way get to be answered.
const PARTING_TIME: Duration = Duration::from_secs(5);
const MOST_SCRAPERS: usize = 16;

pub struct Server {
    node: Arc<Node>,
    clients: TcpListener,
    scrapers: Option<TcpListener>,
}

async fn accept(listener: Option<&TcpListener>) -> (TcpStream, SocketAddr) {
    let Some(listener) = listener else { return std::future::pending().await };
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                // Usually for want of descriptors, which trying again at once would not bring.
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

impl Server {
    pub fn new(
        node: Arc<Node>,
        clients: std::net::TcpListener,
        scrapers: Option<std::net::TcpListener>,
    ) -> io::Result<Self> {
        let scrapers = scrapers.map(TcpListener::from_std).transpose()?;
        Ok(Self { node, clients: TcpListener::from_std(clients)?, scrapers })
    }

    pub async fn run(self) -> Result<(), Error> {
        let node = Arc::clone(&self.node);
        let mut connections = JoinSet::new();
        tokio::select! {
            () = node.stopping() => {}
            () = self.admit(&mut connections) => {}
            () = node.groups.keep_time() => {}
            () = node.producers.keep_checkpoints() => {}
        }
        let parted = async { while connections.join_next().await.is_some() {} };
        let _the_rest_are_cut_off = timeout(PARTING_TIME, parted).await;
        connections.shutdown().await;
        node.producers.close().await
    }

    async fn admit(self, connections: &mut JoinSet<()>) {
        let (node, mut scrapes) = (&self.node, JoinSet::new());
        loop {
            node.counters.connections.store(connections.len() as u64, Relaxed);
            tokio::select! {
                biased;
                Some(_) = connections.join_next() => {}
                Some(_) = scrapes.join_next() => {}
                (socket, _) = accept(self.scrapers.as_ref()), if scrapes.len() < MOST_SCRAPERS => {
                    scrapes.spawn(metrics::serve(Arc::clone(node), socket));
                }
                (socket, peer) = accept(Some(&self.clients)) => {
                    if connections.len() < node.config.settings.connections {
                        connections.spawn(connection::serve(Arc::clone(node), socket, peer));
                    } else {
                        node.counters.connections_dropped.fetch_add(1, Relaxed);
                        tracing::warn!(%peer, "connection refused: max.connections are open");
                    }
                }
            }
        }
    }
}
