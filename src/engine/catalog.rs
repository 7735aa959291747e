//! The open topics, and the shard that each partition is on.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;

use super::TopicConfig;
use super::directory::{Contents, StoredTopic};
use super::membership::Groups;
use super::offsets::Offsets;
use super::partitioner::Sticky;
use crate::error::{Error, Result};
use crate::format::names::{self, OFFSETS_TOPIC};
use crate::io::{Disk, Host};
use crate::partition::{self, Janitor, Log, RecoveryEvent, Resources};
use crate::sync::unpoisoned;

/// Its locks are taken in this order: `changing`, custody of a log, `offsets`.
pub(super) struct Catalog {
    pub dir: PathBuf,
    /// Never empty.
    pub shards: Vec<Arc<Resources>>,
    pub janitor: Janitor,
    pub groups: Groups,
    pub offsets: Offsets,
    partitions_opened: AtomicUsize,
    topics: Mutex<BTreeMap<String, Arc<OpenTopic>>>,
    /// Held while any topic changes. It has the deleted ones whose files are still there.
    pub changing: futures_util::lock::Mutex<BTreeMap<String, StoredTopic>>,
}

pub(super) struct OpenTopic {
    pub layout: ArcSwap<Layout>,
    pub name: String,
    pub sticky: Sticky,
}

/// A topic between two changes.
pub(super) struct Layout {
    pub name: String,
    pub config: TopicConfig,
    /// Sorted by number, and never empty. A place in this list is called a slot, and stays the same
    /// in later layouts.
    pub partitions: Vec<(u32, Arc<Log>)>,
    /// It saves a producer from loading the layout for each record.
    pub is_outdated: AtomicBool,
}

impl Layout {
    #[inline]
    pub fn slot_of(&self, partition: u32) -> Result<usize> {
        if self.partitions.get(partition as usize).is_some_and(|(number, _)| *number == partition) {
            return Ok(partition as usize);
        }
        let slot = self.partitions.binary_search_by_key(&partition, |(number, _)| *number);
        slot.map_err(|_| Error::UnknownPartition { topic: self.name.clone(), partition })
    }

    pub fn logs(&self) -> impl Iterator<Item = &Arc<Log>> {
        self.partitions.iter().map(|(_, log)| log)
    }

    #[inline]
    pub fn host(&self) -> &dyn Host {
        &*self.partitions[0].1.resources.host
    }
}

impl Catalog {
    pub fn new(
        dir: PathBuf,
        shards: Vec<Arc<Resources>>,
        janitor: Janitor,
        deleted: BTreeMap<String, StoredTopic>,
    ) -> Arc<Self> {
        let (groups, offsets, partitions_opened, topics) = Default::default();
        let changing = deleted.into();
        Arc::new(Self {
            dir,
            shards,
            janitor,
            groups,
            offsets,
            partitions_opened,
            topics,
            changing,
        })
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.shards[0].options.is_read_only { Err(Error::ReadOnly) } else { Ok(()) }
    }

    /// Runs `work` to its end on a shard, even if the caller gives up.
    pub async fn on_shard<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl AsyncFnOnce(&Disk, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let catalog = Arc::clone(self);
        self.shards[0].remote.run(async move |disk| work(&disk, &catalog).await).await
    }

    /// Likewise, for work that removes or rewrites files.
    pub async fn on_janitor<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl AsyncFnOnce(&Disk, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_writable()?;
        let catalog = Arc::clone(self);
        self.janitor.remote.run(async move |disk| work(&disk, &catalog).await).await
    }

    /// The internal topic too.
    pub fn get(&self, name: &str) -> Option<Arc<OpenTopic>> {
        unpoisoned(self.topics.lock()).get(name).cloned()
    }

    pub fn find(&self, name: &str) -> Result<Arc<OpenTopic>> {
        let topic = self.get(name).filter(|_| name != OFFSETS_TOPIC);
        topic.ok_or_else(|| Error::UnknownTopic { name: name.into() })
    }

    /// The internal topic too.
    pub fn all(&self) -> Vec<Arc<OpenTopic>> {
        unpoisoned(self.topics.lock()).values().cloned().collect()
    }

    pub fn logs(&self) -> Vec<Arc<Log>> {
        let logs = |topic: Arc<OpenTopic>| topic.layout.load().logs().cloned().collect::<Vec<_>>();
        self.all().into_iter().flat_map(logs).collect()
    }

    pub fn remove(&self, name: &str) {
        unpoisoned(self.topics.lock()).remove(name);
    }

    /// Starts recovering those of the topic's partitions that are not open, dealing them out to the
    /// shards in turn. Then gives the topic its new layout.
    pub fn open(
        &self,
        name: String,
        stored: StoredTopic,
    ) -> impl Future<Output = Result<(Arc<OpenTopic>, Vec<RecoveryEvent>)>> + Send {
        let known = self.get(&name);
        let mut partitions =
            known.as_ref().map_or(Vec::new(), |topic| topic.layout.load().partitions.clone());
        let start = |(&number, &contents)| {
            let shard = self.partitions_opened.fetch_add(1, Ordering::Relaxed) % self.shards.len();
            let (dir, settings) =
                (names::partition_dir(&self.dir, &name, number), stored.config.log.clone());
            (
                number,
                partition::open(
                    &self.shards[shard],
                    dir.into(),
                    settings,
                    contents == Contents::New,
                ),
            )
        };
        let opening: Vec<_> = stored.partitions.iter().skip(partitions.len()).map(start).collect();
        async move {
            let mut events = Vec::new();
            for (number, opening) in opening {
                let (log, found) = opening.await?;
                partitions.push((number, log));
                events.extend(found);
            }
            let (config, is_outdated) = (stored.config, AtomicBool::new(false));
            let layout = Arc::new(Layout { name: name.clone(), config, partitions, is_outdated });
            if let Some(topic) = known {
                topic.layout.swap(layout).is_outdated.store(true, Ordering::Release);
                return Ok((topic, events));
            }
            let topic = Arc::new(OpenTopic {
                layout: layout.into(),
                name: name.clone(),
                sticky: Sticky::default(),
            });
            unpoisoned(self.topics.lock()).insert(name, Arc::clone(&topic));
            Ok((topic, events))
        }
    }
}
