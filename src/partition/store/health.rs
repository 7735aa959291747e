//! What a partition will still do, and why not the rest.
//!
//! | State | Appends | Reads | Entered when |
//! |---|---|---|---|
//! | Open | Taken | Served | |
//! | Refusing | Refused | Served | The engine is read-only, or is closing |
//! | Fenced | Refused, and none acknowledged | Served | A sync fails, or the log's end is damaged |
//! | Shut | Refused | Refused | It has closed or been deleted, or cannot be recovered |
//!
//! A partition only moves down this table, and the first reason for a refusal stands.
//!
//! After a failed sync, Linux may drop the dirty pages and report success the next time. So the
//! partition's [disk handle](Health::guard) fences it, whichever task made the sync and whatever
//! that task does with the error.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use crate::error::{Error, Result};
use crate::io::{Disk, Process, SyncObserver};
use crate::sync::unpoisoned;

pub(crate) struct Health {
    /// Checked before any lock is taken or wait begun.
    pub process: Process,
    dir: Arc<Path>,
    // The errors are boxed to keep an idle partition small.
    append_refusal: OnceLock<Box<Error>>,
    fence_cause: OnceLock<Box<Error>>,
    read_refusal: OnceLock<Box<Error>>,
    is_deleted: AtomicBool,
    setbacks: Mutex<Setbacks>,
}

/// What fails an open partition's appends for a while.
#[derive(Default)]
struct Setbacks {
    /// Why the last write failed, until one succeeds.
    write_failure: Option<Box<Error>>,
    /// Set while a full disk's reserve is lent out.
    is_held_back: bool,
}

fn check(refusal: &OnceLock<Box<Error>>) -> Result<()> {
    refusal.get().map_or(Ok(()), |error| Err(Error::clone(error)))
}

impl Health {
    pub fn new(dir: &Arc<Path>) -> Arc<Self> {
        Arc::new(Self {
            process: Process::current(),
            dir: Arc::clone(dir),
            append_refusal: OnceLock::new(),
            fence_cause: OnceLock::new(),
            read_refusal: OnceLock::new(),
            is_deleted: AtomicBool::new(false),
            setbacks: Mutex::default(),
        })
    }

    /// The partition's own handle on `disk`. A failed sync through the handle fences the partition,
    /// and every later sync through the handle fails too.
    pub fn guard(self: &Arc<Self>, disk: &Disk) -> Disk {
        disk.observed_by(Arc::clone(self) as _)
    }

    #[inline]
    pub fn is_writable(&self) -> bool {
        self.append_refusal.get().is_none()
    }

    #[inline]
    pub fn is_readable(&self) -> bool {
        self.read_refusal.get().is_none()
    }

    #[inline]
    pub fn is_fenced(&self) -> bool {
        self.fence_cause.get().is_some()
    }

    pub fn is_deleted(&self) -> bool {
        self.is_deleted.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        if self.is_writable() { Ok(()) } else { check(&self.append_refusal) }
    }

    #[inline]
    pub fn check_readable(&self) -> Result<()> {
        self.process.check()?;
        if self.is_readable() { Ok(()) } else { check(&self.read_refusal) }
    }

    pub fn check_unfenced(&self) -> Result<()> {
        self.fence_cause.get().map_or(Ok(()), |cause| Err(self.fenced_by(cause)))
    }

    fn fenced_by(&self, cause: &Error) -> Error {
        Error::Fenced { path: self.dir.to_path_buf(), cause: cause.clone().into() }
    }

    /// Turns away later appends. Appends that have been admitted are still stored.
    pub fn refuse_appends(&self, error: Error) {
        self.append_refusal.get_or_init(|| error.into());
    }

    /// Stops the partition from taking or acknowledging appends until the engine is reopened. Gives
    /// the error that those appends get.
    pub fn fence(&self, cause: Error) -> Error {
        let mut is_first = false;
        let cause = self.fence_cause.get_or_init(|| {
            // The refusal comes first, so that whoever sees the fence also sees appends refused.
            self.refuse_appends(self.fenced_by(&cause));
            is_first = true;
            cause.into()
        });
        let error = self.fenced_by(cause);
        if is_first {
            tracing::error!(%error, "partition fenced");
        }
        error
    }

    /// Turns away every later call.
    pub fn shut(&self, error: Error) {
        self.refuse_appends(error.clone());
        self.read_refusal.get_or_init(|| error.into());
    }

    pub fn write_failure(&self) -> Option<Error> {
        unpoisoned(self.setbacks.lock()).write_failure.as_deref().cloned()
    }

    pub fn note_write(&self, failure: Option<Error>) {
        unpoisoned(self.setbacks.lock()).write_failure = failure.map(Box::new);
    }

    pub fn hold_appends_back(&self, is_held_back: bool) {
        unpoisoned(self.setbacks.lock()).is_held_back = is_held_back;
    }

    /// Fails if the partition was out of space, and what space there is now is for another use.
    pub fn check_not_held_back(&self) -> Result<()> {
        let setbacks = unpoisoned(self.setbacks.lock());
        match setbacks.write_failure.as_deref() {
            Some(lack) if setbacks.is_held_back && lack.is_out_of_space() => Err(lack.clone()),
            _ => Ok(()),
        }
    }

    pub fn mark_deleted(&self) {
        self.is_deleted.store(true, Ordering::Relaxed);
    }

    /// For a caller whose own failed sync has fenced the partition: the error that says so.
    pub fn explain<T>(&self, result: Result<T>) -> Result<T> {
        match result {
            Err(error) if error.is_failed_sync() => self.check_unfenced().and(Err(error)),
            other => other,
        }
    }
}

impl SyncObserver for Health {
    fn sync_failed(&self, cause: &Error) {
        self.fence(cause.clone());
    }

    fn earlier_failure(&self) -> Option<Error> {
        check(&self.fence_cause).err().filter(Error::is_failed_sync)
    }
}

/// For writing an index or the mark, which can be tried again later. A failed sync is passed on,
/// because the partition is then fenced and the caller should stop.
pub(crate) fn warn_unless_sync_failed(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if !error.is_failed_sync() => {
            tracing::warn!(%error, "an index or mark is out of date");
            Ok(())
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Otherwise the writer would start a new generation, in which unsynced records count as durable.
    #[test]
    fn a_fence_from_another_thread_is_never_seen_before_its_refusal_of_appends() {
        for _ in 0..2000 {
            let health = Health::new(&Path::new("events-0").into());
            std::thread::scope(|scope| {
                scope.spawn(|| health.fence(Error::Closed));
                while !health.is_fenced() {
                    std::hint::spin_loop();
                }
                assert!(!health.is_writable());
            });
        }
    }
}
