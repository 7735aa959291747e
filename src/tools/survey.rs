//! Reads a whole partition and says what is wrong with it. It changes nothing.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::findings::{Finding, Inspection};
use crate::error::{Error, Result};
use crate::format::batch::Flaw;
use crate::format::extent::LogPoint;
use crate::format::index::TIME_ENTRY_LEN;
use crate::format::index_audit::IndexAudit;
use crate::format::index_set::{INDEX_FILES, IndexSet};
use crate::format::mark::Mark;
use crate::format::names::{self, MARK_FILE, SegmentFile};
use crate::format::summary::Summary;
use crate::io::{Disk, OpenMode, if_found};
use crate::journal::JournalView;
use crate::partition::follow::check_not_deleted;
use crate::partition::recover::{Access, Recovered, recover};
use crate::partition::settings::LogSettings;
use crate::partition::store::{
    Bounds, Damage, FileState, GapRule, HeaderWalk, Segment, Step, StoredMark, read_stored_indexes,
    read_summary, unpack,
};
use crate::units::{FilePosition, Offset};

const VERIFY_ATTEMPTS: usize = 8;
/// Each attempt waits this much longer than the one before.
const RETRY_STEP: Duration = Duration::from_millis(10);

/// A partition as found, for repair to act on.
pub(super) struct Survey {
    pub recovered: Recovered,
    /// Only the segments with something wrong.
    pub segments: Vec<FaultySegment>,
    /// Offsets that no segment's bytes account for.
    pub missing: Vec<Range<Offset>>,
}

pub(super) struct FaultySegment {
    pub base_offset: Offset,
    /// The end of its last batch or damage.
    pub end: FilePosition,
    /// If this is empty, only the segment's indexes are wrong.
    pub damage: Vec<Damage>,
}

/// How one partition is read, and what earlier attempts have found to be in order.
pub(super) struct Reading {
    /// The most that a batch may expand to.
    limit: u64,
    /// By base offset and length: the end, records and bytes of sealed segments.
    sound: BTreeMap<(Offset, FilePosition), (LogPoint, u64, u64)>,
}

impl Reading {
    pub fn new(settings: &LogSettings) -> Self {
        Self { limit: settings.max_uncompressed_bytes, sound: BTreeMap::new() }
    }
}

/// A running writer can change the files between two looks at them. So whatever seems wrong has to
/// show again, unless the directory was still.
pub(super) async fn verify_partition(
    disk: &Disk,
    dir: &Path,
    settings: &LogSettings,
    journal: &JournalView,
    report: &mut Inspection,
) {
    let signs_of_life = async || {
        let mark = disk.read_file(&dir.join(MARK_FILE), Mark::FILE_LEN).await.ok();
        (mark, disk.stat(dir).await.ok().map(|info| info.modified), disk.list(dir).await.ok())
    };
    let (mut found, mut reading) = (Inspection::new(), Reading::new(settings));
    for attempt in 0..VERIFY_ATTEMPTS {
        let before = signs_of_life().await;
        found = Inspection::new();
        let surveyed = async {
            journal.update(&disk.salvaging(), dir).await?;
            salvage_mark(disk, dir, &mut found).await?;
            survey(disk, dir, Access::Verify, &mut reading, &mut found).await
        };
        if let Err(cause) = surveyed.await {
            found.findings.push(Finding::Incomplete { path: dir.into(), cause });
        }
        if found.is_sound() {
            break;
        }
        if check_not_deleted(disk, dir).await.is_err() {
            return;
        }
        // A compacted segment is without its indexes for a moment.
        disk.sleep(RETRY_STEP * attempt as u32).await;
        if attempt > 0 && before == signs_of_life().await {
            break;
        }
    }
    if !found.is_sound() && check_not_deleted(disk, dir).await.is_err() {
        return;
    }
    report.segments += found.segments;
    report.records += found.records;
    report.bytes += found.bytes;
    report.findings.append(&mut found.findings);
}

