//! Opening, creating, reconfiguring and deleting topics, one change at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::{Catalog, Layout, OpenTopic};
use super::data_dir::DataDir;
use super::discovery::FoundTopics;
use super::placement::Placement;
use super::reserve::Reserve;
use super::stored_topic::StoredTopic;
use super::topic_files;
use crate::config::TopicConfig;
use crate::error::{Error, Result};
use crate::format::names::RESERVE_FILE;
use crate::io::Disk;
use crate::partition::events::RecoveryEvent;
use crate::partition::queue::Command;
use crate::sync::FairMutex;

/// What has to follow the topics: in practice, the consumer groups.
pub(crate) trait TopicListener {
    /// A topic has come, gone or grown.
    fn topic_changed(&self, name: &str);

    /// Durably forgets all that refers to a deleted topic, before its name can be used again.
    async fn forget_topic(&self, name: &str) -> Result<()>;
}

/// Locks are taken in this order: the reserve, `changing`, a partition's maintenance guard, the committed offsets.
pub(crate) struct Topics {
    pub catalog: Catalog,
    pub dir: DataDir,
    /// See [`FoundTopics::unlisted`].
    unlisted: BTreeMap<String, Error>,
    /// See [`FoundTopics::not_directories`].
    not_directories: BTreeMap<String, Error>,
    placement: Placement,
    reserve: Reserve,
    /// The empty partitions that creations have left behind, by topic and number.
    abandoned: Vec<(String, u32)>,
    /// Held while any topic changes. It has the deleted topics whose files are still there.
    changing: FairMutex<BTreeMap<String, StoredTopic>>,
}

fn as_stored(layout: &Layout, config: TopicConfig) -> StoredTopic {
    StoredTopic::holding(config, layout.partitions.iter().map(|partition| partition.number))
}

impl Topics {
    /// Recovers every topic that was found, all at once.
    pub async fn open(
        dir: DataDir,
        placement: Placement,
        found: FoundTopics,
        events: &mut Vec<RecoveryEvent>,
    ) -> Result<Self> {
        let start = |(name, stored): (String, _)| {
            placement.open_topic(&dir.path, &name, stored, Vec::new())
        };
        let catalog = Catalog::default();
        for opening in Vec::from_iter(found.live.into_iter().map(start)) {
            let (layout, found) = opening.await?;
            catalog.publish(layout);
            events.extend(found);
        }
        placement.forget_replay();
        let (reserve, abandoned) = (Reserve::new(dir.path.join(RESERVE_FILE)), found.abandoned);
        Ok(Self {
            catalog,
            dir,
            placement,
            reserve,
            abandoned,
            unlisted: found.unlisted,
            not_directories: found.not_directories,
            changing: FairMutex::new(found.deleted),
        })
    }

    /// Fails if the catalog may lack a partition, because its directory could not be listed or reached.
    /// Any file can have a partition's name, so an entry that is no directory counts only if it `was_partition`.
    pub fn check_all_found(&self, was_partition: impl Fn(&str) -> bool) -> Result<()> {
        let unreached = self.not_directories.iter().filter(|(name, _)| was_partition(name));
        let mut entries = self.unlisted.iter().chain(unreached);
        let lacking = entries.find(|(name, _)| self.catalog.log_named(name).is_none());
        lacking.map_or(Ok(()), |(_, cause)| Err(cause.clone()))
    }

    pub async fn fill_reserve(&self, disk: &Disk) {
        self.reserve.fill(disk).await
    }

    /// For `work` that frees space, and can be repeated. It runs even if the disk is full.
    pub async fn with_reserve<T>(
        &self,
        disk: &Disk,
        work: impl AsyncFn() -> Result<T>,
    ) -> Result<T> {
        self.reserve.lend_to(disk, &self.catalog, work).await
    }

    pub async fn create(
        &self,
        disk: &Disk,
        name: &str,
        config: TopicConfig,
        listener: &impl TopicListener,
    ) -> Result<Arc<OpenTopic>> {
        let mut deleted = self.changing.lock().await;
        if self.catalog.get(name).is_some() {
            return Err(Error::TopicExists { name: name.into() });
        }
        self.dir.check_writable()?;
        self.catalog.check_no_twin(name)?;
        self.finish_deleting(disk, name, &mut deleted, listener).await?;
        let (partitions, mut stored) = (config.partitions, StoredTopic::holding(config, []));
        topic_files::store(disk, &self.dir, name, &mut stored, 0..partitions).await?;
        let topic = self.publish(name, stored, listener).await?;
        tracing::info!(topic = name, partitions, "topic created");
        Ok(topic)
    }

