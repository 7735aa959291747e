//! When a segment ends, and the file work around that.
//!
//! The next segment is prepared ahead under a name that Kafka ignores, and the old segment is sealed
//! behind, so writes go on throughout.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use super::preallocation;
use crate::error::Result;
use crate::format::batch::BatchHeader;
use crate::format::extent::Extent;
use crate::format::index::{OFFSET_ENTRY_LEN, TIME_ENTRY_LEN};
use crate::format::names::SPARE_FILE;
use crate::io::{Disk, File, OpenMode};
use crate::partition::settings::LogSettings;
use crate::partition::store::{LiveSegment, Segment, SegmentStore, warn_unless_sync_failed};
use crate::units::{FilePosition, Offset};

/// The age limits of one segment.
#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    /// In milliseconds since 1970.
    pub created: i64,
    /// `segment.ms`, less this segment's jitter.
    max_age_ms: i64,
}

impl Lifetime {
    pub fn new(store: &SegmentStore, base_offset: Offset, created: i64) -> Self {
        let settings = store.settings();
        let max_age_ms = settings.max_segment_age_ms();
        // A hash spreads partitions as well as a random number would, and is the same after a restart.
        let name = store.dir.file_name().unwrap_or_default().as_bytes();
        let hash = crc32c::crc32c_append(crc32c::crc32c(name), &base_offset.get().to_be_bytes());
        let jitter =
            (u128::from(hash) * u128::from(settings.segment_jitter_ms.min(max_age_ms))) >> 32;
        Self { created, max_age_ms: (max_age_ms - jitter as u64) as i64 }
    }

    /// How long until the timer rolls the segment, if it has records by then.
    pub fn remaining(&self, wall_clock: i64) -> Duration {
        let remaining = self.created.saturating_add(self.max_age_ms).saturating_sub(wall_clock);
        Duration::from_millis(remaining.max(0) as u64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RollReason {
    Size,
    Age,
    OffsetIndexFull,
    TimeIndexFull,
    OffsetOverflow,
    /// No batch needs this roll, so no append fails if the roll does.
    TimerOrCommand,
}

/// Kafka's rules: why `batch` must go in a new segment, if it must.
pub(super) fn reason_to_roll(
    settings: &LogSettings,
    segment: &Extent,
    lifetime: Lifetime,
    batch: &BatchHeader,
) -> Option<RollReason> {
    let index_slots = |entry_len: usize| settings.segment_index_bytes / entry_len as u64;
    // Where Kafka falls back on the wall clock, the timer has the same effect.
    let age = batch.max_timestamp.saturating_sub(segment.first_timestamp);
    if segment.is_empty() {
        None
    } else if segment.log_bytes() + batch.len as u64 > settings.roll_bytes() {
        Some(RollReason::Size)
    } else if segment.first_timestamp >= 0 && age > lifetime.max_age_ms {
        Some(RollReason::Age)
    } else if u64::from(segment.offset_entries) >= index_slots(OFFSET_ENTRY_LEN) {
        Some(RollReason::OffsetIndexFull)
    } else if u64::from(segment.time_entries) + 1 >= index_slots(TIME_ENTRY_LEN) {
        Some(RollReason::TimeIndexFull)
    } else if !segment.end.can_index(batch) {
        Some(RollReason::OffsetOverflow)
    } else {
        None
    }
}

/// An empty file that will be the next segment.
pub(super) struct Spare {
    pub file: File,
    pub reserved: FilePosition,
}

pub(super) async fn prepare_spare(
    disk: Disk,
    store: Arc<SegmentStore>,
    previous_len: u64,
    direct: bool,
) -> Result<Spare> {
    let _span = tracing::debug_span!("roll");
    let path = store.dir.join(SPARE_FILE);
    // Always a new file: an old spare could hold batches that were reported as not stored.
    disk.remove(&path).await?;
    let file = disk.open(&path, OpenMode::Create { direct }).await?;
    let wanted = FilePosition::ZERO..preallocation::first_step(&store.settings(), previous_len);
    let is_reserved = !wanted.is_empty() && disk.allocate(&file, wanted.clone()).await.1.is_ok();
    Ok(Spare { file, reserved: if is_reserved { wanted.end } else { wanted.start } })
}

pub(super) async fn name_spare(
    disk: Disk,
    store: Arc<SegmentStore>,
    base_offset: Offset,
) -> Result<()> {
    disk.rename(&store.dir.join(SPARE_FILE), &store.log_path(base_offset)).await?;
    disk.sync_dir(&store.dir).await
}

/// Writes the index files for a durable prefix of a live segment.
pub(super) async fn write_indexes(
    disk: &Disk,
    store: &SegmentStore,
    segment: &Segment,
    live: &LiveSegment,
    durable: Extent,
) -> Result<()> {
    let _files = segment.lock_files().await;
    store.write_indexes(disk, &live.contents(durable)).await
}

/// Trims a complete segment, writes its indexes, and frees their buffers.
pub(super) async fn seal(
    disk: &Disk,
    store: &SegmentStore,
    file: &File,
    segment: &Segment,
    live: &LiveSegment,
) -> Result<()> {
    let _span = tracing::debug_span!("roll");
    let extent = live.acknowledged();
    disk.truncate(file, extent.end.position).await?;
    disk.sync(file).await?;
    let written = write_indexes(disk, store, segment, live, extent).await;
    warn_unless_sync_failed(written.inspect_err(|_| segment.mark_indexes_stale()))?;
    store.publish(segment.to_stored(extent.end));
    tracing::debug!(dir = %store.dir.display(), base_offset = segment.base_offset.get(), "segment sealed");
    Ok(())
}
