//! Decides when retention and compaction run, on a thread of low priority that no append waits for.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_lite::future::or;

use super::compaction::{Scope, compact};
use super::guard::{Maintenance, MaintenanceGuard, Task};
use super::key_map::KeyMap;
use super::retention::{CommitSource, Pacing, enforce_retention, is_being_copied};
use super::swap;
use super::throttle::Throttle;
use crate::error::{Error, Result};
use crate::format::names::MAINTAINED_FILE;
use crate::io::{Disk, OpenMode, Remote};
use crate::partition::queue::Command;
use crate::sync::{FairMutex, Watermark};

/// The longest that an engine waits for its first check.
const FIRST_RETENTION_CHECK: Duration = Duration::from_secs(30);
const IN_BACKGROUND: Pacing<'_> =
    Pacing { pause: Duration::from_millis(10), waits_for_backup_of: None };
/// The least time between two checks of the partitions that are near their `partition.max.bytes`.
const FILLING_CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// In back-offs. A failed pass may have read a whole log, and will likely fail again.
const WAIT_AFTER_FAILURE: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct MaintenanceOptions {
    pub runs_in_background: bool,
    pub retention_interval: Duration,
    pub cleaner_backoff: Duration,
    pub key_map_bytes: usize,
    pub bytes_per_second: u64,
}

pub(crate) struct Scheduler {
    /// The maintenance thread.
    pub thread: Arc<Remote>,
    options: MaintenanceOptions,
    commits: Arc<dyn CommitSource>,
    /// One log is compacted at a time, so there is one key map.
    compacting: FairMutex<()>,
    /// Callers who are waiting for `compacting`.
    waiting_callers: AtomicUsize,
}

/// How long ago the file's time was set. A time in the future counts as long ago.
async fn time_since_stamp(disk: &Disk, path: &Path) -> Duration {
    let Ok(info) = disk.stat(path).await else {
        renew_stamp(disk, path).await;
        return Duration::ZERO;
    };
    let since = disk.host().wall_clock().saturating_sub(info.modified);
    u64::try_from(since).map_or(Duration::MAX, Duration::from_millis)
}

/// A failure only brings the next process's first check forward.
async fn renew_stamp(disk: &Disk, path: &Path) {
    let mode = match disk.stat(path).await {
        Ok(_) => OpenMode::Write { direct: false },
        Err(_) => OpenMode::Create { direct: false },
    };
    let touch = async |file| disk.set_modified(&file, disk.host().wall_clock()).await;
    if let Err(error) = disk.with_file(path, mode, touch).await {
        tracing::debug!(%error, "the time of maintenance is not recorded");
    }
}

impl Scheduler {
    /// Maintenance holds a segment, its compacted form, and index files.
    pub const DESCRIPTORS: usize = 4;

    pub fn new(
        thread: Arc<Remote>,
        options: MaintenanceOptions,
        commits: Arc<dyn CommitSource>,
    ) -> Self {
        Self {
            thread,
            options,
            commits,
            compacting: FairMutex::default(),
            waiting_callers: AtomicUsize::new(0),
        }
    }

