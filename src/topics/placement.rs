//! Deals partitions out to shards as they open, so that the files do not depend on the shard count.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::catalog::Layout;
use super::stored_topic::{Contents, StoredTopic};
use crate::error::Result;
use crate::format::identity::TopicId;
use crate::format::names;
use crate::io::Host;
use crate::journal::Replayed;
use crate::partition::events::RecoveryEvent;
use crate::partition::open::{OpenPartition, PartitionSpec, open};
use crate::partition::resources::Resources;
use crate::partition::store::SegmentCache;
use crate::sync::unpoisoned;

pub(crate) struct Placement {
    host: Arc<dyn Host>,
    /// Never empty.
    shards: Vec<Arc<Resources>>,
    cache: Arc<SegmentCache>,
    partitions_opened: AtomicUsize,
    /// It concerns only the partitions that the engine opens with.
    replayed: Mutex<Replayed>,
}

impl Placement {
    pub fn new(
        host: Arc<dyn Host>,
        shards: Vec<Arc<Resources>>,
        cache: Arc<SegmentCache>,
        replayed: Replayed,
    ) -> Self {
        let (partitions_opened, replayed) = (AtomicUsize::new(0), Mutex::new(replayed));
        Self { host, shards, cache, partitions_opened, replayed }
    }

    /// For when the partitions that were found have all been opened.
    pub(super) fn forget_replay(&self) {
        *unpoisoned(self.replayed.lock()) = Replayed::default();
    }

    /// Starts recovering, at once, the partitions of `stored` that come after those `already_open`.
    pub(super) fn open_topic(
        &self,
        dir: &Path,
        name: &str,
        stored: StoredTopic,
        already_open: Vec<OpenPartition>,
    ) -> impl Future<Output = Result<(Layout, Vec<RecoveryEvent>)>> + Send + use<> {
        let known_id = already_open.first().and_then(|partition| partition.log.topic_id());
        let topic_id = known_id.unwrap_or_else(|| TopicId(self.host.random()));
        let start = |(&number, &contents)| {
            let turn = self.partitions_opened.fetch_add(1, Ordering::Relaxed);
            let dir = names::partition_dir(dir, name, number);
            let replayed = &mut *unpoisoned(self.replayed.lock());
            open(PartitionSpec {
                number,
                replay_failure: replayed.failures.remove(&dir),
                needs_epoch: replayed.needs_epochs(),
                epoch_of_dropped: replayed.later_epochs.remove(&dir).unwrap_or(0),
                dir: dir.into(),
                settings: stored.config.log.clone(),
                is_new: contents == Contents::New,
                topic_id,
                shard: Arc::clone(&self.shards[turn % self.shards.len()]),
                cache: Arc::clone(&self.cache),
            })
        };
        let opening = Vec::from_iter(stored.partitions.iter().skip(already_open.len()).map(start));
        let mut layout = Layout {
            name: name.into(),
            config: stored.config,
            partitions: already_open,
            is_outdated: AtomicBool::new(false),
            host: Arc::clone(&self.host),
        };
        async move {
            let mut events = Vec::new();
            for opening in opening {
                let (partition, found) = opening.await?;
                layout.partitions.push(partition);
                events.extend(found);
            }
            Ok((layout, events))
        }
    }
}
