//! What every handle on an open engine shares, and the threads that do the engine-wide work.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::groups::Groups;
use crate::io::{Disk, Remote};
use crate::partition::maintenance::{Maintenance, Scheduler};
use crate::partition::resources::Resources;
use crate::partition::store::SegmentCache;
use crate::topics::Topics;

pub(crate) struct Core {
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub maintenance: Scheduler,
    pub shards: Vec<Arc<Resources>>,
    /// The first shard, which also does the work that belongs to no partition.
    pub control: Arc<Remote>,
    pub segment_cache: Arc<SegmentCache>,
}

impl Core {
    /// Runs `work` to its end on the control shard, even if the caller gives up.
    pub async fn on_control_shard<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl AsyncFnOnce(&Disk, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let core = Arc::clone(self);
        self.control.run(async move |disk| work(&disk, &core).await).await
    }

    /// Like `on_control_shard`, for work that removes or rewrites files.
    pub async fn on_maintenance_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl AsyncFnOnce(&Disk, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.topics.dir.check_writable()?;
        let core = Arc::clone(self);
        self.maintenance.thread.run(async move |disk| work(&disk, &core).await).await
    }

    /// Like `on_maintenance_thread`, for work that frees space and so must run on a full disk.
    pub async fn free_space<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl AsyncFn(&Disk, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.on_maintenance_thread(async move |disk, core| {
            core.topics.with_reserve(disk, async || work(disk, core).await).await
        })
        .await
    }

    /// Runs `look` while no atomic append is acknowledged in only some of its partitions.
    pub fn between_atomic_appends<T>(&self, look: impl FnOnce() -> T) -> T {
        match &self.shards[0].atomic {
            Some(atomic) => atomic.journal.between_frames(look),
            None => look(),
        }
    }

    pub(super) fn start_maintenance(self: &Arc<Self>) {
        let core = Arc::clone(self);
        self.maintenance.thread.spawn(async move |disk| {
            core.topics.finish_interrupted(&disk, &*core.groups).await;
            let partitions =
                || core.topics.catalog.partitions().into_iter().map(|it| it.maintenance).collect();
            let when_full = async |partition: &Maintenance| {
                let expire = async || core.maintenance.try_expire(&disk, partition).await;
                let _noted = core.topics.with_reserve(&disk, expire).await;
            };
            let refill = async || core.topics.fill_reserve(&disk).await;
            let asked_by = (&*core.topics.dir.path, &*core.shards[0].retention_requests);
            core.maintenance.run(&disk, asked_by, partitions, when_full, refill).await
        });
    }

    pub async fn close(&self) -> Result<()> {
        self.control.process.check()?;
        let shards = self.shards.iter().map(|shard| &shard.remote);
        let threads = Vec::from_iter(shards.chain([&self.maintenance.thread]));
        threads.iter().for_each(|thread| thread.stop());
        for thread in &threads {
            thread.stopped().await;
        }
        self.shards.iter().for_each(|shard| shard.trim_if_idle());
        tracing::info!(dir = %self.topics.dir.path.display(), "engine closed");
        if threads.iter().any(|thread| thread.has_failed()) {
            return Err(Error::ShardFailed);
        }
        self.shards.iter().find_map(|shard| shard.close_failure.get().cloned()).map_or(Ok(()), Err)
    }
}
