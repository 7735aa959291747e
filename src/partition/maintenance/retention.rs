//! Advances a log's start offset: by age, by size, or because a caller says so.
//!
//! The start offset rises durably first. Then readers are told, and only then do files go, in any
//! order. The active segment is never removed, so offsets cannot restart.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::LocalBoxFuture;

use super::guard::MaintenanceGuard;
use crate::error::Result;
use crate::format::names;
use crate::io::{Disk, Role};
use crate::partition::log::Log;
use crate::partition::queue::Command;
use crate::partition::settings::UNLIMITED;
use crate::partition::store::SegmentList;
use crate::units::Offset;

/// Knows what the groups in a topic's `retention.groups` have committed.
pub(crate) trait CommitSource: Send + Sync {
    /// Where each of `groups` goes on in `log`. It is 0 for one that has no commit.
    fn committed<'a>(
        &'a self,
        log: &'a Log,
        groups: &'a [String],
    ) -> LocalBoxFuture<'a, Result<Vec<Offset>>>;
}

/// Background maintenance waits for a backup of the data directory `dir`, which would otherwise lack
/// records that were there when it began.
pub(super) async fn is_being_copied(disk: &Disk, dir: &Path) -> bool {
    disk.is_role_taken(dir, Role::Copying).await.unwrap_or(false)
}

/// How retention gives way to other work.
#[derive(Clone, Copy, Default)]
pub(super) struct Pacing<'a> {
    /// It comes before each removal, since a removal can hold up the file system's other work.
    pub pause: Duration,
    /// Nothing expires while this data directory is being backed up.
    pub waits_for_backup_of: Option<&'a Path>,
}

pub(super) async fn enforce_retention(
    guard: &mut MaintenanceGuard<'_>,
    commits: &dyn CommitSource,
    pacing: Pacing<'_>,
) -> Result<()> {
    let settings = Arc::clone(&guard.log.store.settings());
    let groups = if settings.deletes() { &settings.retention_groups[..] } else { &[] };
    let offsets =
        if groups.is_empty() { Vec::new() } else { commits.committed(guard.log, groups).await? };
    let slowest = offsets.into_iter().zip(groups.iter().map(String::as_str)).min();
    // Sealed segments go first, since a roll may need the room.
    if let Some(end_offset) = drop_expired(guard, Offset::ZERO, slowest, pacing).await? {
        guard.log.send(Command::Roll).await?;
        // Sealing has changed the file's time, which must not make the segment young again.
        drop_expired(guard, end_offset, slowest, pacing).await?;
    }
    Ok(())
}

/// Drops the records below `offset`.
pub(crate) async fn advance_start_offset(
    guard: &mut MaintenanceGuard<'_>,
    offset: Offset,
) -> Result<()> {
    let log = guard.log;
    if offset > log.offsets().end {
        return Err(log.out_of_range(offset));
    }
    if offset > log.store.mark.get().durable.offset {
        log.send(Command::AdvanceMark).await?;
    }
    let drop_below = async |guard: &mut MaintenanceGuard<'_>, moves_start| {
        if moves_start {
            store_start_offset(guard, offset).await?;
        }
        remove_expired_files(guard, Duration::ZERO).await
    };
    log.health().explain(drop_below(guard, offset > log.offsets().start).await)?;
    // The active segment is never removed, so its space is freed by starting another.
    if offset == log.end.get() && log.store.mark.get().durable.segment < offset {
        log.send(Command::Roll).await?;
        log.health().explain(drop_below(guard, true).await)?;
    }
    Ok(())
}

/// Like `advance_start_offset`, but `offset` may be above the end, which then moves there too.
pub(crate) async fn start_at(guard: &mut MaintenanceGuard<'_>, offset: Offset) -> Result<()> {
    if offset > guard.log.offsets().end && offset <= Offset::LIMIT {
        let (dropped, segments) = oneshot::channel();
        guard.log.send(Command::StartAt { offset, dropped }).await?;
        guard.state.expired.extend(segments.await.unwrap_or_default());
    }
    advance_start_offset(guard, offset).await
}

