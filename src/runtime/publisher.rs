//! Tells other processes how far each log is acknowledged, while any of them wants to know.
//!
//! The durable marks say as much, once they have caught up. So with nobody following, the publisher
//! only looks for a follower while some mark is behind, and otherwise sleeps.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::or;

use super::core::Core;
use crate::error::Result;
use crate::format::names::{self, ACKNOWLEDGED_FILE, OFFSETS_TOPIC};
use crate::format::publication::{PublishedEnd, encode_frame};
use crate::io::{Disk, File, OpenMode, Role};
use crate::partition::log::Log;
use crate::partition::read::Cursor;
use crate::units::{FilePosition, Offset};

/// How often it looks whether a follower has come, or the last has gone.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// The file is made anew once it has grown by this much.
const MOST_GROWTH: u64 = 1 << 20;
/// A partition's new batches go in the frame if they have no more records than this.
const MOST_RECORDS_SENT: u64 = 256;
const MOST_BYTES_SENT: usize = 64 << 10;

struct Publisher<'a> {
    disk: &'a Disk,
    core: &'a Core,
    path: PathBuf,
    publication: Option<Publication>,
    /// The logs whose announcements are outstanding.
    announced: Vec<Arc<Log>>,
}

struct Publication {
    file: File,
    _lock: File,
    position: FilePosition,
    renew_at: FilePosition,
    /// What has been published, by the partition's directory.
    ends: HashMap<String, Offset>,
}

pub(super) async fn publish_ends(disk: &Disk, core: &Core) {
    let path = core.topics.dir.path.join(ACKNOWLEDGED_FILE);
    let mut publisher = Publisher { disk, core, path, publication: None, announced: Vec::new() };
    // One that a crash has left does no harm, since nobody holds its lock.
    let _ = disk.remove(&publisher.path).await;
    publisher.run().await;
    publisher.withdraw().await;
}

