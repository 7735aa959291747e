//! The file work of truncating a log: plan, prepare, commit, apply.
//!
//! The truncation file says how the log is to end. Once that file is durable the truncation has
//! happened. Nothing is appended until the file is durably gone.

use std::path::Path;

use crate::error::{Error, Result};
use crate::format::batch::{self, BatchHeader};
use crate::format::extent::{Extent, MAX_RELATIVE};
use crate::format::names::{self, SHORTENED_FILE, SPARE_FILE, SegmentFile, TRUNCATION_FILE};
use crate::format::rewrite;
use crate::format::truncation::Truncation;
use crate::format::version::Unreadable;
use crate::io::{Disk, File, OpenMode, if_found};
use crate::partition::store::{
    Bounds, HeaderWalk, IndexContents, MarkFile, SegmentStore, Unpacked, repack, unpack,
};
use crate::units::{FilePosition, Offset};

/// How the segment with these indexes is to end at `offset`, and the indexes that it then has.
pub(crate) async fn plan(
    disk: &Disk,
    store: &SegmentStore,
    mut indexes: IndexContents,
    offset: Offset,
) -> Result<(Truncation, IndexContents)> {
    let end = indexes.extent.end;
    let path = store.log_path(end.segment);
    let file = disk.open(&path, OpenMode::ReadRandom).await?;
    let damaged = |position, flaw: batch::Flaw| {
        Error::corrupt(&path, position, end.segment..end.offset, flaw.describe())
    };
    let (rule, limit) = (store.settings().index_rule(), store.settings().max_uncompressed_bytes);
    let mut kept = Extent::empty(end.segment);
    let bounds = Bounds::of_file(end.segment, end.position, store.gaps());
    let mut walk = HeaderWalk::new(disk, &file, kept.end, bounds);

    // The index entries below `offset` stay, so that only one interval is read.
    if let Some(entry) = offset.previous().and_then(|last| indexes.search().scan_range(last).from) {
        let batch = walk.file.batch_at(entry.position, |batch| batch.last_offset == entry.offset);
        let batch = batch.await?.map_err(|flaw| damaged(entry.position, flaw))?;
        kept = indexes.extent.as_of(indexes.search(), entry, batch.len as u64);
        walk.at = kept.end;
    }
    indexes.rewind(kept);

    let mut last_batch = Vec::new();
    while walk.at.offset < offset && walk.at.position < end.position {
        let position = walk.at.position;
        let batch = walk.next_intact().await?.map_err(|flaw| damaged(position, flaw))?;
        if batch.next_offset() <= offset {
            indexes.add(&batch, rule);
        } else if batch.base_offset < offset || batch.is_legacy() {
            let stored = walk.file.whole_batch(position, &batch).await?;
            let whole = unpack(&batch, stored, limit, || (path.clone(), position))?;
            last_batch = shorten_batch(&batch, &whole, offset, limit);
        }
    }

    // If `offset` lies in a gap, a batch with no records carries the log up to it.
    let kept = indexes.extent.end;
    if last_batch.is_empty() && kept.offset < offset {
        let is_lost = kept.position == end.position && !store.gaps().allows(kept.offset, offset);
        if is_lost || offset - end.segment > MAX_RELATIVE {
            return Err(store.missing(kept.offset..offset));
        }
        last_batch = batch::without_records(kept.offset..offset);
    }
    if let Ok(batch) = BatchHeader::parse(&last_batch) {
        indexes.add(&batch, rule);
    }
    Ok((Truncation { kept, last_batch, end_offset: offset }, indexes))
}

/// The stored form of a batch with only its records below `offset`. Empty if it has none.
fn shorten_batch(
    stored: &BatchHeader,
    whole: &Unpacked<'_>,
    offset: Offset,
    limit: u64,
) -> Vec<u8> {
    let Unpacked { header, plain } = whole;
    let kept = Vec::from_iter(header.records(plain).map(|record| record.offset < offset));
    if !kept.contains(&true) {
        return Vec::new();
    }
    let mut shortened = repack(stored, &rewrite::retain(header, plain, &kept, None), limit);
    batch::set_offsets(&mut shortened, header.base_offset..offset);
    shortened
}

