//! The file work of creating and deleting a topic, in an order that survives a crash at any step.

use std::cell::Cell;
use std::ops::Range;
use std::path::Path;

use futures_util::{StreamExt, stream};

use super::data_dir::DataDir;
use super::stored_topic::{Contents, StoredTopic, survey};
use crate::error::Result;
use crate::format::names::{self, SegmentFile};
use crate::format::text_file;
use crate::io::{Disk, OpenMode, if_found};
use crate::units::Offset;

/// Creates the partitions numbered `new`, and gives the topic its file. The file comes last, so that a
/// partition with no segment is always damage and never an unfinished creation.
pub(super) async fn store(
    disk: &Disk,
    data_dir: &DataDir,
    name: &str,
    topic: &mut StoredTopic,
    new: Range<u32>,
) -> Result<()> {
    data_dir.format.require(disk, topic.format_version()).await?;
    let dir = &data_dir.path;
    let create = async |number| {
        Ok((number, create_partition(disk, &names::partition_dir(dir, name, number)).await?))
    };
    let has_failed = Cell::new(false);
    let creating = stream::iter(new.clone().take_while(|_| !has_failed.get()))
        .map(create)
        .buffer_unordered(Disk::BRIEF_DESCRIPTORS)
        .inspect(|created: &Result<_>| has_failed.set(has_failed.get() || created.is_err()));
    // Collected whole, so that a failure leaves nothing in flight for a retry to race with.
    let created = creating.collect::<Vec<Result<_>>>().await;
    let (attempted, path) = (created.len() as u32, names::topic_file(dir, name));
    let stored = async {
        topic.partitions.extend(created.into_iter().collect::<Result<Vec<_>>>()?);
        disk.sync_dir(dir).await?;
        disk.replace_file(&path, topic.encode()).await
    };
    if let Err(error) = stored.await {
        // A rename that is reported as failed may have happened.
        if read(disk, &path)
            .await
            .is_ok_and(|it| it.is_none_or(|it| it.config.partitions <= new.start))
        {
            for number in new.start..new.start + attempted {
                remove_if_new(disk, dir, name, number).await;
            }
        }
        return Err(error);
    }
    disk.sync_dir(dir).await
}

/// `None` if the file is absent or damaged.
async fn read(disk: &Disk, path: &Path) -> Result<Option<StoredTopic>> {
    let bytes = disk.read_file(path, text_file::MAX_LEN).await?;
    Ok(bytes.and_then(|bytes| StoredTopic::decode(&bytes).ok()))
}

/// Removes a partition that no topic has, if it holds nothing but its empty first segment.
pub(super) async fn remove_if_new(disk: &Disk, dir: &Path, name: &str, number: u32) {
    let dir = names::partition_dir(dir, name, number);
    let removed = async {
        let Some(entries) = if_found(disk.list(&dir).await)? else { return Ok(()) };
        match (entries.len(), survey(disk, &dir).await?) {
            (0, _) | (1, Contents::New) => disk.remove_tree(&dir).await,
            _ => Ok(()),
        }
    };
    if let Err(error) = removed.await {
        tracing::warn!(%error, "an unused partition remains until the engine is next opened");
    }
}

/// Renames the topic's file, which takes no space. The topic is deleted once that is durable.
pub(super) async fn mark_deleted(
    disk: &Disk,
    data_dir: &DataDir,
    name: &str,
    topic: &StoredTopic,
) -> Result<()> {
    data_dir.format.require(disk, topic.format_version()).await?;
    let dir = &data_dir.path;
    let (live, gone) = (names::topic_file(dir, name), names::deleted_topic_file(dir, name));
    let lists_all = |it: Option<StoredTopic>| {
        it.is_some_and(|it| {
            topic.partitions.keys().all(|number| it.partitions.contains_key(number))
        })
    };
    if lists_all(read(disk, &live).await?) {
        disk.rename(&live, &gone).await
    } else if lists_all(read(disk, &gone).await?) {
        Ok(())
    } else {
        // An adopted topic has no file.
        disk.replace_file(&gone, topic.encode()).await
    }
}

pub(super) async fn remove_deleted(
    disk: &Disk,
    dir: &Path,
    name: &str,
    topic: &StoredTopic,
) -> Result<()> {
    // The `.gone` file must be durable before anything is removed.
    disk.sync_dir(dir).await?;
    disk.remove(&names::topic_file(dir, name)).await?;
    for &number in topic.partitions.keys() {
        disk.remove_tree(&names::partition_dir(dir, name, number)).await?;
    }
    disk.sync_dir(dir).await
}

/// Removes the `.gone` file durably, or that file would delete the next topic of this name.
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
    disk.with_file(&SegmentFile::Log.path(dir, Offset::ZERO), mode, async |file| {
        disk.sync(&file).await
    })
    .await?;
    disk.sync_dir(dir).await.map(|()| Contents::New)
}