/// All below `expired_below` is known to have expired. Gives the end of the log if the active segment
/// has expired too. `slowest` is the lowest commit of the topic's `retention.groups`, and its group.
async fn drop_expired(
    guard: &mut MaintenanceGuard<'_>,
    expired_below: Offset,
    slowest: Option<(Offset, &str)>,
    Pacing { pause, waits_for_backup_of }: Pacing<'_>,
) -> Result<Option<Offset>> {
    // Read before the segments are judged, so that no segment which may be dropped was still growing.
    let sealed_below = guard.log.store.mark.get().durable.segment;
    let end_offset = guard.log.end.get();
    let segments = guard.log.store.snapshot();
    let mut expired =
        count_expired(guard, &segments, segments.start_offset.max(expired_below)).await?;
    let mut held_by = None;
    if let Some((committed, group)) = slowest {
        let needed_from = committed.max(segments.start_offset);
        let released =
            segments.iter().take(expired).take_while(|it| it.end_offset() <= needed_from);
        let released = released.count();
        // A group that keeps up is always some way behind in the active segment.
        held_by = (released < expired.min(segments.len() - 1)).then_some(group);
        expired = released;
    }
    guard.owner.note_holding_group(held_by);
    if let Some(dir) = waits_for_backup_of.filter(|_| expired > 0)
        && is_being_copied(&guard.disk, dir).await
    {
        expired = 0;
    }
    if guard.log.store.settings().deletes() {
        guard.owner.note_check(guard);
    }
    let dropped = expired.min(segments.below(sealed_below).len());
    if let Some(first_kept) = segments.get(dropped).filter(|_| dropped > 0) {
        // If the mark's own segment is lost, the next segment starts above the mark.
        store_start_offset(guard, first_kept.base_offset.min(sealed_below)).await?;
    }
    remove_expired_files(guard, pause).await?;
    Ok((expired == segments.len()).then_some(end_offset))
}

/// How many of the oldest segments go, by Kafka's three rules: start offset, size and age.
async fn count_expired(
    guard: &MaintenanceGuard<'_>,
    segments: &SegmentList,
    expired_below: Offset,
) -> Result<usize> {
    let settings = Arc::clone(&guard.log.store.settings());
    let limit = |limit| Some(limit).filter(|&limit| settings.deletes() && limit != UNLIMITED);
    let mut excess_bytes = None;
    if let Some(bytes) = limit(settings.retention_bytes) {
        let mut total = 0;
        for segment in segments {
            total += guard.extent(segment).await?.log_bytes();
        }
        excess_bytes = total.checked_sub(bytes);
    }
    for (count, segment) in segments.iter().enumerate() {
        let end_offset = segment.end_offset();
        if let Some(excess) = excess_bytes {
            excess_bytes = excess.checked_sub(guard.extent(segment).await?.log_bytes());
        }
        let is_expired = end_offset > segment.base_offset
            && (end_offset <= expired_below
                || excess_bytes.is_some()
                || match limit(settings.retention_ms) {
                    Some(ms) => guard.age_ms(segment).await? > ms,
                    None => false,
                });
        if !is_expired {
            return Ok(count);
        }
    }
    Ok(segments.len())
}

/// Makes `offset` the start of the log, durably, and then tells readers.
async fn store_start_offset(guard: &mut MaintenanceGuard<'_>, offset: Offset) -> Result<()> {
    let (log, mark) = (guard.log, &guard.log.store.mark);
    debug_assert!(offset <= mark.get().durable.offset, "the log starts at a durable offset");
    mark.amend(&guard.disk, |mark| mark.start_offset = mark.start_offset.max(offset)).await?;
    let mark = mark.get();
    let dropped = log.update_segments(|segments| {
        segments.start_offset = mark.start_offset;
        let first_kept = segments.holding(mark.kept_from());
        segments.take(Offset::ZERO..first_kept.map_or(Offset::ZERO, |it| it.base_offset))
    });
    for segment in dropped {
        segment.retire().await;
        guard.state.expired.push(segment.base_offset);
    }
    log.note_space_freed().await;
    Ok(())
}

async fn remove_expired_files(guard: &mut MaintenanceGuard<'_>, pause: Duration) -> Result<()> {
    let (disk, store) = (&guard.disk, &guard.log.store);
    if guard.state.expired.is_empty() {
        return Ok(());
    }
    let _span = tracing::debug_span!("retention");
    while let Some(&base_offset) = guard.state.expired.last() {
        debug_assert!(base_offset < store.mark.get().kept_from());
        if guard.owner.is_wanted() && !pause.is_zero() {
            break;
        }
        store.health.check_readable()?;
        disk.sleep(pause).await;
        for path in names::side_files(&store.dir, base_offset) {
            disk.remove(&path).await?;
        }
        disk.remove(&store.log_path(base_offset)).await?;
        guard.state.expired.pop();
        store.resources.counters().segments_deleted += 1;
    }
    disk.sync_dir(&store.dir).await
}
