//! The file work of creating and deleting a topic, in an order that survives a crash at any step.

use std::ops::Range;
use std::path::Path;

use futures_util::{StreamExt, stream};

use super::data_dir::DataDir;
use super::stored_topic::{Contents, StoredTopic, survey};
use crate::error::Result;
use crate::format::names::{self, SegmentFile};
use crate::io::{Disk, OpenMode};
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
    data_dir.require_version(disk, topic.format_version()).await?;
    let dir = &data_dir.path;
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
    data_dir: &DataDir,
    name: &str,
    topic: &StoredTopic,
) -> Result<()> {
    data_dir.require_version(disk, topic.format_version()).await?;
    let dir = &data_dir.path;
    disk.replace_file(&names::deleted_topic_file(dir, name), topic.encode()).await?;
    disk.sync_dir(dir).await
}

pub(super) async fn remove_deleted(
    disk: &Disk,
    dir: &Path,
    name: &str,
    topic: &StoredTopic,
) -> Result<()> {
    // A killed process may not have synced the `.gone` file.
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