    /// Maintains whatever `partitions` gives, until the engine closes. A partition whose retention lacks
    /// space goes to `when_full`, and `after_check` follows each check of retention.
    pub async fn run(
        &self,
        disk: &Disk,
        (dir, requests): (&Path, &Watermark),
        partitions: impl Fn() -> Vec<Arc<Maintenance>>,
        when_full: impl AsyncFn(&Maintenance),
        after_check: impl AsyncFn(),
    ) {
        if !self.options.runs_in_background {
            return;
        }
        // The first waits count from an earlier process's check, or a service that is restarted often
        // enough would never reach them.
        let stamp = dir.join(MAINTAINED_FILE);
        let unchecked_for = time_since_stamp(disk, &stamp).await;
        let retention = async {
            let mut wait = self.options.retention_interval.saturating_sub(unchecked_for);
            wait = wait.min(FIRST_RETENTION_CHECK);
            let mut stamp = Some(&stamp);
            while self.sleep(disk, wait).await {
                let due = partitions();
                // A disk that is full cannot wait for a backup.
                let can_wait = due.iter().all(|it| it.log.health().write_failure().is_none());
                let pacing =
                    Pacing { waits_for_backup_of: can_wait.then_some(dir), ..IN_BACKGROUND };
                for partition in due {
                    let Some(mut guard) = partition.try_acquire(disk) else { continue };
                    let outcome = self.expire(&mut guard, pacing).await;
                    drop(guard);
                    if outcome.is_err_and(|it| it.is_out_of_space()) {
                        when_full(&partition).await;
                    }
                }
                after_check().await;
                if let Some(path) = stamp.take().filter(|_| !self.thread.is_stopping()) {
                    renew_stamp(disk, path).await;
                }
                wait = self.options.retention_interval;
            }
        };
        let compaction = async {
            let mut wait = self.options.cleaner_backoff.saturating_sub(unchecked_for);
            while self.sleep(disk, wait).await {
                wait = self.options.cleaner_backoff;
                while !self.thread.is_stopping()
                    && self.compact_all_due(disk, dir, partitions()).await
                {}
            }
        };
        let filling = self.expire_filling(disk, requests, &partitions);
        futures_util::future::join3(retention, compaction, filling).await;
    }

    /// Runs retention on the partitions that are near their limits, when `requests` rises, and then for
    /// as long as one is full.
    async fn expire_filling(
        &self,
        disk: &Disk,
        requests: &Watermark,
        partitions: impl Fn() -> Vec<Arc<Maintenance>>,
    ) {
        let (mut served, mut is_any_full) = (0, false);
        loop {
            if !std::mem::take(&mut is_any_full) {
                or(self.thread.stopping(), async { drop(requests.reach(served + 1).await) }).await;
            }
            served = requests.get();
            for partition in partitions().iter().filter(|it| it.log.queue.is_filling()) {
                let log = &partition.log;
                let is_full = || log.health().is_writable() && log.queue.fullness().is_some();
                // Only segments behind the mark can go.
                let last_segment = log.store.segments().last().map(|last| last.base_offset);
                if is_full() && Some(log.store.mark.get().durable.segment) < last_segment {
                    let _retention_says_so = log.send(Command::AdvanceMark).await;
                }
                let _noted = self.try_expire(disk, partition).await;
                is_any_full |= is_full();
            }
            if !self.sleep(disk, FILLING_CHECK_INTERVAL).await {
                return;
            }
        }
    }

    /// Says whether the engine is still open.
    async fn sleep(&self, disk: &Disk, duration: Duration) -> bool {
        or(self.thread.stopping(), disk.sleep(duration)).await;
        !self.thread.is_stopping()
    }

    /// Enforces retention, unless other maintenance is under way.
    pub async fn try_expire(&self, disk: &Disk, partition: &Maintenance) -> Result<()> {
        let Some(mut guard) = partition.try_acquire(disk) else { return Ok(()) };
        self.expire(&mut guard, IN_BACKGROUND).await
    }

    async fn expire(&self, guard: &mut MaintenanceGuard<'_>, pacing: Pacing<'_>) -> Result<()> {
        let mut outcome = swap::finish(guard).await;
        if outcome.is_ok() {
            outcome = enforce_retention(guard, &*self.commits, pacing).await;
        }
        guard.owner.note_outcome(Task::Retention, outcome)
    }

    /// Gives each partition that is due one pass, dirtiest first. Says whether it compacted any.
    async fn compact_all_due(
        &self,
        disk: &Disk,
        dir: &Path,
        partitions: Vec<Arc<Maintenance>>,
    ) -> bool {
        let mut due = Vec::new();
        for partition in &partitions {
            if !partition.log.store.settings().compacts() {
                let _noted = partition.note_outcome(Task::Compaction, Ok(()));
            } else if let Some((_, scope)) = self.scope_if_due(disk, partition).await {
                due.push((std::cmp::Reverse(scope.dirty_share), partition));
            }
        }
        due.sort_by_key(|&(share, _)| share);
        let mut compacted_any = false;
        for (_, partition) in due {
            let _compacting = self.compacting.lock().await;
            if is_being_copied(disk, dir).await {
                return false;
            }
            let Some((mut guard, scope)) = self.scope_if_due(disk, partition).await else {
                continue;
            };
            let outcome =
                self.pass(disk, &mut guard, &scope, Some(self.options.bytes_per_second)).await;
            compacted_any |= self.note_compaction(&mut guard, outcome.map(drop)).is_ok();
            // Retention skips a log that is being compacted, which a busy log always is.
            let _noted = self.expire(&mut guard, IN_BACKGROUND).await;
        }
        compacted_any
    }

