//! Decides what of a log to compact, and which records stay.
//!
//! Only segments behind the durable mark are read or replaced, so only durable records supersede
//! others. Segments are replaced oldest first, so a tombstone outlives its key's values.

use std::ops::Range;
use std::sync::Arc;

use super::cleaner::{Rewriter, Source};
use super::custody::Custody;
use super::key_map::KeyMap;
use super::pace::Pace;
use crate::error::Result;
use crate::format::batch::BatchHeader;
use crate::format::extent::MOST_OFFSETS;
use crate::format::names::{COMPACTED_FILE, SegmentFile};
use crate::format::rewrite;
use crate::partition::LogSettings;
use crate::partition::store::segment::Segment;
use crate::partition::store::unpack::{Unpacked, repack};

/// What a pass may work on.
pub(in crate::partition) struct Scope {
    /// From the start of the log.
    segments: Vec<Arc<Segment>>,
    dirty: Range<u64>,
    /// Of `LogSettings::WHOLE`.
    pub dirty_share: u64,
    pub is_due: bool,
}

enum Verdict {
    Keep,
    Drop,
    Replace(Vec<u8>),
}

/// The rules of one pass.
struct Sieve {
    keys: KeyMap,
    start_offset: u64,
    /// The keys of records from here on are not in the map.
    mapped_below: u64,
    /// The most that a batch may expand to.
    limit: u64,
    now: i64,
    new_horizon: i64,
    next_horizon: Option<i64>,
}

impl Sieve {
    fn judge(
        &mut self,
        stored: &BatchHeader,
        Unpacked { header, plain }: &Unpacked<'_>,
    ) -> Verdict {
        let tombstones_are_due = header.delete_horizon().is_some_and(|horizon| horizon <= self.now);
        let mut keeps_tombstone = false;
        let kept = header.records(plain).map(|record| {
            let is_kept = record.offset >= self.mapped_below
                || (record.offset >= self.start_offset
                    && record.key.is_some_and(|key| !self.keys.supersedes(key, record.offset))
                    && (record.value.is_some() || !tombstones_are_due));
            keeps_tombstone |= is_kept && record.value.is_none();
            is_kept
        });
        let kept: Vec<_> = kept.collect();
        // A tombstone's time starts only once it has been held against the records before it.
        let horizon = (keeps_tombstone && header.next_offset() <= self.mapped_below)
            .then(|| header.delete_horizon().unwrap_or(self.new_horizon));
        self.next_horizon = self.next_horizon.into_iter().chain(horizon).min();
        let gains_horizon = horizon.is_some() && header.delete_horizon().is_none();
        if !kept.contains(&true) {
            Verdict::Drop
        } else if kept.contains(&false) || gains_horizon {
            Verdict::Replace(repack(
                stored,
                &rewrite::retain(header, plain, &kept, horizon),
                self.limit,
            ))
        } else {
            Verdict::Keep
        }
    }
}

fn end_of(segments: &[Arc<Segment>]) -> u64 {
    segments.last().map_or(0, |last| last.reach().1)
}

