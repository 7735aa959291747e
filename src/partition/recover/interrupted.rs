//! A truncation or a swap of segments that a crash interrupted, or that another process is making.

use std::ops::Range;
use std::path::Path;

use crate::error::Result;
use crate::format::checkpoint::{Mark, Truncation};
use crate::format::extent::LogPoint;
use crate::format::names::{self, COMPACTED_FILE, SHORTENED_FILE, TRUNCATION_FILE};
use crate::io::{DirEntry, Disk, OpenMode};
use crate::partition::RecoveryEvent;
use crate::partition::log::GapRule;
use crate::partition::store::mark::MarkFile;
use crate::partition::store::walk::{Bounds, Step, Walk};
use crate::partition::upkeep::swap;
use crate::partition::upkeep::truncation;

#[derive(Default)]
pub(in crate::partition) struct Interrupted {
    pub truncation: Option<Truncation>,
    /// The offsets of each complete segment that is replacing others, in order.
    pub swaps: Vec<Range<u64>>,
    /// Kafka's lists of aborted transactions that go with those, or went with earlier ones.
    swapped_txn_indexes: Vec<String>,
    /// Files that were never put to use.
    scraps: Vec<String>,
}

impl Interrupted {
    pub async fn find(
        disk: &Disk,
        dir: &Path,
        entries: &[DirEntry],
        events: &mut Vec<RecoveryEvent>,
    ) -> Result<Self> {
        let mut found = Self::default();
        // Kafka names a swap's files one by one, so it is incomplete while any is `.cleaned`.
        let numbered = entries.iter().filter_map(|entry| names::parse_numbered(&entry.name));
        let cleaned = numbered.filter(|(_, extension)| extension.ends_with(".cleaned"));
        let incomplete_from = cleaned.map(|(base, _)| base).min().unwrap_or(u64::MAX);
        for name in entries.iter().filter(|entry| !entry.is_dir).map(|entry| &entry.name) {
            let is_scrap = match names::parse_numbered(name) {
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
            found.scraps.extend(is_scrap.then(|| name.clone()));
        }
        found.scraps.retain(|name| name != SHORTENED_FILE || found.truncation.is_none());
        // The `.cleaned` files go last, since they are what condemns the rest.
        found.scraps.sort_by_key(|name| name.ends_with(".cleaned"));
        Ok(found)
    }

    pub fn is_nothing(&self) -> bool {
        self.truncation.is_none()
            && self.swaps.is_empty()
            && self.swapped_txn_indexes.is_empty()
            && self.scraps.is_empty()
    }

    /// Whether the files of this base offset are on their way out.
    pub fn condemns(&self, base_offset: u64) -> bool {
        self.swaps.iter().any(|swap| swap.start == base_offset || swap.contains(&base_offset))
            || self.truncation.as_ref().is_some_and(|plan| base_offset > plan.kept.segment)
    }

    /// `bases` are those of the segments in the directory.
    pub async fn finish(
        &self,
        disk: &Disk,
        dir: &Path,
        bases: &[u64],
        mark: Option<Mark>,
    ) -> Result<()> {
        // A killed process may not have synced the name that commits to this.
        disk.sync_dir(dir).await?;
        for name in &self.scraps {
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

async fn end_of_swap(disk: &Disk, dir: &Path, base_offset: u64) -> Result<u64> {
    let file = disk.open(&names::swap_file(dir, base_offset), OpenMode::Read).await?;
    let (len, gaps) = (disk.stat(file.path()).await?.len, GapRule { gapless_from: u64::MAX });
    let bounds = Bounds::of_unknown(base_offset, len, gaps);
    let mut walk = Walk::new(disk, &file, LogPoint::start_of(base_offset), bounds);
    let mut end = base_offset;
    while let Some(step) = walk.next().await? {
        if let Step::Batch(batch) = step {
            end = batch.next_offset();
        }
    }
    Ok(end)
}
