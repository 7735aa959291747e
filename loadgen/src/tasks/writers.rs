//! Lets the readers of a mixed run know when the last producer has finished.

use std::pin::{Pin, pin};

use futures_util::future::{Either, select};
use tokio::sync::watch;

#[derive(Clone)]
pub struct Writers(watch::Receiver<()>);

/// Held by each producer until it ends, however it ends.
#[derive(Clone)]
pub struct Writing {
    _open: watch::Sender<()>,
}

impl Writers {
    pub fn start() -> (Writing, Self) {
        let (sender, receiver) = watch::channel(());
        (Writing { _open: sender }, Self(receiver))
    }

    pub fn have_finished(&self) -> bool {
        self.0.has_changed().is_err()
    }

    pub async fn finished(&mut self) {
        // Nothing is ever sent, so this returns only when the channel closes.
        let _ = self.0.changed().await;
    }
}

/// The output of `work`, unless `interruption` comes while it is waiting.
pub(super) async fn unless<T>(
    interruption: Pin<&mut impl Future>,
    work: impl Future<Output = T>,
) -> Option<T> {
    match select(pin!(work), interruption).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}
