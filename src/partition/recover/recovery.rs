//! Works out where a partition's log ends. Beyond finishing what was `Interrupted`, it changes no
//! byte; the `Cut` that it returns does.
//!
//! | Found | Meaning |
//! |---|---|
//! | A bad batch or a gap above the durable point | A torn write. The log ends there. |
//! | Fewer bytes than the durable point | Damage. The rest is readable; appends are refused. |
//! | A bad batch below the durable point | Damage, which the read that meets it reports. |
//! | No mark, as in Kafka's directories | Only the last segment may be cut. |

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::cut::{Cut, Excess};
use super::listing::{Listing, list, log_bases};
use crate::error::{Error, Operation, Result};
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::Mark;
use crate::format::extent::{Extent, LogPoint};
use crate::format::kafka_checkpoint;
use crate::format::names::{self, KAFKA_START_FILE, MARK_FILE, SegmentFile};
use crate::io::{Advice, Disk, OpenMode, if_found};
use crate::partition::RecoveryEvent;
use crate::partition::log::GapRule;
use crate::partition::store::index_files::read_summary;
use crate::partition::store::mark::StoredMark;
use crate::partition::store::scanner::Scanner;
use crate::partition::store::segment::Segment;
use crate::partition::store::walk::{Bounds, Step, Walk};

const LARGEST_CHECKPOINT: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::partition) enum Access {
    /// The caller holds the lock, for this and for `Repair`. What is found is synced, so that it
    /// can be built on.
    Open,
    Repair,
    /// A writer may be running, for this and for `Verify`.
    Follow,
    Verify,
}

impl Access {
    pub fn is_read_only(self) -> bool {
        matches!(self, Self::Follow | Self::Verify)
    }
}

pub(in crate::partition) struct Recovered {
    pub segments: Vec<Arc<Segment>>,
    /// The stored mark, or the one to start from.
    pub mark: Mark,
    pub mark_is_stored: bool,
    /// Unless read-only, everything before it is durable.
    pub end: LogPoint,
    pub segment_created: i64,
    /// How much of the last segment its index files cover.
    pub indexed_len: Option<u64>,
    pub cut: Cut,
    /// Segments whose index files are known to need writing.
    pub unindexed: Vec<u64>,
    /// Segments that are known only by their summaries.
    pub vanished: Vec<u64>,
    /// Segments below the start of the log whose files have yet to be removed.
    pub leftovers: Vec<u64>,
    /// Read-only, it can end where a truncation that is under way starts.
    pub is_truncating: bool,
    /// Set if the end of the log is lost, so that there is nowhere to append.
    pub damage: Option<Error>,
}

impl Recovered {
    /// For a partition that could not be recovered.
    pub fn nothing() -> Self {
        Self { segments: Vec::new(), ..Self::new_partition(0) }
    }

    pub fn new_partition(segment_created: i64) -> Self {
        let end = LogPoint::start_of(0);
        Self {
            segments: vec![Segment::stored(0..0, Some(0))],
            mark: Mark::first(end, segment_created),
            mark_is_stored: false,
            end,
            segment_created,
            indexed_len: None,
            cut: Cut::default(),
            unindexed: Vec::new(),
            vanished: Vec::new(),
            leftovers: Vec::new(),
            is_truncating: false,
            damage: None,
        }
    }
}

