//! The directory that a backup goes to: whether it may be used, and its files other than the partitions'.
//!
//! `uringlog.backup` lists each partition's topic id and end. That shows whose backup the directory is,
//! and whether anyone has appended to it since.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::cut::{Cut, End};
use super::segment::stage_file;
use crate::error::{Error, Result};
use crate::format::identity::TopicId;
use crate::format::names::{
    self, BACKUP_FILE, FORMAT_FILE, JOURNAL_DIR, LOCK_FILE, MARK_FILE, OFFSETS_TOPIC,
    UNFINISHED_FILE,
};
use crate::format::text_file;
use crate::format::version::FormatVersion;
use crate::io::{DirectoryFormat, Disk, File, if_found};
use crate::partition::recover::{Access, recover};
use crate::topics::{BackupPlan, Catalog, Step, StoredTopic, claim, find_topics, sync_ancestors};
use crate::units::Offset;

const LARGEST_LIST: usize = 1 << 30;
const NO_ID: &str = "none";

pub(super) struct Destination<'a> {
    pub dir: &'a Path,
    /// Where the last backup's copy of each partition ended, by the name of its directory.
    last_ends: BTreeMap<String, Offset>,
    _lock: File,
}

fn id_text(id: Option<TopicId>) -> String {
    id.map_or(NO_ID.into(), |TopicId([high, low])| format!("{high:016x}{low:016x}"))
}

/// A name such as `weekly-1` does not make a directory a partition's copy. A mark, staged or not, does.
async fn has_mark(disk: &Disk, dir: &Path) -> Result<bool> {
    let staged = names::temporary(Path::new(MARK_FILE));
    Ok(disk.list(dir).await?.iter().any(|it| it.name == MARK_FILE || *it.name == *staged))
}

impl<'a> Destination<'a> {
    /// It changes nothing in a directory that holds something else.
    pub async fn claim(disk: &Disk, dir: &'a Path, source: &Catalog) -> Result<Self> {
        let entries = if_found(disk.list(dir).await)?.unwrap_or_default();
        let is_ours = entries.iter().any(|it| [BACKUP_FILE, UNFINISHED_FILE].contains(&&*it.name));
        let begun = names::temporary(Path::new(UNFINISHED_FILE));
        let is_nothing = |name: &str| [LOCK_FILE, "lost+found"].contains(&name) || *name == begun;
        if let Some(other) = entries.iter().find(|it| !is_ours && !is_nothing(&it.name)) {
            let reason = format!(
                "it holds {:?} and is no backup; give an empty directory, or a new one",
                other.name
            );
            return Err(Error::backup(dir, reason));
        }
        let mut destination = match claim(disk, dir).await {
            Err(Error::Locked { .. }) => {
                return Err(Error::backup(dir, "another backup or an engine is using it"));
            }
            lock => Self { dir, last_ends: BTreeMap::new(), _lock: lock? },
        };
        // A first backup that was stopped may have left its beginning unsynced.
        if !is_ours || BackupPlan::is_first(disk, dir).await? {
            sync_ancestors(disk, dir).await?;
            BackupPlan::begin_first(disk, dir).await?;
        } else {
            BackupPlan::finish(disk, dir).await?;
            // The last plan's removal may be unsynced. If that plan came back, it would put this
            // backup's temporary files in place.
            disk.sync_dir(dir).await?;
            destination.read_list(disk, source).await?;
            destination.check_is_unwritten(disk).await?;
        }
        Ok(destination)
    }

    /// Whether the last backup copied the partition whose directory has this name.
    pub fn has_copy(&self, name: &str) -> bool {
        self.last_ends.contains_key(name)
    }

    fn last_end(&self, name: &str) -> Offset {
        self.last_ends.get(name).copied().unwrap_or(Offset::ZERO)
    }

    /// The offset from which a partition's copy may be replaced, though the data lacks those records.
    /// That is so only of commits by an engine that opened the backup.
    pub fn replaceable_from(&self, name: &str) -> Offset {
        let holds_commits = names::parse_partition_dir(name) == Some((OFFSETS_TOPIC, 0));
        if holds_commits { self.last_end(name) } else { Offset::MAX }
    }

    fn refusal(&self, what: &str) -> Error {
        Error::backup(self.dir, format!("{what}; give another directory"))
    }

