//! The task that tells Raft, in order, when its appends are synced.

use std::io;
use std::sync::{Arc, Mutex};

use futures_channel::{mpsc, oneshot};
use futures_util::StreamExt;
use openraft::RaftTypeConfig;
use openraft::storage::IOFlushed;
use openraft::type_config::TypeConfigExt;
use uringlog::Ack;

use crate::view::{View, lock};

enum Request<C: RaftTypeConfig> {
    /// The oldest of the view's unsynced batches is waiting for this.
    Batch(Ack),
    Callback(IOFlushed<C>),
    Barrier(oneshot::Sender<io::Result<()>>),
}

/// The task ends when this is dropped and every request has been answered. It does not keep the engine open.
pub(crate) struct Flusher<C: RaftTypeConfig>(mpsc::UnboundedSender<Request<C>>);

impl<C: RaftTypeConfig> Flusher<C> {
    pub fn start(view: Arc<Mutex<View>>) -> Self {
        // The engine's memory budget bounds the batches that can be waiting.
        let (sender, receiver) = mpsc::unbounded();
        drop(C::spawn(run(view, receiver)));
        Self(sender)
    }

    /// For the batch that has just been added to the view.
    pub fn watch(&self, ack: Ack) -> io::Result<()> {
        self.send(Request::Batch(ack))
    }

    /// Runs `callback` once every batch so far is synced, or one has failed.
    pub fn then(&self, callback: IOFlushed<C>) -> io::Result<()> {
        self.send(Request::Callback(callback))
    }

    /// Resolves once every batch so far is synced. Fails if any batch has ever failed.
    pub async fn wait(&self) -> io::Result<()> {
        let (sender, receiver) = oneshot::channel();
        self.send(Request::Barrier(sender))?;
        receiver.await.map_err(|_| stopped())?
    }

    fn send(&self, request: Request<C>) -> io::Result<()> {
        self.0.unbounded_send(request).map_err(|_| stopped())
    }
}

fn stopped() -> io::Error {
    io::Error::other("the async runtime in which the log store was opened has stopped")
}

async fn run<C: RaftTypeConfig>(
    view: Arc<Mutex<View>>,
    mut requests: mpsc::UnboundedReceiver<Request<C>>,
) {
    // A failure is final: the view then has entries that the topic may lack.
    let mut outcome = Ok(());
    while let Some(request) = requests.next().await {
        match request {
            Request::Batch(ack) if outcome.is_ok() => {
                outcome = ack.await.map(|_| drop(lock(&view).unsynced.pop_front()));
            }
            Request::Batch(_) => {}
            Request::Callback(callback) => {
                callback.io_completed(outcome.clone().map_err(io::Error::other));
            }
            Request::Barrier(reply) => drop(reply.send(outcome.clone().map_err(io::Error::other))),
        }
    }
}
