//! Reads a whole partition and says what is wrong with it. It changes nothing.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::recovery::{Access, Recovered, recover};
use crate::error::{Error, Result};
use crate::format::batch::Flaw;
use crate::format::checkpoint::{Mark, Summary};
use crate::format::extent::LogPoint;
use crate::format::index::TIME_ENTRY_LEN;
use crate::format::index_audit::IndexAudit;
use crate::format::names::{self, MARK_FILE, SegmentFile};
use crate::io::{Disk, OpenMode, if_found};
use crate::partition::log::GapRule;
use crate::partition::store::index_files::{read_stored, read_summary};
use crate::partition::store::segment::{Segment, Whereabouts};
use crate::partition::store::unpack::unpack;
use crate::partition::store::walk::{Bounds, Damage, Step, Walk};
use crate::partition::{Finding, Inspection, LogSettings};

const VERIFY_ATTEMPTS: usize = 8;
const SETTLING_TIME: Duration = Duration::from_millis(10);

/// A partition as found, for repair to act on.
pub(in crate::partition) struct Survey {
    pub recovered: Recovered,
    /// Only those with something wrong.
    pub segments: Vec<FaultySegment>,
    /// Offsets that no segment's bytes account for.
    pub missing: Vec<Range<u64>>,
}

pub(in crate::partition) struct FaultySegment {
    pub base_offset: u64,
    /// The end of its last batch or damage.
    pub len: u64,
    /// With none, only its indexes are wrong.
    pub damage: Vec<Damage>,
}

/// How one partition is read, and what earlier attempts have found to be in order.
pub(in crate::partition) struct Reading {
    /// The most that a batch may expand to.
    limit: u64,
    /// By base offset and length: the end, records and bytes of sealed segments.
    sound: BTreeMap<(u64, u64), (LogPoint, u64, u64)>,
}

impl Reading {
    pub fn new(settings: &LogSettings) -> Self {
        Self { limit: settings.max_uncompressed_bytes, sound: BTreeMap::new() }
    }
}

/// A running writer can change the files between two looks at them. So whatever seems wrong has to
/// show again, unless the directory was still.
pub(crate) async fn verify(
    disk: &Disk,
    dir: &Path,
    settings: &LogSettings,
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
        if let Err(cause) = survey(disk, dir, Access::Verify, &mut reading, &mut found).await {
            found.findings.push(Finding::Incomplete { path: dir.into(), cause });
        }
        if found.is_sound() {
            break;
        }
        // A compacted segment is without its indexes for a moment.
        disk.sleep(SETTLING_TIME * attempt as u32).await;
        if attempt > 0 && before == signs_of_life().await {
            break;
        }
    }
    report.segments += found.segments;
    report.records += found.records;
    report.bytes += found.bytes;
    report.findings.append(&mut found.findings);
}

/// `None` if nothing at all is left of the partition.
pub(in crate::partition) async fn survey(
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
    let mut note_missing = |offsets: Range<u64>, report: &mut Inspection| {
        let cause = Error::MissingOffsets { path: dir.into(), offsets: offsets.clone() };
        report.findings.push(Finding::Damage { cause });
        missing.push(offsets);
    };
    let first_base =
        recovered.segments.first().map_or(recovered.end.offset, |first| first.base_offset);
    if recovered.mark.start_offset < first_base {
        note_missing(recovered.mark.start_offset..first_base, report);
    }
    for segment in &recovered.segments {
        let (_, end_offset) = segment.reach();
        // A running writer may not have written the indexes of later ones yet.
        let is_sealed = segment.base_offset < recovered.mark.durable.segment;

        let (end, faulty) =
            read_segment(disk, dir, segment, gaps, is_sealed, reading, report).await?;
        segments.extend(faulty);
        // Even where gaps are legal, a summary or the mark can show that one is not compaction's.
        let gap = end.offset..end_offset;
        let lost_end = recovered.damage.is_some() && gap.contains(&recovered.end.segment);
        if !gaps.allows(gap.start, gap.end)
            || lost_end
            || recovered.vanished.iter().any(|base| gap.contains(base))
        {
            note_missing(end.offset..end_offset, report);
        }
    }
    // An empty last segment that is gone takes no offsets with it, and is damage all the same.
    if let Some(cause) = recovered.damage.clone().filter(|_| recovered.end.position == 0) {
        report.findings.push(Finding::Damage { cause });
    }
    for excess in recovered
        .cut
        .trim
        .iter()
        .chain(&recovered.cut.remove)
        .filter(|excess| !excess.keep.is_empty())
    {
        report.findings.push(Finding::UnfinishedWrite {
            path: SegmentFile::Log.path(dir, excess.segment),
            position: excess.keep.start,
        });
    }
    Ok(Some(Survey { recovered, segments, missing }))
}

