//! Blocking use of the async API.

/// Blocks on any of the library's futures, for programs with no async runtime.
///
/// Do not call it from async code: it holds up the executor's thread.
pub trait Wait: IntoFuture + Sized {
    /// Parks the calling thread until the future resolves.
    fn wait(self) -> Self::Output {
        futures_lite::future::block_on(self.into_future())
    }
}

impl<F: IntoFuture> Wait for F {}
