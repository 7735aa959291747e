//! Opening an engine: start the shards, claim the directory, recover the topics.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::core::Core;
use super::publisher::publish_ends;
use super::report::{Fallback, OpenReport};
use super::subscriber::Subscriber;
use crate::config::{EngineConfig, Shares, WriteMode};
use crate::error::{Error, Operation, Result};
use crate::format::loss::Loss;
use crate::groups::Groups;
use crate::io::{CachedReads, Disk, FormatFile, Host, Remote, os};
use crate::journal::{JournalDir, JournalView, Replayed, replay};
use crate::partition::events::RecoveryEvent;
use crate::partition::maintenance::Scheduler;
use crate::partition::resources::{Mapping, Resources, ShardOptions};
use crate::partition::store::SegmentCache;
use crate::shard::{Backend, ShardThread, ThreadOptions};
use crate::topics::{self, BackupPlan, DataDir, FoundTopics, Placement, Topics};

/// An open engine. Dropping it closes the engine, and waits for that.
pub(crate) struct Runtime {
    pub core: Arc<Core>,
    pub report: OpenReport,
    threads: Threads,
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // A forked child frees nothing: it has no threads to join, and not all of the mappings.
        if !self.core.control.process.is_current() {
            std::mem::forget((Arc::clone(&self.core), std::mem::take(&mut self.threads.0)));
        }
    }
}

/// Stops the shards together, and then waits for each.
struct Threads(Vec<ShardThread>);

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.iter().for_each(|thread| thread.remote.stop());
        // A shard can end up with the last handle by dropping a waker that owns a caller's task.
        if self.0.iter().any(ShardThread::is_this_thread) {
            self.0.iter_mut().for_each(ShardThread::detach);
        }
    }
}

/// Running shards that have not yet touched their directory.
pub(crate) struct Launch {
    dir: PathBuf,
    /// Never empty.
    shards: Vec<Arc<Remote>>,
    maintenance_thread: Arc<Remote>,
    /// Whether the maintenance thread of a writer is to let other threads go first.
    lowers_priority: bool,
    host: Arc<dyn Host>,
    shares: Shares,
    report: OpenReport,
    threads: Threads,
}

impl Launch {
    pub fn on_threads(dir: &Path, config: &EngineConfig) -> Result<Self> {
        // Absolute, so that the host may change its working directory.
        let dir =
            std::path::absolute(dir).map_err(|cause| Error::io(Operation::Open, dir, cause))?;
        let allowed_cpus = os::allowed_cpus();
        let parallelism = std::thread::available_parallelism().map_or(1, NonZero::get);
        let shard_cpus = config.placement(&allowed_cpus, parallelism, os::descriptor_limit())?;
        let shares = config.shares(shard_cpus.len(), os::descriptor_limit())?;
        let host: Arc<dyn Host> = Arc::new(os::OsHost::new());
        let may_pin = shard_cpus.iter().any(Option::is_some);
        // Filters that forbid pinning, such as systemd's `~@resources`, kill for `setpriority` too.
        let lowers_priority =
            shares.maintenance.runs_in_background && (may_pin || !os::has_call_filter());
        let root = os::Root::new(&dir);

        let start_all = |backend| -> Result<Vec<_>> {
            let start = |(index, &cpu)| {
                let options = ThreadOptions {
                    name: format!("uringlog-{index}"),
                    root: Arc::clone(&root),
                    backend,
                    cpu,
                    worker_cpus: allowed_cpus.clone(),
                    may_pin,
                    spin: config.spin,
                };
                ShardThread::start(Arc::clone(&host), options)
            };
            shard_cpus.iter().enumerate().map(start).collect()
        };
        let backend = if config.backend == Backend::Auto { Backend::Uring } else { config.backend };
        let mut report = OpenReport::new(backend);
        let mut threads = match start_all(backend) {
            Err(Error::BackendUnavailable { reason }) if config.backend == Backend::Auto => {
                report.fallbacks.push(Fallback::Backend { reason });
                report.backend = Backend::Syscall;
                start_all(report.backend)
            }
            other => other,
        }?;
        report.shard_cpus = threads.iter().map(|thread| thread.cpu).collect();
        if report.shard_cpus != shard_cpus {
            report.fallbacks.push(Fallback::Pinning);
        }
        let shards = threads.iter().map(|thread| Arc::clone(&thread.remote)).collect();
        // The maintenance thread has no ring, since a ring's kernel workers would not share its priority.
        let options = ThreadOptions {
            name: "uringlog-clean".into(),
            root,
            backend: Backend::Syscall,
            cpu: None,
            worker_cpus: allowed_cpus,
            may_pin,
            spin: Duration::ZERO,
        };
        let thread = ShardThread::start(Arc::clone(&host), options)?;
        let maintenance_thread = Arc::clone(&thread.remote);
        threads.push(thread);
        Ok(Self {
            dir,
            shards,
            maintenance_thread,
            lowers_priority,
            host,
            shares,
            report,
            threads: Threads(threads),
        })
    }

