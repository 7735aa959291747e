//! Drops the head of a log: by age, by size, or because a caller says so.
//!
//! The start offset rises durably first. Then readers are told, and only then do files go, in any
//! order. The last segment is never removed, so offsets cannot restart.

use std::sync::Arc;
use std::time::Duration;

use super::custody::Custody;
use crate::error::Result;
use crate::format::names::{self, SegmentFile};
use crate::partition::settings::UNLIMITED;
use crate::partition::store::segment::Segment;
use crate::partition::write::orders::Order;

impl Custody<'_> {
    /// `pause` comes before each removal, which can hold up the file system's other work.
    pub(in crate::partition) async fn enforce_retention(&mut self, pause: Duration) -> Result<()> {
        // What is sealed goes first, since a roll may need the room.
        if let Some(end_offset) = self.drop_expired(0, pause).await? {
            self.log.order(Order::Roll).await?;
            // Sealing has changed the file, which must not make it young again.
            self.drop_expired(end_offset, pause).await?;
        }
        Ok(())
    }

    /// All below `expired_below` is known to have expired. Gives the end of the log if that has.
    async fn drop_expired(&mut self, expired_below: u64, pause: Duration) -> Result<Option<u64>> {
        // Read before the segments are judged, so that none which may be dropped was still growing.
        let sealed_below = self.log.mark.get().durable.segment;
        let end_offset = self.log.end_offset();
        let segments = self.log.segments.load_full();
        let expired =
            self.count_expired(&segments, segments.start_offset.max(expired_below)).await?;
        let dropped = expired.min(segments.below(sealed_below).len());
        if let Some(first_kept) = segments.get(dropped).filter(|_| dropped > 0) {
            self.raise_start(first_kept.base_offset).await?;
        }
        self.remove_leftovers(pause).await?;
        Ok((expired == segments.len()).then_some(end_offset))
    }

    /// Kafka's three rules.
    async fn count_expired(&self, segments: &[Arc<Segment>], expired_below: u64) -> Result<usize> {
        let (disk, log, settings) = (self.disk, self.log, Arc::clone(&self.log.settings()));
        let limit = |limit| Some(limit).filter(|&limit| settings.deletes() && limit != UNLIMITED);
        let mut excess = None;
        if let Some(bytes) = limit(settings.retention_bytes) {
            let mut total = 0;
            for segment in segments {
                total += segment.extent(disk, log).await?.end.position;
            }
            excess = total.checked_sub(bytes);
        }
        for (count, segment) in segments.iter().enumerate() {
            let (_, end_offset) = segment.reach();
            if excess.is_some() {
                let len = segment.extent(disk, log).await?.end.position;
                excess = excess.and_then(|excess| excess.checked_sub(len));
            }
            let is_expired = end_offset > segment.base_offset
                && (end_offset <= expired_below
                    || excess.is_some()
                    || match limit(settings.retention_ms) {
                        Some(ms) => self.age_ms(segment).await? > ms,
                        None => false,
                    });
            if !is_expired {
                return Ok(count);
            }
        }
        Ok(segments.len())
    }

    /// The age of its newest record. If that has no timestamp, or one in the future, the last
    /// change to the file stands in.
    pub(in crate::partition) async fn age_ms(&self, segment: &Segment) -> Result<u64> {
        let largest = segment.extent(self.disk, self.log).await?.largest.timestamp;
        self.ms_since(largest, segment).await
    }

    pub(in crate::partition) async fn ms_since(
        &self,
        mut timestamp: i64,
        segment: &Segment,
    ) -> Result<u64> {
        let now = self.disk.host().wall_clock();
        if !(0..=now).contains(&timestamp) {
            let path = SegmentFile::Log.path(&self.log.dir, segment.base_offset);
            timestamp = self.disk.stat(&path).await?.modified;
        }
        Ok(now.saturating_sub(timestamp).max(0) as u64)
    }

    /// Drops the records below `offset`.
    pub async fn drop_head(&mut self, offset: u64) -> Result<()> {
        let log = self.log;
        if offset > log.offsets().end {
            return Err(log.out_of_range(offset));
        }
        if offset > log.mark.get().durable.offset {
            log.order(Order::Settle).await?;
        }
        if offset > log.offsets().start {
            self.raise_start(offset).await?;
        }
        self.remove_leftovers(Duration::ZERO).await
    }

    /// The mark has reached `offset`.
    async fn raise_start(&mut self, offset: u64) -> Result<()> {
        let log = self.log;
        let raise =
            log.mark.amend(self.disk, |mark| mark.start_offset = mark.start_offset.max(offset));
        log.fence_if_sync_failed(raise.await)?;
        let mark = log.mark.get();
        let dropped = log.revise(|segments| {
            segments.start_offset = mark.start_offset;
            let first_kept = segments.around(mark.start_offset.min(mark.durable.segment)).0;
            segments.take(0..first_kept.map_or(0, |segment| segment.base_offset))
        });
        for segment in dropped {
            segment.retire().await;
            self.backlog.leftovers.push(segment.base_offset);
        }
        Ok(())
    }

    async fn remove_leftovers(&mut self, pause: Duration) -> Result<()> {
        let (disk, log) = (self.disk, self.log);
        if self.backlog.leftovers.is_empty() {
            return Ok(());
        }
        while let Some(&base_offset) = self.backlog.leftovers.last() {
            if log.custody.is_wanted() && !pause.is_zero() {
                break;
            }
            log.check_readable()?;
            disk.sleep(pause).await;
            for path in names::side_files(&log.dir, base_offset) {
                disk.remove(&path).await?;
            }
            disk.remove(&SegmentFile::Log.path(&log.dir, base_offset)).await?;
            self.backlog.leftovers.pop();
            log.resources.counters().segments_deleted += 1;
        }
        self.sync_dir().await
    }
}
