//! When a consumer with a commit interval is next to commit.

use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::future::or;

use crate::io::Remote;

#[derive(Default)]
pub(super) enum CommitTimer {
    /// Nothing has been delivered since the last commit.
    #[default]
    Stopped,
    /// It resolves when the interval is over.
    Running(oneshot::Receiver<()>),
    Due,
}

impl CommitTimer {
    /// The time is kept by `shard`, so that it needs no runtime's timer.
    pub fn start_unless_started(&mut self, shard: &Arc<Remote>, interval: Duration) {
        if matches!(self, Self::Stopped) {
            let ((mut over, receiver), remote) = (oneshot::channel(), Arc::clone(shard));
            shard.spawn(async move |disk| {
                or(disk.sleep(interval), or(remote.stopping(), over.cancellation())).await
            });
            *self = Self::Running(receiver);
        }
    }

    pub fn is_due(&mut self) -> bool {
        if let Self::Running(over) = self
            && over.try_recv().is_err()
        {
            *self = Self::Due;
        }
        matches!(self, Self::Due)
    }

    pub async fn due(&mut self) {
        match self {
            Self::Stopped => std::future::pending().await,
            Self::Running(over) => drop(over.await),
            Self::Due => {}
        }
        *self = Self::Due;
    }
}
