//! Keeps a read-only partition up with a writer in another process.
//!
//! Nothing is watched: a reader that reaches the end, or meets an error, has the files looked at.
//! A batch counts once it is whole and passes its checksum. Anything else means *not yet*.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::lock::Mutex;

use crate::error::Result;
use crate::format::batch::{BatchHeader, HEADER_LEN};
use crate::format::checkpoint::Mark;
use crate::format::extent::{Extent, LogPoint};
use crate::format::names::{SegmentFile, TRUNCATION_FILE};
use crate::io::{Disk, OpenMode, if_found};
use crate::partition::recover::opening::impaired;
use crate::partition::recover::recovery::{Access, Recovered, recover};
use crate::partition::store::live::LiveSegment;
use crate::partition::store::mark::StoredMark;
use crate::partition::store::scanner::Scanner;
use crate::partition::{Log, RecoveryEvent};

/// The wait doubles with each look in vain.
const SHORTEST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// A file can go between being listed and being read.
const LISTING_ATTEMPTS: u32 = 5;
const FINGERPRINT_LEN: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::partition) enum Look {
    /// For a sign that what has just been read is not what was there before.
    Back,
    /// For more batches.
    Ahead,
    /// At every file.
    Afresh,
}

#[derive(Default)]
pub(in crate::partition) struct Follower(Mutex<Option<Seen>>);

struct Seen {
    mark: Option<Mark>,
    end: LogPoint,
    /// If so, what follows `end` is on its way out.
    is_truncating: bool,
    /// Of the bytes just before `end`. They change if the writer takes back what it had written.
    fingerprint: Option<u32>,
    /// The last segment's indexes, once it has been seen to grow.
    live: Option<Arc<LiveSegment>>,
}

impl Log {
    /// Brings a read-only log up to date. Any other always is.
    #[inline]
    pub async fn refresh(self: &Arc<Self>) -> Result<()> {
        if self.follower.is_some() { Box::pin(self.look(Look::Ahead)).await } else { Ok(()) }
    }

    pub(in crate::partition) async fn look(self: &Arc<Self>, look: Look) -> Result<()> {
        self.check_readable()?;
        let log = Arc::clone(self);
        let work = async move |disk| {
            let Some(follower) = &log.follower else { return Ok(()) };
            let mut seen = follower.0.lock().await;
            let is_current = match (look, &mut *seen) {
                (Look::Back, Some(seen)) => {
                    lineage(StoredMark::read(&disk, &log.dir).await?.get()) == lineage(seen.mark)
                }
                (Look::Ahead, Some(seen)) => advance(&disk, &log, seen).await.unwrap_or(false),
                _ => false,
            };
            if is_current {
                return Ok(());
            }
            reload(&disk, &log, &mut seen, &mut Vec::new()).await
        };
        self.resources.remote.run(work).await
    }

    /// Resolves when a reader who is waiting at the end should look again: never, unless read-only.
    pub(in crate::partition) async fn time_to_look(&self, looks_in_vain: u32) {
        if self.follower.is_none() {
            return pending().await;
        }
        let wait = LONGEST_WAIT.min(SHORTEST_WAIT * 2u32.pow(looks_in_vain.min(16)));
        let remote = Arc::clone(&self.resources.remote);
        let sleep = async move |disk: Disk| {
            or(remote.stopping(), disk.sleep(wait)).await;
            Ok(())
        };
        let _closed = self.resources.remote.run(sleep).await;
    }
}

pub(in crate::partition) async fn first_look(
    disk: &Disk,
    log: &Log,
    events: &mut Vec<RecoveryEvent>,
) -> Result<()> {
    let Some(follower) = &log.follower else { return Ok(()) };
    reload(disk, log, &mut *follower.0.lock().await, events).await
}

/// While this stays the same, no offset that was durable has been given to another record.
fn lineage(mark: Option<Mark>) -> Option<(i64, u64)> {
    mark.map(|mark| (mark.created, mark.truncations))
}

/// The fingerprint at `end`, and whether something like a batch follows.
async fn probe(disk: &Disk, log: &Log, end: LogPoint) -> Result<(Option<u32>, bool)> {
    let start = end.position.saturating_sub(FINGERPRINT_LEN);
    let read =
        async |file| disk.read(&file, start..end.position + HEADER_LEN as u64, Vec::new()).await;
    let path = SegmentFile::Log.path(&log.dir, end.segment);
    let bytes = if_found(disk.with_file(&path, OpenMode::ReadDirect, read).await)?;
    let parts =
        bytes.as_ref().and_then(|bytes| bytes.split_at_checked((end.position - start) as usize));
    Ok(parts.map_or((None, false), |(before, after)| {
        (Some(crc32c::crc32c(before)), BatchHeader::parse(after).is_ok())
    }))
}

