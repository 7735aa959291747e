//! Tells a topic that its writer has deleted from one that has lost files.

use std::path::Path;

use crate::error::{Error, Result};
use crate::format::{names, text_file};
use crate::io::{Disk, if_found};

/// Fails with [`Error::UnknownTopic`] if the partition in `dir` has been deleted with its topic, or
/// is being deleted. Ask after looking at its files, since a deletion is marked before any goes.
pub(crate) async fn check_not_deleted(disk: &Disk, dir: &Path) -> Result<()> {
    let partition = dir.file_name().and_then(|name| names::parse_partition_dir(name.to_str()?));
    let Some(((name, number), data_dir)) = partition.zip(dir.parent()) else { return Ok(()) };
    let is_deleted = disk.stat(&names::deleted_topic_file(data_dir, name)).await.is_ok()
        || match disk.read_file(&names::topic_file(data_dir, name), text_file::MAX_LEN).await {
            // The name may have gone to a new topic with fewer partitions.
            Ok(Some(file)) => partition_count(&file).is_some_and(|count| count <= number),
            // Kafka's topics have no file either, but their directories hold something.
            Ok(None) => if_found(disk.list(dir).await)
                .is_ok_and(|entries| entries.is_none_or(|entries| entries.is_empty())),
            Err(_) => false,
        };
    if is_deleted { Err(Error::UnknownTopic { name: name.into() }) } else { Ok(()) }
}

fn partition_count(topic_file: &[u8]) -> Option<u32> {
    let mut entries = text_file::decode(topic_file).ok()?.into_iter();
    entries.find(|(name, _)| *name == "partitions")?.1.parse().ok()
}
