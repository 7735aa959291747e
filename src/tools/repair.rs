//! Makes a damaged partition whole again, keeping every byte that it removes.
//!
//! Lost offsets are covered by batches with no records, like those that Kafka's compaction leaves.
//! So every surviving record keeps its offset, none is reused, and a gap still means damage.
//!
//! Each step is atomic, and after a crash at any of them the remaining damage is still found.

use std::ops::Range;
use std::path::Path;

use super::findings::{Finding, Inspection};
use super::survey::{FaultySegment, Reading, Survey, salvage_mark, survey};
use crate::error::Result;
use crate::format::batch;
use crate::format::extent::{LogPoint, MOST_OFFSETS};
use crate::format::index_set::INDEX_FILES;
use crate::format::names::{MARK_FILE, SegmentFile};
use crate::io::{Disk, OpenMode};
use crate::partition::edit::trim::copy_to_cut_file;
use crate::partition::recover::Access;
use crate::partition::settings::LogSettings;
use crate::partition::store::MarkFile;
use crate::units::{FilePosition, Offset};

/// The caller holds the directory's lock, and opens the partition afterwards to index it.
pub(super) async fn repair_partition(
    disk: &Disk,
    dir: &Path,
    settings: &LogSettings,
    report: &mut Inspection,
) {
    if let Err(cause) = try_repair(disk, dir, settings, report).await {
        report.findings.push(Finding::Incomplete { path: dir.into(), cause });
    }
}

async fn try_repair(
    disk: &Disk,
    dir: &Path,
    settings: &LogSettings,
    report: &mut Inspection,
) -> Result<()> {
    if let Some(mark) = salvage_mark(disk, dir, report).await? {
        // A write in place would have to read the bad block.
        disk.replace_file(&dir.join(MARK_FILE), mark.encode_file()).await?;
        disk.sync_dir(dir).await?;
    }
    let Some(Survey { mut recovered, segments, missing }) =
        survey(disk, dir, Access::Repair, &mut Reading::new(settings), report).await?
    else {
        disk.make_dir(dir).await?;
        disk.sync_dir(dir.parent().unwrap_or(dir)).await?;
        return put_segment(disk, dir, Offset::ZERO, Vec::new()).await;
    };
    if recovered.has_torn_tail() {
        let mark = MarkFile::new(&dir.into(), recovered.mark, recovered.mark_is_stored);
        mark.change_identity(|identity| identity.epochs.begin(recovered.end.offset));
        mark.store_identity(disk).await?;
        recovered.mark = mark.get();
    }
    let mut events = Vec::new();
    let trimmed = recovered.trim.apply(&disk.salvaging(), dir, &mut events).await;
    report.note_events(events);
    trimmed?;

    // The mark holds a position, which a rewrite would move. So the mark first goes to a new segment.
    let end = recovered.end;
    // Before a rewrite both slots are written, since the mark that was read may only be cached.
    let trusts_mark =
        recovered.mark_is_stored && segments.iter().all(|faulty| faulty.damage.is_empty());
    let mark = MarkFile::new(&dir.into(), recovered.mark, trusts_mark);
    let rewrites_last = segments
        .iter()
        .any(|faulty| faulty.base_offset == end.segment && !faulty.damage.is_empty());
    if rewrites_last || recovered.damage.is_some() {
        put_segment(disk, dir, end.offset, Vec::new()).await?;
        mark.advance(disk, LogPoint::start_of(end.offset), disk.host().wall_clock()).await?;
    } else {
        mark.advance(disk, end, recovered.segment_created).await?;
    }

    for faulty in &segments {
        if faulty.damage.is_empty() {
            remove_indexes(disk, dir, faulty.base_offset).await?;
        } else {
            rewrite(disk, dir, faulty, report).await?;
        }
    }
    for offsets in missing {
        fill_with_segments(disk, dir, offsets).await?;
    }
    Ok(())
}

/// Durably, since a summary must never be found beside other bytes than it describes.
async fn remove_indexes(disk: &Disk, dir: &Path, base_offset: Offset) -> Result<()> {
    for kind in INDEX_FILES.into_iter().chain([SegmentFile::Summary, SegmentFile::RecordIndex]) {
        disk.remove(&kind.path(dir, base_offset)).await?;
    }
    disk.sync_dir(dir).await
}

/// For a segment that has no file, or a file of nothing but zeros.
async fn put_segment(disk: &Disk, dir: &Path, base_offset: Offset, bytes: Vec<u8>) -> Result<()> {
    remove_indexes(disk, dir, base_offset).await?;
    disk.replace_file(&SegmentFile::Log.path(dir, base_offset), bytes).await?;
    disk.sync_dir(dir).await
}

async fn fill_with_segments(disk: &Disk, dir: &Path, offsets: Range<Offset>) -> Result<()> {
    for skipped in (0..offsets.end - offsets.start).step_by(MOST_OFFSETS as usize) {
        let base_offset = offsets.start + skipped;
        let covered = base_offset..offsets.end.min(base_offset + MOST_OFFSETS);
        put_segment(disk, dir, base_offset, batch::without_records(covered)).await?;
    }
    Ok(())
}

async fn rewrite(
    disk: &Disk,
    dir: &Path,
    faulty: &FaultySegment,
    report: &mut Inspection,
) -> Result<()> {
    let path = SegmentFile::Log.path(dir, faulty.base_offset);
    let source = disk.open(&path, OpenMode::Read).await?;
    let file_end = disk.stat(&path).await?.end();
    for damage in &faulty.damage {
        let present = damage.bytes.start..damage.bytes.end.min(file_end);
        if !present.is_empty() {
            report.kept.push(
                copy_to_cut_file(&disk.salvaging(), dir, &source, faulty.base_offset, present)
                    .await?,
            );
        }
    }
    remove_indexes(disk, dir, faulty.base_offset).await?;
    let fill = async |target: &_| {
        let (mut read_to, mut written) = (FilePosition::ZERO, FilePosition::ZERO);
        for damage in &faulty.damage {
            written = disk.copy(&source, read_to..damage.bytes.start, target, written).await?;
            if !damage.offsets.is_empty() {
                disk.write_bytes(target, written, batch::without_records(damage.offsets.clone()))
                    .await?;
                written += batch::HEADER_LEN as u64;
            }
            read_to = damage.bytes.end;
        }
        disk.copy(&source, read_to..faulty.end, target, written).await.map(drop)
    };
    disk.replace_file_with(&path, fill).await?;
    disk.sync_dir(dir).await
}