impl Publisher<'_> {
    async fn run(&mut self) {
        let (disk, control) = (self.disk, &self.core.control);
        let mut looked_at = Duration::ZERO;
        loop {
            if self.announced.is_empty() {
                or(control.stopping(), self.core.shards[0].announcements.any()).await;
            }
            if control.is_stopping() {
                return;
            }
            // Followers that are known come first, so that looking for them does not delay them.
            let mut is_publishing = self.publication.is_some() && self.publish().await;
            if !is_publishing || disk.host().now() >= looked_at + LOOK_INTERVAL {
                looked_at = disk.host().now();
                let dir = &self.core.topics.dir.path;
                is_publishing = disk.is_role_taken(dir, Role::Following).await.unwrap_or(false)
                    && (is_publishing || self.publish().await);
            }
            if !is_publishing {
                self.withdraw().await;
                or(control.stopping(), disk.sleep(LOOK_INTERVAL)).await;
                self.forget_marked();
            }
        }
    }

    fn take_announcements(&mut self) {
        let log_in =
            |dir: Arc<Path>| self.core.topics.catalog.log_named(dir.file_name()?.to_str()?);
        self.announced
            .extend(self.core.shards[0].announcements.take().into_iter().filter_map(log_in));
    }

    fn forget_marked(&mut self) {
        self.take_announcements();
        self.announced.retain(|log| {
            let marked = log.store.mark.get().durable.offset;
            let is_behind = marked < log.end.get() && log.health().is_readable();
            if !is_behind && log.take_announced_end() > marked && log.health().is_readable() {
                log.announce();
            }
            is_behind
        });
    }

    async fn withdraw(&mut self) {
        if self.publication.take().is_some() {
            let _harmless_without_its_lock = self.disk.remove(&self.path).await;
            // The next follower may need ends that only this file had.
            self.core.topics.catalog.logs_offsets_first().iter().for_each(|log| log.announce());
        }
    }

    /// After a failure, followers go by the marks.
    async fn publish(&mut self) -> bool {
        let published = self.try_publish().await;
        if let Err(error) = &published {
            tracing::debug!(%error, "cannot publish the acknowledged ends");
            self.withdraw().await;
            self.core.topics.catalog.logs_offsets_first().iter().for_each(|log| log.announce());
        }
        published.is_ok()
    }

    async fn try_publish(&mut self) -> Result<()> {
        let is_first = self.publication.as_ref().is_none_or(|it| it.position >= it.renew_at);
        let ends = self.core.between_atomic_appends(|| self.take_ends(is_first));
        let mut entries = Vec::with_capacity(ends.len());
        for (log, mut entry) in ends {
            let last = self.publication.as_ref().and_then(|it| it.ends.get(&entry.partition));
            if let Some(&from) = last {
                (entry.segment, entry.batches) =
                    read_batches(&log, from, entry.end).await.unwrap_or_default();
            }
            // The batches are another epoch's if the log has been truncated meanwhile.
            if log.stamp() != Some(entry.stamp) {
                entry.batches.clear();
            }
            entries.push(entry);
        }
        let frame = encode_frame(&entries);
        let publication = match self.publication.as_mut().filter(|_| !is_first) {
            Some(_) if entries.is_empty() => return Ok(()),
            Some(publication) => {
                let position = publication.position;
                publication.position += frame.len() as u64;
                self.disk.publish(&publication.file, position, frame).await?;
                publication
            }
            None => {
                let publication = self.start_file(frame).await?;
                self.publication.insert(publication)
            }
        };
        publication.ends.extend(entries.into_iter().map(|it| (it.partition, it.end)));
        Ok(())
    }

    /// The ends that have moved, or else `all`. With those before, they have no commit past an end: the
    /// commits' end is read first, and whatever was committed by then had been announced.
    fn take_ends(&mut self, all: bool) -> Vec<(Arc<Log>, PublishedEnd)> {
        let end_of = |log: Arc<Log>| {
            let (partition, stamp) = (log.name().into(), log.stamp());
            let (end, segment, batches) = (log.take_announced_end(), Offset::ZERO, Bytes::new());
            // A log that could not be recovered has no known end.
            let stamp = stamp.filter(|_| log.health().is_readable())?;
            Some((log, PublishedEnd { partition, stamp, end, segment, batches }))
        };
        let catalog = &self.core.topics.catalog;
        let commits = self.core.groups.log().and_then(end_of);
        self.take_announcements();
        let announced = std::mem::take(&mut self.announced);
        let logs = if all { catalog.logs_but_offsets() } else { announced };
        let is_commits =
            |log: &Log| names::parse_partition_dir(log.name()) == Some((OFFSETS_TOPIC, 0));
        let published =
            |it: &PublishedEnd| self.publication.as_ref()?.ends.get(&it.partition).copied();
        let commits = commits.filter(|(_, it)| all || published(it) != Some(it.end));
        let others = logs.into_iter().filter(|log| !is_commits(log)).filter_map(end_of);
        commits.into_iter().chain(others).collect()
    }

    async fn start_file(&self, first_frame: Vec<u8>) -> Result<Publication> {
        let (disk, temporary) = (self.disk, names::temporary(&self.path));
        let id = disk.host().random().map(u64::to_be_bytes);
        let bytes = [id.as_flattened(), &first_frame].concat();
        let position = FilePosition(bytes.len() as u64);
        disk.remove(&temporary).await?;
        let file = disk.open(&temporary, OpenMode::Create { direct: false }).await?;
        let _lock = disk.take_role(&temporary, Role::Writing).await?;
        disk.publish(&file, FilePosition::ZERO, bytes).await?;
        disk.rename(&temporary, &self.path).await?;
        let renew_at = position + MOST_GROWTH.max(position.get());
        Ok(Publication { file, _lock, position, renew_at, ends: HashMap::new() })
    }
}

/// The batches from `from` to `end`, and their segment, if they are few and in one segment.
async fn read_batches(log: &Arc<Log>, from: Offset, end: Offset) -> Option<(Offset, Bytes)> {
    end.checked_since(from).filter(|count| (1..=MOST_RECORDS_SENT).contains(count))?;
    let segment = log.store.segments().holding(end.previous()?)?.base_offset;
    let (mut cursor, mut batches) = (Cursor::at(log, |_, _| from).ok()?, Vec::new());
    while segment <= from && cursor.position.offset < end && batches.len() <= MOST_BYTES_SENT {
        batches.extend_from_slice(&cursor.next_encoded().await.ok()??);
    }
    (cursor.position.offset == end && batches.len() <= MOST_BYTES_SENT)
        .then(|| (segment, batches.into()))
}
