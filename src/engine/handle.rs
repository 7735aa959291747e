//! The engine's handle, and its life from open to close.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::catalog::{Catalog, OpenTopic};
use super::startup::{Launch, Threads};
use super::{EngineConfig, OpenReport, Stats, Topic, TopicConfig, Wait};
use crate::error::{Error, Result};

/// A data directory, open for writing. Clones are cheap and share it.
///
/// Every [`Topic`], [`Partition`](crate::Partition), [`Producer`](crate::Producer) and
/// [`Reader`](crate::Reader) keeps the engine open too. Dropping the last of them does what
/// [`close`](Self::close) does, but blocks the thread until it is done and only logs any error.
/// In async code, call `close` first.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    catalog: Arc<Catalog>,
    report: OpenReport,
    _threads: Threads,
}

impl Engine {
    /// Opens `dir`, creating it if need be, and recovers its topics. It blocks until that is done.
    ///
    /// A Kafka broker's log directory opens too, with default settings for its topics. A partition
    /// that cannot be recovered does not fail the call; [`report`](Self::report) names it.
    ///
    /// # Errors
    /// - [`Error::InvalidSetting`] if `config` is impossible on this host.
    /// - [`Error::BackendUnavailable`] if io_uring was demanded and is forbidden.
    /// - [`Error::Locked`] if another engine or a broker has the directory open. A child that is
    ///   forked and does not `exec` shares the lock, and keeps it if its parent dies unclosed.
    /// - [`Error::Unsupported`] if a newer release wrote it.
    /// - [`Error::Io`] if it cannot be created or read.
    pub fn open(dir: impl AsRef<Path>, config: EngineConfig) -> Result<Self> {
        Launch::on_threads(dir.as_ref(), &config)?.open().wait()
    }

    pub(super) fn new(catalog: Arc<Catalog>, report: OpenReport, threads: Threads) -> Self {
        Self(Arc::new(Shared { catalog, report, _threads: threads }))
    }

    fn handle(&self, topic: Arc<OpenTopic>) -> Topic {
        Topic { engine: self.clone(), open: topic }
    }

    /// Creates a topic, durably. If the future is dropped, the creation may still go ahead.
    ///
    /// # Errors
    /// [`Error::InvalidTopicName`], [`Error::InvalidSetting`] and [`Error::TopicExists`] change
    /// nothing. After [`Error::Io`] the call can be repeated.
    pub async fn create_topic(&self, name: &str, config: TopicConfig) -> Result<Topic> {
        Ok(self.handle(self.0.catalog.create(name, config).await?))
    }

    /// The topic of this name, created with `config` if there is none. One that exists keeps its
    /// stored settings.
    ///
    /// # Errors
    /// As for [`create_topic`](Self::create_topic), but for `TopicExists`.
    pub async fn topic_or_create(&self, name: &str, config: TopicConfig) -> Result<Topic> {
        match self.create_topic(name, config).await {
            Err(Error::TopicExists { .. }) => self.topic(name),
            other => other,
        }
    }

    /// The topic of this name.
    ///
    /// # Errors
    /// [`Error::UnknownTopic`].
    pub fn topic(&self, name: &str) -> Result<Topic> {
        let topic =
            self.0.catalog.get(name).ok_or_else(|| Error::UnknownTopic { name: name.into() })?;
        Ok(self.handle(topic))
    }

    /// Every topic, by name.
    pub fn topics(&self) -> Vec<Topic> {
        self.0.catalog.all().into_iter().map(|topic| self.handle(topic)).collect()
    }

    /// How the engine is running, and what opening it found and did.
    pub fn report(&self) -> &OpenReport {
        &self.0.report
    }

    /// A snapshot of the engine's counters and latencies since it was opened.
    pub fn stats(&self) -> Stats {
        Stats::collect(&self.0.catalog)
    }

    /// Syncs every append that has been admitted, trims the segments, writes their indexes and
    /// releases the directory. From then on, appends and reads fail with [`Error::Closed`].
    ///
    /// It may be called again, and closing goes on if the future is dropped.
    ///
    /// # Errors
    /// The first reason why a partition could not be closed cleanly, or why an admitted append was
    /// lost if neither its [`Ack`](crate::Ack) nor a flush has said so. The directory is released
    /// all the same, and the next open recovers it.
    pub async fn close(&self) -> Result<()> {
        let shards = &self.0.catalog.shards;
        shards.iter().for_each(|shard| shard.remote.stop());
        for shard in shards {
            shard.remote.stopped().await;
            shard.trim_if_quiet();
        }
        tracing::info!(dir = %self.0.catalog.dir.display(), "engine closed");
        if shards.iter().any(|shard| shard.remote.has_failed()) {
            return Err(Error::ShardFailed);
        }
        shards.iter().find_map(|shard| shard.close_failure.get().cloned()).map_or(Ok(()), Err)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("dir", &self.0.catalog.dir).finish_non_exhaustive()
    }
}
