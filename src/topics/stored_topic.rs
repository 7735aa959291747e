//! A topic as its file and its partitions' directories describe it.

use std::collections::BTreeMap;
use std::path::Path;

use crate::config::{TopicConfig, topic_settings};
use crate::error::Result;
use crate::format::names::{KAFKA_EPOCHS_FILE, KAFKA_TOPIC_ID_FILE, MARK_FILE, SegmentFile};
use crate::format::text_file;
use crate::format::version::{FormatVersion, Unreadable};
use crate::io::Disk;
use crate::units::Offset;

const PARTITIONS: &str = "partitions";
/// The partitions that are in this directory, unless all are.
const HELD: &str = "held";

/// A topic as found on disk.
pub(crate) struct StoredTopic {
    pub config: TopicConfig,
    /// Kafka's directories may hold only some of a topic's partitions.
    pub partitions: BTreeMap<u32, Contents>,
}

impl StoredTopic {
    /// For a topic with no settings file. It has no retention, since opening must never delete data.
    pub(super) fn adopted() -> Self {
        Self { config: TopicConfig::default().retention(None), partitions: BTreeMap::new() }
    }

    pub fn holding(config: TopicConfig, numbers: impl IntoIterator<Item = u32>) -> Self {
        Self {
            config,
            partitions: numbers.into_iter().map(|number| (number, Contents::Log)).collect(),
        }
    }

    /// The oldest format that can hold the topic's file.
    pub fn format_version(&self) -> FormatVersion {
        let default = TopicConfig::default();
        let is_set = |name: &str| self.config.get(name) != default.get(name);
        match topic_settings::FORMAT_2.into_iter().any(is_set) {
            true => FormatVersion::V2,
            false => FormatVersion::V1,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let held = (self.partitions.len() != self.config.partitions as usize).then(|| {
            (HELD, self.partitions.keys().map(u32::to_string).collect::<Vec<_>>().join(","))
        });
        let count = (PARTITIONS, self.config.partitions.to_string());
        let version = self.format_version();
        let is_stored =
            |name| version > FormatVersion::V1 || !topic_settings::FORMAT_2.contains(&name);
        let settings = self.config.settings().filter(|&(name, _)| is_stored(name));
        text_file::encode(version, [count].into_iter().chain(held).chain(settings))
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (mut entries, mut held) = (text_file::decode(bytes)?.into_iter(), None);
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

    /// A name that this release does not know. In a file that passes its checksum, that is no damage.
    pub(super) fn unknown_setting(bytes: &[u8]) -> Option<&str> {
        let known = Vec::from_iter(topic_settings::names().chain([PARTITIONS, HELD]));
        let mut names = text_file::decode(bytes).ok()?.into_iter().map(|(name, _)| name);
        names.find(|name| !known.contains(name))
    }

    pub(super) fn adopt(&mut self, number: u32) {
        self.partitions.insert(number, Contents::Log);
        self.config.partitions = self.config.partitions.max(number + 1);
    }
}

/// What a directory that is named like a partition holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contents {
    /// None of our files or Kafka's.
    Foreign,
    /// Only the empty first segment that creating a topic makes.
    New,
    Log,
}

pub(super) async fn survey(disk: &Disk, dir: &Path) -> Result<Contents> {
    let entries = disk.list(dir).await?;
    // These show a partition even if all its segments are lost.
    let small_files = [MARK_FILE, KAFKA_TOPIC_ID_FILE, KAFKA_EPOCHS_FILE];
    let mut ours = entries.iter().filter(|entry| {
        small_files.contains(&&*entry.name) || SegmentFile::parse(&entry.name).is_some()
    });
    let first_log = SegmentFile::Log.path(dir, Offset::ZERO);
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