pub(in crate::partition) async fn recover(
    disk: &Disk,
    dir: &Path,
    access: Access,
    events: &mut Vec<RecoveryEvent>,
) -> Result<Recovered> {
    let Listing { mark, files, leftovers, interrupted } = list(disk, dir, access, events).await?;
    let (stored_mark, mut bases) = (mark.get(), log_bases(&files));

    let vestige = match stored_mark {
        Some(_) => None,
        None => vestige_of_mark(disk, dir, &files).await?,
    };
    // One that is damaged has been reported.
    if vestige.is_some() && matches!(mark, StoredMark::Absent) {
        events.push(RecoveryEvent::MetadataIgnored { path: dir.join(MARK_FILE) });
    }
    if bases.is_empty() && stored_mark.is_none() && vestige.is_none() {
        // Starting again at offset 0 would reuse acknowledged offsets.
        let cause = io::Error::new(
            io::ErrorKind::NotFound,
            "it holds no segment; restore it from a copy, or repair it",
        );
        return Err(Error::io(Operation::Open, dir, cause));
    }
    let gapless_from =
        stored_mark.map(|mark| mark.gapless_from).or(vestige.map(|it| it.gapless_from));
    if !access.is_read_only() {
        // A killed process may have left names that it never synced.
        disk.sync_dir(dir).await?;
    }

    let (mut durable, summarised) = durable_point(disk, dir, &files, stored_mark).await?;
    let mut cut = Cut::default();
    let truncated_to = interrupted.truncation.as_ref().map(|plan| plan.kept);
    durable = truncated_to.unwrap_or(durable);
    let mut damage = check_present(disk, dir, durable).await?;
    if let Some(&last) = bases.last().filter(|&&last| damage.is_some() && last > durable.segment) {
        // The log went on past the damage, which reads will report.
        (durable, damage) = (LogPoint::start_of(last), None);
    }
    let mut ends = Vec::new();
    if damage.is_none() && truncated_to.is_none() {
        let unchecked = bases.partition_point(|&base| base < durable.segment);
        if stored_mark.is_none() && !access.is_read_only() {
            sync_adopted(disk, dir, &bases[..unchecked]).await?;
        }
        let gaps = GapRule { gapless_from: gapless_from.unwrap_or(u64::MAX) };
        // With no mark, open cuts at the first bad batch, as Kafka does. But if good ones follow,
        // it may as well be damage, and the caller has asked to have that found.
        let rules = ScanRules {
            gaps,
            syncs: !access.is_read_only(),
            passes_damage: stored_mark.is_none()
                && matches!(access, Access::Repair | Access::Verify),
        };
        ends = scan_from(disk, dir, durable, &bases[unchecked..], rules, &mut cut).await?;
        bases.truncate(unchecked + ends.len());
    }
    let end = ends.last().copied().unwrap_or(durable);

    let now = disk.host().wall_clock();
    let segment_created = match stored_mark {
        Some(mark) if mark.durable.segment == end.segment => mark.segment_created,
        _ if ends.is_empty() => now,
        // The nearest thing to it that there is.
        _ => disk.stat(&SegmentFile::Log.path(dir, end.segment)).await?.modified.min(now),
    };
    let first_base = bases.first().copied().unwrap_or(end.offset);
    let start_offset = match (stored_mark, vestige) {
        (None, None) => brokers_start(disk, dir, end.offset).await?.max(first_base),
        _ => vestige.map_or(first_base, |it| it.start_offset.min(first_base)),
    };
    if access == Access::Follow && stored_mark.is_none() {
        events.extend(cut.trim.iter().filter(|excess| !excess.keep.is_empty()).map(|excess| {
            let path = SegmentFile::Log.path(dir, excess.segment);
            RecoveryEvent::TornTailIgnored { path, position: excess.keep.start }
        }));
    }
    let gapless_from = gapless_from.unwrap_or(end.offset);
    let first_mark = Mark { start_offset, gapless_from, ..Mark::first(end, segment_created) };

    let known_len =
        |base| ends.iter().chain([&end]).find(|end| end.segment == base).map(|end| end.position);
    let end_offsets = bases.iter().skip(1).copied().chain([end.offset]);
    let segments =
        bases.iter().zip(end_offsets).map(|(&base, end)| match interrupted.condemns(base) {
            true => Segment::in_swap(base..end),
            false => Segment::stored(base..end, known_len(base)),
        });
    let lacks_indexes = |base| {
        [SegmentFile::OffsetIndex, SegmentFile::TimeIndex]
            .iter()
            .any(|&kind| !files.contains(&(base, kind)))
    };
    let vanished = files.iter().filter(|&&(base, kind)| {
        kind == SegmentFile::Summary && !files.contains(&(base, SegmentFile::Log))
    });
    // The last segment is indexed when it is first used, so that opening need not read it all.
    let sealed = bases.iter().copied().filter(|&base| base != end.segment);
    Ok(Recovered {
        segments: segments.collect(),
        mark: stored_mark.unwrap_or(first_mark),
        mark_is_stored: matches!(mark, StoredMark::Sound(_)),
        end,
        segment_created,
        indexed_len: summarised
            .filter(|point| point.segment == end.segment && !lacks_indexes(end.segment))
            .map(|point| point.position),
        cut,
        unindexed: sealed.filter(|&base| base >= durable.segment || lacks_indexes(base)).collect(),
        vanished: vanished.map(|(base, _)| *base).collect(),
        leftovers,
        is_truncating: truncated_to.is_some(),
        damage,
    })
}

/// Where a Kafka broker has recorded that the log starts, which can be inside a segment.
async fn brokers_start(disk: &Disk, dir: &Path, end_offset: u64) -> Result<u64> {
    let name = dir.file_name().and_then(|name| names::parse_partition_dir(name.to_str()?));
    let file = disk.read_file(&dir.with_file_name(KAFKA_START_FILE), LARGEST_CHECKPOINT).await?;
    let start = name
        .zip(file)
        .and_then(|((topic, number), file)| kafka_checkpoint::offset_of(&file, topic, number));
    // One beyond the end is about some other copy of the partition.
    Ok(start.filter(|&start| start <= end_offset).unwrap_or(0))
}

/// What summaries still show of a lost mark.
#[derive(Clone, Copy)]
struct Vestige {
    start_offset: u64,
    gapless_from: u64,
}