/// Reports a mark file with one block that cannot be read, and gives the mark in the other. `survey` would
/// take that file for sound, though opening the partition fails on it.
pub(super) async fn salvage_mark(
    disk: &Disk,
    dir: &Path,
    report: &mut Inspection,
) -> Result<Option<Mark>> {
    if !StoredMark::read(disk, dir).await.is_err_and(|error| error.is_bad_sector()) {
        return Ok(None);
    }
    let mark = StoredMark::read(&disk.salvaging(), dir).await?.get();
    report.findings.extend(mark.map(|_| Finding::BadMetadata { path: dir.join(MARK_FILE) }));
    Ok(mark)
}

/// `None` if nothing at all is left of the partition.
pub(super) async fn survey(
    disk: &Disk,
    dir: &Path,
    access: Access,
    reading: &mut Reading,
    report: &mut Inspection,
) -> Result<Option<Survey>> {
    let (disk, mut events) = (&disk.salvaging(), Vec::new());
    let recovered = match recover(disk, dir, access, &mut events).await {
        Err(cause)
            if cause.is_io(ErrorKind::NotFound)
                && matches!(&cause, Error::Io { path, .. } if path == dir) =>
        {
            report.findings.push(Finding::Damage { cause });
            return Ok(None);
        }
        other => other?,
    };
    report.note_events(events);

    let gaps = GapRule { gapless_from: recovered.mark.gapless_from };
    let (mut segments, mut missing) = (Vec::new(), Vec::new());
    let mut note_missing = |offsets: Range<Offset>, report: &mut Inspection| {
        let cause = Error::missing(dir, offsets.clone());
        report.findings.push(Finding::Damage { cause });
        missing.push(offsets);
    };
    let first_base =
        recovered.segments.first().map_or(recovered.end.offset, |first| first.base_offset);
    if recovered.mark.start_offset < first_base {
        note_missing(recovered.mark.start_offset..first_base, report);
    }
    for segment in &recovered.segments {
        let end_offset = segment.end_offset();
        // A running writer may not have written the indexes of later segments yet.
        let is_sealed = segment.base_offset < recovered.mark.durable.segment;

        let (end, faulty) =
            read_segment(disk, dir, segment, gaps, is_sealed, reading, report).await?;
        segments.extend(faulty);
        // Even where gaps are legal, a summary or the mark can show that a gap is not compaction's.
        let gap = end.offset..end_offset;
        let is_at_end = !gap.is_empty() && gap.end == recovered.end.offset;
        let lost_end =
            recovered.damage.is_some() && (is_at_end || gap.contains(&recovered.end.segment));
        if !gaps.allows(gap.start, gap.end)
            || lost_end
            || recovered.vanished.iter().any(|base| gap.contains(base))
        {
            note_missing(end.offset..end_offset, report);
        }
    }
    // An empty last segment that is gone takes no offsets with it, and is damage all the same.
    if let Some(cause) =
        recovered.damage.clone().filter(|_| recovered.end.position == FilePosition::ZERO)
    {
        report.findings.push(Finding::Damage { cause });
    }
    let excesses = recovered.trim.shorten.iter().chain(&recovered.trim.remove);
    for excess in excesses.filter(|excess| !excess.torn.is_empty()) {
        report.findings.push(Finding::UnfinishedWrite {
            path: SegmentFile::Log.path(dir, excess.segment),
            position: excess.torn.start.get(),
        });
    }
    Ok(Some(Survey { recovered, segments, missing }))
}

