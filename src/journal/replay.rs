//! Writes the journal's entries into their segments, before any partition is recovered.
//!
//! Every write puts the same bytes in the same place as the first time, so replay can be repeated, and
//! files can go in any order. A file is removed only once all that it holds is synced in the segments.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};

use super::contents::{Contents, Damage, Run};
use super::directory::{JournalDir, find_loss};
use super::selection::{last_segment, read_mark, select};
use crate::error::{Error, Result};
use crate::format::loss::Loss;
use crate::format::names::{self, MARK_FILE, RESERVE_FILE};
use crate::io::{Advice, Disk, OpenMode, if_found};
use crate::units::FilePosition;

#[derive(Default)]
pub(crate) struct Replayed {
    /// By directory, the partitions that lack some of their entries. They must not be recovered, since
    /// that would give those entries' offsets out again.
    pub failures: BTreeMap<PathBuf, Error>,
    /// Each with the copy that has been kept of its file, if there was room for one.
    pub damage: Vec<(Damage, Option<PathBuf>)>,
    /// By directory, the partitions whose entries had no place in their logs, and the copy of their file.
    pub dropped: Vec<(PathBuf, Option<PathBuf>)>,
    /// By directory, the highest epoch of such entries that is above the log's. The log's next epoch must be
    /// higher still, or those entries would count if their file stayed.
    pub later_epochs: BTreeMap<PathBuf, u64>,
    /// The latest loss of records that this replay or an earlier replay has found.
    pub loss: Option<Loss>,
}

impl Replayed {
    /// Whether every partition needs a new epoch before its next append.
    pub fn needs_epochs(&self) -> bool {
        self.loss.is_some_and(|loss| !loss.epochs_raised)
    }

    /// Replay removes what shows a loss, so it must not go on until the loss is stored. On a full disk
    /// the reserve makes room, and is filled again later in the open.
    async fn note_loss(&mut self, disk: &Disk, data_dir: &Path) -> Result<()> {
        let loss = *self.loss.insert(Loss::after(self.loss, disk));
        match loss.store(disk, data_dir).await {
            Err(lack) if lack.is_cured_by_space() => {
                disk.free_blocks_of(&data_dir.join(RESERVE_FILE)).await.or(Err(lack))?;
                loss.store(disk, data_dir).await
            }
            stored => stored,
        }
    }
}

/// What has become of one partition's entries in one file.
enum Outcome {
    Applied,
    /// The segment that holds the log's end is missing. Recovery reports that, and refuses appends.
    SegmentMissing,
    /// The entries are for a later segment than the log has, as in an older copy, or a damaged mark cannot
    /// place them. Recovery decides whether the log can go on.
    BeyondTheLog,
    /// Some entries are from after a truncation that the log has not had. This is their highest epoch.
    LaterEpoch(u64),
}

/// `exists` says whether a topic has the partition with some directory name. If the log's last segment
/// is missing, its entries stay in the journal for its return, unless this `is_repair`. Other entries
/// that have no segment go to a `.cut` copy, and count as a loss.
pub(crate) async fn replay(
    disk: &Disk,
    dir: &JournalDir,
    exists: impl Fn(&str) -> Result<bool>,
    is_repair: bool,
) -> Result<Replayed> {
    // A file whose removal is unsynced could come back with a frame that was in doubt. This replay would
    // not have seen that frame, so its offsets may have been given out again.
    if_found(disk.sync_dir(&dir.path).await)?;
    let reading = if is_repair { disk.salvaging() } else { disk.clone() };
    // One file's entries are in memory at a time.
    let (files, damage) = Contents::survey(&reading, &dir.data_dir).await?;
    let loss = Loss::read(disk, &dir.data_dir).await?;
    let mut replayed = Replayed { loss, ..Replayed::default() };
    replayed.damage.extend(find_loss(disk, &dir.data_dir).await?.map(|loss| (loss, None)));
    // This comes before any file goes, since one file's damage may show only in the next.
    if !(damage.is_empty() && replayed.damage.is_empty()) {
        replayed.note_loss(disk, &dir.data_dir).await?;
    }
    for file in files {
        make_durable(disk, &file).await.or_else(|it| if is_repair { Ok(()) } else { Err(it) })?;
        let (runs, newly_found) = Contents::runs_in(&reading, &file).await?;
        let apply = async |(name, runs): (&String, &Vec<Run>)| {
            let partition = dir.data_dir.join(name);
            (apply(disk, &reading, &partition, runs).await, partition)
        };
        let mut existing = Vec::new();
        for (name, runs) in &runs {
            existing.extend(exists(name)?.then_some((name, runs)));
        }
        let outcomes = stream::iter(existing).map(apply);
        let (mut is_needed, mut dropped) = (false, Vec::new());
        for (outcome, partition) in
            outcomes.buffered(Disk::BRIEF_DESCRIPTORS).collect::<Vec<_>>().await
        {
            match outcome {
                Ok(Outcome::Applied) => {}
                Ok(Outcome::SegmentMissing) if !is_repair => is_needed = true,
                Ok(Outcome::LaterEpoch(epoch)) => {
                    let highest = replayed.later_epochs.entry(partition.clone()).or_default();
                    *highest = epoch.max(*highest);
                    dropped.push(partition);
                }
                Ok(_) => dropped.push(partition),
                Err(failure) => {
                    replayed.failures.insert(partition, failure);
                    is_needed = true;
                }
            }
        }

        let surveyed = damage.iter().find(|damage| damage.path == file);
        let (damage, mut copy) = (surveyed.or(newly_found.as_ref()), None);
        if !dropped.is_empty() || damage != surveyed {
            replayed.note_loss(disk, &dir.data_dir).await?;
        }
        if !is_needed && (damage.is_some() || !dropped.is_empty()) {
            copy = check_tidied(keep_copy(disk, &dir.data_dir, &file).await, is_repair)?;
            is_needed = copy.is_none();
        }
        replayed.dropped.extend(dropped.into_iter().map(|partition| (partition, copy.clone())));
        replayed.damage.extend(damage.map(|damage| (damage.clone(), copy)));
        if !is_needed {
            check_tidied(disk.remove(&file).await, is_repair)?;
        }
    }
    check_tidied(dir.remove_if_empty(disk).await, is_repair).map(|_| replayed)
}