    /// Fails unless the list is that of a backup of `source`.
    async fn read_list(&mut self, disk: &Disk, source: &Catalog) -> Result<()> {
        let list = disk.read_file(&self.dir.join(BACKUP_FILE), LARGEST_LIST).await?;
        let lines = list.as_deref().and_then(|list| text_file::decode(list).ok());
        let lines = lines.ok_or_else(|| self.refusal(&format!("its {BACKUP_FILE} is damaged")))?;
        let listed: BTreeMap<_, _> =
            lines.into_iter().filter_map(|(name, it)| Some((name, it.split_once(' ')?))).collect();

        let is_shared = |(name, (id, _)): (&&str, &(&str, _))| {
            source.log_named(name).is_some_and(|log| *id == NO_ID || *id == id_text(log.topic_id()))
        };
        if !listed.is_empty() && !listed.iter().any(is_shared) {
            return Err(self.refusal("it is a backup of other topics than these"));
        }
        let end =
            |(name, (_, end)): (&str, (_, &str))| Some((name.into(), Offset(end.parse().ok()?)));
        self.last_ends = listed.into_iter().filter_map(end).collect();
        Ok(())
    }

    async fn check_is_unwritten(&self, disk: &Disk) -> Result<()> {
        let was_written =
            |what| self.refusal(&format!("it has been written to since its backup ({what})"));
        if if_found(disk.stat(&self.dir.join(JOURNAL_DIR)).await)?.is_some() {
            return Err(was_written("it has a journal".into()));
        }
        let topics = find_topics(disk, self.dir, &mut Vec::new()).await?;
        topics.unlisted.into_values().next().map_or(Ok(()), Err)?;
        // Whoever tries a backup out may well commit offsets in it.
        for (topic, stored) in topics.live.iter().filter(|(name, _)| *name != OFFSETS_TOPIC) {
            for number in stored.partitions.keys() {
                let name = format!("{topic}-{number}");
                let (dir, events) = (self.dir.join(&name), &mut Vec::new());
                // A partition that is missing or damaged is copied again. A failed read shows neither.
                let found = match if_found(recover(disk, &dir, Access::Follow, events).await) {
                    Err(error @ Error::Io { .. }) => return Err(error),
                    found => found.unwrap_or(None),
                };
                if found.is_some_and(|it| it.end.offset > self.last_end(&name)) {
                    return Err(was_written(format!("{name} has more records")));
                }
            }
        }
        Ok(())
    }

    /// The topics' files, the format file and the list. Topics that the cut lacks are removed.
    pub async fn stage_own_files(&self, disk: &Disk, cut: &Cut) -> Result<Vec<Step>> {
        let version = cut.topics.values().map(StoredTopic::format_version).max();
        let format =
            DirectoryFormat { version: version.unwrap_or(FormatVersion::V1), has_journal: false };
        let line = |End { log, offset, .. }: &End| format!("{} {offset}", id_text(log.topic_id()));
        let list = cut.ends.iter().map(|end| (end.log.name(), line(end)));
        let mut files = BTreeMap::from([
            (PathBuf::from(FORMAT_FILE), format.encode()),
            (BACKUP_FILE.into(), text_file::encode(FormatVersion::V2, list)),
        ]);
        let topic_file = |name| names::topic_file(Path::new(""), name);
        files.extend(cut.topics.iter().map(|(name, topic)| (topic_file(name), topic.encode())));

        let mut steps = Vec::new();
        for entry in disk.list(self.dir).await? {
            let is_gone = |(name, number)| {
                cut.topics
                    .get(name)
                    .is_none_or(|it: &StoredTopic| !it.partitions.contains_key(&number))
            };
            let is_topic_file = names::parse_topic_file(&entry.name)
                .or(names::parse_deleted_topic_file(&entry.name));
            if entry.is_dir
                && names::parse_partition_dir(&entry.name).is_some_and(is_gone)
                && has_mark(disk, &self.dir.join(&entry.name)).await?
            {
                steps.push(Step::RemoveTree(entry.name.into()));
            } else if is_topic_file.is_some() && !files.contains_key(Path::new(&entry.name)) {
                steps.push(Step::Remove(entry.name.into()));
            }
        }
        for (name, bytes) in files {
            let path = self.dir.join(&name);
            if disk.read_file(&path, bytes.len() + 1).await?.as_ref() != Some(&bytes) {
                stage_file(disk, &path, bytes).await?;
                steps.push(Step::Replace(name));
            }
        }
        disk.sync_dir(self.dir).await.map(|()| steps)
    }
}
