//! The data directory: claiming it, and the files that say which topics it holds.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::{TopicConfig, offsets, topic_settings};
use crate::error::{Error, Result};
use crate::format::checkpoint::Unreadable;
use crate::format::names::{
    self, FORMAT_FILE, LOCK_FILE, MARK_FILE, MAX_PARTITIONS, OFFSETS_TOPIC, SegmentFile,
};
use crate::format::topic_file;
use crate::io::{DirEntry, Disk, File, LockOutcome, OpenMode};
use crate::partition::RecoveryEvent;

/// How long to wait for the kernel to finish the writes of a killed process.
const LINGER_LIMIT: Duration = Duration::from_secs(60);
const LINGER_POLL: Duration = Duration::from_millis(5);
const PARTITIONS: &str = "partitions";
/// The partitions that are in this directory, unless all are.
const HELD: &str = "held";

/// A topic as found on disk.
pub(super) struct StoredTopic {
    pub config: TopicConfig,
    /// Kafka's directories may hold only some of a topic's partitions.
    pub partitions: BTreeMap<u32, Contents>,
}

impl StoredTopic {
    /// For a topic with no settings. Opening it must never delete data.
    fn adopted() -> Self {
        Self { config: TopicConfig::default().retention(None), partitions: BTreeMap::new() }
    }

    pub fn holding(config: TopicConfig, numbers: impl IntoIterator<Item = u32>) -> Self {
        Self {
            config,
            partitions: numbers.into_iter().map(|number| (number, Contents::Log)).collect(),
        }
    }

    fn encode(&self) -> Vec<u8> {
        let held = (self.partitions.len() != self.config.partitions as usize).then(|| {
            (HELD, self.partitions.keys().map(u32::to_string).collect::<Vec<_>>().join(","))
        });
        let count = (PARTITIONS, self.config.partitions.to_string());
        topic_file::encode([count].into_iter().chain(held).chain(self.config.settings()))
    }

    fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (mut entries, mut held) = (topic_file::decode(bytes)?.into_iter(), None);
        let config = entries.try_fold(Self::adopted().config, |config, (name, value)| match name {
            PARTITIONS => value.parse().ok().map(|count| config.partitions(count)),
            HELD => {
                held =
                    Some(value.split(',').map(str::parse).collect::<Result<Vec<u32>, _>>().ok()?);
                Some(config)
            }
            _ => config.set(name, value).ok(),
        });
        let config = config.filter(|config| config.check().is_ok()).ok_or(Unreadable::Damaged)?;
        let held = held.unwrap_or_else(|| (0..config.partitions).collect());
        let is_possible = held.iter().all(|&number| number < config.partitions);
        is_possible.then(|| Self::holding(config, held)).ok_or(Unreadable::Damaged)
    }

    /// In a file that passes its checksum, that is not damage.
    fn unknown_setting(bytes: &[u8]) -> Option<&str> {
        let known = Vec::from_iter(topic_settings::names().chain([PARTITIONS, HELD]));
        let mut names = topic_file::decode(bytes).ok()?.into_iter().map(|(name, _)| name);
        names.find(|name| !known.contains(name))
    }

    fn adopt(&mut self, number: u32) {
        self.partitions.insert(number, Contents::Log);
        self.config.partitions = self.config.partitions.max(number + 1);
    }
}

/// What a directory that is named like a partition holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contents {
    Foreign,
    /// Only the empty first segment that creating a topic makes.
    New,
    Log,
}

async fn survey(disk: &Disk, dir: &Path) -> Result<Contents> {
    let entries = disk.list(dir).await?;
    let mut ours = entries
        .iter()
        .filter(|entry| entry.name == MARK_FILE || SegmentFile::parse(&entry.name).is_some());
    let first_log = SegmentFile::Log.path(dir, 0);
    Ok(match (ours.next(), ours.next()) {
        (None, _) => Contents::Foreign,
        (Some(only), None)
            if first_log.ends_with(&only.name) && disk.stat(&first_log).await?.len == 0 =>
        {
            Contents::New
        }
        _ => Contents::Log,
    })
}

