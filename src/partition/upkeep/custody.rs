//! The right to remove or replace a partition's segments, which one task has at a time.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::lock::{self, MutexGuard};

use super::swap::UnfinishedSwap;
use crate::error::{Error, Result};
use crate::io::Disk;
use crate::partition::Log;
use crate::partition::write::orders::Order;
use crate::sync::unpoisoned;

/// What one holder leaves for the next.
#[derive(Default)]
pub(in crate::partition) struct Backlog {
    /// Segments below the start of the log whose files have yet to be removed.
    pub leftovers: Vec<u64>,
    pub swap: Option<UnfinishedSwap>,
    /// When the first tombstone that compaction kept may go.
    pub next_horizon: Option<i64>,
    pub compact_not_before: Duration,
    /// The next pass does not, or regular callers would starve compaction.
    pub has_given_way: bool,
}

#[derive(Clone, Copy)]
pub(in crate::partition) enum Task {
    Retention,
    Compaction,
}

#[derive(Default)]
pub(in crate::partition) struct CustodyState {
    backlog: lock::Mutex<Backlog>,
    /// Callers who are waiting for custody. Background compaction gives way to them.
    waiting: AtomicUsize,
    pub is_deleted: AtomicBool,
    /// Why each task last failed, until it succeeds.
    failures: Mutex<[Option<Box<Error>>; 2]>,
}

impl CustodyState {
    pub fn new(leftovers: Vec<u64>) -> Self {
        Self { backlog: Backlog { leftovers, ..Backlog::default() }.into(), ..Self::default() }
    }

    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    async fn wait_for_turn(&self) -> MutexGuard<'_, Backlog> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let backlog = self.backlog.lock().await;
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        backlog
    }
}

/// Held only by tasks on the janitor's thread, which are never dropped half-way.
pub(crate) struct Custody<'a> {
    pub(in crate::partition) disk: &'a Disk,
    pub(in crate::partition) log: &'a Log,
    pub(in crate::partition) backlog: MutexGuard<'a, Backlog>,
}

impl<'a> Custody<'a> {
    /// For a caller's request.
    pub async fn take(disk: &'a Disk, log: &'a Log) -> Result<Self> {
        let mut custody = Self { disk, log, backlog: log.custody.wait_for_turn().await };
        log.intake.check_open()?;
        if !log.mark.is_stored() {
            log.order(Order::Settle).await?;
        }
        custody.finish_swap().await.map(|()| custody)
    }

    /// For background work, which comes back later. It has to `finish_swap` first.
    pub(in crate::partition) fn take_if_free(disk: &'a Disk, log: &'a Log) -> Option<Self> {
        let backlog = log.custody.backlog.try_lock().filter(|_| !log.custody.is_wanted())?;
        let is_sound = log.intake.check_open().is_ok() && log.mark.is_stored();
        is_sound.then_some(Self { disk, log, backlog })
    }

    /// Drops the records from `offset` on.
    pub async fn truncate(&self, offset: u64) -> Result<()> {
        self.log.order(Order::Truncate(offset)).await
    }

    pub(in crate::partition) async fn sync_dir(&self) -> Result<()> {
        self.log.fence_if_sync_failed(self.disk.sync_dir(&self.log.dir).await)
    }
}

impl Log {
    /// Once this resolves nothing touches the files, and all calls fail with `error`.
    pub async fn abandon(&self, error: Error) -> Result<()> {
        let quit = self.order(Order::Quit(error)).await;
        if !self.is_deleted() {
            return quit;
        }
        let _backlog = self.custody.wait_for_turn().await;
        for segment in self.revise(|segments| segments.take(0..u64::MAX)) {
            segment.retire().await;
        }
        Ok(())
    }

    pub fn maintenance_error(&self) -> Option<Error> {
        unpoisoned(self.custody.failures.lock()).iter().flatten().next().map(|error| *error.clone())
    }

    /// `Closed` stands for work that was broken off, and is no failure.
    pub(in crate::partition) fn note_outcome(&self, task: Task, outcome: &Result<()>) {
        if matches!(outcome, Err(Error::Closed)) || self.is_deleted() {
            return;
        }
        if let Err(error) = outcome {
            tracing::error!(dir = %self.dir.display(), %error, "maintenance failed");
            self.resources.counters().maintenance_failures += 1;
        }
        unpoisoned(self.custody.failures.lock())[task as usize] =
            outcome.clone().err().map(Box::new);
    }
}
