//! Blocking use of the async API.

use std::pin::pin;

use crate::sync::as_blocking_caller;

/// Blocks on any of the library's futures, for programs with no async runtime.
///
/// Do not call it from async code: it holds up the executor's thread.
pub trait Wait: IntoFuture + Sized {
    /// Blocks the calling thread until the future resolves. If the future is an `append` and the
    /// journal is idle, this thread makes the durable write itself.
    fn wait(self) -> Self::Output {
        futures_lite::future::block_on(as_blocking_caller(pin!(self.into_future())))
    }
}

impl<F: IntoFuture> Wait for F {}
