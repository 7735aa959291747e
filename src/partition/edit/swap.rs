//! The file work of replacing sealed segments by their compacted form, as Kafka does it.
//!
//! The swap has happened once the new segment is durably named `.log.swap`. What is left, for us or
//! for a Kafka broker, is to remove the segments whose offsets it covers and give it its name.

use std::path::Path;

use crate::error::Result;
use crate::format::names::{self, SegmentFile};
use crate::io::{Disk, if_found};
use crate::units::Offset;

/// `replaced` has the base offsets of the old segments.
pub(crate) async fn put_in_place(
    disk: &Disk,
    dir: &Path,
    base_offset: Offset,
    replaced: &[Offset],
) -> Result<()> {
    for &old in replaced {
        for path in names::side_files(dir, old) {
            disk.remove(&path).await?;
        }
        if old != base_offset {
            disk.remove(&SegmentFile::Log.path(dir, old)).await?;
        }
    }
    // The removals must be durable first, since only the swap's name says that those files are to go.
    disk.sync_dir(dir).await?;
    let (from, to) = (names::swap_file(dir, base_offset), SegmentFile::Log.path(dir, base_offset));
    if_found(disk.rename(&from, &to).await)?;
    disk.sync_dir(dir).await
}
