//! Copies one log up to its end in the cut, under temporary names.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::cut::End;
use super::destination::Destination;
use super::meter::Meter;
use super::segment::{SegmentCopy, Staging, stage_file};
use crate::error::{Error, Result};
use crate::format::extent::LogPoint;
use crate::format::mark::Mark;
use crate::format::names::{self, MARK_FILE, SegmentFile};
use crate::io::{DirEntry, Disk};
use crate::partition::read::reload;
use crate::partition::store::SegmentStore;
use crate::topics::Step;
use crate::units::Offset;

/// Retention or compaction can take a segment away before it is read. Damage stays, however often.
const MOST_ATTEMPTS: u32 = 10;

/// The pause doubles with each failure, so that a slow writer can finish a swap or a truncation.
pub(super) fn pause_after(earlier_failures: u32) -> Duration {
    Duration::from_millis(2 << earlier_failures.min(9))
}

/// Gives the steps that put the copy in place, and its size. `None` if the cut is spoilt.
pub(super) async fn copy(
    disk: &Disk,
    end: &End,
    to: &Destination<'_>,
    meter: &mut Meter<'_>,
) -> Result<Option<(Vec<Step>, u64)>> {
    let (log, done_before, mut failure) = (&end.log, meter.done, None::<Error>);
    let mut repeats = 0;
    let (dir, replaceable_from) = (to.dir.join(log.name()), to.replaceable_from(log.name()));
    disk.make_dir(&dir).await?;
    for tried in 0..MOST_ATTEMPTS {
        if log.health().is_deleted() {
            return Ok(None);
        }
        log.health().check_readable()?;
        if !end.holds() {
            return Ok(None);
        }
        meter.done = done_before;
        let copied = attempt(disk, end, &dir, replaceable_from, meter).await;
        let is_ours =
            |error: &Error| matches!(error, Error::Io { path, .. } if path.starts_with(to.dir));
        if copied
            .as_ref()
            .is_err_and(|it| is_ours(it) || matches!(it, Error::Closed | Error::Backup { .. }))
        {
            return copied.map(|_| None);
        }
        if copied.is_err() && log.store.settings().compacts() {
            disk.sleep(pause_after(tried)).await;
        }
        reload(log).await?;
        match copied {
            Ok(copy) if end.holds() && copy.is_current(disk, end).await => {
                let bytes = copy.ends.iter().map(|end| end.position.get()).sum();
                return Ok(Some((copy.steps, bytes)));
            }
            outcome => {
                let last = std::mem::replace(&mut failure, outcome.err());
                let text = |it: &Option<Error>| it.as_ref().map(Error::to_string);
                repeats = if text(&last) == text(&failure) { repeats + 1 } else { 0 };
            }
        }
    }
    // A failure that kept changing was the writer's doing, and calls for another cut.
    failure.filter(|_| repeats >= MOST_ATTEMPTS / 2).map_or(Ok(None), Err)
}

struct Copy {
    steps: Vec<Step>,
    /// Of each segment.
    ends: Vec<LogPoint>,
}

impl Copy {
    /// Whether compaction has left the segments alone since they were read. If some were from before a
    /// pass and some from after, a value could outlive its tombstone.
    async fn is_current(&self, disk: &Disk, End { log, .. }: &End) -> bool {
        let (segments, rewritten_below) =
            (log.store.snapshot(), log.store.mark.get().rewritten_below);
        for end in self.ends.iter().filter(|it| it.segment < rewritten_below) {
            let Some(segment) = segments.holding(end.segment) else { continue };
            if log.store.extent(disk, segment).await.map(|it| it.end).ok() != Some(*end) {
                return false;
            }
        }
        true
    }
}

async fn read_mark(disk: &Disk, path: &Path) -> Result<Option<Mark>> {
    let bytes = disk.read_file(path, Mark::FILE_LEN).await?;
    Ok(bytes.and_then(|bytes| Mark::decode_file(&bytes).ok()))
}

/// Fails if a segment is missing there, since the backup may have the only copy of it.
async fn check_gap(disk: &Disk, store: &SegmentStore, gap: Range<Offset>) -> Result<()> {
    if gap.start == gap.end {
        return Ok(());
    }
    // Where gaps are legal, only its summary shows that a segment was there.
    let has_vanished = |entry: &DirEntry| {
        SegmentFile::parse(&entry.name)
            .is_some_and(|(base, kind)| kind == SegmentFile::Summary && gap.contains(&base))
    };
    let is_legal = store.gaps().allows(gap.start, gap.end)
        && !disk.list(&store.dir).await?.iter().any(has_vanished);
    if is_legal { Ok(()) } else { Err(store.missing(gap)) }
}

