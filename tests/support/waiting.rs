//! Waiting for things that must happen, without asserting how soon.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{future, pin::Pin, thread};

/// Only a hang takes this long.
pub const HANG: Duration = Duration::from_secs(60);

/// A period that no test lives to see.
pub const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < HANG, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Lets the other futures of a `join` run.
pub async fn yield_now() {
    let mut yielded = false;
    future::poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// A waker that remembers being woken, for tests that poll by hand.
#[derive(Default)]
pub struct Bell(AtomicBool);

impl Bell {
    pub fn poll<F: Future>(self: &Arc<Self>, future: Pin<&mut F>) -> Poll<F::Output> {
        self.0.store(false, Ordering::SeqCst);
        future.poll(&mut Context::from_waker(&Waker::from(self.clone())))
    }

    /// Whether it was woken since the last poll.
    pub fn rang(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}