/// A killed writer's last frame may be only in some cache. If a power cut took it half way through its
/// replay, half of an atomic append would remain.
async fn make_durable(disk: &Disk, path: &Path) -> Result<()> {
    let sync_and_evict = async |file| {
        disk.sync(&file).await?;
        disk.advise(&file, Advice::Evict).await
    };
    disk.with_file(path, OpenMode::Read, sync_and_evict).await
}

/// A replayed file that stays does no harm, except after a repair, which moves batches.
fn check_tidied<T>(tidying: Result<T>, is_repair: bool) -> Result<Option<T>> {
    match tidying {
        Err(error) if !is_repair => tracing::warn!(%error, "the replayed journal remains"),
        other => return other.map(Some),
    }
    Ok(None)
}

/// The bytes are written even if the file seems to have them. After a failed sync, the page cache can
/// hold bytes that the kernel will never write.
async fn apply(disk: &Disk, reading: &Disk, dir: &Path, runs: &[Run]) -> Result<Outcome> {
    let mark = read_mark(reading, dir).await?;
    let is_written = async {
        let Some(patch) = select(disk, dir, mark.as_ref(), runs).await? else { return Ok(false) };
        let write = async |file| {
            for (position, batches) in &patch.pieces {
                disk.write_bytes(&file, *position, batches.to_vec()).await?;
            }
            disk.sync(&file).await.map(|()| true)
        };
        disk.with_file(&patch.path, OpenMode::Write { direct: false }, write).await
    };
    let later_epoch = runs.iter().filter_map(|run| run.later_epoch(mark.as_ref()?)).max();
    let is_beyond = match (if_found(is_written.await)?, mark) {
        (None, Some(mark)) if last_segment(disk, dir).await? >= Some(mark.durable.segment) => true,
        (None, _) => return Ok(Outcome::SegmentMissing),
        // With no mark file at all, the topic may have been created again.
        (Some(false), None) => {
            let last = last_segment(disk, dir).await?;
            if_found(disk.stat(&dir.join(MARK_FILE)).await)?.is_some()
                && runs.iter().any(|run| Some(run.destination.segment) >= last)
        }
        (Some(_), _) => false,
    };
    let otherwise = if is_beyond { Outcome::BeyondTheLog } else { Outcome::Applied };
    Ok(later_epoch.map_or(otherwise, Outcome::LaterEpoch))
}

async fn keep_copy(disk: &Disk, data_dir: &Path, path: &Path) -> Result<PathBuf> {
    let kept_in = disk.unused_name(|copy| names::cut_journal(data_dir, copy)).await?;
    let (source, end) = (disk.open(path, OpenMode::Read).await?, disk.stat(path).await?.end());
    let (salvaging, start) = (disk.salvaging(), FilePosition::ZERO);
    let fill =
        async |target: &_| salvaging.copy(&source, start..end, target, start).await.map(drop);
    disk.create_file(&kept_in, fill).await?;
    disk.sync_dir(data_dir).await.map(|()| kept_in)
}
