//! Decides what of a log to compact, and which records stay.
//!
//! Only segments behind the durable mark are read or replaced, so only durable records supersede
//! others. Segments are replaced oldest first, so a tombstone outlives its key's values.

use std::ops::Range;
use std::sync::Arc;

use super::guard::MaintenanceGuard;
use super::key_map::KeyMap;
use super::rewriter::{Kind, Rewriter, each_batch, first_horizon};
use super::swap::swap_in;
use super::throttle::Throttle;
use crate::error::Result;
use crate::format::batch::BatchHeader;
use crate::format::extent::MOST_OFFSETS;
use crate::format::mark::Mark;
use crate::format::names::COMPACTED_FILE;
use crate::format::rewrite;
use crate::partition::settings::LogSettings;
use crate::partition::store::{Segment, Unpacked, repack};
use crate::units::Offset;

/// What a pass may work on.
pub(super) struct Scope {
    /// The sealed segments that are old enough, from the start of the log.
    segments: Vec<Arc<Segment>>,
    /// The offsets that no pass has covered.
    dirty: Range<Offset>,
    /// The dirty bytes' share of all the bytes, out of `LogSettings::WHOLE`.
    pub dirty_share: u64,
    pub is_due: bool,
}

enum Verdict {
    Keep,
    Drop,
    Replace(Vec<u8>),
}

/// Decides which records one pass keeps.
struct Filter {
    keys: KeyMap,
    start_offset: Offset,
    /// The keys of records from here on are not in the map.
    mapped_below: Offset,
    /// The most that a batch may expand to.
    limit: u64,
    now: i64,
    /// When the tombstones that this pass is the first to meet may go.
    new_horizon: i64,
    /// When the first of all the kept tombstones may go.
    next_horizon: Option<i64>,
}

