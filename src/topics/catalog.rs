//! The open topics, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;

use super::sticky::Sticky;
use crate::config::TopicConfig;
use crate::error::{Error, Result};
use crate::format::names::{self, OFFSETS_TOPIC};
use crate::io::Host;
use crate::partition::log::Log;
use crate::partition::open::OpenPartition;
use crate::sync::unpoisoned;

#[derive(Default)]
pub(crate) struct Catalog {
    topics: Mutex<BTreeMap<String, Arc<OpenTopic>>>,
    /// Each topic's `spelling`, so that finding a twin is one search. Locked after `topics`.
    spellings: Mutex<BTreeSet<(String, String)>>,
}

/// A name as Kafka compares it, and then as it is.
fn spelling(name: &str) -> (String, String) {
    (name.replace('.', "_"), name.to_owned())
}

pub(crate) struct OpenTopic {
    pub name: String,
    pub layout: ArcSwap<Layout>,
    pub sticky: Sticky,
}

/// A topic's settings and partitions, between two changes.
pub(crate) struct Layout {
    pub name: String,
    pub config: TopicConfig,
    /// Sorted by number, and never empty. An index into this list is called a *slot*, and stays the
    /// same in later layouts.
    pub partitions: Vec<OpenPartition>,
    /// Set once a later layout exists. It saves a producer from loading the layout for each record.
    pub is_outdated: AtomicBool,
    /// For the clock that stamps records.
    pub host: Arc<dyn Host>,
}

impl Layout {
    #[inline]
    pub fn slot_of(&self, partition: u32) -> Result<usize> {
        if self.partitions.get(partition as usize).is_some_and(|it| it.number == partition) {
            return Ok(partition as usize);
        }
        let slot = self.partitions.binary_search_by_key(&partition, |it| it.number);
        slot.map_err(|_| Error::UnknownPartition { topic: self.name.clone(), partition })
    }

    pub fn logs(&self) -> impl Iterator<Item = &Arc<Log>> {
        self.partitions.iter().map(|partition| &partition.log)
    }
}

impl Catalog {
    /// Any topic, the internal offsets topic included.
    pub fn get(&self, name: &str) -> Option<Arc<OpenTopic>> {
        unpoisoned(self.topics.lock()).get(name).cloned()
    }

    /// A topic that callers may use.
    pub fn find(&self, name: &str) -> Result<Arc<OpenTopic>> {
        let topic = self.get(name).filter(|_| name != OFFSETS_TOPIC);
        topic.ok_or_else(|| Error::UnknownTopic { name: name.into() })
    }

    /// Every topic, the internal topics included.
    pub fn all(&self) -> Vec<Arc<OpenTopic>> {
        unpoisoned(self.topics.lock()).values().cloned().collect()
    }

    /// Every partition of every topic.
    pub fn partitions(&self) -> Vec<OpenPartition> {
        self.all().iter().flat_map(|topic| topic.layout.load().partitions.clone()).collect()
    }

    /// The log whose directory has this name.
    pub fn log_named(&self, name: &str) -> Option<Arc<Log>> {
        let (topic, number) = names::parse_partition_dir(name)?;
        let layout = self.get(topic)?.layout.load_full();
        Some(Arc::clone(&layout.partitions[layout.slot_of(number).ok()?].log))
    }

    /// Every log, with the one that holds the groups' commits first. Ends that are read in this order have
    /// no commit past an end.
    pub fn logs_offsets_first(&self) -> Vec<Arc<Log>> {
        let offsets =
            self.get(OFFSETS_TOPIC).and_then(|it| it.layout.load().logs().next().cloned());
        offsets.into_iter().chain(self.logs_but_offsets()).collect()
    }

    /// Every log but the one that holds the groups' commits.
    pub fn logs_but_offsets(&self) -> Vec<Arc<Log>> {
        let topics = self.all().into_iter().filter(|topic| topic.name != OFFSETS_TOPIC);
        topics.flat_map(|topic| Vec::from_iter(topic.layout.load().logs().cloned())).collect()
    }

    /// Kafka takes `.` and `_` for the same character, so two names must differ by more than that.
    pub fn check_no_twin(&self, name: &str) -> Result<()> {
        let ((unified, _), spellings) = (spelling(name), unpoisoned(self.spellings.lock()));
        let alike = spellings.range((unified.clone(), String::new())..);
        let Some((_, twin)) = alike.take_while(|it| it.0 == unified).find(|it| it.1 != name) else {
            return Ok(());
        };
        let reason = format!("Kafka cannot tell it from the existing topic {twin:?}");
        Err(Error::InvalidTopicName { name: name.into(), reason })
    }

    /// Adds a topic, or gives a known topic its next layout.
    pub(super) fn publish(&self, layout: Layout) -> Arc<OpenTopic> {
        let (mut topics, layout) = (unpoisoned(self.topics.lock()), Arc::new(layout));
        if let Some(topic) = topics.get(&layout.name) {
            topic.layout.swap(layout).is_outdated.store(true, Ordering::Release);
            return Arc::clone(topic);
        }
        let name = layout.name.clone();
        unpoisoned(self.spellings.lock()).insert(spelling(&name));
        let topic =
            OpenTopic { name: name.clone(), layout: layout.into(), sticky: Sticky::default() };
        Arc::clone(topics.entry(name).or_insert(topic.into()))
    }

    pub(super) fn remove(&self, name: &str) {
        let mut topics = unpoisoned(self.topics.lock());
        topics.remove(name);
        unpoisoned(self.spellings.lock()).remove(&spelling(name));
    }
}
