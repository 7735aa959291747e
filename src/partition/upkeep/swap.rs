//! Replaces some sealed segments by their compacted form, as Kafka does.
//!
//! The swap has happened once the new segment is durably named `.log.swap`. Recovery, here or in a
//! broker, then removes the segments whose offsets it covers and gives it its name.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::custody::Custody;
use crate::error::Result;
use crate::format::names::{self, COMPACTED_FILE, SegmentFile};
use crate::io::{Disk, if_found};
use crate::partition::store::index_files::IndexContents;
use crate::partition::store::segment::{Segment, Whereabouts};

/// Nothing else may be done to the segments until this has been.
pub(in crate::partition) enum UnfinishedSwap {
    /// Naming it failed, so the name may or may not exist.
    ToWithdraw(u64),
    ToPutInPlace {
        segment: Arc<Segment>,
        replaced: Vec<u64>,
    },
}

/// It can be interrupted and done again.
pub(in crate::partition) async fn put_in_place(
    disk: &Disk,
    dir: &Path,
    base_offset: u64,
    replaced: &[u64],
) -> Result<()> {
    for &old in replaced {
        for path in names::side_files(dir, old) {
            disk.remove(&path).await?;
        }
        if old != base_offset {
            disk.remove(&SegmentFile::Log.path(dir, old)).await?;
        }
    }
    // Only the swap's name says that these are to go.
    disk.sync_dir(dir).await?;
    let (from, to) = (names::swap_file(dir, base_offset), SegmentFile::Log.path(dir, base_offset));
    if_found(disk.rename(&from, &to).await)?;
    disk.sync_dir(dir).await
}

impl Custody<'_> {
    /// The compacted file is synced, and holds what is to stay of the segments at `offsets`.
    pub(in crate::partition) async fn swap_in(
        &mut self,
        offsets: Range<u64>,
        indexes: IndexContents,
    ) -> Result<()> {
        let (disk, log) = (self.disk, self.log);
        self.backlog.swap = Some(UnfinishedSwap::ToWithdraw(offsets.start));
        disk.rename(&log.dir.join(COMPACTED_FILE), &names::swap_file(&log.dir, offsets.start))
            .await?;
        self.sync_dir().await?;

        // Readers of the new segment wait here for its indexes, which is quicker than a scan.
        let segment = Segment::in_swap(offsets.clone());
        let mut files = segment.files_lock.lock().await;
        let old = log.revise(|segments| {
            let old = segments.take(offsets);
            segments.put(Arc::clone(&segment));
            old
        });
        for old in &old {
            old.retire().await;
        }
        let replaced = old.iter().map(|old| old.base_offset).collect();
        self.backlog.swap =
            Some(UnfinishedSwap::ToPutInPlace { segment: Arc::clone(&segment), replaced });
        self.finish_swap_of(&mut files).await?;
        let stored = indexes.store(disk, log).await;
        log.fence_if_sync_failed(stored.inspect_err(|_| log.owe_indexes(segment.base_offset)))
    }

    pub(in crate::partition) async fn finish_swap(&mut self) -> Result<()> {
        match &self.backlog.swap {
            None => Ok(()),
            Some(UnfinishedSwap::ToWithdraw(base_offset)) => {
                self.disk.remove(&names::swap_file(&self.log.dir, *base_offset)).await?;
                self.disk.remove(&self.log.dir.join(COMPACTED_FILE)).await?;
                self.sync_dir().await?;
                self.backlog.swap = None;
                Ok(())
            }
            Some(UnfinishedSwap::ToPutInPlace { segment, .. }) => {
                let segment = Arc::clone(segment);
                self.finish_swap_of(&mut *segment.files_lock.lock().await).await?;
                self.log.fence_if_sync_failed(
                    segment.repair_indexes(self.disk, self.log).await.map(drop),
                )
            }
        }
    }

    async fn finish_swap_of(&mut self, files: &mut Whereabouts) -> Result<()> {
        if let Some(UnfinishedSwap::ToPutInPlace { segment, replaced }) = &self.backlog.swap {
            let placed = put_in_place(self.disk, &self.log.dir, segment.base_offset, replaced);
            self.log.fence_if_sync_failed(placed.await)?;
            (*files, self.backlog.swap) = (Whereabouts::InPlace, None);
        }
        Ok(())
    }
}
