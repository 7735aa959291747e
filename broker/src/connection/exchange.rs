//! A connection's requests and responses, in order.
//!
//! Writes are admitted as they arrive and answered as they are synced, so several share one sync.
//! Any other request waits for those before it.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, FuturesOrdered, Peekable};
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::frames::{self, Frame};
use crate::api::{self, Session, produce};
use crate::budget::{Lease, too_slow};
use crate::node::Node;
use crate::wire::{Call, Checked, Request};

const MOST_WRITES_IN_FLIGHT: usize = 32;

type Requests = Peekable<BoxStream<'static, io::Result<Frame>>>;

struct Exchange<W> {
    node: Arc<Node>,
    /// A stream, so that a half-read request survives other work.
    requests: Requests,
    output: W,
    writes: FuturesOrdered<BoxFuture<'static, (io::Result<Vec<u8>>, Lease)>>,
}

pub async fn run(
    mut session: Session,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let node = Arc::clone(&session.node);
    let settings = &node.config.settings;
    let largest = settings.request_bytes;
    let requests =
        stream::unfold((input, session.budget.clone()), move |(mut input, budget)| async move {
            Some((frames::read(&mut input, largest, &budget).await, (input, budget)))
        });
    let (requests, writes) = (requests.boxed().peekable(), FuturesOrdered::new());
    let mut exchange = Exchange { node: Arc::clone(&node), requests, output, writes };
    let mut stopping = pin!(node.stopping());
    loop {
        let (in_flight, idle) = (exchange.writes.len(), tokio::time::sleep(settings.idle_time));
        tokio::select! {
            biased;
            () = &mut stopping => return exchange.finish_writes().await,
            Some((response, lease)) = exchange.writes.next() => exchange.send(response?, lease).await?,
            Some(frame) = exchange.requests.next(), if in_flight < MOST_WRITES_IN_FLIGHT => {
                exchange.handle(&mut session, frame?).await?
            }
            () = idle, if in_flight == 0 => return Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

/// Reads ahead while the connection is busy, and resolves if it should end.
async fn trouble(requests: &mut Requests) -> io::Error {
    match Pin::new(requests).peek().await {
        Some(Ok(next)) => next.lease.overstayed().map(|()| too_slow()).await,
        Some(Err(error)) => io::Error::new(error.kind(), error.to_string()),
        None => io::ErrorKind::UnexpectedEof.into(),
    }
}

/// Every wait for a client or for memory goes through it, or a request that has been read ahead
/// could keep its memory for ever.
async fn unless_trouble(
    requests: &mut Requests,
    work: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    tokio::select! {
        biased;
        done = work => done,
        error = trouble(requests) => Err(error),
    }
}

impl<W: AsyncWrite + Unpin> Exchange<W> {
    async fn handle(&mut self, session: &mut Session, frame: Frame) -> io::Result<()> {
        let Frame { bytes, mut lease } = frame;
        let (len, counters) = (bytes.len(), &self.node.counters);
        let checked = Checked::new(bytes)?;
        counters.bytes_received.fetch_add(4 + len as u64, Relaxed);
        counters.requests[checked.api].fetch_add(1, Relaxed);
        let overhead = checked.overhead;
        if !lease.try_grow_to(len + overhead) {
            // They may have the very bytes that it needs.
            lease.unless_overstayed(self.finish_writes()).await?;
            unless_trouble(&mut self.requests, lease.grow_to(len + overhead)).await?;
        }
        let call = checked.decode()?;

        if let Call { request: Request::Produce(request), envelope, .. } = call {
            if let Some(response) = produce::admit(&self.node, request, envelope.version).await? {
                lease.shrink_to(overhead);
                self.writes
                    .push_back(async move { (envelope.seal(response.await), lease) }.boxed());
            }
            return Ok(());
        }
        lease.unless_overstayed(self.finish_writes()).await?;
        let may_wait_long = matches!(
            call.request,
            Request::Fetch(_) | Request::JoinGroup(_) | Request::SyncGroup(_)
        );
        let response = tokio::select! {
            biased;
            response = api::answer(session, call, &mut lease) => response?,
            error = trouble(&mut self.requests), if may_wait_long => return Err(error),
            () = self.node.stopping(), if may_wait_long => return Ok(()),
        };
        self.send(response, lease).await
    }

    async fn finish_writes(&mut self) -> io::Result<()> {
        while let Some((response, lease)) = self.writes.next().await {
            self.send(response?, lease).await?;
        }
        Ok(())
    }

    async fn send(&mut self, response: Vec<u8>, mut lease: Lease) -> io::Result<()> {
        let sent = async {
            lease.resize_for_response(response.len()).await?;
            lease.unless_overstayed(frames::write(&mut self.output, &response)).await
        };
        let in_time = timeout(self.node.config.settings.idle_time, sent).map(|sent| sent?);
        unless_trouble(&mut self.requests, in_time).await?;
        self.node.counters.bytes_sent.fetch_add(response.len() as u64, Relaxed);
        Ok(())
    }
}
