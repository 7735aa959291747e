//! Writes the journal's entries into their segments, before any partition is recovered.
//!
//! Every write puts the same bytes in the same place as the first time, so replay can be repeated.
//! A file is removed only once all that it holds is synced in the segments.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};

use super::contents::{Contents, Damage, Run};
use super::directory::JournalDir;
use super::selection::{read_mark, select};
use crate::error::{Error, Result};
use crate::format::names;
use crate::io::{Disk, OpenMode};
use crate::units::FilePosition;

#[derive(Default)]
pub(crate) struct Replayed {
    /// By directory, the partitions that lack some of their entries. They must not be recovered, since
    /// that would give those entries' offsets out again.
    pub failures: BTreeMap<PathBuf, Error>,
    /// Each with the copy that has been kept of its file, if there was room for one.
    pub damage: Vec<(Damage, Option<PathBuf>)>,
    /// The copies of the files whose entries had no segment to go to, if those were given up.
    pub given_up: Vec<PathBuf>,
}

/// `exists` says whether a topic has the partition with some directory name. The entries of a segment
/// that is missing are kept for its return, unless `gives_up`.
pub(crate) async fn replay(
    disk: &Disk,
    dir: &JournalDir,
    exists: impl Fn(&str) -> bool,
    gives_up: bool,
) -> Result<Replayed> {
    let reading = if gives_up { disk.salvaging() } else { disk.clone() };
    let (contents, damage) = Contents::load(&reading, &dir.data_dir).await?;
    let apply = async |(name, runs): (&String, &Vec<Run>)| {
        let path = dir.data_dir.join(name);
        let failure = apply(disk, &path, runs).await.err()?;
        Some((path, failure, Vec::from_iter(runs.iter().map(|run| run.salt))))
    };
    let partitions = stream::iter(contents.runs.iter().filter(|(name, _)| exists(name)));
    let failures =
        partitions.map(apply).buffered(Disk::BRIEF_DESCRIPTORS).collect::<Vec<_>>().await;

    let (mut replayed, mut needed, mut unplaced) = (Replayed::default(), Vec::new(), Vec::new());
    for (path, failure, salts) in failures.into_iter().flatten() {
        // Recovery reports a missing segment, and refuses appends.
        let is_missing = failure.is_io(ErrorKind::NotFound);
        if is_missing && gives_up { &mut unplaced } else { &mut needed }.extend(salts);
        replayed.failures.extend((!is_missing).then_some((path, failure)));
    }
    for (path, file) in &contents.files {
        let is_among = |salts: &[u64]| file.header.is_some_and(|it| salts.contains(&it.salt));
        let (damage, mut may_go) = (damage.iter().find(|it| it.path == *path), !is_among(&needed));
        let mut copy = None;
        if may_go && (damage.is_some() || is_among(&unplaced)) {
            let copied = keep_copy(disk, &dir.data_dir, path).await;
            copy = if gives_up { Some(copied?) } else { copied.ok() };
            may_go = copy.is_some();
        }
        match damage {
            Some(damage) => replayed.damage.push((damage.clone(), copy)),
            None => replayed.given_up.extend(copy),
        }
        if may_go {
            warn_or_fail(disk.remove(path).await, gives_up)?;
        }
    }
    warn_or_fail(dir.remove_if_empty(disk).await, gives_up).map(|()| replayed)
}

/// Entries that have been replayed do no harm, but those that are given up must never come back.
fn warn_or_fail(removal: Result<()>, must_succeed: bool) -> Result<()> {
    match removal {
        Err(error) if !must_succeed => tracing::warn!(%error, "the replayed journal remains"),
        other => other?,
    }
    Ok(())
}

/// The bytes are written even if the file seems to have them. After a failed sync, the page cache can
/// hold bytes that the kernel will never write.
async fn apply(disk: &Disk, dir: &Path, runs: &[Run]) -> Result<()> {
    let mark = read_mark(disk, dir).await?;
    let Some(patch) = select(disk, dir, mark.as_ref(), runs).await? else { return Ok(()) };
    let write = async |file| {
        for (position, batches) in &patch.pieces {
            disk.write_bytes(&file, *position, batches.to_vec()).await?;
        }
        disk.sync(&file).await
    };
    disk.with_file(&patch.path, OpenMode::Write { direct: false }, write).await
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