    /// Opens the partitions that the topic has gained, and gives the topic its new layout.
    async fn publish(
        &self,
        name: &str,
        stored: StoredTopic,
        listener: &impl TopicListener,
    ) -> Result<Arc<OpenTopic>> {
        let known = self.catalog.get(name).map(|topic| topic.layout.load().partitions.clone());
        let opening =
            self.placement.open_topic(&self.dir.path, name, stored, known.unwrap_or_default());
        let (layout, events) = opening.await?;
        events.iter().for_each(|event| tracing::warn!(%event, "while creating partitions"));
        let topic = self.catalog.publish(layout);
        listener.topic_changed(name);
        Ok(topic)
    }

    /// Changes nothing, and gives `false`, unless the topic's settings are still `expected`.
    pub async fn alter(
        &self,
        disk: &Disk,
        topic: &Arc<OpenTopic>,
        expected: &TopicConfig,
        config: TopicConfig,
        listener: &impl TopicListener,
    ) -> Result<bool> {
        self.dir.check_writable()?;
        let deleted = self.changing.lock().await;
        let (name, old) = (&topic.name, topic.layout.load_full());
        let is_current = self.catalog.get(name).is_some_and(|open| Arc::ptr_eq(&open, topic));
        if deleted.contains_key(name) || !is_current {
            return Err(Error::UnknownTopic { name: name.clone() });
        }
        if old.config != *expected {
            return Ok(false);
        }
        config.check_for_use()?;
        if config.partitions < old.config.partitions {
            let expected = format!("at least the {} that the topic has", old.config.partitions);
            return Err(Error::invalid_setting("partitions", config.partitions, expected));
        }
        let (new, mut stored) = (old.config.partitions..config.partitions, as_stored(&old, config));
        topic_files::store(disk, &self.dir, name, &mut stored, new).await?;
        if stored.config.log != old.config.log {
            let reconfigure = || Command::Reconfigure(stored.config.log.clone());
            for sent in Vec::from_iter(old.logs().map(|log| log.send(reconfigure()))) {
                sent.await?;
            }
        }
        tracing::info!(topic = name, "topic reconfigured");
        self.publish(name, stored, listener).await.map(|_| true)
    }

    pub async fn delete(
        &self,
        disk: &Disk,
        name: &str,
        listener: &impl TopicListener,
    ) -> Result<()> {
        let mut deleted = self.changing.lock().await;
        if !deleted.contains_key(name) {
            let layout = self.catalog.find(name)?.layout.load_full();
            let stored = as_stored(&layout, layout.config.clone());
            // With no room even for this, the topic stays in use. After any other failure the next open
            // may find it deleted, so it has to stop taking appends.
            let marked = topic_files::mark_deleted(disk, &self.dir, name, &stored).await;
            if marked.as_ref().is_err_and(Error::is_out_of_space) {
                return marked;
            }
            deleted.insert(name.to_owned(), stored);
        }
        self.finish_deleting(disk, name, &mut deleted, listener).await
    }

    /// Finishes the deletions, and undoes the creations, that a crash interrupted.
    pub async fn finish_interrupted(&self, disk: &Disk, listener: &impl TopicListener) {
        let mut deleted = self.changing.lock().await;
        for (name, number) in &self.abandoned {
            if self.catalog.get(name).is_none_or(|it| it.layout.load().slot_of(*number).is_err()) {
                topic_files::remove_if_new(disk, &self.dir.path, name, *number).await;
            }
        }
        for name in Vec::from_iter(deleted.keys().cloned()) {
            if let Err(error) = self.finish_deleting(disk, &name, &mut deleted, listener).await {
                tracing::warn!(topic = name, %error, "a deleted topic's files remain");
            }
        }
    }

    async fn finish_deleting(
        &self,
        disk: &Disk,
        name: &str,
        deleted: &mut BTreeMap<String, StoredTopic>,
        listener: &impl TopicListener,
    ) -> Result<()> {
        let Some(stored) = deleted.get(name) else { return Ok(()) };
        let topic = self.catalog.get(name);
        if let Some(topic) = &topic {
            for partition in &topic.layout.load_full().partitions {
                partition.maintenance.abandon(Error::UnknownTopic { name: name.into() }).await?;
            }
            topic_files::mark_deleted(disk, &self.dir, name, stored).await?;
            self.catalog.remove(name);
            listener.topic_changed(name);
        }
        topic_files::remove_deleted(disk, &self.dir.path, name, stored).await?;
        for topic in topic.iter().map(|topic| topic.layout.load_full()) {
            topic.logs().for_each(|log| log.release_journal());
        }
        listener.forget_topic(name).await?;
        topic_files::unmark_deleted(disk, &self.dir.path, name).await?;
        deleted.remove(name);
        tracing::info!(topic = name, "topic deleted");
        Ok(())
    }
}
