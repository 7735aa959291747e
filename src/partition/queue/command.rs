//! Requests to the task that owns a partition: its writer, or in a read-only engine its follower.

use futures_channel::{mpsc, oneshot};
use futures_lite::future::or;
use futures_util::StreamExt;

use crate::error::{Error, Result};
use crate::io::Remote;
use crate::partition::settings::LogSettings;
use crate::units::Offset;

/// A writer carries out a command once all appends admitted before the command are stored.
pub(crate) enum Command {
    /// Bring the durable mark up to the end of the log.
    AdvanceMark,
    /// Seal the active segment, unless it is empty.
    Roll,
    Reconfigure(LogSettings),
    /// Add up the segments again, for `partition.max.bytes`.
    Measure,
    /// Join the journal that takes atomic appends. Roll first if this is still the active segment.
    JoinAtomic {
        full_segment: Option<Offset>,
    },
    /// Drop the records from this offset on. The sender holds the maintenance guard.
    Truncate(Offset),
    /// Empty the log, and start it at this offset above its end. The sender holds the maintenance
    /// guard, and removes the files of the `dropped` segments.
    StartAt {
        offset: Offset,
        dropped: oneshot::Sender<Vec<Offset>>,
    },
    /// Stop touching the files, which are being deleted, and answer all calls with this error.
    Abandon(Error),
    /// For a follower: look at what the writer in another process has done to the files.
    Refresh(Refresh),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refresh {
    /// Check that no offset has been given to another record since the last refresh.
    History,
    /// Take in the batches that have been appended.
    End,
    /// List and recover the partition again.
    Everything,
}

pub(crate) struct Request {
    pub command: Command,
    pub reply: oneshot::Sender<Result<()>>,
}

pub(crate) struct CommandSender(mpsc::UnboundedSender<Box<Request>>);

pub(crate) struct CommandReceiver(mpsc::UnboundedReceiver<Box<Request>>);

pub(crate) fn commands() -> (CommandSender, CommandReceiver) {
    let (sender, receiver) = mpsc::unbounded();
    (CommandSender(sender), CommandReceiver(receiver))
}

impl CommandSender {
    /// The reply is cancelled if the partition's task has ended.
    pub fn send(&self, command: Command) -> oneshot::Receiver<Result<()>> {
        let (reply, receiver) = oneshot::channel();
        let _dropping_it_cancels = self.0.unbounded_send(Box::new(Request { command, reply }));
        receiver
    }
}

impl CommandReceiver {
    pub async fn next(&mut self) -> Box<Request> {
        match self.0.next().await {
            Some(request) => request,
            None => std::future::pending().await,
        }
    }

    /// `None` once `shard` has been asked to stop.
    pub async fn next_until_stopping(&mut self, shard: &Remote) -> Option<Box<Request>> {
        let stopping = async {
            shard.stopping().await;
            None
        };
        or(stopping, async { Some(self.next().await) }).await
    }
}