/// Creates the directory if need be, and takes its lock.
pub(super) async fn claim(disk: &Disk, dir: &Path) -> Result<File> {
    // Before anything changes, so that a newer release's directory is left as it is.
    has_format_file(disk, dir).await?;
    let mut missing = Vec::new();
    for ancestor in dir.ancestors() {
        match disk.stat(ancestor).await {
            Err(error) if error.is_io(ErrorKind::NotFound) => missing.push(ancestor),
            _ => break,
        }
    }
    for ancestor in missing.into_iter().rev() {
        disk.make_dir(ancestor).await?;
    }
    let give_up_at = disk.host().now() + LINGER_LIMIT;
    loop {
        match disk.lock(&dir.join(LOCK_FILE)).await? {
            LockOutcome::Held(lock) => return Ok(lock),
            LockOutcome::Lingering if disk.host().now() < give_up_at => {
                disk.sleep(LINGER_POLL).await
            }
            LockOutcome::Lingering | LockOutcome::Busy => {
                return Err(Error::Locked { path: dir.into() });
            }
        }
    }
}

/// Fails if a newer release wrote the directory.
pub(super) async fn has_format_file(disk: &Disk, dir: &Path) -> Result<bool> {
    let path = dir.join(FORMAT_FILE);
    match disk.read_file(&path, topic_file::MAX_LEN).await?.as_deref().map(topic_file::decode) {
        Some(Err(Unreadable::NewerVersion(version))) => Err(Error::newer_format(path, version)),
        found => Ok(matches!(found, Some(Ok(_)))),
    }
}

/// Makes the directory, and the names in it, durable.
pub(super) async fn establish(disk: &Disk, dir: &Path) -> Result<()> {
    if !has_format_file(disk, dir).await? {
        // Any of them may be new, even if made by an earlier attempt. The format file comes after,
        // as proof that this was done.
        for ancestor in dir.ancestors().skip(1) {
            let unsyncable = [
                ErrorKind::PermissionDenied,
                ErrorKind::InvalidInput,
                ErrorKind::ReadOnlyFilesystem,
            ];
            match disk.sync_dir(ancestor).await {
                Err(error) if unsyncable.iter().any(|&kind| error.is_io(kind)) => {}
                other => other?,
            }
        }
        disk.replace_file(&dir.join(FORMAT_FILE), topic_file::encode([])).await?;
    }
    disk.sync_dir(dir).await
}

pub(super) async fn supports_direct_writes(disk: &Disk, dir: &Path) -> Result<bool> {
    match disk.open(&dir.join(FORMAT_FILE), OpenMode::Write { direct: true }).await {
        Err(error) if error.is_io(ErrorKind::InvalidInput) => Ok(false),
        opened => opened.map(|_| true),
    }
}

type Topics = BTreeMap<String, StoredTopic>;

/// The topics whose files `name_of` recognises.
async fn read_topic_files(
    disk: &Disk,
    dir: &Path,
    entries: &[DirEntry],
    name_of: fn(&str) -> Option<&str>,
    events: &mut Vec<RecoveryEvent>,
) -> Result<Topics> {
    let mut topics = BTreeMap::new();
    for entry in entries.iter().filter(|entry| !entry.is_dir) {
        let (Some(name), path) = (name_of(&entry.name), dir.join(&entry.name)) else { continue };
        let Some(bytes) = disk.read_file(&path, topic_file::MAX_LEN).await? else { continue };
        if let Some(setting) = StoredTopic::unknown_setting(&bytes) {
            return Err(Error::from_newer_release(path, format_args!("the setting {setting:?}")));
        }
        match StoredTopic::decode(&bytes) {
            Ok(topic) => drop(topics.insert(name.to_owned(), topic)),
            Err(Unreadable::NewerVersion(version)) => {
                return Err(Error::newer_format(path, version));
            }
            Err(Unreadable::Damaged) => events.push(RecoveryEvent::MetadataIgnored { path }),
        }
    }
    Ok(topics)
}

