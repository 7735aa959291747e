//! The file work of dropping a log's tail.
//!
//! The truncation file says how the log is to end. Once that is durable the truncation has
//! happened, and applying it can be interrupted and done again. Nothing is appended until the file
//! is durably gone.

use std::path::Path;

use crate::error::{Error, Result};
use crate::format::batch::{self, BatchHeader};
use crate::format::checkpoint::{Truncation, Unreadable};
use crate::format::extent::{Extent, LogPoint, MAX_RELATIVE};
use crate::format::index::Indexes;
use crate::format::names::{self, SHORTENED_FILE, SPARE_FILE, SegmentFile, TRUNCATION_FILE};
use crate::format::rewrite;
use crate::io::{Disk, OpenMode, if_found};
use crate::partition::Log;
use crate::partition::store::index_files::IndexContents;
use crate::partition::store::mark::MarkFile;
use crate::partition::store::scanner::Scanner;
use crate::partition::store::unpack::{repack, unpack};
use crate::partition::store::walk::Damage;

/// How the segment with these indexes is to end at `offset`, and the indexes that it then has.
pub(in crate::partition) async fn plan(
    disk: &Disk,
    log: &Log,
    mut indexes: IndexContents,
    offset: u64,
) -> Result<(Truncation, IndexContents)> {
    let LogPoint { segment, position: len, offset: end_offset } = indexes.extent.end;
    let path = SegmentFile::Log.path(&log.dir, segment);
    let file = disk.open(&path, OpenMode::ReadRandom).await?;
    let mut scanner = Scanner::new(disk, &file, len);
    let damaged = |position, flaw| {
        Damage { bytes: position..len, offsets: segment..end_offset, flaw }.error(&path)
    };
    let (rule, limit) = (log.settings().index_rule(), log.settings().max_uncompressed_bytes);

    // The entries below the cut stay, so that only one interval is read.
    let searched = Indexes::new(segment, &indexes.offsets, &indexes.times);
    indexes.extent = match offset.checked_sub(1).and_then(|last| searched.scan_range(last).from) {
        None => Extent::empty(segment),
        Some(entry) => {
            let batch = scanner.batch_at(entry.position, |batch| batch.last_offset == entry.offset);
            let batch = batch.await?.map_err(|flaw| damaged(entry.position, flaw))?;
            indexes.extent.as_of(searched, entry, batch.len as u64)
        }
    };
    indexes.offsets.truncate(indexes.extent.offset_index_len());
    indexes.times.truncate(indexes.extent.time_index_len());

    let mut last_batch = Vec::new();
    while let LogPoint { position, offset: reached, .. } = indexes.extent.end
        && reached < offset
        && position < len
    {
        let fits = |batch: &BatchHeader| log.gaps().allows(reached, batch.base_offset);
        let batch =
            scanner.batch_at(position, fits).await?.map_err(|flaw| damaged(position, flaw))?;
        if batch.next_offset() <= offset {
            indexes.add(&batch, rule);
            continue;
        }
        if batch.base_offset < offset || batch.is_legacy() {
            let stored = scanner.whole_batch(position, &batch).await?;
            let whole = unpack(&batch, stored, limit, || (path.clone(), position))?;
            let records = whole.header.records(&whole.plain);
            let kept: Vec<_> = records.map(|record| record.offset < offset).collect();
            if kept.contains(&true) {
                last_batch = repack(
                    &batch,
                    &rewrite::retain(&whole.header, &whole.plain, &kept, None),
                    limit,
                );
                batch::set_offsets(&mut last_batch, whole.header.base_offset..offset);
            }
        }
        break;
    }

    let kept = indexes.extent.end;
    if last_batch.is_empty() && kept.offset < offset {
        let is_lost = kept.position == len && !log.gaps().allows(kept.offset, offset);
        if is_lost || offset - segment > MAX_RELATIVE {
            return Err(log.missing(kept.offset..offset));
        }
        last_batch = batch::without_records(kept.offset..offset);
    }
    if let Ok(batch) = BatchHeader::parse(&last_batch) {
        indexes.add(&batch, rule);
    }
    Ok((Truncation { kept, last_batch, end_offset: offset }, indexes))
}

/// A file that `may_be_mapped` cannot be shortened, so it is copied. That comes before the commit,
/// so that a full disk leaves the log as it was.
pub(in crate::partition) async fn prepare(
    disk: &Disk,
    dir: &Path,
    plan: &Truncation,
    may_be_mapped: bool,
) -> Result<()> {
    let path = dir.join(SHORTENED_FILE);
    disk.remove(&path).await?;
    if may_be_mapped {
        let source =
            disk.open(&SegmentFile::Log.path(dir, plan.kept.segment), OpenMode::Read).await?;
        let fill = async |file: &_| {
            disk.copy(&source, 0..plan.kept.position, file, 0).await?;
            disk.write_bytes(file, plan.kept.position, plan.last_batch.clone()).await
        };
        disk.create_file(&path, fill).await?;
    }
    // Whatever has that name beside the truncation file is taken for this copy.
    disk.sync_dir(dir).await
}

pub(in crate::partition) async fn commit(disk: &Disk, dir: &Path, plan: &Truncation) -> Result<()> {
    disk.replace_file(&dir.join(TRUNCATION_FILE), plan.encode()).await?;
    disk.sync_dir(dir).await
}

pub(in crate::partition) async fn withdraw(disk: &Disk, dir: &Path) -> Result<()> {
    disk.remove(&dir.join(TRUNCATION_FILE)).await?;
    disk.sync_dir(dir).await
}

/// `None` if it is absent or damaged.
pub(in crate::partition) async fn read(disk: &Disk, dir: &Path) -> Result<Option<Truncation>> {
    let path = dir.join(TRUNCATION_FILE);
    match disk.read_file(&path, MAX_RELATIVE as usize).await?.as_deref().map(Truncation::decode) {
        Some(Err(Unreadable::NewerVersion(version))) => Err(Error::newer_format(path, version)),
        found => Ok(found.and_then(Result::ok)),
    }
}

/// `mark` is the log's, if it has one, with when the segment that becomes the last was created.
pub(in crate::partition) async fn apply(
    disk: &Disk,
    dir: &Path,
    plan: &Truncation,
    mark: Option<(&MarkFile, i64)>,
) -> Result<()> {
    let (kept, end) = (plan.kept, plan.end());
    let path = SegmentFile::Log.path(dir, kept.segment);
    disk.remove(&dir.join(SPARE_FILE)).await?;
    for entry in disk.list(dir).await?.iter().rev() {
        let is_dropped =
            names::parse_numbered(&entry.name).is_some_and(|(base, _)| base >= kept.segment);
        if is_dropped && !entry.is_dir && !path.ends_with(&entry.name) {
            disk.remove(&dir.join(&entry.name)).await?;
        }
    }
    if if_found(disk.rename(&dir.join(SHORTENED_FILE), &path).await)?.is_none() {
        let shorten = async |file| {
            disk.truncate(&file, kept.position).await?;
            disk.write_bytes(&file, kept.position, plan.last_batch.clone()).await?;
            disk.sync(&file).await
        };
        disk.with_file(&path, OpenMode::Write { direct: false }, shorten).await?
    }
    disk.sync_dir(dir).await?;
    if let Some((file, segment_created)) = mark {
        file.amend(disk, |mark| mark.truncate(end, segment_created)).await?;
    }
    withdraw(disk, dir).await
}
