//! A truncation or a swap of segments that a crash interrupted, or that another process is making.

use std::ops::Range;
use std::path::Path;

use crate::error::Result;
use crate::format::extent::LogPoint;
use crate::format::mark::Mark;
use crate::format::names::{self, COMPACTED_FILE, SHORTENED_FILE, TRUNCATION_FILE};
use crate::format::truncation::Truncation;
use crate::io::{DirEntry, Disk, OpenMode};
use crate::partition::edit::{swap, truncation};
use crate::partition::events::RecoveryEvent;
use crate::partition::store::{Bounds, GapRule, HeaderWalk, MarkFile};
use crate::units::Offset;

#[derive(Default)]
pub(super) struct Interrupted {
    pub truncation: Option<Truncation>,
    /// The offsets of each complete segment that is replacing others, in order.
    pub swaps: Vec<Range<Offset>>,
    /// Kafka's lists of aborted transactions that go with those swaps, or with earlier swaps.
    swapped_txn_indexes: Vec<String>,
    /// Files that were never put to use.
    temp_files: Vec<String>,
}

impl Interrupted {
    pub async fn find(
        disk: &Disk,
        dir: &Path,
        entries: &[DirEntry],
        events: &mut Vec<RecoveryEvent>,
    ) -> Result<Self> {
        let mut found = Self::default();
        // Kafka names a swap's files one by one, so a swap is incomplete while any is `.cleaned`.
        let numbered = entries.iter().filter_map(|entry| names::parse_numbered(&entry.name));
        let cleaned = numbered.filter(|(_, extension)| extension.ends_with(".cleaned"));
        let incomplete_from = cleaned.map(|(base, _)| base).min().unwrap_or(Offset::MAX);
        for name in entries.iter().filter(|entry| !entry.is_dir).map(|entry| &entry.name) {
            let is_temporary = match names::parse_numbered(name) {
                Some((base, "log.swap")) if base < incomplete_from => {
                    found.swaps.push(base..end_of_swap(disk, dir, base).await?);
                    false
                }
                Some((base, "txnindex.swap")) if base < incomplete_from => {
                    found.swapped_txn_indexes.push(name.clone());
                    false
                }
                Some((_, kind)) => kind.ends_with(".swap") || kind.ends_with(".cleaned"),
                None if name == TRUNCATION_FILE => {
                    found.truncation = truncation::read(disk, dir).await?;
                    let path = dir.join(name);
                    let is_damaged = found.truncation.is_none();
                    events.extend(is_damaged.then_some(RecoveryEvent::MetadataIgnored { path }));
                    is_damaged
                }
                None => name == COMPACTED_FILE || name == SHORTENED_FILE,
            };
            found.temp_files.extend(is_temporary.then(|| name.clone()));
        }
        found.temp_files.retain(|name| name != SHORTENED_FILE || found.truncation.is_none());
        // The `.cleaned` files go last, since they mark the other files as incomplete.
        found.temp_files.sort_by_key(|name| name.ends_with(".cleaned"));
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.truncation.is_none()
            && self.swaps.is_empty()
            && self.swapped_txn_indexes.is_empty()
            && self.temp_files.is_empty()
    }

    /// Whether the files of this base offset are on their way out.
    pub fn supersedes(&self, base_offset: Offset) -> bool {
        self.swaps.iter().any(|swap| swap.start == base_offset || swap.contains(&base_offset))
            || self.truncation.as_ref().is_some_and(|plan| base_offset > plan.kept.segment)
    }

    /// `bases` are the base offsets of the segments in the directory.
    pub async fn finish(
        &self,
        disk: &Disk,
        dir: &Path,
        bases: &[Offset],
        mark: Option<Mark>,
    ) -> Result<()> {
        // A killed process may not have synced the name that commits us to this work.
        disk.sync_dir(dir).await?;
        for name in &self.temp_files {
            disk.remove(&dir.join(name)).await?;
            disk.sync_dir(dir).await?;
        }
        for offsets in &self.swaps {
            let replaced: Vec<_> = bases
                .iter()
                .copied()
                .filter(|&base| base == offsets.start || offsets.contains(&base))
                .collect();
            swap::put_in_place(disk, dir, offsets.start, &replaced).await?;
        }
        for path in self.swapped_txn_indexes.iter().map(|name| dir.join(name)) {
            disk.rename(&path, &path.with_extension("")).await?;
        }
        if let Some(plan) = &self.truncation {
            let mark = mark.map(|mark| MarkFile::new(&dir.into(), mark, false));
            let mark = mark.as_ref().map(|mark| (mark, disk.host().wall_clock()));
            truncation::apply(disk, dir, plan, mark).await?;
        }
        Ok(())
    }
}

/// The offset after the last batch of a `.log.swap` file.
async fn end_of_swap(disk: &Disk, dir: &Path, base_offset: Offset) -> Result<Offset> {
    let file = disk.open(&names::swap_file(dir, base_offset), OpenMode::Read).await?;
    let bounds =
        Bounds::of_file(base_offset, disk.stat(file.path()).await?.end(), GapRule::ANY_GAP);
    let mut walk = HeaderWalk::new(disk, &file, LogPoint::start_of(base_offset), bounds);
    Ok(walk.end_of_last_batch().await?.offset)
}
