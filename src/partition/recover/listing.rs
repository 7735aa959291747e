//! Which of a partition's files make up its log.

use std::collections::BTreeSet;
use std::path::Path;

use super::access::Access;
use super::interrupted::Interrupted;
use crate::error::Result;
use crate::format::index_set::INDEX_FILES;
use crate::format::names::{MARK_FILE, SegmentFile};
use crate::io::{DirEntry, Disk};
use crate::partition::events::RecoveryEvent;
use crate::partition::store::StoredMark;
use crate::units::Offset;

/// The files of a partition, as they are once all work in progress is done.
pub(super) struct Listing {
    pub mark: StoredMark,
    pub files: SegmentFiles,
    /// Segments below the start of the log whose files have yet to be removed.
    pub expired: Vec<Offset>,
    /// Empty after a writable open, which has finished that work.
    pub interrupted: Interrupted,
}

/// The files that belong to segments, by base offset and kind.
pub(super) struct SegmentFiles(BTreeSet<(Offset, SegmentFile)>);

impl SegmentFiles {
    fn among(entries: &[DirEntry]) -> Self {
        Self(entries.iter().filter_map(|entry| SegmentFile::parse(&entry.name)).collect())
    }

    /// The base offsets, rising, of the files of one kind.
    pub fn bases(&self, kind: SegmentFile) -> impl DoubleEndedIterator<Item = Offset> {
        self.0.iter().filter(move |(_, other)| *other == kind).map(|(base, _)| *base)
    }

    pub fn has(&self, base_offset: Offset, kind: SegmentFile) -> bool {
        self.0.contains(&(base_offset, kind))
    }

    pub fn has_indexes(&self, base_offset: Offset) -> bool {
        INDEX_FILES.into_iter().all(|kind| self.has(base_offset, kind))
    }
}

/// Unless `access` is read-only, this first finishes any interrupted truncation or swap.
pub(super) async fn list(
    disk: &Disk,
    dir: &Path,
    access: Access,
    events: &mut Vec<RecoveryEvent>,
) -> Result<Listing> {
    // The mark is read first, so that the listing has the mark's segment even beside a live writer.
    let mut mark = StoredMark::read(disk, dir).await?;
    if matches!(mark, StoredMark::Damaged) {
        events.push(RecoveryEvent::MetadataIgnored { path: dir.join(MARK_FILE) });
    }
    let mut entries = disk.list(dir).await?;
    let mut interrupted = Interrupted::find(disk, dir, &entries, events).await?;
    if !access.is_read_only() && !interrupted.is_empty() {
        let bases = Vec::from_iter(SegmentFiles::among(&entries).bases(SegmentFile::Log));
        std::mem::take(&mut interrupted).finish(&disk.strict(), dir, &bases, mark.get()).await?;
        mark = StoredMark::read(disk, dir).await?;
        entries = disk.list(dir).await?;
    }
    let mut files = SegmentFiles::among(&entries);
    files.0.retain(|&(base, _)| !interrupted.supersedes(base));
    files.0.extend(interrupted.swaps.iter().map(|swap| (swap.start, SegmentFile::Log)));

    let start = mark.get().map_or(Offset::ZERO, |mark| mark.kept_from());
    let first_base = files.bases(SegmentFile::Log).rfind(|&base| base <= start).unwrap_or_default();
    files.0.retain(|&(base, _)| base >= first_base);
    let bases = entries.iter().filter_map(|entry| Some(SegmentFile::parse(&entry.name)?.0));
    let mut expired = Vec::from_iter(bases.filter(|&base| base < first_base));
    expired.dedup();
    Ok(Listing { mark, files, expired, interrupted })
}
