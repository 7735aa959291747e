//! How old a segment is, even if the clock was wrong when the segment was written.

use super::guard::MaintenanceGuard;
use crate::error::Result;
use crate::partition::store::Segment;
use crate::units::Offset;

/// A file's time may lead the clock by this much without being taken for wrong.
const TOLERANCE_MS: i64 = 60_000;

/// The first segment, after some other, whose file's time is not in the future.
#[derive(Clone, Copy)]
pub(super) struct SoundlyDated {
    /// Where the search began.
    after: Offset,
    /// Its base offset and its file's time, unless there is no such segment.
    found: Option<(Offset, i64)>,
}

impl SoundlyDated {
    pub fn is_absent(self) -> bool {
        self.found.is_none()
    }
}

impl MaintenanceGuard<'_> {
    /// The age of the segment's newest record.
    pub(super) async fn age_ms(&self, segment: &Segment) -> Result<u64> {
        self.ms_since(self.extent(segment).await?.largest.timestamp, segment).await
    }

    /// If `timestamp` is absent or in the future, the last change to the segment's file stands in. If
    /// that is in the future too, a later segment's does, since that was written afterwards.
    pub(super) async fn ms_since(&self, mut timestamp: i64, segment: &Segment) -> Result<u64> {
        let now = self.disk.host().wall_clock();
        if !(0..=now).contains(&timestamp) {
            timestamp = self.modified(segment.base_offset).await?;
        }
        if timestamp > now.saturating_add(TOLERANCE_MS) {
            timestamp = self.next_sound_date(segment.base_offset, now).await?.unwrap_or(timestamp);
        }
        Ok(now.saturating_sub(timestamp).max(0) as u64)
    }

    async fn modified(&self, base_offset: Offset) -> Result<i64> {
        Ok(self.disk.stat(&self.log.store.log_path(base_offset)).await?.modified)
    }

    async fn next_sound_date(&self, after: Offset, now: i64) -> Result<Option<i64>> {
        // One search serves a whole run of segments that are dated ahead.
        let serves =
            |it: &SoundlyDated| it.after <= after && it.found.is_none_or(|it| after < it.0);
        let mut search = self.soundly_dated.get().filter(serves);
        if search.is_none() {
            let (segments, mut found) = (self.log.store.snapshot(), None);
            for base_offset in segments.iter().map(|it| it.base_offset).filter(|&it| it > after) {
                let modified = self.modified(base_offset).await?;
                if modified <= now.saturating_add(TOLERANCE_MS) {
                    found = Some((base_offset, modified));
                    break;
                }
            }
            search = Some(SoundlyDated { after, found });
            self.soundly_dated.set(search);
        }
        Ok(search.and_then(|it| it.found).map(|(_, modified)| modified))
    }
}