impl Custody<'_> {
    pub(in crate::partition) async fn scope(&self) -> Result<Scope> {
        let (disk, log, settings) = (self.disk, self.log, Arc::clone(&self.log.settings()));
        let (mark, all) = (log.mark.get(), log.segments.load_full());
        let clean_below = mark.clean_below.max(all.start_offset);
        let (mut segments, mut clean, mut dirty, mut is_overdue) = (Vec::new(), 0, 0, false);
        for segment in all.below(mark.durable.segment) {
            let extent = segment.extent(disk, log).await?;
            let lag_ms = settings.min_compaction_lag_ms;
            if segment.reach().1 <= clean_below {
                clean += extent.end.position;
            } else if lag_ms > 0 && self.age_ms(segment).await? < lag_ms {
                break;
            } else {
                dirty += extent.end.position;
                is_overdue |= self.ms_since(extent.first_timestamp, segment).await?
                    > settings.max_compaction_lag_ms;
            }
            segments.push(Arc::clone(segment));
        }
        let share = u128::from(dirty) * u128::from(LogSettings::WHOLE);
        let dirty_share = share.div_ceil(u128::from(clean + dirty).max(1)) as u64;
        let now = disk.host().wall_clock();
        let is_due = dirty_share > settings.min_dirty_share
            || is_overdue
            || self.backlog.next_horizon.is_some_and(|horizon| horizon <= now);
        let dirty = clean_below..end_of(&segments).max(clean_below);
        Ok(Scope { segments, dirty, dirty_share, is_due })
    }

    /// One pass. Says whether the key map held all that was dirty.
    pub(in crate::partition) async fn compact(
        &mut self,
        scope: &Scope,
        keys: KeyMap,
        pace: &mut Pace<'_>,
    ) -> Result<bool> {
        let (disk, log) = (self.disk, self.log);
        let now = disk.host().wall_clock();
        let mut sieve = Sieve {
            keys,
            start_offset: log.offsets().start,
            mapped_below: scope.dirty.end,
            limit: log.settings().max_uncompressed_bytes,
            now,
            new_horizon: now.saturating_add_unsigned(log.settings().delete_retention_ms),
            next_horizon: None,
        };
        self.map_keys(scope, &mut sieve, pace).await?;
        let reached = scope.segments.partition_point(|it| it.base_offset < sieve.mapped_below);
        let mut rest = &scope.segments[..reached];
        if !rest.is_empty() {
            // The mark that was read at open may be only cached. The one before it could hold a
            // position in a segment that is about to be replaced.
            let end = end_of(rest);
            let note =
                log.mark.amend(disk, |mark| mark.rewritten_below = mark.rewritten_below.max(end));
            log.fence_if_sync_failed(note.await)?;
        }
        while !rest.is_empty() {
            let group;
            (group, rest) = rest.split_at(self.count_mergeable(rest).await?);
            if group.len() > 1 || self.would_change(&group[0], &mut sieve, pace).await? {
                self.rewrite(group, &mut sieve, pace).await?;
            }
        }
        if sieve.mapped_below > scope.dirty.start {
            let note = log.mark.amend(disk, |mark| mark.clean_below = sieve.mapped_below);
            log.fence_if_sync_failed(note.await)?;
        }
        self.backlog.next_horizon = sieve.next_horizon;
        log.resources.counters().compactions += 1;
        Ok(sieve.mapped_below == scope.dirty.end)
    }

    async fn map_keys(&self, scope: &Scope, sieve: &mut Sieve, pace: &mut Pace<'_>) -> Result<()> {
        for segment in scope.segments.iter().filter(|it| it.reach().1 > scope.dirty.start) {
            let mut is_full = false;
            let map = async |_: &_, _: &_, Unpacked { header, plain }: &Unpacked<'_>| {
                let mut dirty = header.records(plain).filter(|it| it.offset >= scope.dirty.start);
                let left_out =
                    dirty.find(|it| it.key.is_some_and(|key| !sieve.keys.put(key, it.offset)));
                if let Some(record) = left_out {
                    (sieve.mapped_below, is_full) = (record.offset, true);
                }
                Ok(!is_full)
            };
            Source::new(self.disk, self.log, segment).await?.each_batch(pace, map).await?;
            if is_full {
                break;
            }
        }
        Ok(())
    }

    /// How many of the first segments are sure to fit in one: at least the first.
    async fn count_mergeable(&self, segments: &[Arc<Segment>]) -> Result<usize> {
        let settings = Arc::clone(&self.log.settings());
        let (mut len, mut index_len) = (0, 0);
        for (count, segment) in segments.iter().enumerate() {
            let extent = segment.extent(self.disk, self.log).await?;
            len += extent.end.position;
            index_len += extent.offset_index_len().max(extent.time_index_len()) as u64;
            let fits = len <= settings.segment_bytes
                && index_len <= settings.segment_index_bytes
                && segment.reach().1 - segments[0].base_offset <= MOST_OFFSETS;
            if !fits {
                return Ok(count.max(1));
            }
        }
        Ok(segments.len())
    }

    async fn would_change(
        &self,
        segment: &Segment,
        sieve: &mut Sieve,
        pace: &mut Pace<'_>,
    ) -> Result<bool> {
        let mut changes = false;
        let judge = async |header: &BatchHeader, _: &_, batch: &Unpacked<'_>| {
            changes =
                header.record_count > 0 && !matches!(sieve.judge(header, batch), Verdict::Keep);
            Ok(!changes)
        };
        Source::new(self.disk, self.log, segment).await?.each_batch(pace, judge).await?;
        Ok(changes)
    }

    async fn rewrite(
        &mut self,
        group: &[Arc<Segment>],
        sieve: &mut Sieve,
        pace: &mut Pace<'_>,
    ) -> Result<()> {
        let (disk, log) = (self.disk, self.log);
        let (offsets, path) = (group[0].base_offset..end_of(group), log.dir.join(COMPACTED_FILE));
        let mut rewriter = Rewriter::new(log, offsets.start);
        let fill = async |file: &_| {
            let mut modified = 0;
            for segment in group {
                let written_before = rewriter.written();
                let sift = async |header: &BatchHeader, stored: &[u8], batch: &Unpacked<'_>| {
                    match sieve.judge(header, batch) {
                        Verdict::Keep => rewriter.push(header.base_offset, stored.to_vec())?,
                        Verdict::Replace(stored) => rewriter.push(header.base_offset, stored)?,
                        Verdict::Drop => {}
                    }
                    rewriter.write_if_full(disk, file).await.map(|()| true)
                };
                Source::new(disk, log, segment).await?.each_batch(pace, sift).await?;
                pace.spend(rewriter.written() - written_before).await?;
                modified = disk
                    .stat(&SegmentFile::Log.path(&log.dir, segment.base_offset))
                    .await?
                    .modified;
            }
            rewriter.finish(disk, file, offsets.end).await?;
            // Retention goes by it where there are no timestamps.
            disk.set_modified(file, modified).await
        };
        disk.remove(&path).await?;
        disk.create_file(&path, fill).await?;
        self.swap_in(offsets, rewriter.indexes).await
    }
}