/// Gives where the segment ends, and what is wrong with it.
async fn read_segment(
    disk: &Disk,
    dir: &Path,
    segment: &Segment,
    gaps: GapRule,
    is_sealed: bool,
    reading: &mut Reading,
    report: &mut Inspection,
) -> Result<(LogPoint, Option<FaultySegment>)> {
    let base_offset = segment.base_offset;
    let is_in_swap = *segment.lock_files().await == FileState::InSwap;
    let is_sealed = is_sealed && !is_in_swap;
    let (path, summary) = match is_in_swap {
        true => (names::swap_file(dir, base_offset), None),
        false => {
            (SegmentFile::Log.path(dir, base_offset), read_summary(disk, dir, base_offset).await?)
        }
    };
    let file = disk.open(&path, OpenMode::Read).await?;
    let bounds = Bounds::of_segment(segment, disk.stat(&path).await?.end(), summary, gaps);
    report.segments += 1;
    if let Some(&(end, records, bytes)) = reading.sound.get(&(base_offset, bounds.end)) {
        report.records += records;
        report.bytes += bytes;
        return Ok((end, None));
    }
    let (records_before, bytes_before, mut unreadable) = (report.records, report.bytes, None);
    let mut audit =
        if is_sealed { start_audit(disk, dir, base_offset, bounds.end).await? } else { None };

    let (mut walk, mut damage) =
        (HeaderWalk::new(disk, &file, LogPoint::start_of(base_offset), bounds), Vec::new());
    while let Some(step) = walk.next().await? {
        let (batch, position) = match step {
            Step::Batch(batch, position) => (batch, position),
            Step::Damage(found) => {
                damage.push(found);
                continue;
            }
        };
        let bytes = position..walk.at.position;
        if let Some(audit) = &mut audit {
            audit.check(position, &batch);
        }
        let stored = walk.file.bytes_at(bytes.start, batch.len).await?;
        let stored = stored.get(..batch.len).ok_or_else(|| Error::missing(dir, batch.offsets()))?;
        match unpack(&batch, stored, reading.limit, || (path.clone(), bytes.start)) {
            Err(Error::Corrupt { .. }) => {
                damage.push(Damage { bytes, offsets: batch.offsets(), flaw: Flaw::BadRecords });
                continue;
            }
            Err(cause) => drop(unreadable.get_or_insert(cause)),
            Ok(unpacked) => report.records += u64::from(unpacked.header.record_count),
        }
        report.bytes += batch.len as u64;
    }
    report
        .findings
        .extend(damage.iter().map(|damage| Finding::Damage { cause: damage.error(&path) }));

    let indexes_are_sound = (!is_sealed || audit.is_some_and(|audit| audit.passes(walk.at.offset)))
        && (is_in_swap || matches_summary(disk, dir, base_offset, summary).await?);
    if damage.is_empty() && !indexes_are_sound {
        report.findings.push(Finding::BadIndexes { path });
    }
    let is_faulty = !damage.is_empty() || !indexes_are_sound;
    if let Some(cause) = unreadable {
        report.findings.push(Finding::Incomplete { path: dir.into(), cause });
    } else if is_sealed && !is_faulty {
        let (records, bytes) = (report.records - records_before, report.bytes - bytes_before);
        reading.sound.insert((base_offset, bounds.end), (walk.at, records, bytes));
    }
    Ok((walk.at, is_faulty.then_some(FaultySegment { base_offset, end: walk.at.position, damage })))
}

/// `None` if an index is missing, or too large to be right.
async fn start_audit(
    disk: &Disk,
    dir: &Path,
    base_offset: Offset,
    log_end: FilePosition,
) -> Result<Option<IndexAudit>> {
    let mut files = IndexSet::<Option<Vec<u8>>>::default();
    for (kind, file) in INDEX_FILES.zip(files.as_mut()) {
        let path = kind.path(dir, base_offset);
        let info = if_found(disk.stat(&path).await)?;
        if let Some(info) = info.filter(|info| info.end() <= log_end + TIME_ENTRY_LEN as u64) {
            *file = disk.read_file(&path, info.len as usize).await?;
        }
    }
    let files = files.as_ref().try_map(|file| file.as_deref().ok_or(())).ok();
    Ok(files.map(|files| IndexAudit::new(base_offset, files)))
}

/// A summary may be absent: Kafka's segments have none, and the active segment need not.
async fn matches_summary(
    disk: &Disk,
    dir: &Path,
    base_offset: Offset,
    summary: Option<Summary>,
) -> Result<bool> {
    Ok(match summary {
        Some(summary) => read_stored_indexes(disk, dir, summary).await?.is_some(),
        // The summary may have been written since it was looked for.
        None => {
            if_found(disk.stat(&SegmentFile::Summary.path(dir, base_offset)).await)?.is_none()
                || read_summary(disk, dir, base_offset).await?.is_some()
        }
    })
}