/// Takes in the batches that the last segment has gained. False means that more has changed.
async fn advance(disk: &Disk, log: &Log, seen: &mut Seen) -> Result<bool> {
    if seen.is_truncating {
        return Ok(if_found(disk.stat(&log.dir.join(TRUNCATION_FILE)).await)?.is_some());
    }
    let outline = |mark: Option<Mark>| (lineage(mark), mark.map(|mark| mark.start_offset));
    let mark = StoredMark::read(disk, &log.dir).await?.get();
    let (fingerprint, has_more) = probe(disk, log, seen.end).await?;
    if outline(mark) != outline(seen.mark) || fingerprint != seen.fingerprint {
        return Ok(false);
    }
    if has_more {
        let live = match &seen.live {
            Some(live) => Arc::clone(live),
            None => Arc::clone(seen.live.insert(load_head(disk, log).await?)),
        };
        let Some(extent) = scan_on(disk, log, &live).await? else { return Ok(false) };
        // Checked again afterwards, in case the new batches follow others than we have seen.
        let fingerprint = probe(disk, log, extent.end).await?.0;
        if probe(disk, log, seen.end).await?.0 != seen.fingerprint
            || outline(StoredMark::read(disk, &log.dir).await?.get()) != outline(mark)
        {
            return Ok(false);
        }
        live.acknowledge(extent);
        log.end.advance(extent.end.offset);
        (seen.end, seen.fingerprint) = (extent.end, fingerprint);
    }
    let next = SegmentFile::Log.path(&log.dir, seen.end.offset);
    let has_rolled = seen.end.position > 0 && if_found(disk.stat(&next).await)?.is_some();
    if has_rolled || mark.is_some_and(|mark| mark.durable > seen.end) {
        return Ok(false);
    }
    seen.mark = mark;
    Ok(true)
}

async fn load_head(disk: &Disk, log: &Log) -> Result<Arc<LiveSegment>> {
    let head = log.segments.load().last().cloned().ok_or_else(|| log.missing(log.offsets()))?;
    let live = LiveSegment::new(log, &head.load_indexes(disk, log).await?.contents)?;
    log.publish(head.to_live(Arc::clone(&live)));
    Ok(live)
}

/// Indexes the whole batches beyond those that readers see, unless the buffers are too small.
async fn scan_on(disk: &Disk, log: &Log, live: &LiveSegment) -> Result<Option<Extent>> {
    let (mut extent, rule) = (live.acknowledged(), log.settings().index_rule());
    let path = SegmentFile::Log.path(&log.dir, extent.end.segment);
    let len = disk.stat(&path).await?.len;
    let scan = async |file| {
        let mut scanner = Scanner::new(disk, &file, len);
        loop {
            let fits = |batch: &BatchHeader| {
                batch.base_offset == extent.end.offset && extent.can_index(batch)
            };
            let Ok(batch) = scanner.batch_at(extent.end.position, fits).await? else {
                return Ok(Some(extent));
            };
            let entries = extent.add(&batch, rule);
            if !live.has_room_for(&extent) {
                return Ok(None);
            }
            entries.into_iter().for_each(|entries| live.put_entries(&extent, entries));
        }
    };
    disk.with_file(&path, OpenMode::ReadDirect, scan).await
}

/// Lists the partition again, and publishes it as a new edition.
async fn reload(
    disk: &Disk,
    log: &Log,
    seen: &mut Option<Seen>,
    events: &mut Vec<RecoveryEvent>,
) -> Result<()> {
    let mut attempts = 0;
    let (found, mark) = loop {
        attempts += 1;
        events.clear();
        let _load = log.resources.loads.acquire(1).await;
        let found = recover(disk, &log.dir, Access::Follow, events).await;
        let mark = StoredMark::read(disk, &log.dir).await?.get();
        let is_steady = |found: &Recovered| {
            found.damage.is_none()
                && mark.is_none_or(|mark| mark.truncations == found.mark.truncations)
        };
        if attempts == LISTING_ATTEMPTS || found.as_ref().is_ok_and(is_steady) {
            let found = found?;
            let mark = mark.map(|_| found.mark);
            break (found, mark);
        }
    };
    events.extend(found.damage.iter().map(|cause| impaired(log, cause)));
    let (end, start_offset) = (found.end, found.mark.start_offset.min(found.end.offset));
    let fingerprint = probe(disk, log, end).await?.0;
    let cut = match seen {
        Some(seen) => find_cut(disk, log, seen, &found, mark).await?,
        None => None,
    };
    log.check_readable()?;
    log.revise(|segments| {
        (segments.list, segments.start_offset) = (found.segments, start_offset);
        log.gapless_from.store(found.mark.gapless_from, Ordering::Relaxed);
        cut.into_iter().for_each(|cut| segments.note_cut(cut));
        log.end.lower(end.offset);
    });
    log.end.advance(end.offset);
    *seen = Some(Seen { mark, end, is_truncating: found.is_truncating, fingerprint, live: None });
    Ok(())
}

/// The offset from which the records that were `seen` may no longer be the log's.
async fn find_cut(
    disk: &Disk,
    log: &Log,
    seen: &Seen,
    found: &Recovered,
    mark: Option<Mark>,
) -> Result<Option<u64>> {
    let shortened = (found.end.offset < seen.end.offset).then_some(found.end.offset);
    let (Some(old), Some(new)) = (seen.mark, mark) else { return Ok(shortened) };
    let cut = match new.truncations.checked_sub(old.truncations) {
        _ if new.created != old.created => Some(0),
        Some(0) if found.is_truncating || !is_taken_back(disk, log, seen).await? => None,
        // Whatever had been synced still stands.
        Some(0) => Some(old.durable.offset),
        Some(1) => Some(new.last_cut),
        _ => Some(old.start_offset),
    };
    Ok(cut.into_iter().chain(shortened).min())
}

/// Whether the last bytes seen have changed, and not by compaction or retention.
async fn is_taken_back(disk: &Disk, log: &Log, seen: &Seen) -> Result<bool> {
    if probe(disk, log, seen.end).await?.0 == seen.fingerprint {
        return Ok(false);
    }
    // Read afterwards, since the mark changes before the files do.
    let mark = StoredMark::read(disk, &log.dir).await?.get();
    Ok(mark.is_none_or(|mark| {
        mark.rewritten_below.max(mark.start_offset).min(mark.durable.segment) <= seen.end.segment
    }))
}
