//! Lets a thread that is about to block on a future first do the work that the future waits for.
//!
//! The work runs only once the whole future has returned `Pending`, so that appends which are joined
//! share it. A future that an executor polls never gets here.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::LocalBoxFuture;

pub(crate) trait CallerWork {
    /// Does the work on this thread. It may block.
    fn run(self: Arc<Self>) -> LocalBoxFuture<'static, ()>;

    /// Has some other thread do the work.
    fn hand_over(&self);
}

thread_local! {
    /// The address of the blocking caller's waker, while its future is being polled.
    static CALLER: Cell<usize> = const { Cell::new(0) };
    static DEFERRED: Cell<Option<Arc<dyn CallerWork>>> = const { Cell::new(None) };
}

/// Whether `cx` is a blocking caller's own, and not that of an executor within its future.
pub(crate) fn is_blocking_caller(cx: &Context<'_>) -> bool {
    let caller = CALLER.get();
    caller != 0 && caller == cx.waker().data().addr()
}

/// Has the blocking caller on this thread do `work`. False if there is none, or it has other work.
pub(crate) fn defer<Work: CallerWork + 'static>(work: &Arc<Work>) -> bool {
    let offer = |deferred: &Cell<Option<Arc<dyn CallerWork>>>| {
        deferred.set(deferred.take().or_else(|| Some(Arc::clone(work) as _)));
    };
    CALLER.get() != 0 && DEFERRED.try_with(offer).is_ok() && has_deferred(work)
}

/// Whether this poll of the blocking caller's future has already deferred `work`.
pub(crate) fn has_deferred<Work: CallerWork>(work: &Arc<Work>) -> bool {
    let look = |deferred: &Cell<Option<Arc<dyn CallerWork>>>| {
        let held = deferred.take();
        let is_ours =
            held.as_ref().is_some_and(|it| std::ptr::addr_eq(Arc::as_ptr(it), Arc::as_ptr(work)));
        deferred.set(held);
        is_ours
    };
    DEFERRED.try_with(look).unwrap_or(false)
}

fn take_deferred() -> Option<Arc<dyn CallerWork>> {
    DEFERRED.try_with(Cell::take).ok().flatten()
}

/// One poll by a blocking caller. However the poll ends, no deferred work is left behind.
struct Polling {
    outer_caller: usize,
}

impl Drop for Polling {
    #[inline]
    fn drop(&mut self) {
        CALLER.set(self.outer_caller);
        if let Some(work) = take_deferred() {
            work.hand_over();
        }
    }
}

/// Polls `future` for a thread that has nothing else to do until it resolves.
#[inline]
pub(crate) fn as_blocking_caller<F: Future>(
    mut future: Pin<&mut F>,
) -> impl Future<Output = F::Output> {
    // Only the simulation's work takes more than one poll.
    let mut running: Option<LocalBoxFuture<'static, ()>> = None;
    poll_fn(move |cx| {
        loop {
            if let Some(work) = &mut running {
                ready!(work.as_mut().poll(cx));
            }
            running = None;
            let _polling = Polling { outer_caller: CALLER.replace(cx.waker().data().addr()) };
            if let Poll::Ready(output) = future.as_mut().poll(cx) {
                return Poll::Ready(output);
            }
            let Some(work) = take_deferred() else { return Poll::Pending };
            running = Some(work.run());
        }
    })
}