/// Whether the backup goes further than the same log now does, with no truncation to account for that.
fn is_ahead(backup: Mark, replaceable_from: Offset, source: Mark, end: Offset) -> bool {
    let (old, new) = (backup.identity, source.identity);
    backup.durable.offset.min(replaceable_from) > end
        && old.stamp().is_some_and(|it| new.topic_id == Some(it.topic_id) && !new.has_left(it))
}

async fn attempt(
    disk: &Disk,
    end: &End,
    dir: &Path,
    replaceable_from: Offset,
    meter: &mut Meter<'_>,
) -> Result<Copy> {
    let (store, mark_path) = (&end.log.store, dir.join(MARK_FILE));
    let (segments, source) = (store.newest_snapshot(), store.mark.get());
    let (old, staged) =
        (read_mark(disk, &mark_path).await?, read_mark(disk, &names::temporary(&mark_path)).await?);
    if old.is_some_and(|old| is_ahead(old, replaceable_from, source, end.offset)) {
        let reason = "it has records that the data lacks, as after a restore from an older copy, or a \
                      crash that took records which were not yet synced; give another directory";
        return Err(Error::backup(dir, reason));
    }
    let unchanged_below =
        |it: Mark| it.identity.stamp().map(|it| source.identity.unchanged_below(it));
    let mut staging = Staging {
        disk,
        store,
        dir,
        cut: end.offset,
        kept_below: old.map_or(Offset::ZERO, |it| unchanged_below(it).unwrap_or(Offset::MAX)),
        // The temporary mark says which epoch the temporary segments are from.
        can_resume: staged.is_some_and(|it| it.identity == source.identity),
        pending_mark: Some(source),
    };
    if staging.can_resume {
        staging.pending_mark = None;
    }

    let in_backup =
        |path: &Path| Path::new(end.log.name()).join(path.file_name().unwrap_or_default());
    let (mut steps, mut ends, mut wanted) = (Vec::new(), Vec::<LogPoint>::new(), BTreeSet::new());
    for segment in segments.iter().take_while(|it| it.base_offset <= end.offset) {
        let base = segment.base_offset;
        let expected = ends.last().map_or(segments.start_offset.min(base), |it| it.offset);
        check_gap(disk, store, expected..base).await?;
        let (copy, segment_end) = staging.copy_segment(segment, meter).await?;
        let kinds = [SegmentFile::OffsetIndex, SegmentFile::TimeIndex, SegmentFile::Summary];
        let (log, indexes) = (SegmentFile::Log.path(dir, base), kinds.map(|it| it.path(dir, base)));
        match copy {
            SegmentCopy::Kept => {}
            SegmentCopy::Whole => steps.push(Step::Replace(in_backup(&log))),
            SegmentCopy::From(position) => steps.push(Step::Append(in_backup(&log), position)),
        }
        if copy != SegmentCopy::Kept {
            steps.extend(indexes.iter().map(|path| Step::Replace(in_backup(path))));
        }
        wanted.extend(indexes.into_iter().chain([log]));
        ends.push(segment_end);
    }
    let reached = ends.last().copied().filter(|it| it.offset == end.offset);
    let durable = reached.ok_or_else(|| store.missing(segments.start_offset..end.offset))?;

    let mark = mark_for_copy(disk, source, old, durable, segments.start_offset);
    if Some(mark) != old {
        staging.stage_mark().await?;
        stage_file(disk, &mark_path, mark.encode_file()).await?;
        steps.push(Step::Replace(in_backup(&mark_path)));
    }
    wanted.insert(mark_path);
    let staged = BTreeSet::from_iter(steps.iter().map(|step| match step {
        Step::Replace(it) | Step::Append(it, _) => names::temporary(it),
        _ => PathBuf::new(),
    }));
    for entry in disk.list(dir).await?.into_iter().filter(|entry| !entry.is_dir) {
        let path = dir.join(&entry.name);
        let is_ours =
            names::parse_numbered(&entry.name).is_some() || entry.name.starts_with("uringlog.");
        if is_ours && !wanted.contains(&path) && !staged.contains(&in_backup(&path)) {
            steps.push(Step::Remove(in_backup(&path)));
        }
    }
    if !steps.is_empty() {
        disk.sync_dir(dir).await?;
    }
    Ok(Copy { steps, ends })
}

fn mark_for_copy(
    disk: &Disk,
    source: Mark,
    old: Option<Mark>,
    durable: LogPoint,
    start_offset: Offset,
) -> Mark {
    let of_segment = |mark: &Mark| mark.durable.segment == durable.segment;
    let known = [Some(source), old].into_iter().flatten().find(of_segment);
    Mark {
        sequence: 1,
        durable,
        segment_created: known.map_or(disk.host().wall_clock(), |it| it.segment_created),
        start_offset: start_offset.min(durable.offset),
        gapless_from: source.gapless_from.min(durable.offset),
        clean_below: source.clean_below.min(durable.offset),
        ..source
    }
}