    /// With shards that the caller steps.
    #[cfg(test)]
    pub fn stepped(
        dir: &Path,
        config: &EngineConfig,
        host: Arc<dyn Host>,
        shards: Vec<Arc<Remote>>,
        maintenance_thread: Arc<Remote>,
    ) -> Self {
        let shares = config.shares(shards.len(), 1024).expect("a possible configuration");
        Self {
            dir: dir.into(),
            shards,
            maintenance_thread,
            host,
            shares,
            lowers_priority: false,
            report: OpenReport::new(Backend::Syscall),
            threads: Threads(Vec::new()),
        }
    }

    pub async fn open(self) -> Result<Runtime> {
        if self.lowers_priority {
            self.maintenance_thread.spawn(async |_| os::lower_this_threads_priority());
        }
        self.claim().await?;
        self.open_topics().await
    }

    pub async fn open_read_only(mut self) -> Result<Runtime> {
        let options = &mut self.shares.each_shard;
        options.is_read_only = true;
        options.direct = false;
        options.journal = None;
        // The writer may shorten any file, which would make a mapping of that file fault.
        options.mapping = Mapping::Off;
        self.open_topics().await
    }

    /// Runs `work` on the first shard, with the data directory's path.
    pub async fn on_control_shard<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Disk, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let dir = self.dir.clone();
        self.shards[0].run(async move |disk| work(&disk, &dir).await).await
    }

    /// Takes the directory's lock, which is released when the last thread ends.
    pub async fn claim(&self) -> Result<()> {
        let lock = self.on_control_shard(async |disk, dir| topics::claim(disk, dir).await).await?;
        for thread in self.shards.iter().chain([&self.maintenance_thread]) {
            let lock = lock.clone();
            thread.run(async move |disk| disk.hold(lock).await).await?;
        }
        self.on_control_shard(async |disk, dir| BackupPlan::finish(disk, dir).await).await
    }

    /// Unless the engine is read-only, the directory has been claimed.
    pub async fn open_topics(self) -> Result<Runtime> {
        let asked = self.shares.each_shard;
        let surveyed = self.on_control_shard(async move |disk, dir| survey(disk, dir, asked).await);
        let Survey { dir, topics, events, direct, cached_reads, journal, replayed } =
            surveyed.await?;
        if let JournalAccess::View(view) = &journal {
            for thread in self.shards.iter().chain([&self.maintenance_thread]) {
                let overlay = Arc::clone(&view.overlay);
                thread.spawn(async move |disk| disk.set_overlay(&overlay));
            }
        }
        let Self { shards, maintenance_thread, host, shares, mut report, threads, .. } = self;
        report.recovery = events;
        report.last_journal_loss = replayed.loss.map(|loss| loss.found);
        let new_loss = replayed.loss.filter(|_| replayed.needs_epochs() && !asked.is_read_only);
        report.write_mode = if direct { WriteMode::Direct } else { WriteMode::Buffered };
        if asked.direct && !direct {
            report.fallbacks.push(Fallback::WriteMode);
        }
        if cached_reads != CachedReads::Checked {
            let is_in_memory = cached_reads == CachedReads::Plain;
            report.fallbacks.push(Fallback::CachedReads { is_in_memory });
        }

        let (control, options) = (Arc::clone(&shards[0]), ShardOptions { direct, ..asked });
        let view =
            if let JournalAccess::View(view) = &journal { Some(Arc::clone(view)) } else { None };
        let shards = Resources::of_shards(&host, shards, options, view);
        for shard in &shards {
            if let (Some(own), JournalAccess::Write(dir)) = (&shard.journal, &journal) {
                own.start(&shard.remote, dir);
            }
        }
        if let Some(subscriptions) = shards[0].subscriptions.clone() {
            let (path, thread) = (dir.path.clone(), Arc::clone(&maintenance_thread));
            let (started, has_started) = futures_channel::oneshot::channel();
            maintenance_thread.spawn(async move |disk| {
                let subscriber = Subscriber::start(&disk, &path, &subscriptions).await;
                drop(started.send(subscriber.as_ref().map(drop).map_err(Error::clone)));
                if let Ok(subscriber) = subscriber {
                    subscriber.run(&disk, &thread, &subscriptions).await;
                }
            });
            maintenance_thread.receive(has_started).await?;
        }
        let segment_cache = SegmentCache::new(shares.cached_segments);
        let placement = Placement::new(host, shards.clone(), Arc::clone(&segment_cache), replayed);
        let topics = Arc::new(Topics::open(dir, placement, topics, &mut report.recovery).await?);
        let groups = Arc::new(Groups::new(&topics));
        let maintenance =
            Scheduler::new(maintenance_thread, shares.maintenance, Arc::clone(&groups) as _);
        let core = Arc::new(Core { topics, groups, maintenance, shards, control, segment_cache });
        // An impaired partition may not have stored its epoch, so the next open raises them again.
        let is_impaired = |event: &_| matches!(event, RecoveryEvent::PartitionImpaired { .. });
        let epochs_raised = !report.recovery.iter().any(is_impaired);
        let checked = core.on_control_shard(async move |disk, core| {
            if let Some(loss) = new_loss {
                let stored =
                    Loss { epochs_raised, ..loss }.store(disk, &core.topics.dir.path).await;
                stored.unwrap_or_else(
                    |error| tracing::warn!(%error, "cannot note the journal's loss"),
                );
            }
            let events = core.groups.open(disk).await;
            if !core.topics.dir.is_read_only {
                core.topics.fill_reserve(disk).await;
            }
            Ok(events)
        });
        report.recovery.extend(checked.await?);
        if !options.is_read_only {
            core.start_maintenance();
            let publishing = Arc::clone(&core);
            core.control.spawn(async move |disk| publish_ends(&disk, &publishing).await);
        }

        report.fallbacks.iter().for_each(|reason| tracing::warn!(%reason, "falling back"));
        report.recovery.iter().for_each(|event| tracing::warn!(%event, "recovery"));
        tracing::info!(
            dir = %core.topics.dir.path.display(),
            backend = %report.backend,
            write_mode = %report.write_mode,
            shards = core.shards.len(),
            "engine opened"
        );
        Ok(Runtime { core, report, threads })
    }
}

