//! Deals partitions out to shards as they open, so that the files do not depend on the shard count.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::catalog::Layout;
use super::stored_topic::{Contents, StoredTopic};
use crate::error::Result;
use crate::format::identity::TopicId;
use crate::format::names;
use crate::io::Host;
use crate::partition::events::RecoveryEvent;
use crate::partition::open::{OpenPartition, PartitionSpec, open};
use crate::partition::resources::Resources;
use crate::partition::store::SegmentCache;

pub(crate) struct Placement {
    host: Arc<dyn Host>,
    /// Never empty.
    shards: Vec<Arc<Resources>>,
    cache: Arc<SegmentCache>,
    partitions_opened: AtomicUsize,
}

impl Placement {
    pub fn new(host: Arc<dyn Host>, shards: Vec<Arc<Resources>>, cache: Arc<SegmentCache>) -> Self {
        Self { host, shards, cache, partitions_opened: AtomicUsize::new(0) }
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
            open(PartitionSpec {
                number,
                dir: names::partition_dir(dir, name, number).into(),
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
