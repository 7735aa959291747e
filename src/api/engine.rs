//! The engine's handle, and its life from open to close.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, thread};

use futures_channel::oneshot;

use super::{Appended, AtomicAppend, Consumer, Group, Health, Stats, Topic, Wait};
use crate::config::{ConsumerConfig, EngineConfig, TopicConfig};
use crate::error::{Error, Result};
use crate::format::names::{self, OFFSETS_TOPIC};
use crate::runtime::{Core, Launch, OpenReport, Runtime};
use crate::topics::{Catalog, OpenTopic};

/// An open data directory. Clones are cheap and share it.
///
/// Every [`Topic`], [`Partition`](crate::Partition), [`Producer`](crate::Producer),
/// [`Reader`](crate::Reader), [`Consumer`] and [`Group`] keeps the engine open too. Dropping the
/// last of them does what [`close`](Self::close) does, but blocks the thread until it is done and
/// only logs any error. In async code, call `close` first.
#[derive(Clone)]
pub struct Engine(Arc<Runtime>);

impl Engine {
    /// Opens `dir`, creating it if need be, and recovers its topics. It blocks until that is done.
    ///
    /// A Kafka broker's log directory opens too, with default settings for its topics but no
    /// retention. A partition that cannot be recovered does not fail the call;
    /// [`report`](Self::report) names it.
    ///
    /// # Errors
    /// - [`Error::InvalidSetting`] if `config` is impossible on this host.
    /// - [`Error::BackendUnavailable`] if io_uring was demanded and is forbidden.
    /// - [`Error::Locked`] if another engine or a broker has the directory open. A child that is
    ///   forked and does not `exec` shares the lock, and keeps it if its parent dies unclosed.
    /// - [`Error::Unsupported`] if a newer release wrote it. A single partition that was copied in
    ///   from one is reported and left alone.
    /// - [`Error::Io`] if it cannot be created or read.
    pub fn open(dir: impl AsRef<Path>, config: EngineConfig) -> Result<Self> {
        Launch::on_threads(dir.as_ref(), &config)?.open().wait().map(Self::new)
    }

    /// Opens `dir` for reading. It changes no byte and takes no lock, so it works on a read-only
    /// copy, and can follow a writer in another process. It blocks until done.
    ///
    /// The topics and partitions are those there are now. Each partition is looked at again when a
    /// reader seeks or reaches its end, and at least four times a second while one waits. **Such a
    /// reader may see records that are not yet acknowledged**, which a power cut or a failed write
    /// can still take back, unless it is opened with
    /// [`acknowledged_only`](EngineConfig::acknowledged_only). It never sees part of a batch. All changes fail with
    /// [`Error::ReadOnly`].
    ///
    /// # Errors
    /// As for [`open`](Self::open), but for `Locked`.
    pub fn open_read_only(dir: impl AsRef<Path>, config: EngineConfig) -> Result<Self> {
        Launch::on_threads(dir.as_ref(), &config)?.open_read_only().wait().map(Self::new)
    }

    /// Like [`open`](Self::open), on a thread of its own, so that it blocks no executor.
    ///
    /// # Errors
    /// As for `open`.
    ///
    /// # Cancellation
    /// If the future is dropped, opening goes on, and the engine is then closed.
    pub async fn open_async(dir: impl AsRef<Path>, config: EngineConfig) -> Result<Self> {
        Self::on_own_thread(dir.as_ref(), move |dir| Self::open(dir, config)).await
    }

    /// Like [`open_read_only`](Self::open_read_only), on a thread of its own.
    ///
    /// # Errors
    /// As for `open_read_only`.
    ///
    /// # Cancellation
    /// If the future is dropped, opening goes on, and the engine is then closed.
    pub async fn open_read_only_async(dir: impl AsRef<Path>, config: EngineConfig) -> Result<Self> {
        Self::on_own_thread(dir.as_ref(), move |dir| Self::open_read_only(dir, config)).await
    }

    async fn on_own_thread(
        dir: &Path,
        open: impl FnOnce(PathBuf) -> Result<Self> + Send + 'static,
    ) -> Result<Self> {
        let ((sender, opened), dir) = (oneshot::channel(), dir.to_owned());
        let thread = thread::Builder::new().name("uringlog-open".into());
        thread.spawn(move || drop(sender.send(open(dir)))).map_err(|cause| {
            Error::BackendUnavailable { reason: format!("no thread can be started: {cause}") }
        })?;
        opened.await.unwrap_or(Err(Error::ShardFailed))
    }

