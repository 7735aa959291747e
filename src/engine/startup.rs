//! Opening an engine: start the shards, claim the directory, recover the topics.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::catalog::Catalog;
use super::config::Shares;
use super::{Engine, EngineConfig, Fallback, OpenReport, WriteMode, directory};
use crate::error::{Error, Operation, Result};
use crate::io::{Host, Remote, os};
use crate::partition::{Janitor, Mapping, Resources, SegmentCache};
use crate::shard::{Backend, ShardThread, ThreadOptions};

/// Stops the shards together, and then waits for each.
pub(super) struct Threads(Vec<ShardThread>);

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
    pub(super) dir: PathBuf,
    pub(super) remotes: Vec<Arc<Remote>>,
    janitor: Arc<Remote>,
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
        let placement = config.placement(&allowed_cpus, parallelism)?;
        let shares = config.shares(placement.len(), os::descriptor_limit())?;
        let host: Arc<dyn Host> = Arc::new(os::OsHost::new());

        let start_all = |backend| -> Result<Vec<_>> {
            let start = |(index, &cpu)| {
                let options = ThreadOptions {
                    name: format!("uringlog-{index}"),
                    is_background: false,
                    backend,
                    cpu,
                    worker_cpus: allowed_cpus.clone(),
                    spin: config.spin,
                };
                ShardThread::start(Arc::clone(&host), options)
            };
            placement.iter().enumerate().map(start).collect()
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
        if report.shard_cpus != placement {
            report.fallbacks.push(Fallback::Pinning);
        }
        let remotes = threads.iter().map(|thread| Arc::clone(&thread.remote)).collect();
        // Kernel workers would not take on its priority, so it has no ring.
        let options = ThreadOptions {
            name: "uringlog-clean".into(),
            is_background: true,
            backend: Backend::Syscall,
            cpu: None,
            worker_cpus: allowed_cpus,
            spin: Duration::ZERO,
        };
        let thread = ShardThread::start(Arc::clone(&host), options)?;
        let janitor = Arc::clone(&thread.remote);
        threads.push(thread);
        Ok(Self { dir, remotes, janitor, host, shares, report, threads: Threads(threads) })
    }

    /// With shards that the caller steps.
    #[cfg(test)]
    pub fn stepped(
        dir: &Path,
        config: &EngineConfig,
        host: Arc<dyn Host>,
        remotes: Vec<Arc<Remote>>,
        janitor: Arc<Remote>,
    ) -> Self {
        let shares = config.shares(remotes.len(), 1024).expect("a possible configuration");
        Self {
            dir: dir.into(),
            remotes,
            janitor,
            host,
            shares,
            report: OpenReport::new(Backend::Syscall),
            threads: Threads(Vec::new()),
        }
    }

    pub async fn open(self) -> Result<Engine> {
        self.claim().await?;
        self.open_topics().await
    }

    pub async fn open_read_only(mut self) -> Result<Engine> {
        let options = &mut self.shares.each_shard;
        // The writer may shorten any file.
        (options.is_read_only, options.direct, options.mapping) = (true, false, Mapping::Off);
        self.open_topics().await
    }

    /// Takes the directory's lock, which is released when the last shard ends.
    pub(super) async fn claim(&self) -> Result<()> {
        let dir = self.dir.clone();
        let lock =
            self.remotes[0].run(async move |disk| directory::claim(&disk, &dir).await).await?;
        for remote in self.remotes.iter().chain([&self.janitor]) {
            let lock = lock.clone();
            remote.run(async move |disk| disk.hold(lock).await).await?;
        }
        Ok(())
    }

    /// Unless it is read-only, the directory has been claimed.
    pub(super) async fn open_topics(self) -> Result<Engine> {
        let is_read_only = self.shares.each_shard.is_read_only;
        let Self { dir, remotes, janitor, host, mut shares, mut report, threads } = self;
        let (path, wants_direct) = (dir.clone(), shares.each_shard.direct);
        let survey = async move |disk| {
            let mut events = Vec::new();
            if is_read_only {
                directory::has_format_file(&disk, &path).await?;
            }
            let topics = directory::find_topics(&disk, &path, &mut events).await?;
            if !is_read_only {
                directory::establish(&disk, &path).await?;
            }
            let direct = wants_direct && directory::supports_direct_writes(&disk, &path).await?;
            Ok((topics, events, direct))
        };
        let (topics, deleted);
        ((topics, deleted), report.recovery, shares.each_shard.direct) =
            remotes[0].run(survey).await?;
        report.write_mode =
            if shares.each_shard.direct { WriteMode::Direct } else { WriteMode::Buffered };
        if wants_direct && !shares.each_shard.direct {
            report.fallbacks.push(Fallback::WriteMode);
        }

        let cache = SegmentCache::new(shares.cached_segments);
        let resources = |remote| {
            Resources::new(Arc::clone(&host), remote, shares.each_shard, Arc::clone(&cache))
        };
        let shards = remotes.into_iter().map(resources).collect();
        let catalog = Catalog::new(dir, shards, Janitor::new(janitor, shares.janitor), deleted);
        let opening: Vec<_> =
            topics.into_iter().map(|(name, stored)| catalog.open(name, stored)).collect();
        for topic in opening {
            report.recovery.extend(topic.await?.1);
        }
        if !is_read_only {
            let tended = Arc::clone(&catalog);
            catalog.janitor.remote.spawn(async move |disk| {
                tended.finish_deletions(&disk).await;
                tended.janitor.run(&disk, || tended.logs()).await
            });
        }

        report.fallbacks.iter().for_each(|reason| tracing::warn!(%reason, "falling back"));
        report.recovery.iter().for_each(|event| tracing::warn!(%event, "recovery"));
        tracing::info!(
            dir = %catalog.dir.display(),
            backend = %report.backend,
            write_mode = %report.write_mode,
            shards = catalog.shards.len(),
            "engine opened"
        );
        Ok(Engine::new(catalog, report, threads))
    }
}
