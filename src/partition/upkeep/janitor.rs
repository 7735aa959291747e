//! Runs retention and compaction, on a thread of low priority that no append waits for.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_lite::future::or;
use futures_util::lock::Mutex;

use super::compaction::Scope;
use super::custody::{Custody, Task};
use super::key_map::KeyMap;
use super::pace::Pace;
use crate::error::{Error, Result};
use crate::io::{Disk, Remote};
use crate::partition::Log;
use crate::partition::write::orders::Order;

/// A service that is restarted often must still get to it.
const FIRST_RETENTION_CHECK: Duration = Duration::from_secs(30);
const PAUSE_BEFORE_REMOVAL: Duration = Duration::from_millis(10);
/// In back-offs. A failed pass may have read a whole log, and will likely fail again.
const WAIT_AFTER_FAILURE: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct JanitorOptions {
    pub is_on: bool,
    pub retention_interval: Duration,
    pub cleaner_backoff: Duration,
    pub key_map_bytes: usize,
    pub bytes_per_second: u64,
}

pub(crate) struct Janitor {
    pub remote: Arc<Remote>,
    options: JanitorOptions,
    /// One log is compacted at a time, so there is one key map.
    compacting: Mutex<()>,
    queue: AtomicUsize,
}

impl Janitor {
    /// It holds a segment, its compacted form, and index files.
    pub const DESCRIPTORS: usize = 4;

    pub fn new(remote: Arc<Remote>, options: JanitorOptions) -> Self {
        Self { remote, options, compacting: Mutex::new(()), queue: AtomicUsize::new(0) }
    }

    /// Looks after whatever `logs` gives, until the engine closes.
    pub async fn run(&self, disk: &Disk, logs: impl Fn() -> Vec<Arc<Log>>) {
        let retention = async {
            let mut wait = self.options.retention_interval.min(FIRST_RETENTION_CHECK);
            while self.sleep(disk, wait).await {
                for log in logs() {
                    self.expire(disk, &log).await;
                }
                wait = self.options.retention_interval;
            }
        };
        let compaction = async {
            while self.sleep(disk, self.options.cleaner_backoff).await {
                while !self.remote.is_stopping() && self.compact_dirtiest(disk, logs()).await {}
            }
        };
        if self.options.is_on {
            futures_util::future::join(retention, compaction).await;
        }
    }

    /// Says whether the engine is still open.
    async fn sleep(&self, disk: &Disk, duration: Duration) -> bool {
        or(self.remote.stopping(), disk.sleep(duration)).await;
        !self.remote.is_stopping()
    }

    async fn expire(&self, disk: &Disk, log: &Log) {
        if let Some(mut custody) = Custody::take_if_free(disk, log) {
            Self::expire_in(&mut custody).await;
        }
    }

    async fn expire_in(custody: &mut Custody<'_>) {
        let mut outcome = custody.finish_swap().await;
        if outcome.is_ok() {
            outcome = custody.enforce_retention(PAUSE_BEFORE_REMOVAL).await;
        }
        custody.log.note_outcome(Task::Retention, &outcome);
    }

    /// Says whether it compacted any.
    async fn compact_dirtiest(&self, disk: &Disk, logs: Vec<Arc<Log>>) -> bool {
        let mut due = Vec::new();
        for log in &logs {
            if !log.settings().compacts() {
                log.note_outcome(Task::Compaction, &Ok(()));
            } else if let Some((_, scope)) = self.scope_if_due(disk, log).await {
                due.push((std::cmp::Reverse(scope.dirty_share), log));
            }
        }
        // Each gets a turn, so that a busy log cannot starve the rest.
        due.sort_by_key(|&(share, _)| share);
        let mut compacted_any = false;
        for (_, log) in due {
            let _compacting = self.compacting.lock().await;
            let Some((mut custody, scope)) = self.scope_if_due(disk, log).await else { continue };
            let outcome =
                self.pass(&mut custody, &scope, Some(self.options.bytes_per_second)).await;
            compacted_any |= outcome.is_ok();
            self.note_compaction(&mut custody, outcome.map(drop));
            // Retention passes over a log that is being compacted, which a busy one always is.
            Self::expire_in(&mut custody).await;
        }
        compacted_any
    }

    async fn scope_if_due<'a>(&self, disk: &'a Disk, log: &'a Log) -> Option<(Custody<'a>, Scope)> {
        let mut custody = Custody::take_if_free(disk, log)?;
        if disk.host().now() < custody.backlog.compact_not_before || !log.settings().compacts() {
            return None;
        }
        let scope = async {
            custody.finish_swap().await?;
            custody.scope().await
        };
        match scope.await {
            Ok(scope) => scope.is_due.then_some((custody, scope)),
            Err(error) => {
                self.note_compaction(&mut custody, Err(error));
                None
            }
        }
    }

    fn note_compaction(&self, custody: &mut Custody<'_>, outcome: Result<()>) {
        custody.log.note_outcome(Task::Compaction, &outcome);
        if outcome.is_err_and(|error| !matches!(error, Error::Closed)) {
            let wait = self.options.cleaner_backoff.saturating_mul(WAIT_AFTER_FAILURE);
            custody.backlog.compact_not_before = custody.disk.host().now().saturating_add(wait);
        }
    }

    async fn pass(
        &self,
        custody: &mut Custody<'_>,
        scope: &Scope,
        rate: Option<u64>,
    ) -> Result<bool> {
        let (disk, log, resume_at) = (custody.disk, custody.log, Duration::ZERO);
        let gives_way = rate.is_some() && !custody.backlog.has_given_way;
        let (janitor, queue) = (&self.remote, &self.queue);
        let mut pace = Pace { disk, log, janitor, rate, gives_way, queue, resume_at };
        let outcome =
            custody.compact(scope, KeyMap::new(self.options.key_map_bytes), &mut pace).await;
        custody.backlog.has_given_way = matches!(outcome, Err(Error::Closed));
        outcome
    }

    /// Does all that the log's settings allow, at full speed.
    pub async fn maintain(&self, disk: &Disk, log: &Log) -> Result<()> {
        let mut custody = Custody::take(disk, log).await?;
        let compacts = log.settings().compacts();
        // Retention comes before the roll too, which on a full disk needs the room.
        let expired = async {
            custody.enforce_retention(Duration::ZERO).await?;
            log.order(if compacts { Order::Roll } else { Order::Settle }).await?;
            custody.enforce_retention(Duration::ZERO).await
        };
        let expired = expired.await;
        log.note_outcome(Task::Retention, &expired);
        if expired.is_err() || !compacts {
            return expired;
        }
        drop(custody);

        self.queue.fetch_add(1, Ordering::Relaxed);
        let _compacting = self.compacting.lock().await;
        self.queue.fetch_sub(1, Ordering::Relaxed);
        let mut custody = Custody::take(disk, log).await?;
        let goal = log.mark.get().durable.segment;
        let compacted = async {
            loop {
                let scope = custody.scope().await?;
                if self.pass(&mut custody, &scope, None).await?
                    || log.mark.get().clean_below >= goal
                {
                    return Ok(());
                }
            }
        };
        let compacted = compacted.await;
        self.note_compaction(&mut custody, compacted.clone());
        // The policy may have changed meanwhile, which breaks a pass off.
        if log.settings().compacts() { compacted } else { Ok(()) }
    }
}
