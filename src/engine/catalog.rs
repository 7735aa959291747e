//! The open topics, and the shard that each partition is on.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::TopicConfig;
use super::directory::{self, Contents, StoredTopic};
use super::partitioner::Sticky;
use crate::error::{Error, Result};
use crate::format::names;
use crate::io::Disk;
use crate::partition::{self, Log, RecoveryEvent, Resources};
use crate::sync::unpoisoned;

pub(super) struct Catalog {
    pub dir: PathBuf,
    /// Never empty.
    pub shards: Vec<Arc<Resources>>,
    partitions_opened: AtomicUsize,
    topics: Mutex<BTreeMap<String, Arc<OpenTopic>>>,
    creating: futures_util::lock::Mutex<()>,
}

pub(super) struct OpenTopic {
    pub name: String,
    pub config: TopicConfig,
    /// Sorted by number, and never empty. A place in this list is called a slot.
    pub partitions: Vec<(u32, Arc<Log>)>,
    pub sticky: Sticky,
}

impl OpenTopic {
    #[inline]
    pub fn slot_of(&self, partition: u32) -> Result<usize> {
        if self.partitions.get(partition as usize).is_some_and(|(number, _)| *number == partition) {
            return Ok(partition as usize);
        }
        let slot = self.partitions.binary_search_by_key(&partition, |(number, _)| *number);
        slot.map_err(|_| Error::UnknownPartition { topic: self.name.clone(), partition })
    }
}

impl Catalog {
    pub fn new(dir: PathBuf, shards: Vec<Arc<Resources>>) -> Arc<Self> {
        let (topics, creating) = Default::default();
        Arc::new(Self { dir, shards, partitions_opened: AtomicUsize::new(0), topics, creating })
    }

    pub fn get(&self, name: &str) -> Option<Arc<OpenTopic>> {
        unpoisoned(self.topics.lock()).get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<OpenTopic>> {
        unpoisoned(self.topics.lock()).values().cloned().collect()
    }

    /// Starts recovering the topic's partitions at once, dealing them out to the shards in turn.
    pub fn open(
        &self,
        name: String,
        stored: StoredTopic,
    ) -> impl Future<Output = Result<(Arc<OpenTopic>, Vec<RecoveryEvent>)>> + Send {
        let start = |(&number, &contents)| {
            let shard = self.partitions_opened.fetch_add(1, Ordering::Relaxed) % self.shards.len();
            let dir = names::partition_dir(&self.dir, &name, number);
            (
                number,
                partition::open(
                    &self.shards[shard],
                    dir.into(),
                    stored.config.log.clone(),
                    contents == Contents::New,
                ),
            )
        };
        let opening: Vec<_> = stored.partitions.iter().map(start).collect();
        async move {
            let (mut partitions, mut events) = (Vec::new(), Vec::new());
            for (number, opening) in opening {
                let (log, found) = opening.await?;
                partitions.push((number, log));
                events.extend(found);
            }
            let topic = OpenTopic {
                name: name.clone(),
                config: stored.config,
                partitions,
                sticky: Sticky::default(),
            };
            let topic = Arc::new(topic);
            unpoisoned(self.topics.lock()).insert(name, Arc::clone(&topic));
            Ok((topic, events))
        }
    }

    /// It runs on a shard, so that a caller who gives up leaves no half-made topic.
    pub async fn create(
        self: &Arc<Self>,
        name: &str,
        config: TopicConfig,
    ) -> Result<Arc<OpenTopic>> {
        names::check_topic(name)
            .map_err(|rule| Error::InvalidTopicName { name: name.into(), reason: rule.into() })?;
        config.check()?;
        let (catalog, name) = (Arc::clone(self), name.to_owned());
        self.shards[0]
            .remote
            .run(async move |disk| catalog.create_on_shard(&disk, name, config).await)
            .await
    }

    async fn create_on_shard(
        &self,
        disk: &Disk,
        name: String,
        config: TopicConfig,
    ) -> Result<Arc<OpenTopic>> {
        let _one_at_a_time = self.creating.lock().await;
        if self.get(&name).is_some() {
            return Err(Error::TopicExists { name });
        }
        let unified = name.replace('.', "_");
        if let Some(twin) = self.all().iter().find(|topic| topic.name.replace('.', "_") == unified)
        {
            let reason = format!("Kafka cannot tell it from the existing topic {:?}", twin.name);
            return Err(Error::InvalidTopicName { name, reason });
        }
        let stored = directory::create_topic(disk, &self.dir, &name, config).await?;
        let (topic, events) = self.open(name, stored).await?;
        events.iter().for_each(|event| tracing::warn!(%event, "while creating a topic"));
        tracing::info!(topic = topic.name, partitions = topic.partitions.len(), "topic created");
        Ok(topic)
    }
}