impl Filter {
    fn judge(
        &mut self,
        stored: &BatchHeader,
        Unpacked { header, plain }: &Unpacked<'_>,
        kind: Kind,
    ) -> Verdict {
        match kind {
            Kind::Records => {}
            Kind::Aborted => return Verdict::Drop,
            // Some record of its transaction may remain.
            Kind::Marker => return Verdict::Keep,
        }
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

fn end_of(segments: &[Arc<Segment>]) -> Offset {
    segments.last().map_or(Offset::ZERO, |last| last.end_offset())
}

impl Scope {
    pub async fn of(guard: &mut MaintenanceGuard<'_>) -> Result<Self> {
        let store = &guard.log.store;
        let (settings, mark, all) =
            (Arc::clone(&store.settings()), store.mark.get(), store.snapshot());
        let clean_below = mark.clean_below.max(all.start_offset);
        let (mut segments, mut clean, mut dirty, mut is_overdue) = (Vec::new(), 0, 0, false);
        for segment in all.below(mark.durable.segment) {
            let extent = guard.extent(segment).await?;
            let lag_ms = settings.min_compaction_lag_ms;
            if segment.end_offset() <= clean_below {
                clean += extent.log_bytes();
            } else if lag_ms > 0 && guard.age_ms(segment).await? < lag_ms {
                break;
            } else {
                dirty += extent.log_bytes();
                let oldest_ms = guard.ms_since(extent.first_timestamp, segment).await?;
                is_overdue |= oldest_ms > settings.max_compaction_lag_ms;
            }
            segments.push(Arc::clone(segment));
        }
        if !settings.deletes() {
            guard.owner.note_check(guard);
        }
        let share = u128::from(dirty) * u128::from(LogSettings::WHOLE);
        let dirty_share = share.div_ceil(u128::from(clean + dirty).max(1)) as u64;
        let now = guard.disk.host().wall_clock();
        let mut is_due = dirty_share > settings.min_dirty_share || is_overdue;
        if !is_due && !guard.state.knows_horizon {
            let clean = segments.iter().filter(|it| it.base_offset < clean_below);
            guard.state.next_horizon = first_horizon(&guard.disk, store, clean).await?;
            guard.state.knows_horizon = true;
        }
        is_due |= guard.state.next_horizon.is_some_and(|horizon| horizon <= now);
        let dirty = clean_below..end_of(&segments).max(clean_below);
        Ok(Self { segments, dirty, dirty_share, is_due })
    }
}

/// One pass. Says whether the key map held all that was dirty.
pub(super) async fn compact(
    guard: &mut MaintenanceGuard<'_>,
    scope: &Scope,
    keys: KeyMap,
    throttle: Throttle<'_>,
) -> Result<bool> {
    let _span = tracing::debug_span!("compaction");
    let (store, now) = (&guard.log.store, guard.disk.host().wall_clock());
    let filter = Filter {
        keys,
        start_offset: guard.log.offsets().start,
        mapped_below: scope.dirty.end,
        limit: store.settings().max_uncompressed_bytes,
        now,
        new_horizon: now.saturating_add_unsigned(store.settings().delete_retention_ms),
        next_horizon: None,
    };
    let mut pass = Pass { guard, filter, throttle };
    pass.map_keys(scope).await?;
    let mapped_below = pass.filter.mapped_below;
    let mut rest =
        &scope.segments[..scope.segments.partition_point(|it| it.base_offset < mapped_below)];
    if !rest.is_empty() {
        // Writing both slots also makes the mark durable, which after a crash it may not be. The mark
        // before it could hold a position in a segment that is about to be replaced.
        let end = end_of(rest);
        let note_end = |mark: &mut Mark| mark.rewritten_below = mark.rewritten_below.max(end);
        store.mark.amend(&pass.guard.disk, note_end).await?;
    }
    while !rest.is_empty() {
        let group;
        (group, rest) = rest.split_at(pass.count_mergeable(rest).await?);
        if group.len() > 1 || pass.would_change(&group[0]).await? {
            pass.rewrite(group).await?;
        }
    }
    if mapped_below > scope.dirty.start {
        store.mark.amend(&pass.guard.disk, |mark| mark.clean_below = mapped_below).await?;
    }
    pass.guard.log.note_space_freed().await;
    pass.guard.state.next_horizon = pass.filter.next_horizon;
    pass.guard.state.knows_horizon = true;
    store.resources.counters().compactions += 1;
    Ok(mapped_below == scope.dirty.end)
}

struct Pass<'a, 'guard, 'throttle> {
    guard: &'a mut MaintenanceGuard<'guard>,
    filter: Filter,
    throttle: Throttle<'throttle>,
}

impl Pass<'_, '_, '_> {
    /// Notes the newest offset of each dirty key, until the key map is full.
    async fn map_keys(&mut self, scope: &Scope) -> Result<()> {
        let Self { guard, filter, throttle } = self;
        for segment in scope.segments.iter().filter(|it| it.end_offset() > scope.dirty.start) {
            let mut is_full = false;
            let map = async |_: &_, _: &_, Unpacked { header, plain }: &Unpacked<'_>, kind| {
                let is_dirty = |offset| kind == Kind::Records && offset >= scope.dirty.start;
                let mut dirty = header.records(plain).filter(|it| is_dirty(it.offset));
                let left_out =
                    dirty.find(|it| it.key.is_some_and(|key| !filter.keys.put(key, it.offset)));
                if let Some(record) = left_out {
                    filter.mapped_below = record.offset;
                    is_full = true;
                }
                Ok(!is_full)
            };
            each_batch(&guard.disk, &guard.owner.log, segment, throttle, map).await?;
            if is_full {
                break;
            }
        }
        Ok(())
    }

    /// How many of the first segments are sure to fit in one segment: at least the first.
    async fn count_mergeable(&self, segments: &[Arc<Segment>]) -> Result<usize> {
        let settings = Arc::clone(&self.guard.log.store.settings());
        let (mut len, mut index_len) = (0, 0);
        for (count, segment) in segments.iter().enumerate() {
            let extent = self.guard.extent(segment).await?;
            len += extent.log_bytes();
            index_len += extent.index_lens().into_iter().max().unwrap_or(0) as u64;
            let fits = len <= settings.segment_bytes
                && index_len <= settings.segment_index_bytes
                && segment.end_offset() - segments[0].base_offset <= MOST_OFFSETS;
            if !fits {
                return Ok(count.max(1));
            }
        }
        Ok(segments.len())
    }

    async fn would_change(&mut self, segment: &Segment) -> Result<bool> {
        let Self { guard, filter, throttle } = self;
        let mut changes = false;
        let judge = async |header: &BatchHeader, _: &_, batch: &Unpacked<'_>, kind| {
            changes = header.record_count > 0
                && !matches!(filter.judge(header, batch, kind), Verdict::Keep);
            Ok(!changes)
        };
        each_batch(&guard.disk, &guard.owner.log, segment, throttle, judge).await?;
        Ok(changes)
    }

    /// Replaces `group` by one segment that has the records which stay.
    async fn rewrite(&mut self, group: &[Arc<Segment>]) -> Result<()> {
        let Self { guard, filter, throttle } = self;
        // The output is not part of the log until it is swapped in, so a failed sync only loses it.
        let (disk, store) = (&guard.disk.for_scratch_file(), &guard.log.store);
        let (offsets, path) = (group[0].base_offset..end_of(group), store.dir.join(COMPACTED_FILE));
        let mut rewriter = Rewriter::new(store, offsets.start);
        let fill = async |file: &_| {
            let mut modified = 0;
            for segment in group {
                let written_before = rewriter.written();
                let copy = async |header: &BatchHeader,
                                  stored: &[u8],
                                  batch: &Unpacked<'_>,
                                  kind| {
                    match filter.judge(header, batch, kind) {
                        Verdict::Keep => rewriter.push(header.base_offset, stored.to_vec())?,
                        Verdict::Replace(stored) => rewriter.push(header.base_offset, stored)?,
                        Verdict::Drop => {}
                    }
                    rewriter.write_if_full(disk, file).await.map(|()| true)
                };
                each_batch(disk, &guard.owner.log, segment, throttle, copy).await?;
                throttle.spend(rewriter.written() - written_before).await?;
                modified = disk.stat(&store.log_path(segment.base_offset)).await?.modified;
            }
            rewriter.finish(disk, file, offsets.end).await?;
            // Retention goes by the file's time where records have no timestamps.
            disk.set_modified(file, modified).await
        };
        disk.remove(&path).await?;
        disk.create_file(&path, fill).await?;
        swap_in(guard, offsets, rewriter.indexes).await
    }
}
