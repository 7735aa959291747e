//! When a segment ends, and the file work around that.
//!
//! The next segment is prepared ahead under a name that Kafka ignores, and the old one is sealed
//! behind, so writes go on throughout.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::preallocation;
use crate::error::Result;
use crate::format::batch::BatchHeader;
use crate::format::extent::Extent;
use crate::format::index::{OFFSET_ENTRY_LEN, TIME_ENTRY_LEN};
use crate::format::names::{SPARE_FILE, SegmentFile};
use crate::io::{Disk, File, OpenMode};
use crate::partition::store::live::LiveSegment;
use crate::partition::store::segment::Segment;
use crate::partition::{Log, LogSettings};

/// The age limits of one segment.
#[derive(Clone, Copy)]
pub(in crate::partition) struct Lifetime {
    /// In milliseconds since 1970.
    pub created: i64,
    /// `segment.ms`, less this segment's jitter.
    max_age_ms: i64,
}

impl Lifetime {
    pub fn new(log: &Log, base_offset: u64, created: i64) -> Self {
        let settings = log.settings();
        let max_age_ms = settings.max_segment_age_ms();
        // A hash spreads partitions as well as a draw would, and is the same after a restart.
        let name = log.dir.file_name().unwrap_or_default().as_bytes();
        let hash = crc32c::crc32c_append(crc32c::crc32c(name), &base_offset.to_be_bytes());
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
pub(in crate::partition) enum RollReason {
    Size,
    Age,
    OffsetIndexFull,
    TimeIndexFull,
    OffsetOverflow,
    /// No batch asked for it, so none fails for want of it.
    Timer,
}

/// Kafka's rules: why `batch` must go in a new segment, if it must.
pub(in crate::partition) fn reason_to_roll(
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
    } else if segment.end.position + batch.len as u64 > settings.segment_bytes {
        Some(RollReason::Size)
    } else if segment.first_timestamp >= 0 && age > lifetime.max_age_ms {
        Some(RollReason::Age)
    } else if u64::from(segment.offset_entries) >= index_slots(OFFSET_ENTRY_LEN) {
        Some(RollReason::OffsetIndexFull)
    } else if u64::from(segment.time_entries) + 1 >= index_slots(TIME_ENTRY_LEN) {
        Some(RollReason::TimeIndexFull)
    } else if !segment.can_index(batch) {
        Some(RollReason::OffsetOverflow)
    } else {
        None
    }
}

/// An empty file that will be the next segment.
pub(in crate::partition) struct Spare {
    pub file: File,
    pub reserved: u64,
}

pub(in crate::partition) async fn prepare_spare(
    disk: Disk,
    log: Arc<Log>,
    previous_len: u64,
) -> Result<Spare> {
    let path = log.dir.join(SPARE_FILE);
    // Always a new file: an old one could hold batches that were reported as not stored.
    disk.remove(&path).await?;
    let file = disk.open(&path, OpenMode::Create { direct: log.resources.options.direct }).await?;
    let wanted = preallocation::first_step(&log.settings(), previous_len);
    let is_reserved = wanted > 0 && disk.allocate(&file, 0..wanted).await.is_ok();
    Ok(Spare { file, reserved: if is_reserved { wanted } else { 0 } })
}

pub(in crate::partition) async fn name_spare(
    disk: Disk,
    dir: Arc<Path>,
    base_offset: u64,
) -> Result<()> {
    disk.rename(&dir.join(SPARE_FILE), &SegmentFile::Log.path(&dir, base_offset)).await?;
    disk.sync_dir(&dir).await
}

/// Writes the index files for a durable prefix of a live segment.
pub(in crate::partition) async fn store_indexes(
    disk: &Disk,
    log: &Log,
    segment: &Segment,
    live: &LiveSegment,
    durable: Extent,
) -> Result<()> {
    let _files = segment.files_lock.lock().await;
    live.contents(durable).store(disk, log).await
}

/// Trims a complete segment, writes its indexes, and frees their buffers.
pub(in crate::partition) async fn seal(
    disk: &Disk,
    log: &Log,
    file: &File,
    segment: &Segment,
    live: &LiveSegment,
) -> Result<()> {
    let extent = live.acknowledged();
    disk.truncate(file, extent.end.position).await?;
    disk.sync(file).await?;
    let stored = store_indexes(disk, log, segment, live, extent).await;
    unless_sync_failed(stored.inspect_err(|_| log.owe_indexes(segment.base_offset)))?;
    log.publish(segment.to_stored(extent.end));
    tracing::debug!(dir = %log.dir.display(), base_offset = segment.base_offset, "segment sealed");
    Ok(())
}

/// For files that can be rebuilt or written later. A failed sync still fences the partition: it
/// may have been the only report of other lost writes.
pub(in crate::partition) fn unless_sync_failed(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if !error.is_failed_sync() => {
            tracing::warn!(%error, "an index or mark is out of date");
            Ok(())
        }
        other => other,
    }
}
