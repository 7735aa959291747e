//! Ctrl-C and SIGTERM end a command by its usual path. A second one ends it at once.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow};
use futures_channel::oneshot;
use futures_lite::future::{block_on, or};
use futures_util::FutureExt;
use futures_util::future::Shared;
use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::iterator::Signals;

use crate::threads;

#[derive(Clone)]
pub struct Interruption {
    /// Set by the handler itself, and so before the same Ctrl-C can have ended our input.
    has_come: Arc<AtomicBool>,
    wake_up: Shared<oneshot::Receiver<()>>,
}

impl Interruption {
    pub fn watch() -> Result<Self> {
        static ONLY: LazyLock<Result<Interruption>> = LazyLock::new(Interruption::install);
        ONLY.as_ref().cloned().map_err(|error| anyhow!("{error:#}"))
    }

    fn install() -> Result<Self> {
        let has_come = Arc::default();
        let mut signals = Self::register(&has_come).context("cannot install a signal handler")?;
        Ok(Self { has_come, wake_up: after(move || signals.forever().next())?.shared() })
    }

    fn register(has_come: &Arc<AtomicBool>) -> io::Result<Signals> {
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, 1, Arc::clone(has_come))?;
            flag::register(signal, Arc::clone(has_come))?;
        }
        Signals::new([SIGINT, SIGTERM])
    }

    pub fn has_come(&self) -> bool {
        self.has_come.load(Ordering::SeqCst)
    }

    /// Blocks on `work`, and gives `None` if it is interrupted.
    pub fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let raced = || block_on(or(self.wake_up.clone().map(|_| None), work.map(Some)));
        (!self.has_come()).then(raced).flatten().filter(|_| !self.has_come())
    }
}

/// Resolves when `wait` has returned, on a thread of its own.
fn after<T>(wait: impl FnOnce() -> T + Send + 'static) -> Result<oneshot::Receiver<()>> {
    let (sender, receiver) = oneshot::channel();
    threads::start(move || {
        wait();
        drop(sender);
    })?;
    Ok(receiver)
}

/// Resolves once nobody is reading standard output, which otherwise only a write would show.
pub fn output_closed() -> Result<oneshot::Receiver<()>> {
    after(|| {
        rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None)
        })
    })
}
