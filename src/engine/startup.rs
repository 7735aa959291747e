//! Opening an engine: start the shards, claim the directory, recover the topics.

use std::path::Path;
use std::sync::Arc;

use super::catalog::Catalog;
use super::config::Shares;
use super::{EngineConfig, WriteMode, directory};
use crate::error::{Error, Result};
use crate::io::{Host, Remote};
use crate::partition::{RecoveryEvent, Resources, SegmentCache};
use crate::shard::{Backend, ShardThread, ThreadOptions};

/// How an engine is running, and what opening it found and did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenReport {
    /// The back end in use. It is never [`Backend::Auto`].
    pub backend: Backend,
    /// The write mode in use.
    pub write_mode: WriteMode,
    /// For each shard, the CPU that it is pinned to.
    pub shard_cpus: Vec<Option<usize>>,
    /// Why anything that was asked for is not in use.
    pub fallbacks: Vec<String>,
    /// What recovery found and did. It is empty after a clean close.
    pub recovery: Vec<RecoveryEvent>,
}

pub(super) fn start_shards(
    host: &Arc<dyn Host>,
    config: &EngineConfig,
    placement: &[Option<usize>],
    allowed_cpus: &[usize],
) -> Result<(Vec<ShardThread>, OpenReport)> {
    let start_all = |backend| -> Result<Vec<_>> {
        let start = |(index, &cpu)| {
            let options = ThreadOptions {
                index,
                backend,
                cpu,
                worker_cpus: allowed_cpus.to_vec(),
                spin: config.spin,
            };
            ShardThread::start(Arc::clone(host), options)
        };
        placement.iter().enumerate().map(start).collect()
    };
    let backend = if config.backend == Backend::Auto { Backend::Uring } else { config.backend };
    let mut report = OpenReport { backend, ..OpenReport::default() };
    let threads = match start_all(report.backend) {
        Err(Error::BackendUnavailable { reason }) if config.backend == Backend::Auto => {
            report.fallbacks.push(reason);
            report.backend = Backend::Syscall;
            start_all(report.backend)
        }
        other => other,
    }?;
    report.shard_cpus = threads.iter().map(|thread| thread.cpu).collect();
    if report.shard_cpus != placement {
        report.fallbacks.push("the host refused to pin some shards, so they run on any CPU".into());
    }
    Ok((threads, report))
}

pub(super) async fn open_directory(
    dir: &Path,
    host: &Arc<dyn Host>,
    remotes: &[Arc<Remote>],
    mut shares: Shares,
    report: &mut OpenReport,
) -> Result<Arc<Catalog>> {
    let path = dir.to_owned();
    let lock = remotes[0].run(async move |disk| directory::claim(&disk, &path).await).await?;
    for remote in remotes {
        let lock = lock.clone();
        remote.run(async move |disk| disk.hold(lock).await).await?;
    }
    drop(lock);

    let (path, wants_direct) = (dir.to_owned(), shares.each_shard.direct);
    let survey = async move |disk| {
        let mut events = Vec::new();
        let topics = directory::find_topics(&disk, &path, &mut events).await?;
        directory::establish(&disk, &path).await?;
        let direct = wants_direct && directory::supports_direct_writes(&disk, &path).await?;
        Ok((topics, events, direct))
    };
    let topics;
    (topics, report.recovery, shares.each_shard.direct) = remotes[0].run(survey).await?;
    report.write_mode =
        if shares.each_shard.direct { WriteMode::Direct } else { WriteMode::Buffered };
    if wants_direct && !shares.each_shard.direct {
        report
            .fallbacks
            .push("the file system does not take direct writes, so they are buffered".into());
    }

    let cache = SegmentCache::new(shares.cached_segments);
    let resources = |remote: &Arc<Remote>| {
        Resources::new(Arc::clone(host), Arc::clone(remote), shares.each_shard, Arc::clone(&cache))
    };
    let catalog = Catalog::new(dir.to_owned(), remotes.iter().map(resources).collect());
    let opening: Vec<_> =
        topics.into_iter().map(|(name, stored)| catalog.open(name, stored)).collect();
    for topic in opening {
        report.recovery.extend(topic.await?.1);
    }

    report.fallbacks.iter().for_each(|reason| tracing::warn!(reason, "falling back"));
    report.recovery.iter().for_each(|event| tracing::warn!(%event, "recovery"));
    tracing::info!(dir = %dir.display(), backend = %report.backend, write_mode = %report.write_mode, shards = remotes.len(), "engine opened");
    Ok(catalog)
}