/// Gives where it ends, and what is wrong with it.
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
    let is_in_swap = *segment.files_lock.lock().await == Whereabouts::InSwap;
    let is_sealed = is_sealed && !is_in_swap;
    let (path, summary) = match is_in_swap {
        true => (names::swap_file(dir, base_offset), None),
        false => {
            (SegmentFile::Log.path(dir, base_offset), read_summary(disk, dir, base_offset).await?)
        }
    };
    let file = disk.open(&path, OpenMode::Read).await?;
    let bounds = Bounds::new(segment, disk.stat(&path).await?.len, summary, gaps);
    report.segments += 1;
    if let Some(&(end, records, bytes)) = reading.sound.get(&(base_offset, bounds.len)) {
        (report.records, report.bytes) = (report.records + records, report.bytes + bytes);
        return Ok((end, None));
    }
    let (records_before, bytes_before, mut unreadable) = (report.records, report.bytes, None);
    let mut audit =
        if is_sealed { start_audit(disk, dir, base_offset, bounds.len).await? } else { None };

    let (mut walk, mut damage) =
        (Walk::new(disk, &file, LogPoint::start_of(base_offset), bounds), Vec::new());
    while let Some(step) = walk.next().await? {
        let batch = match step {
            Step::Batch(batch) => batch,
            Step::Damage(found) => {
                damage.push(found);
                continue;
            }
        };
        let bytes = walk.at.position - batch.len as u64..walk.at.position;
        audit.iter_mut().for_each(|audit| audit.check(bytes.start, &batch));
        let stored = walk.scanner.bytes_at(bytes.start, batch.len).await?;
        let stored = stored.get(..batch.len).ok_or_else(|| Error::MissingOffsets {
            path: dir.into(),
            offsets: batch.base_offset..batch.next_offset(),
        })?;
        match unpack(&batch, stored, reading.limit, || (path.clone(), bytes.start)) {
            Err(Error::Corrupt { offsets, .. }) => {
                damage.push(Damage { bytes, offsets, flaw: Flaw::BadRecords });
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
        reading.sound.insert((base_offset, bounds.len), (walk.at, records, bytes));
    }
    Ok((walk.at, is_faulty.then_some(FaultySegment { base_offset, len: walk.at.position, damage })))
}

/// `None` if an index is missing, or too large to be right.
async fn start_audit(
    disk: &Disk,
    dir: &Path,
    base_offset: u64,
    log_len: u64,
) -> Result<Option<IndexAudit>> {
    let read = async |kind: SegmentFile| {
        let path = kind.path(dir, base_offset);
        match if_found(disk.stat(&path).await)? {
            Some(info) if info.len <= log_len + TIME_ENTRY_LEN as u64 => {
                disk.read_file(&path, info.len as usize).await
            }
            _ => Ok(None),
        }
    };
    let files = read(SegmentFile::OffsetIndex).await?.zip(read(SegmentFile::TimeIndex).await?);
    Ok(files.map(|(offsets, times)| IndexAudit::new(base_offset, &offsets, &times)))
}

/// Kafka's segments have no summary, and nor need one that is being written.
async fn matches_summary(
    disk: &Disk,
    dir: &Path,
    base_offset: u64,
    summary: Option<Summary>,
) -> Result<bool> {
    Ok(match summary {
        Some(summary) => read_stored(disk, dir, summary).await?.is_some(),
        // It may have been written since.
        None => {
            if_found(disk.stat(&SegmentFile::Summary.path(dir, base_offset)).await)?.is_none()
                || read_summary(disk, dir, base_offset).await?.is_some()
        }
    })
}
