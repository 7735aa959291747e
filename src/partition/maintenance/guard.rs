//! The right to remove or replace a partition's segments, which one task has at a time.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::clock::SoundlyDated;
use super::swap::{self, UnfinishedSwap};
use crate::error::{Error, Result};
use crate::format::extent::Extent;
use crate::io::Disk;
use crate::partition::log::Log;
use crate::partition::queue::Command;
use crate::partition::store::Segment;
use crate::sync::{FairGuard, FairMutex, unpoisoned};
use crate::units::Offset;

/// One partition's maintenance.
pub(crate) struct Maintenance {
    pub log: Arc<Log>,
    state: FairMutex<MaintenanceState>,
    /// Why each task last failed, until that task succeeds.
    failures: Mutex<[Option<Box<Error>>; 2]>,
    /// Whether the last check of retention or compaction met a segment whose age it could not tell.
    is_held_back: AtomicBool,
    /// The group for whose sake the last check of retention kept a sealed segment.
    holding_group: Mutex<Option<Box<str>>>,
}

/// What one holder of the guard leaves for the next.
#[derive(Default)]
pub(super) struct MaintenanceState {
    /// Segments below the start of the log whose files have yet to be removed.
    pub expired: Vec<Offset>,
    pub swap: Option<UnfinishedSwap>,
    /// When the first tombstone that compaction kept may go.
    pub next_horizon: Option<i64>,
    /// Whether `next_horizon` takes in the passes from before the engine was opened.
    pub knows_horizon: bool,
    pub compact_not_before: Duration,
    /// The last pass gave way to a caller. The next runs to its end, or regular callers would starve
    /// compaction.
    pub has_given_way: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Task {
    Retention,
    Compaction,
}

/// Held only by tasks on the maintenance thread, which are never dropped half-way.
pub(crate) struct MaintenanceGuard<'a> {
    /// The partition's own handle, which fences the partition if a sync fails.
    pub(super) disk: Disk,
    pub(super) log: &'a Log,
    pub(super) owner: &'a Maintenance,
    pub(super) state: FairGuard<'a, MaintenanceState>,
    pub(super) soundly_dated: Cell<Option<SoundlyDated>>,
}

impl Maintenance {
    pub fn new(log: &Arc<Log>, expired: Vec<Offset>) -> Arc<Self> {
        let state = FairMutex::new(MaintenanceState { expired, ..MaintenanceState::default() });
        Arc::new(Self {
            log: Arc::clone(log),
            state,
            failures: Mutex::default(),
            is_held_back: AtomicBool::new(false),
            holding_group: Mutex::default(),
        })
    }

    fn guard<'a>(
        &'a self,
        disk: &Disk,
        state: FairGuard<'a, MaintenanceState>,
    ) -> MaintenanceGuard<'a> {
        MaintenanceGuard {
            disk: self.log.store.health.guard(disk),
            log: &self.log,
            owner: self,
            state,
            soundly_dated: Cell::new(None),
        }
    }

    /// For a caller's request, which waits its turn.
    pub async fn acquire(&self, disk: &Disk) -> Result<MaintenanceGuard<'_>> {
        let mut guard = self.guard(disk, self.state.lock().await);
        self.log.health().check_writable()?;
        if !self.log.store.mark.is_stored() {
            self.log.send(Command::AdvanceMark).await?;
        }
        self.log.health().explain(swap::finish(&mut guard).await)?;
        Ok(guard)
    }

    /// For background work, which comes back later. The holder must first finish any swap.
    pub(super) fn try_acquire(&self, disk: &Disk) -> Option<MaintenanceGuard<'_>> {
        let state = self.state.try_lock()?;
        let is_sound = self.log.health().is_writable() && self.log.store.mark.is_stored();
        is_sound.then(|| self.guard(disk, state))
    }

    /// Whether a caller is waiting for the guard. Background work gives way to callers.
    pub(super) fn is_wanted(&self) -> bool {
        self.state.has_waiters()
    }

    /// For deleting the partition. Once this resolves nothing touches the files, and all calls fail
    /// with `error`.
    pub async fn abandon(&self, error: Error) -> Result<()> {
        let abandoned = self.log.send(Command::Abandon(error)).await;
        if !self.log.health().is_deleted() {
            return abandoned;
        }
        let _state = self.state.lock().await;
        for segment in self.log.update_segments(|segments| segments.take(Offset::ZERO..Offset::MAX))
        {
            segment.retire().await;
        }
        Ok(())
    }

    pub fn error(&self) -> Option<Error> {
        unpoisoned(self.failures.lock()).iter().flatten().next().map(|error| *error.clone())
    }

    pub fn is_held_back(&self) -> bool {
        self.is_held_back.load(Ordering::Relaxed)
    }

    pub fn holding_group(&self) -> Option<String> {
        unpoisoned(self.holding_group.lock()).as_deref().map(String::from)
    }

    pub(super) fn note_holding_group(&self, group: Option<&str>) {
        *unpoisoned(self.holding_group.lock()) = group.map(Box::from);
    }

    /// Ends a check, which has asked the ages that it needs through `guard`.
    pub(super) fn note_check(&self, guard: &MaintenanceGuard<'_>) {
        let is_held_back = guard.soundly_dated.get().is_some_and(SoundlyDated::is_absent);
        if is_held_back && !self.is_held_back() {
            let dir = self.log.store.dir.display();
            tracing::warn!(%dir, "segments are dated in the future, so their records do not age");
        }
        self.is_held_back.store(is_held_back, Ordering::Relaxed);
    }

    /// Records how a task went, and gives the outcome as callers see it. `Closed` stands for work that
    /// was broken off, and is no failure.
    pub(super) fn note_outcome(&self, task: Task, outcome: Result<()>) -> Result<()> {
        let (store, outcome) = (&self.log.store, self.log.health().explain(outcome));
        if matches!(outcome, Err(Error::Closed)) || store.health.is_deleted() {
            return outcome;
        }
        if let Err(error) = &outcome {
            tracing::error!(dir = %store.dir.display(), %error, "maintenance failed");
            store.resources.counters().maintenance_failures += 1;
        }
        unpoisoned(self.failures.lock())[task as usize] = outcome.clone().err().map(Box::new);
        outcome
    }
}

impl MaintenanceGuard<'_> {
    /// Drops the records from `offset` on.
    pub async fn truncate(&self, offset: Offset) -> Result<()> {
        self.log.send(Command::Truncate(offset)).await
    }

    pub(super) async fn extent(&self, segment: &Segment) -> Result<Extent> {
        self.log.store.extent(&self.disk, segment).await
    }
}