    async fn scope_if_due<'a>(
        &self,
        disk: &Disk,
        partition: &'a Maintenance,
    ) -> Option<(MaintenanceGuard<'a>, Scope)> {
        let mut guard = partition.try_acquire(disk)?;
        let is_backing_off = disk.host().now() < guard.state.compact_not_before;
        if is_backing_off || !partition.log.store.settings().compacts() {
            return None;
        }
        let scope = async {
            swap::finish(&mut guard).await?;
            Scope::of(&mut guard).await
        };
        match scope.await {
            Ok(scope) => scope.is_due.then_some((guard, scope)),
            Err(error) => {
                let _noted = self.note_compaction(&mut guard, Err(error));
                None
            }
        }
    }

    fn note_compaction(&self, guard: &mut MaintenanceGuard<'_>, outcome: Result<()>) -> Result<()> {
        if outcome.as_ref().is_err_and(|error| !matches!(error, Error::Closed)) {
            let wait = self.options.cleaner_backoff.saturating_mul(WAIT_AFTER_FAILURE);
            guard.state.compact_not_before = guard.disk.host().now().saturating_add(wait);
        }
        guard.owner.note_outcome(Task::Compaction, outcome)
    }

    /// With no `rate`, the pass is for a caller and runs at full speed.
    async fn pass(
        &self,
        disk: &Disk,
        guard: &mut MaintenanceGuard<'_>,
        scope: &Scope,
        rate: Option<u64>,
    ) -> Result<bool> {
        let throttle = Throttle {
            disk,
            partition: guard.owner,
            thread: &self.thread,
            rate,
            gives_way: rate.is_some() && !guard.state.has_given_way,
            waiting_callers: &self.waiting_callers,
            resume_at: Duration::ZERO,
        };
        let outcome =
            compact(guard, scope, KeyMap::new(self.options.key_map_bytes), throttle).await;
        guard.state.has_given_way = matches!(outcome, Err(Error::Closed));
        outcome
    }

    /// Does all that the log's settings allow, at full speed.
    pub async fn maintain(&self, disk: &Disk, partition: &Maintenance) -> Result<()> {
        let (log, mut guard) = (&partition.log, partition.acquire(disk).await?);
        let compacts = log.store.settings().compacts();
        // Retention also comes before the roll, which on a full disk needs the room.
        let expired = async {
            enforce_retention(&mut guard, &*self.commits, Pacing::default()).await?;
            log.send(if compacts { Command::Roll } else { Command::AdvanceMark }).await?;
            enforce_retention(&mut guard, &*self.commits, Pacing::default()).await
        };
        partition.note_outcome(Task::Retention, expired.await)?;
        if !compacts {
            return Ok(());
        }
        drop(guard);

        self.waiting_callers.fetch_add(1, Ordering::Relaxed);
        let _compacting = self.compacting.lock().await;
        self.waiting_callers.fetch_sub(1, Ordering::Relaxed);
        let mut guard = partition.acquire(disk).await?;
        let goal = log.store.mark.get().durable.segment;
        let compacted = async {
            loop {
                let scope = Scope::of(&mut guard).await?;
                let is_complete = self.pass(disk, &mut guard, &scope, None).await?;
                if is_complete || log.store.mark.get().clean_below >= goal {
                    return Ok(());
                }
            }
        };
        let compacted = compacted.await;
        let compacted = self.note_compaction(&mut guard, compacted);
        // The policy may have changed meanwhile, which breaks a pass off.
        if log.store.settings().compacts() { compacted } else { Ok(()) }
    }
}