    pub(crate) fn new(runtime: Runtime) -> Self {
        Self(Arc::new(runtime))
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.0.core
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.0.core.topics.catalog
    }

    pub(super) fn handle(&self, topic: Arc<OpenTopic>) -> Topic {
        Topic { engine: self.clone(), open: topic }
    }

    /// Creates a topic, durably. Its name has 1 to 249 of the ASCII letters, digits, `.`, `_` and
    /// `-`. Those that start with `__uringlog_` are reserved.
    ///
    /// # Errors
    /// [`Error::InvalidTopicName`], [`Error::InvalidSetting`] and [`Error::TopicExists`] change
    /// nothing. After [`Error::Io`] the call can be repeated.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn create_topic(&self, name: &str, config: TopicConfig) -> Result<Topic> {
        self.check_topic(name, &config)?;
        let name = name.to_owned();
        let created = self.core().on_control_shard(async move |disk, core| {
            core.topics.create(disk, &name, config, &*core.groups).await
        });
        Ok(self.handle(created.await?))
    }

    /// Whether a topic may have this name and these settings. It changes nothing, and does not ask
    /// whether the topic exists or how many partitions it has.
    ///
    /// # Errors
    /// [`Error::InvalidTopicName`] or [`Error::InvalidSetting`].
    pub fn check_topic(&self, name: &str, config: &TopicConfig) -> Result<()> {
        let invalid =
            |rule: &str| Error::InvalidTopicName { name: name.into(), reason: rule.into() };
        names::check_topic(name).map_err(invalid)?;
        if name.replace('.', "_") == OFFSETS_TOPIC {
            return Err(invalid("the engine keeps committed offsets under that name"));
        }
        self.catalog().check_no_twin(name)?;
        config.check_for_use()
    }

    /// The topic of this name, created with `config` if there is none. One that exists keeps its
    /// stored settings, with a warning if they differ; [`Topic::reconfigure`] changes them.
    ///
    /// # Errors
    /// As for [`create_topic`](Self::create_topic), but for `TopicExists`.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn topic_or_create(&self, name: &str, config: TopicConfig) -> Result<Topic> {
        match self.create_topic(name, config.clone()).await {
            Err(Error::TopicExists { .. }) => self.topic(name).inspect(|topic| {
                if topic.config() != config {
                    tracing::warn!(
                        topic = name,
                        "the topic exists with other settings, which stand"
                    );
                }
            }),
            other => other,
        }
    }

    /// The topic of this name.
    ///
    /// # Errors
    /// [`Error::UnknownTopic`].
    pub fn topic(&self, name: &str) -> Result<Topic> {
        Ok(self.handle(self.catalog().find(name)?))
    }

    /// Every topic, by name, but for those that start with `__uringlog_`, which hold the state of
    /// the engine and its Kafka endpoint.
    pub fn topics(&self) -> Vec<Topic> {
        self.topics_where(|name| !name.starts_with(names::INTERNAL_PREFIX))
    }

    /// The topics that [`topics`](Self::topics) leaves out, but for the committed offsets, which only
    /// the engine may touch.
    pub fn reserved_topics(&self) -> Vec<Topic> {
        self.topics_where(|name| name.starts_with(names::INTERNAL_PREFIX) && name != OFFSETS_TOPIC)
    }

    fn topics_where(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Topic> {
        let topics = self.catalog().all().into_iter().filter(|topic| is_wanted(&topic.name));
        topics.map(|topic| self.handle(topic)).collect()
    }

    /// Deletes a topic, its records and the offsets committed for it, durably. Its handles fail
    /// with [`Error::UnknownTopic`] from then on, even if the name is used again.
    ///
    /// # Errors
    /// [`Error::UnknownTopic`]. After [`Error::Io`], which names the file that stayed, the topic may be
    /// unusable. The next open finds it whole or not at all, and the call can be repeated.
    ///
    /// # Cancellation
    /// If the future is dropped, it may still go ahead.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.core()
            .free_space(async move |disk, core| {
                core.topics.delete(disk, &name, &*core.groups).await
            })
            .await
    }

    /// Stores all of `append` or none of it, and resolves once it is synced. It gives where each
    /// partition's records went, in the order in which the partitions were first named.
    ///
    /// It costs about one commit, which concurrent calls share. No reader in this process sees any part
    /// until all are durable. The parts then appear one partition after another, microseconds apart,
    /// and all have by the time this resolves. Calls that are in flight together have no order.
    ///
    /// # Errors
    /// After [`Error::OutcomeUnknown`] its partitions are fenced, and the next open finds all of it or
    /// none. Any other error has stored nothing:
    /// - [`Error::UnexpectedOffset`], or [`Error::AtomicTooLarge`] above 128 KiB.
    /// - [`Error::InvalidSetting`] if `journal.bytes` is 0.
    /// - As for [`Producer::send_batch`](crate::Producer::send_batch), and for each commit as for
    ///   [`Delivery::commit`](crate::Delivery::commit) or [`Group::commit`].
    ///
    /// # Cancellation
    /// If the future is dropped, it may still be stored: all or none.
    pub async fn append_atomic(&self, append: &AtomicAppend<'_>) -> Result<Vec<Appended>> {
        append.store(self).await
    }

    /// A consumer of these topics. It joins its group at once, and leaves when it is dropped.
    ///
    /// # Errors
    /// [`Error::UnknownTopic`], or [`Error::InvalidSetting`] for a bad group name or an assignor
    /// that is not the other members'. [`Error::ReadOnly`] for any group in a read-only engine.
    ///
    /// # Cancellation
    /// If the future is dropped, the consumer leaves again.
    pub async fn consumer(
        &self,
        topics: &[impl AsRef<str>],
        config: ConsumerConfig,
    ) -> Result<Consumer> {
        Consumer::join(self, topics, config).await
    }

    /// The group of this name, which exists by having members or committed offsets.
    ///
    /// # Errors
    /// [`Error::InvalidSetting`] unless the name has 1 to 255 bytes.
    pub fn group(&self, name: &str) -> Result<Group> {
        Group::named(self, name)
    }

    /// Every group that has members or committed offsets, by name.
    ///
    /// # Errors
    /// Whatever keeps the committed offsets from being read.
    ///
    /// # Cancellation
    /// Dropping the future changes nothing.
    pub async fn groups(&self) -> Result<Vec<Group>> {
        Group::all(self).await
    }

    /// How the engine is running, and what opening it found and did.
    pub fn report(&self) -> &OpenReport {
        &self.0.report
    }

    /// Whether appends would be taken, and what is wrong with the engine or any partition. It does no
    /// I/O and waits for no thread, so it suits a readiness probe. Its cost grows with the partitions.
    ///
    /// A full or failing disk shows once a write has met it, and until one succeeds.
    ///
    /// ```
    /// # use uringlog::{Engine, EngineConfig};
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let engine = Engine::open(dir.path(), EngineConfig::default())?;
    /// let health = engine.health();
    /// health.problems.iter().for_each(|problem| eprintln!("{problem}"));
    /// assert!(health.takes_appends());
    /// # Ok::<(), uringlog::Error>(())
    /// ```
    pub fn health(&self) -> Health {
        Health::of_engine(self.core())
    }

    /// A snapshot of the engine's counters and latencies since it was opened.
    pub fn stats(&self) -> Stats {
        Stats::collect(self.core())
    }

    /// Like [`stats`](Self::stats), with how far every group is behind.
    ///
    /// # Errors
    /// As for [`Group::lag`].
    ///
    /// # Cancellation
    /// Dropping the future changes nothing.
    pub async fn stats_with_lag(&self) -> Result<Stats> {
        let mut stats = self.stats();
        for group in self.groups().await? {
            stats.groups.insert(group.name().into(), group.lag().await?);
        }
        Ok(stats)
    }

    /// Syncs every append that has been admitted, trims the segments, writes their indexes and
    /// releases the directory. From then on, appends and reads fail with [`Error::Closed`].
    ///
    /// It may be called again.
    ///
    /// # Errors
    /// The first reason why a partition could not be closed cleanly, or why an admitted append was
    /// lost if neither its [`Ack`](crate::Ack) nor a flush has said so. The directory is released
    /// all the same, and the next open recovers it, as after [`Error::ShardFailed`].
    ///
    /// # Cancellation
    /// If the future is dropped, closing goes on.
    pub async fn close(&self) -> Result<()> {
        self.core().close().await
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("dir", &self.core().topics.dir.path).finish_non_exhaustive()
    }
}
