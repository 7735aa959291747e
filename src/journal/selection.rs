//! Which of a partition's entries belong in its log as that is now.
//!
//! An entry counts if it has the log's topic id and epoch, and lies above the durable mark. So one
//! from before a truncation, a compaction or a deletion of the topic does not come back. Only if the
//! mark is lost too can a truncated record return, which is the lesser harm.

use std::io::ErrorKind;
use std::path::Path;

use super::contents::Run;
use crate::error::{Error, Operation, Result};
use crate::format::journal::Destination;
use crate::format::mark::Mark;
use crate::format::names::{MARK_FILE, SegmentFile};
use crate::io::{Disk, OpenMode, Patch};
use crate::units::{FilePosition, Offset};

impl Run {
    fn end(&self) -> FilePosition {
        self.position + self.batches.len() as u64
    }

    /// Whether `mark` shows that the run will never be needed.
    pub fn is_behind(&self, mark: &Mark) -> bool {
        let Destination { topic_id, epoch, segment } = self.destination;
        let (epochs, durable) = (mark.identity.epochs, mark.durable);
        mark.identity.topic_id == Some(topic_id)
            && (epoch, segment, self.end()) <= (epochs.current, durable.segment, durable.position)
    }

    /// The run's epoch, if the log has yet to reach it.
    pub(super) fn later_epoch(&self, mark: &Mark) -> Option<u64> {
        let Destination { topic_id, epoch, .. } = self.destination;
        (mark.identity.topic_id == Some(topic_id) && epoch > mark.identity.epochs.current)
            .then_some(epoch)
    }
}

/// `None` if the mark is absent, damaged or from a newer release.
pub(super) async fn read_mark(disk: &Disk, dir: &Path) -> Result<Option<Mark>> {
    let bytes = disk.read_file(&dir.join(MARK_FILE), Mark::FILE_LEN).await?;
    Ok(bytes.and_then(|bytes| Mark::decode_file(&bytes).ok()))
}

/// The base offset of the last segment in `dir`.
pub(super) async fn last_segment(disk: &Disk, dir: &Path) -> Result<Option<Offset>> {
    let entries = disk.list(dir).await?;
    let files = entries.iter().filter_map(|entry| SegmentFile::parse(&entry.name));
    Ok(files.filter(|(_, kind)| *kind == SegmentFile::Log).map(|(base, _)| base).max())
}

/// What `runs` add to the partition in `dir`. Its `mark` was read after the runs were.
pub(super) async fn select(
    disk: &Disk,
    dir: &Path,
    mark: Option<&Mark>,
    runs: &[Run],
) -> Result<Option<Patch>> {
    match mark {
        Some(mark) if mark.identity.topic_id.is_some() => Ok(by_mark(dir, mark, runs)),
        _ if runs.is_empty() => Ok(None),
        _ => by_bytes(disk, dir, runs).await,
    }
}

fn by_mark(dir: &Path, mark: &Mark, runs: &[Run]) -> Option<Patch> {
    let counts = |run: &&Run| {
        let Destination { topic_id, epoch, .. } = run.destination;
        mark.identity.topic_id == Some(topic_id)
            && epoch == mark.identity.epochs.current
            && !run.is_behind(mark)
    };
    // A segment is synced before the next one has any entry.
    let last = runs.iter().filter(counts).map(|run| run.destination).max_by_key(|it| it.segment)?;
    let is_marked = last.segment == mark.durable.segment;
    Some(patch_of(
        dir,
        last,
        if is_marked { mark.durable.position } else { FilePosition::ZERO },
        runs,
    ))
}

/// With the mark lost, the newest entries count if they contradict no byte of the last segment.
async fn by_bytes(disk: &Disk, dir: &Path, runs: &[Run]) -> Result<Option<Patch>> {
    let no_segment = || Error::io(Operation::Open, dir, ErrorKind::NotFound.into());
    let last = last_segment(disk, dir).await?.ok_or_else(no_segment)?;
    let destinations = runs.iter().map(|run| run.destination);
    let newest = destinations.filter(|it| it.segment == last).max_by_key(|it| it.epoch);
    let Some(patch) = newest.map(|it| patch_of(dir, it, FilePosition::ZERO, runs)) else {
        return Ok(None);
    };
    // A topic that has been created again has an empty segment until it has a mark.
    let mut agrees = disk.stat(&patch.path).await?.len > 0;
    for (position, batches) in &patch.pieces {
        let range = *position..*position + batches.len() as u64;
        let read = async |file| disk.without_overlay().read(&file, range, Vec::new()).await;
        let stored = disk.with_file(&patch.path, OpenMode::ReadDirect, read).await?;
        agrees &= stored.iter().zip(&**batches).all(|(&old, &new)| old == 0 || old == new);
    }
    Ok(agrees.then_some(patch))
}

/// The bytes that `runs` have for `destination`, from position `from` on.
fn patch_of(dir: &Path, destination: Destination, mut from: FilePosition, runs: &[Run]) -> Patch {
    let mut runs = Vec::from_iter(runs.iter().filter(|run| run.destination == destination));
    runs.sort_by_key(|run| run.position);
    let mut pieces = Vec::new();
    for run in runs {
        let start = run.position.max(from);
        if start < run.end() {
            pieces.push((start, run.batches.slice((start - run.position) as usize..)));
            from = run.end();
        }
    }
    Patch { path: SegmentFile::Log.path(dir, destination.segment), pieces }
}
