//! Replaces some sealed segments by their compacted form, while the log is being read.

use std::ops::Range;
use std::sync::Arc;

use super::guard::MaintenanceGuard;
use crate::error::Result;
use crate::format::names::{self, COMPACTED_FILE};
use crate::partition::edit::swap::put_in_place;
use crate::partition::store::{FileState, IndexContents, Segment};
use crate::units::Offset;

/// Nothing else may be done to the segments until the swap is finished.
pub(super) enum UnfinishedSwap {
    /// Naming the new segment `.log.swap` failed, so that name may or may not exist.
    ToWithdraw(Offset),
    ToPutInPlace {
        segment: Arc<Segment>,
        replaced: Vec<Offset>,
    },
}

/// The compacted file is synced, and holds what is to stay of the segments at `offsets`.
pub(super) async fn swap_in(
    guard: &mut MaintenanceGuard<'_>,
    offsets: Range<Offset>,
    indexes: IndexContents,
) -> Result<()> {
    let (log, dir) = (guard.log, &guard.log.store.dir);
    debug_assert!(
        guard.state.swap.is_none() && offsets.start < log.store.mark.get().durable.segment
    );
    guard.state.swap = Some(UnfinishedSwap::ToWithdraw(offsets.start));
    guard.disk.rename(&dir.join(COMPACTED_FILE), &names::swap_file(dir, offsets.start)).await?;
    guard.disk.sync_dir(dir).await?;

    // Readers of the new segment wait on this lock for its indexes, which is quicker than a walk.
    let segment = Segment::in_swap(offsets.clone());
    let mut files = segment.lock_files().await;
    let old = log.update_segments(|segments| {
        let old = segments.take(offsets);
        segments.put(Arc::clone(&segment));
        old
    });
    for old in &old {
        old.retire().await;
    }
    let replaced = old.iter().map(|old| old.base_offset).collect();
    guard.state.swap =
        Some(UnfinishedSwap::ToPutInPlace { segment: Arc::clone(&segment), replaced });
    rename_files(guard, &mut files).await?;
    log.store
        .write_indexes(&guard.disk, &indexes)
        .await
        .inspect_err(|_| segment.mark_indexes_stale())
}

/// Finishes or withdraws a swap that a failure interrupted, if there is one.
pub(super) async fn finish(guard: &mut MaintenanceGuard<'_>) -> Result<()> {
    let store = &guard.log.store;
    match &guard.state.swap {
        None => Ok(()),
        Some(UnfinishedSwap::ToWithdraw(base_offset)) => {
            guard.disk.remove(&names::swap_file(&store.dir, *base_offset)).await?;
            guard.disk.remove(&store.dir.join(COMPACTED_FILE)).await?;
            guard.disk.sync_dir(&store.dir).await?;
            guard.state.swap = None;
            Ok(())
        }
        Some(UnfinishedSwap::ToPutInPlace { segment, .. }) => {
            let segment = Arc::clone(segment);
            rename_files(guard, &mut *segment.lock_files().await).await?;
            store.repair_indexes(&guard.disk, &segment).await.map(drop)
        }
    }
}

async fn rename_files(guard: &mut MaintenanceGuard<'_>, files: &mut FileState) -> Result<()> {
    if let Some(UnfinishedSwap::ToPutInPlace { segment, replaced }) = &guard.state.swap {
        put_in_place(&guard.disk, &guard.log.store.dir, segment.base_offset, replaced).await?;
        *files = FileState::InPlace;
        guard.state.swap = None;
    }
    Ok(())
}
