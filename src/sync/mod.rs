//! How threads wait for one another. Everything here works on any executor.

mod blocking;
mod doorbell;
mod fair_mutex;
#[cfg(all(test, uringlog_loom))]
mod loom_models;
mod semaphore;
mod watch;
mod watermark;

pub(crate) use blocking::{
    CallerWork, as_blocking_caller, defer, has_deferred, is_blocking_caller,
};
pub(crate) use doorbell::Doorbell;
pub(crate) use fair_mutex::{FairGuard, FairMutex};
pub(crate) use semaphore::{Acquire, Permit, Semaphore};
pub(crate) use watch::{Watch, Watcher};
pub(crate) use watermark::{Closed, WaitSlot, Watching, Watermark};

#[cfg(all(test, uringlog_loom))]
use loom::sync as primitives;
#[cfg(not(all(test, uringlog_loom)))]
use std::sync as primitives;

/// Takes a lock's guard even if a holder panicked.
///
/// A shard's death is reported through errors, and must not spread to callers as panics.
pub(crate) fn unpoisoned<Guard>(result: std::sync::LockResult<Guard>) -> Guard {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}