/// Every topic with a settings file or with data, and apart from those, every one whose deletion
/// is unfinished. Other entries are left alone.
pub(super) async fn find_topics(
    disk: &Disk,
    dir: &Path,
    events: &mut Vec<RecoveryEvent>,
) -> Result<(Topics, Topics)> {
    let entries = disk.list(dir).await?;
    let mut topics = read_topic_files(disk, dir, &entries, names::parse_topic_file, events).await?;
    let deleted =
        read_topic_files(disk, dir, &entries, names::parse_deleted_topic_file, events).await?;
    topics.retain(|name, _| !deleted.contains_key(name));
    let (mut adopted, mut unlisted) = (BTreeMap::new(), Vec::new());
    for entry in entries.iter().filter(|entry| entry.is_dir) {
        let Some((name, number)) = names::parse_partition_dir(&entry.name) else { continue };
        let (path, known) = (dir.join(&entry.name), topics.get(name).or(deleted.get(name)));
        if known.is_some_and(|topic| topic.partitions.contains_key(&number)) {
            continue;
        }
        // Taking it in would change the partition of every key.
        let is_stray = known.is_some() || number >= MAX_PARTITIONS;
        match survey(disk, &path).await {
            Ok(Contents::Foreign | Contents::New) => {}
            _ if is_stray => events.push(RecoveryEvent::StrayPartition { path }),
            Ok(Contents::Log) => {
                adopted.entry(name.to_owned()).or_insert_with(StoredTopic::adopted).adopt(number)
            }
            Err(cause) => {
                unlisted.push((name, number, RecoveryEvent::PartitionImpaired { path, cause }))
            }
        }
    }
    // A directory that cannot be listed may be a partition, but is no proof of a topic.
    for (name, number, event) in unlisted {
        match adopted.get_mut(name) {
            Some(topic) => topic.adopt(number),
            None => events.push(event),
        }
    }
    topics.append(&mut adopted);
    // Nobody could give it its settings back, if its file were lost.
    topics.entry(OFFSETS_TOPIC.into()).and_modify(|topic| topic.config.log = offsets::config().log);
    Ok((topics, deleted))
}

/// Creates the partitions numbered `new`, and gives the topic its file. That comes last, so that a
/// partition with no segment is always damage and never an unfinished creation.
pub(super) async fn store_topic(
    disk: &Disk,
    dir: &Path,
    name: &str,
    topic: &mut StoredTopic,
    new: Range<u32>,
) -> Result<()> {
    let create = async |number| {
        Ok((number, create_partition(disk, &names::partition_dir(dir, name, number)).await?))
    };
    let creating = stream::iter(new).map(create).buffer_unordered(Disk::BRIEF_DESCRIPTORS);
    // Collected whole, so that a failure leaves nothing in flight for a retry to race with.
    let created = creating.collect::<Vec<Result<_>>>().await;
    topic.partitions.extend(created.into_iter().collect::<Result<Vec<_>>>()?);
    disk.sync_dir(dir).await?;
    disk.replace_file(&names::topic_file(dir, name), topic.encode()).await?;
    disk.sync_dir(dir).await
}

/// The topic is deleted once this has succeeded.
pub(super) async fn mark_deleted(
    disk: &Disk,
    dir: &Path,
    name: &str,
    topic: &StoredTopic,
) -> Result<()> {
    disk.replace_file(&names::deleted_topic_file(dir, name), topic.encode()).await?;
    disk.sync_dir(dir).await
}

pub(super) async fn remove_deleted(
    disk: &Disk,
    dir: &Path,
    name: &str,
    topic: &StoredTopic,
) -> Result<()> {
    // A killed process may not have synced the mark of deletion.
    disk.sync_dir(dir).await?;
    disk.remove(&names::topic_file(dir, name)).await?;
    for &number in topic.partitions.keys() {
        disk.remove_tree(&names::partition_dir(dir, name, number)).await?;
    }
    disk.sync_dir(dir).await
}

/// Durably, or it would delete the next topic of this name.
pub(super) async fn unmark_deleted(disk: &Disk, dir: &Path, name: &str) -> Result<()> {
    disk.remove(&names::deleted_topic_file(dir, name)).await?;
    disk.sync_dir(dir).await
}

async fn create_partition(disk: &Disk, dir: &Path) -> Result<Contents> {
    disk.make_dir(dir).await?;
    let mode = match survey(disk, dir).await? {
        Contents::Log => return Ok(Contents::Log),
        Contents::New => OpenMode::Read,
        Contents::Foreign => OpenMode::Create { direct: false },
    };
    disk.with_file(&SegmentFile::Log.path(dir, 0), mode, async |file| disk.sync(&file).await)
        .await?;
    disk.sync_dir(dir).await.map(|()| Contents::New)
}