/// What is known of the directory before any partition is recovered.
struct Survey {
    dir: DataDir,
    topics: FoundTopics,
    events: Vec<RecoveryEvent>,
    /// Whether writes are to be direct.
    direct: bool,
    cached_reads: CachedReads,
    journal: JournalAccess,
    replayed: Replayed,
}

enum JournalAccess {
    /// What a crash left there has been replayed.
    Write(Arc<JournalDir>),
    View(Arc<JournalView>),
}

async fn survey(disk: &Disk, path: &Path, asked: ShardOptions) -> Result<Survey> {
    // Claiming has checked the version of a writable directory.
    if asked.is_read_only {
        FormatFile::read(disk, path).await?;
        BackupPlan::check_finished(disk, path).await?;
    }
    // The topics are read before anything is written, since one may be from a newer release.
    let mut events = Vec::new();
    let topics = topics::find_topics(disk, path, &mut events).await?;
    let dir = match asked.is_read_only {
        true => DataDir::read_only(path.into()),
        false => DataDir::establish(disk, path.into(), &topics).await?,
    };
    let direct = asked.direct && dir.supports_direct_writes(disk).await?;
    let cached_reads = dir.adapt_cached_reads(disk).await;
    let (journal, replayed) = if asked.is_read_only {
        let (view, damage) = JournalView::load(disk, path).await?;
        let damage = damage.into_iter().map(|damage| (damage, None)).collect();
        let loss = Loss::read(disk, path).await?;
        (JournalAccess::View(Arc::new(view)), Replayed { damage, loss, ..Replayed::default() })
    } else {
        let journal_dir = JournalDir::new(path, &dir.format);
        let replayed = replay(disk, &journal_dir, |name| topics.has_partition(name), false).await?;
        (JournalAccess::Write(journal_dir), replayed)
    };
    events.extend(RecoveryEvent::of_replay(&replayed));
    Ok(Survey { dir, topics, events, direct, cached_reads, journal, replayed })
}
