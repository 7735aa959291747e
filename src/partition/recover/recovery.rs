//! The steps of recovery. Beyond finishing interrupted work they change no byte; the `Trim` that
//! they return does.
//!
//! | Found | Meaning |
//! |---|---|
//! | A bad batch or a gap above the durable point | A torn write. The log ends there. |
//! | Fewer bytes than the durable point | Damage. Appends are refused, unless later segments reach its offset. |
//! | A bad batch below the durable point | Damage, which the read that meets it reports. |
//! | No mark, as in Kafka's directories | Only the last segment may be trimmed, or those from the broker's recovery point on. |

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::access::Access;
use super::listing::{Listing, list};
use super::recovered::Recovered;
use super::tail::{Tail, TailRules, check_tail};
use crate::error::{Error, Operation, Result};
use crate::format::extent::LogPoint;
use crate::format::kafka_checkpoint;
use crate::format::mark::Mark;
use crate::format::names::{
    self, KAFKA_CLEAN_SHUTDOWN_FILE, KAFKA_RECOVERY_POINT_FILE, KAFKA_START_FILE, MARK_FILE,
    SegmentFile,
};
use crate::io::{Disk, OpenMode, if_found};
use crate::partition::events::RecoveryEvent;
use crate::partition::store::{GapRule, Segment, StoredMark, read_summary};
use crate::units::{FilePosition, Offset};

const LARGEST_KAFKA_CHECKPOINT: usize = 64 << 20;

pub(crate) async fn recover(
    disk: &Disk,
    dir: &Path,
    access: Access,
    events: &mut Vec<RecoveryEvent>,
) -> Result<Recovered> {
    let listing = list(disk, dir, access, events).await?;
    let steps = Steps { disk, dir, access, listing };

    let source = steps.find_mark_source(events).await?;
    steps.sync_names().await?;
    let durable = steps.find_durable_point(&source).await?;
    let (durable, tail) = steps.find_tail(&source, durable, events).await?;
    let end = durable.end_after(&tail);
    let segments = steps.list_segments(&tail, end);
    let segment_created = steps.find_creation_time(&source, &tail, end).await?;
    let mark = steps.mark_to_start_from(&source, &segments, end, segment_created).await?;

    Ok(Recovered {
        mark,
        mark_is_stored: matches!(steps.listing.mark, StoredMark::Sound(_)),
        needs_new_id: matches!(source, MarkSource::Kafka) && end.offset > Offset::ZERO,
        end,
        segment_created,
        indexed_to: steps.indexed_part_of_last_segment(&durable, end),
        unindexed: steps.unindexed_segments(&segments, &durable, end),
        vanished: steps.vanished_segments(),
        is_truncating: steps.listing.interrupted.truncation.is_some(),
        segments,
        trim: tail.trim,
        expired: steps.listing.expired,
        damage: durable.damage,
    })
}

struct Steps<'a> {
    disk: &'a Disk,
    dir: &'a Path,
    access: Access,
    listing: Listing,
}

/// Where recovery learns what the segments cannot say, such as where the log starts.
enum MarkSource {
    Mark(Mark),
    /// The mark is lost, and the oldest summary stands in for it.
    MarkFromSummary {
        start_offset: Offset,
        gapless_from: Offset,
    },
    /// We have never written here, so the log is Kafka's.
    Kafka,
}

struct DurablePoint {
    /// Everything before this point was synced.
    point: LogPoint,
    /// Where the newest readable summary ends. Summaries of segments before the mark's are ignored.
    summarised: Option<LogPoint>,
    /// Set if the files end before `point`.
    damage: Option<Error>,
}

impl DurablePoint {
    fn end_after(&self, tail: &Tail) -> LogPoint {
        tail.ends.last().copied().unwrap_or(self.point)
    }
}