async fn vestige_of_mark(
    disk: &Disk,
    dir: &Path,
    files: &BTreeSet<(u64, SegmentFile)>,
) -> Result<Option<Vestige>> {
    for &(base, _) in files.iter().filter(|(_, kind)| *kind == SegmentFile::Summary) {
        if let Some(summary) = read_summary(disk, dir, base).await? {
            return Ok(Some(Vestige { start_offset: base, gapless_from: summary.gapless_from }));
        }
    }
    Ok(None)
}

/// The furthest point that the mark or a summary shows to be durable, and that summary's end.
async fn durable_point(
    disk: &Disk,
    dir: &Path,
    files: &BTreeSet<(u64, SegmentFile)>,
    mark: Option<Mark>,
) -> Result<(LogPoint, Option<LogPoint>)> {
    let newest_first =
        |wanted| files.iter().rev().filter(move |(_, kind)| *kind == wanted).map(|(base, _)| *base);
    let last_start = LogPoint::start_of(newest_first(SegmentFile::Log).next().unwrap_or(0));
    let marked = mark.map_or(last_start, |mark| mark.durable);
    for base in newest_first(SegmentFile::Summary).take_while(|&base| base >= marked.segment) {
        if let Some(summary) = read_summary(disk, dir, base).await? {
            return Ok((marked.max(summary.extent.end), Some(summary.extent.end)));
        }
    }
    Ok((marked, None))
}

/// The damage, if the segment that holds the durable point is missing or ends before it.
async fn check_present(disk: &Disk, dir: &Path, durable: LogPoint) -> Result<Option<Error>> {
    let path = SegmentFile::Log.path(dir, durable.segment);
    let offsets = durable.segment..durable.offset;
    Ok(match if_found(disk.stat(&path).await)? {
        None => Some(Error::MissingOffsets { path: dir.into(), offsets }),
        Some(info) if info.len < durable.position => Some(Error::Corrupt {
            path,
            position: info.len,
            offsets,
            reason: "the file has been cut short",
        }),
        Some(_) => None,
    })
}

/// Our first mark will vouch for these segments, and whoever wrote them may not have synced.
async fn sync_adopted(disk: &Disk, dir: &Path, bases: &[u64]) -> Result<()> {
    for &base in bases {
        let path = SegmentFile::Log.path(dir, base);
        disk.with_file(&path, OpenMode::Read, async |file| disk.sync(&file).await).await?;
    }
    Ok(())
}

struct ScanRules {
    gaps: GapRule,
    syncs: bool,
    passes_damage: bool,
}

/// Follows the log from `durable` through `bases` to its first hole. Gives the end of each segment
/// up to there, and adds everything after to `cut`.
async fn scan_from(
    disk: &Disk,
    dir: &Path,
    durable: LogPoint,
    bases: &[u64],
    ScanRules { gaps, syncs, passes_damage }: ScanRules,
    cut: &mut Cut,
) -> Result<Vec<LogPoint>> {
    let mut ends: Vec<LogPoint> = Vec::new();
    for &segment in bases {
        // Reading ahead would cache the preallocated zeros, which stops them being a hole.
        let mode = if syncs { OpenMode::ReadRandom } else { OpenMode::ReadDirect };
        let file = disk.open(&SegmentFile::Log.path(dir, segment), mode).await?;
        let len = disk.stat(file.path()).await?.len;
        let mut scanner = Scanner::new(disk, &file, len);
        let mut end = match ends.last() {
            None => durable,
            Some(previous) if previous.offset == segment => LogPoint::start_of(segment),
            Some(_) => {
                cut.remove.push(Excess { segment, keep: 0..scanner.end_of_data(0).await? });
                continue;
            }
        };

        // What is accepted must be durable. After a failed sync, the cache can also hold bytes
        // that it will never write, so only what is read back from the disk counts.
        if syncs {
            disk.sync(&file).await?;
            if len > end.position {
                disk.advise(&file, Advice::Evict).await?;
            }
        }
        if passes_damage {
            let bounds = Bounds::of_unknown(segment, len, gaps);
            let mut walk = Walk::new(disk, &file, end, bounds);
            while let Some(step) = walk.next().await? {
                if let Step::Batch(_) = step {
                    end = walk.at;
                }
            }
        }
        while end.position < len {
            let so_far = Extent { end, ..Extent::empty(segment) };
            let fits = |batch: &BatchHeader| {
                gaps.allows(end.offset, batch.base_offset) && so_far.can_index(batch)
            };
            match scanner.batch_at(end.position, fits).await? {
                Ok(batch) => {
                    end = LogPoint {
                        segment,
                        position: end.position + batch.len as u64,
                        offset: batch.next_offset(),
                    }
                }
                Err(_) => break,
            }
        }
        if end.position < len {
            cut.trim.push(Excess {
                segment,
                keep: end.position..scanner.end_of_data(end.position).await?,
            });
        }
        ends.push(end);
    }
    Ok(ends)
}