/// A segment that is mapped cannot be shortened, so it is copied. The copy precedes the commit, so
/// that a full disk leaves the log as it was. Settings do not say whether there is a mapping: one
/// can outlive its engine, in any process.
pub(crate) async fn prepare(disk: &Disk, dir: &Path, plan: &Truncation) -> Result<()> {
    let path = dir.join(SHORTENED_FILE);
    disk.remove(&path).await?;
    if let Some(source) = open_if_mapped(disk, dir, plan).await? {
        disk.create_file(&path, async |file| copy_kept(disk, &source, plan, file).await).await?;
    }
    // Recovery takes any file of that name for this copy, so an old file must be durably gone.
    disk.sync_dir(dir).await
}

/// The segment that is to be shortened, if any process has it mapped.
async fn open_if_mapped(disk: &Disk, dir: &Path, plan: &Truncation) -> Result<Option<File>> {
    let path = SegmentFile::Log.path(dir, plan.kept.segment);
    let file = disk.open(&path, OpenMode::Write { direct: false }).await?;
    Ok(disk.is_mapped(&file).await?.then_some(file))
}

async fn copy_kept(disk: &Disk, source: &File, plan: &Truncation, target: &File) -> Result<()> {
    disk.copy(source, FilePosition::ZERO..plan.kept.position, target, FilePosition::ZERO).await?;
    disk.write_bytes(target, plan.kept.position, plan.last_batch.clone()).await
}

/// For a segment that `prepare` did not copy. A reader may have mapped it since, but none can now.
async fn shorten(disk: &Disk, dir: &Path, plan: &Truncation) -> Result<()> {
    let path = SegmentFile::Log.path(dir, plan.kept.segment);
    if let Some(source) = open_if_mapped(disk, dir, plan).await? {
        let fill = async |file: &_| copy_kept(disk, &source, plan, file).await;
        return disk.replace_file_with(&path, fill).await;
    }
    let in_place = async |file| {
        disk.truncate(&file, plan.kept.position).await?;
        disk.write_bytes(&file, plan.kept.position, plan.last_batch.clone()).await?;
        disk.sync(&file).await
    };
    disk.with_file(&path, OpenMode::Write { direct: false }, in_place).await
}

pub(crate) async fn commit(disk: &Disk, dir: &Path, plan: &Truncation) -> Result<()> {
    disk.replace_file(&dir.join(TRUNCATION_FILE), plan.encode()).await?;
    disk.sync_dir(dir).await
}

pub(crate) async fn withdraw(disk: &Disk, dir: &Path) -> Result<()> {
    disk.remove(&dir.join(TRUNCATION_FILE)).await?;
    disk.sync_dir(dir).await
}

/// `None` if the truncation file is absent or damaged.
pub(crate) async fn read(disk: &Disk, dir: &Path) -> Result<Option<Truncation>> {
    let path = dir.join(TRUNCATION_FILE);
    match disk.read_file(&path, MAX_RELATIVE as usize).await?.as_deref().map(Truncation::decode) {
        Some(Err(Unreadable::NewerVersion(version))) => Err(Error::newer_format(path, version)),
        found => Ok(found.and_then(Result::ok)),
    }
}

/// `mark` is the log's mark, if there is one, with the creation time of the new active segment.
pub(crate) async fn apply(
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
        shorten(disk, dir, plan).await?;
    }
    disk.watch(&path).await?;
    disk.sync_dir(dir).await?;
    if let Some((file, segment_created)) = mark {
        file.amend(disk, |mark| mark.truncate(end, segment_created)).await?;
    }
    withdraw(disk, dir).await
}