impl Steps<'_> {
    fn bases(&self, kind: SegmentFile) -> impl DoubleEndedIterator<Item = Offset> {
        self.listing.files.bases(kind)
    }

    fn start_of_last_segment(&self) -> LogPoint {
        LogPoint::start_of(self.bases(SegmentFile::Log).next_back().unwrap_or_default())
    }

    async fn find_mark_source(&self, events: &mut Vec<RecoveryEvent>) -> Result<MarkSource> {
        if let Some(mark) = self.listing.mark.get() {
            return Ok(MarkSource::Mark(mark));
        }
        for base in self.bases(SegmentFile::Summary) {
            let Some(summary) = read_summary(self.disk, self.dir, base).await? else { continue };
            // The listing has already reported a mark that is damaged.
            if matches!(self.listing.mark, StoredMark::Absent) {
                events.push(RecoveryEvent::MetadataIgnored { path: self.dir.join(MARK_FILE) });
            }
            let gapless_from = summary.gapless_from;
            return Ok(MarkSource::MarkFromSummary { start_offset: base, gapless_from });
        }
        if self.bases(SegmentFile::Log).next().is_none() {
            // Starting again at offset 0 would reuse acknowledged offsets.
            let reason = "it holds no segment; restore it from a copy, or repair it";
            let cause = io::Error::new(io::ErrorKind::NotFound, reason);
            return Err(Error::io(Operation::Open, self.dir, cause));
        }
        Ok(MarkSource::Kafka)
    }

    /// A killed process may have left names that it never synced.
    async fn sync_names(&self) -> Result<()> {
        if self.access.is_read_only() { Ok(()) } else { self.disk.sync_dir(self.dir).await }
    }

    /// The furthest point that the mark or a summary shows to be durable.
    async fn find_durable_point(&self, source: &MarkSource) -> Result<DurablePoint> {
        let last_start = self.start_of_last_segment();
        let marked = match source {
            MarkSource::Mark(mark) => mark.durable,
            MarkSource::MarkFromSummary { .. } => last_start,
            MarkSource::Kafka => {
                self.kafkas_unsynced_segment().await?.map_or(last_start, LogPoint::start_of)
            }
        };
        let (mut summarised, mut furthest) = (None, marked);
        for base in self.bases(SegmentFile::Summary).filter(|&base| base >= marked.segment) {
            if let Some(summary) = read_summary(self.disk, self.dir, base).await? {
                let end = *summarised.insert(summary.extent.end);
                // A later segment can end sooner, if it comes from a copy that rolled elsewhere.
                if end.offset >= furthest.offset {
                    furthest = furthest.max(end);
                }
            }
        }
        let point = self.listing.interrupted.truncation.as_ref().map_or(furthest, |it| it.kept);
        Ok(DurablePoint { point, summarised, damage: self.damage_at(point).await? })
    }

    /// The error, if the segment that holds `durable` is missing or ends before that point.
    async fn damage_at(&self, durable: LogPoint) -> Result<Option<Error>> {
        let path = SegmentFile::Log.path(self.dir, durable.segment);
        let offsets = durable.segment..durable.offset;
        Ok(match if_found(self.disk.stat(&path).await)? {
            None => Some(Error::missing(self.dir, offsets)),
            Some(info) if info.end() < durable.position => {
                Some(Error::corrupt(&path, info.end(), offsets, "the file has been cut short"))
            }
            Some(_) => None,
        })
    }

    /// If the log went on in later segments after damage, so can appends, and reads report the damage.
    /// If those segments end before the durable point, an append would reuse an offset, so the damage
    /// stands.
    async fn find_tail(
        &self,
        source: &MarkSource,
        durable: DurablePoint,
        events: &mut Vec<RecoveryEvent>,
    ) -> Result<(DurablePoint, Tail)> {
        let last_start = self.start_of_last_segment();
        if durable.damage.is_some() && last_start.segment > durable.point.segment {
            let later = DurablePoint { point: last_start, damage: None, ..durable };
            let tail = self.check_tail(source, &later, events).await?;
            if later.end_after(&tail).offset >= durable.point.offset {
                return Ok((later, tail));
            }
        }
        let tail = self.check_tail(source, &durable, events).await?;
        Ok((durable, tail))
    }

    /// Finds how much of what follows the durable point is whole.
    async fn check_tail(
        &self,
        source: &MarkSource,
        durable: &DurablePoint,
        events: &mut Vec<RecoveryEvent>,
    ) -> Result<Tail> {
        if durable.damage.is_some() || self.listing.interrupted.truncation.is_some() {
            return Ok(Tail::default());
        }
        let (sealed, unchecked): (Vec<_>, Vec<_>) =
            self.bases(SegmentFile::Log).partition(|&base| base < durable.point.segment);
        let (has_mark, syncs) =
            (matches!(source, MarkSource::Mark(_)), !self.access.is_read_only());
        if syncs && !has_mark {
            self.sync_adopted_segments(&sealed).await?;
        }
        let gaps = match *source {
            MarkSource::Mark(Mark { gapless_from, .. })
            | MarkSource::MarkFromSummary { gapless_from, .. } => GapRule { gapless_from },
            MarkSource::Kafka => GapRule::ANY_GAP,
        };
        // With no mark, opening trims at the first bad batch, as Kafka does. `verify` and `repair`
        // instead treat a bad batch as damage if good batches follow it.
        let passes_damage = !has_mark && self.access.looks_for_damage();
        let rules = TailRules { gaps, syncs, passes_damage };
        let tail = check_tail(self.disk, self.dir, durable.point, &unchecked, rules).await?;

        if self.access == Access::Follow && !has_mark {
            for excess in tail.trim.shorten.iter().filter(|excess| !excess.torn.is_empty()) {
                let path = SegmentFile::Log.path(self.dir, excess.segment);
                let position = excess.torn.start.get();
                events.push(RecoveryEvent::TornTailIgnored { path, position });
            }
        }
        Ok(tail)
    }

    /// Our first mark will vouch for these segments, and whoever wrote them may not have synced.
    async fn sync_adopted_segments(&self, bases: &[Offset]) -> Result<()> {
        for &base in bases {
            let sync = async |file| self.disk.sync(&file).await;
            self.disk
                .with_file(&SegmentFile::Log.path(self.dir, base), OpenMode::Read, sync)
                .await?;
        }
        Ok(())
    }

    fn list_segments(&self, tail: &Tail, end: LogPoint) -> Vec<Arc<Segment>> {
        let is_kept =
            |base: &_| tail.trim.remove.binary_search_by_key(base, |it| it.segment).is_err();
        let bases = Vec::from_iter(self.bases(SegmentFile::Log).filter(is_kept));
        let end_offsets = bases.iter().skip(1).copied().chain([end.offset]);
        let known_end = |base| {
            tail.ends.iter().chain([&end]).find(|end| end.segment == base).map(|end| end.position)
        };
        let segment = |(&base, end_offset)| match self.listing.interrupted.supersedes(base) {
            true => Segment::in_swap(base..end_offset),
            false => Segment::stored(base..end_offset, known_end(base)),
        };
        bases.iter().zip(end_offsets).map(segment).collect()
    }

    /// When the last segment was created, from which `segment.ms` counts.
    async fn find_creation_time(
        &self,
        source: &MarkSource,
        tail: &Tail,
        end: LogPoint,
    ) -> Result<i64> {
        let now = self.disk.host().wall_clock();
        Ok(match source {
            MarkSource::Mark(mark) if mark.durable.segment == end.segment => {
                mark.segment_created.min(now)
            }
            _ if tail.ends.is_empty() => now,
            // The creation time is unknown, so use the file's modification time.
            _ => self
                .disk
                .stat(&SegmentFile::Log.path(self.dir, end.segment))
                .await?
                .modified
                .min(now),
        })
    }

    async fn mark_to_start_from(
        &self,
        source: &MarkSource,
        segments: &[Arc<Segment>],
        end: LogPoint,
        segment_created: i64,
    ) -> Result<Mark> {
        let first_base = segments.first().map_or(end.offset, |first| first.base_offset);
        let (start_offset, gapless_from) = match *source {
            MarkSource::Mark(mark) => return Ok(mark),
            MarkSource::MarkFromSummary { start_offset, gapless_from } => {
                (start_offset.min(first_base), gapless_from)
            }
            MarkSource::Kafka => {
                (self.kafkas_start_offset(end.offset).await?.max(first_base), end.offset)
            }
        };
        Ok(Mark { start_offset, gapless_from, ..Mark::first(end, segment_created) })
    }

    /// This partition's entry in one of a broker's checkpoint files.
    async fn kafkas_checkpoint(&self, file: &str) -> Result<Option<Offset>> {
        let name = self.dir.file_name().and_then(|name| names::parse_partition_dir(name.to_str()?));
        let file =
            self.disk.read_file(&self.dir.with_file_name(file), LARGEST_KAFKA_CHECKPOINT).await?;
        Ok(name
            .zip(file)
            .and_then(|((topic, number), file)| kafka_checkpoint::offset_of(&file, topic, number)))
    }

    /// Where a Kafka broker has recorded that the log starts, which can be inside a segment.
    async fn kafkas_start_offset(&self, end_offset: Offset) -> Result<Offset> {
        let start = self.kafkas_checkpoint(KAFKA_START_FILE).await?;
        // A start beyond the end is about some other copy of the partition.
        Ok(start.filter(|&start| start <= end_offset).unwrap_or_default())
    }

    /// The first segment that a broker which did not shut down may not have synced. A reader does not
    /// ask: the broker may be running, and every look would then scan all that it has not yet synced.
    async fn kafkas_unsynced_segment(&self) -> Result<Option<Offset>> {
        if self.access.is_read_only() || self.bases(SegmentFile::Log).nth(1).is_none() {
            return Ok(None);
        }
        let shut_down = self.disk.stat(&self.dir.with_file_name(KAFKA_CLEAN_SHUTDOWN_FILE)).await;
        if if_found(shut_down)?.is_some() {
            return Ok(None);
        }
        let Some(point) = self.kafkas_checkpoint(KAFKA_RECOVERY_POINT_FILE).await? else {
            return Ok(None);
        };
        let holding = self.bases(SegmentFile::Log).rfind(|&base| base <= point);
        Ok(holding.or(self.bases(SegmentFile::Log).next()))
    }

    fn indexed_part_of_last_segment(
        &self,
        durable: &DurablePoint,
        end: LogPoint,
    ) -> Option<FilePosition> {
        let summarised = durable.summarised.filter(|point| point.segment == end.segment)?;
        self.listing.files.has_indexes(end.segment).then_some(summarised.position)
    }

    /// The last segment is left out: it is indexed on first use, so that opening need not read it all.
    fn unindexed_segments(
        &self,
        segments: &[Arc<Segment>],
        durable: &DurablePoint,
        end: LogPoint,
    ) -> Vec<Offset> {
        let sealed = segments.iter().map(|it| it.base_offset).filter(|&base| base != end.segment);
        let files = &self.listing.files;
        sealed.filter(|&base| base >= durable.point.segment || !files.has_indexes(base)).collect()
    }

    fn vanished_segments(&self) -> Vec<Offset> {
        let has_log = |base| self.listing.files.has(base, SegmentFile::Log);
        self.bases(SegmentFile::Summary).filter(|&base| !has_log(base)).collect()
    }
}
