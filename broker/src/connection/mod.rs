//! One client, from its first byte until it is let in and served.

mod exchange;
mod frames;
mod login;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::api::Session;
use crate::node::Node;

/// A stranger may not keep a connection for long.
const TIME_TO_GET_IN: Duration = Duration::from_secs(10);

trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub async fn serve(node: Arc<Node>, socket: TcpStream, peer: SocketAddr) {
    let Err(error) = converse(&node, socket, peer).await else { return };
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {}
        ErrorKind::TimedOut => tracing::debug!(%peer, "idle connection closed"),
        _ => {
            node.counters.connections_dropped.fetch_add(1, Relaxed);
            tracing::warn!(%peer, %error, "connection closed");
        }
    }
}

async fn converse(node: &Arc<Node>, socket: TcpStream, peer: SocketAddr) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut session = Session::new(node, socket.local_addr()?, peer);
    let stream = tokio::select! {
        stream = timeout(TIME_TO_GET_IN, get_in(socket, &mut session)) => stream??,
        () = node.stopping() => return Ok(()),
    };
    let (input, output) = tokio::io::split(stream);
    exchange::run(session, input, output).await
}

async fn get_in(socket: TcpStream, session: &mut Session) -> io::Result<impl Transport + use<>> {
    let stream: Box<dyn Transport> = match session.node.config.tls.clone() {
        Some(tls) => Box::new(TlsAcceptor::from(tls).accept(socket).await?),
        None => Box::new(socket),
    };
    let mut stream = BufReader::new(stream);
    if !session.node.config.passwords.is_empty() {
        login::log_in(&mut stream, session).await?;
    }
    Ok(stream)
}
