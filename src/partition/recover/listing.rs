//! Which of a partition's files make up its log.

use std::collections::BTreeSet;
use std::path::Path;

use super::interrupted::Interrupted;
use super::recovery::Access;
use crate::error::Result;
use crate::format::names::{MARK_FILE, SegmentFile};
use crate::io::{DirEntry, Disk};
use crate::partition::RecoveryEvent;
use crate::partition::store::mark::StoredMark;

/// The files of a partition, as they are once all work in progress is done.
pub(in crate::partition) struct Listing {
    pub mark: StoredMark,
    pub files: BTreeSet<(u64, SegmentFile)>,
    pub leftovers: Vec<u64>,
    /// It is nothing unless the access is read-only.
    pub interrupted: Interrupted,
}

fn segment_files(entries: &[DirEntry]) -> BTreeSet<(u64, SegmentFile)> {
    entries.iter().filter_map(|entry| SegmentFile::parse(&entry.name)).collect()
}

pub(in crate::partition) fn log_bases(files: &BTreeSet<(u64, SegmentFile)>) -> Vec<u64> {
    files.iter().filter(|(_, kind)| *kind == SegmentFile::Log).map(|(base, _)| *base).collect()
}

pub(in crate::partition) async fn list(
    disk: &Disk,
    dir: &Path,
    access: Access,
    events: &mut Vec<RecoveryEvent>,
) -> Result<Listing> {
    // The mark first, so that the listing has its segment even beside a running writer.
    let mut mark = StoredMark::read(disk, dir).await?;
    if matches!(mark, StoredMark::Damaged) {
        events.push(RecoveryEvent::MetadataIgnored { path: dir.join(MARK_FILE) });
    }
    let mut entries = disk.list(dir).await?;
    let mut interrupted = Interrupted::find(disk, dir, &entries, events).await?;
    if !access.is_read_only() && !interrupted.is_nothing() {
        let bases = log_bases(&segment_files(&entries));
        let finishing = std::mem::take(&mut interrupted);
        finishing.finish(&disk.strict(), dir, &bases, mark.get()).await?;
        (mark, entries) = (StoredMark::read(disk, dir).await?, disk.list(dir).await?);
    }
    let mut files = segment_files(&entries);
    files.retain(|&(base, _)| !interrupted.condemns(base));
    files.extend(interrupted.swaps.iter().map(|swap| (swap.start, SegmentFile::Log)));

    let start = mark.get().map_or(0, |mark| mark.start_offset.min(mark.durable.segment));
    let first_base = log_bases(&files).into_iter().rfind(|&base| base <= start).unwrap_or(0);
    files.retain(|&(base, _)| base >= first_base);
    let numbered = entries.iter().filter_map(|entry| SegmentFile::parse(&entry.name));
    let mut leftovers: Vec<_> =
        numbered.map(|(base, _)| base).filter(|&base| base < first_base).collect();
    leftovers.dedup();
    Ok(Listing { mark, files, leftovers, interrupted })
}
