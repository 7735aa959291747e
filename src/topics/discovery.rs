//! Finds the topics in a data directory.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use super::stored_topic::{Contents, StoredTopic, survey};
use crate::config::TopicConfig;
use crate::error::{Error, Operation, Result};
use crate::format::names::{self, MAX_PARTITIONS, OFFSETS_TOPIC};
use crate::format::text_file;
use crate::format::version::{FormatVersion, Unreadable};
use crate::io::{DirEntry, Disk};
use crate::partition::events::RecoveryEvent;

#[derive(Default)]
pub(crate) struct FoundTopics {
    /// Every topic with a settings file or with data.
    pub live: BTreeMap<String, StoredTopic>,
    /// Apart from those, every topic whose deletion is unfinished.
    pub deleted: BTreeMap<String, StoredTopic>,
    /// The empty partitions that creations have left behind, by topic and number.
    pub abandoned: Vec<(String, u32)>,
    /// By name, the directories that may be partitions of a topic with no file, and why they could not be listed.
    pub unlisted: BTreeMap<String, Error>,
    /// The same for entries that are no directories, such as a link to a disk that is not mounted.
    pub not_directories: BTreeMap<String, Error>,
}

impl FoundTopics {
    /// The oldest format that can hold every topic's file.
    pub fn format_version(&self) -> FormatVersion {
        let topics = self.live.values().chain(self.deleted.values());
        topics.map(StoredTopic::format_version).fold(FormatVersion::V1, Ord::max)
    }

    /// Whether a live topic has the partition whose directory has this name. Fails if that is not known.
    pub fn has_partition(&self, dir_name: &str) -> Result<bool> {
        if let Some(cause) = self.unlisted.get(dir_name).or(self.not_directories.get(dir_name)) {
            return Err(cause.clone());
        }
        Ok(names::parse_partition_dir(dir_name).is_some_and(|(name, number)| {
            self.live.get(name).is_some_and(|topic| topic.partitions.contains_key(&number))
        }))
    }
}

/// The topics whose files `name_of` recognises.
async fn read_topic_files(
    disk: &Disk,
    dir: &Path,
    entries: &[DirEntry],
    name_of: fn(&str) -> Option<&str>,
    events: &mut Vec<RecoveryEvent>,
) -> Result<BTreeMap<String, StoredTopic>> {
    let mut topics = BTreeMap::new();
    for entry in entries.iter().filter(|entry| !entry.is_dir) {
        let (Some(name), path) = (name_of(&entry.name), dir.join(&entry.name)) else { continue };
        let Some(bytes) = disk.read_file(&path, text_file::MAX_LEN).await? else { continue };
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

/// Entries that are not ours or Kafka's are left alone.
pub(crate) async fn find_topics(
    disk: &Disk,
    dir: &Path,
    events: &mut Vec<RecoveryEvent>,
) -> Result<FoundTopics> {
    let entries = disk.list(dir).await?;
    let mut topics = read_topic_files(disk, dir, &entries, names::parse_topic_file, events).await?;
    let deleted =
        read_topic_files(disk, dir, &entries, names::parse_deleted_topic_file, events).await?;
    topics.retain(|name, _| !deleted.contains_key(name));
    let (mut adopted, mut failed, mut abandoned) = (BTreeMap::new(), Vec::new(), Vec::new());
    let mut not_directories = BTreeMap::new();
    for entry in &entries {
        let Some((name, number)) = names::parse_partition_dir(&entry.name) else { continue };
        let (path, known) = (dir.join(&entry.name), topics.get(name).or(deleted.get(name)));
        if known.is_some_and(|topic| topic.partitions.contains_key(&number)) {
            continue;
        }
        if !entry.is_dir {
            let cause = Error::io(Operation::List, &path, ErrorKind::NotADirectory.into());
            not_directories.insert(entry.name.clone(), cause);
            continue;
        }
        // Adopting a further partition would change the partition of every key.
        let is_stray = known.is_some() || number >= MAX_PARTITIONS;
        match survey(disk, &path).await {
            Ok(Contents::Foreign) => {}
            Ok(Contents::New) => abandoned.push((name.to_owned(), number)),
            // A writer has deleted the directory since it was listed.
            Err(cause) if cause.is_io(ErrorKind::NotFound) => {}
            _ if is_stray => events.push(RecoveryEvent::StrayPartition { path }),
            Ok(Contents::Log) => {
                adopted.entry(name.to_owned()).or_insert_with(StoredTopic::adopted).adopt(number)
            }
            Err(cause) => failed.push((entry, name, number, cause)),
        }
    }
    // A directory that cannot be listed may be a partition, but is no proof of a topic.
    let mut unlisted = BTreeMap::new();
    for (entry, name, number, cause) in failed {
        if let Some(topic) = adopted.get_mut(name) {
            topic.adopt(number);
        } else {
            unlisted.insert(entry.name.clone(), cause.clone());
            events.push(RecoveryEvent::PartitionImpaired { path: dir.join(&entry.name), cause });
        }
    }
    topics.append(&mut adopted);
    // If the offsets topic's file were lost, no caller could give the topic its settings back.
    topics
        .entry(OFFSETS_TOPIC.into())
        .and_modify(|topic| topic.config.log = TopicConfig::for_offsets().log);
    Ok(FoundTopics { live: topics, deleted, abandoned, unlisted, not_directories })
}
