//! Creating, reconfiguring and deleting topics, one at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::TopicConfig;
use super::catalog::{Catalog, Layout, OpenTopic};
use super::directory::{self, StoredTopic};
use crate::error::{Error, Result};
use crate::io::Disk;

fn as_stored(layout: &Layout, config: TopicConfig) -> StoredTopic {
    StoredTopic::holding(config, layout.partitions.iter().map(|(number, _)| *number))
}

impl Catalog {
    pub fn check_no_twin(&self, name: &str) -> Result<()> {
        let unified = name.replace('.', "_");
        let is_twin = |other: &str| other != name && other.replace('.', "_") == unified;
        let Some(twin) = self.all().into_iter().find(|topic| is_twin(&topic.name)) else {
            return Ok(());
        };
        let reason = format!("Kafka cannot tell it from the existing topic {:?}", twin.name);
        Err(Error::InvalidTopicName { name: name.into(), reason })
    }

    pub async fn create(
        &self,
        disk: &Disk,
        name: &str,
        config: TopicConfig,
    ) -> Result<Arc<OpenTopic>> {
        let mut deleted = self.changing.lock().await;
        if self.get(name).is_some() {
            return Err(Error::TopicExists { name: name.into() });
        }
        self.check_writable()?;
        self.check_no_twin(name)?;
        self.finish_deleting(disk, name, &mut deleted).await?;
        let (new, mut stored) = (0..config.partitions, StoredTopic::holding(config, []));
        directory::store_topic(disk, &self.dir, name, &mut stored, new).await?;
        let topic = self.publish(name, stored).await?;
        tracing::info!(
            topic = name,
            partitions = topic.layout.load().partitions.len(),
            "topic created"
        );
        Ok(topic)
    }

    async fn publish(&self, name: &str, stored: StoredTopic) -> Result<Arc<OpenTopic>> {
        let (topic, events) = self.open(name.to_owned(), stored).await?;
        events.iter().for_each(|event| tracing::warn!(%event, "while creating partitions"));
        self.groups.rebalance_all(self);
        Ok(topic)
    }

    pub async fn reconfigure(
        &self,
        disk: &Disk,
        topic: &Arc<OpenTopic>,
        config: TopicConfig,
    ) -> Result<()> {
        self.check_writable()?;
        let deleted = self.changing.lock().await;
        let (name, old) = (&topic.name, topic.layout.load_full());
        if deleted.contains_key(name)
            || !self.get(name).is_some_and(|open| Arc::ptr_eq(&open, topic))
        {
            return Err(Error::UnknownTopic { name: name.clone() });
        }
        if config.partitions < old.config.partitions {
            let expected = format!("at least the {} that the topic has", old.config.partitions);
            return Err(Error::invalid_setting("partitions", config.partitions, expected));
        }
        let (new, mut stored) = (old.config.partitions..config.partitions, as_stored(&old, config));
        directory::store_topic(disk, &self.dir, name, &mut stored, new).await?;
        if stored.config.log != old.config.log {
            let orders: Vec<_> =
                old.logs().map(|log| log.reconfigure(stored.config.log.clone())).collect();
            for order in orders {
                order.await?;
            }
        }
        tracing::info!(topic = name, "topic reconfigured");
        self.publish(name, stored).await.map(drop)
    }

    pub async fn delete(&self, disk: &Disk, name: &str) -> Result<()> {
        let mut deleted = self.changing.lock().await;
        if !deleted.contains_key(name) {
            let layout = self.find(name)?.layout.load_full();
            for log in layout.logs() {
                log.abandon(Error::UnknownTopic { name: name.into() }).await?;
            }
            deleted.insert(name.to_owned(), as_stored(&layout, layout.config.clone()));
        }
        self.finish_deleting(disk, name, &mut deleted).await
    }

    /// For those that a crash interrupted.
    pub async fn finish_deletions(&self, disk: &Disk) {
        let mut deleted = self.changing.lock().await;
        for name in deleted.keys().cloned().collect::<Vec<_>>() {
            if let Err(error) = self.finish_deleting(disk, &name, &mut deleted).await {
                tracing::warn!(topic = name, %error, "a deleted topic's files remain");
            }
        }
    }

    async fn finish_deleting(
        &self,
        disk: &Disk,
        name: &str,
        deleted: &mut BTreeMap<String, StoredTopic>,
    ) -> Result<()> {
        let Some(stored) = deleted.get(name) else { return Ok(()) };
        if self.get(name).is_some() {
            directory::mark_deleted(disk, &self.dir, name, stored).await?;
            self.remove(name);
            self.groups.rebalance_all(self);
        }
        directory::remove_deleted(disk, &self.dir, name, stored).await?;
        self.ledger().await?.amend(|key, _| (key.topic == name).then_some(None)).await?;
        directory::unmark_deleted(disk, &self.dir, name).await?;
        deleted.remove(name);
        tracing::info!(topic = name, "topic deleted");
        Ok(())
    }
}
