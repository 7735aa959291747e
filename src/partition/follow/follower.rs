//! Keeps a read-only partition up with a writer in another process.
//!
//! A reader that reaches the end, or meets an error, asks for a refresh. A batch counts once it is whole
//! and passes its checksum. Any other bytes mean *not yet*. If readers may see only acknowledged records,
//! the writer's published ends prompt a refresh too, and limit it.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;

use super::acknowledged::{Acknowledged, Known};
use crate::error::Result;
use crate::format::batch::{BatchHeader, HEADER_LEN};
use crate::format::extent::{Extent, LogPoint};
use crate::format::mark::Mark;
use crate::format::names::TRUNCATION_FILE;
use crate::io::{Disk, OpenMode, if_found};
use crate::partition::events::RecoveryEvent;
use crate::partition::log::Log;
use crate::partition::queue::{Command, CommandReceiver, Refresh};
use crate::partition::recover::{Access, Recovered, recover};
use crate::partition::store::{Bounds, GapRule, HeaderWalk, LiveSegment, StoredMark};
use crate::partition::write::handle_without_files;
use crate::units::{FilePosition, Offset};

/// A file can go between being listed and being read.
const LISTING_ATTEMPTS: u32 = 5;
const FINGERPRINT_LEN: u64 = 4096;
/// For how long the published ends alone keep a follower up to date.
const LOOK_LASTS: Duration = Duration::from_millis(900);

pub(crate) struct Follower {
    files: Files,
    seen: FollowerState,
    /// When the files were last looked at, if that succeeded.
    looked_at: Option<Duration>,
}

/// The partition's files, and the log that shows them to readers.
struct Files {
    log: Arc<Log>,
    disk: Disk,
    acknowledged: Option<Acknowledged>,
}

/// The files as of the last refresh.
struct FollowerState {
    mark: Option<Mark>,
    end: LogPoint,
    /// If so, what follows `end` is being removed.
    is_truncating: bool,
    /// A checksum of the bytes just before `end`, which changes if the writer takes them back.
    fingerprint: Option<u32>,
    /// The last segment's indexes, once that segment has been seen to grow.
    live: Option<Arc<LiveSegment>>,
    /// Whether the files have batches that are not known to be acknowledged, and so are not shown.
    has_unshown: bool,
}

/// While this stays the same, no offset that was durable has been given to another record.
fn history(mark: Option<Mark>) -> Option<(i64, u64)> {
    mark.map(|mark| (mark.created, mark.identity.epochs.current))
}

impl Follower {
    pub async fn start(
        log: &Arc<Log>,
        disk: &Disk,
        events: &mut Vec<RecoveryEvent>,
    ) -> Result<Self> {
        let acknowledged = Acknowledged::of(log);
        let files = Files { log: Arc::clone(log), disk: disk.clone(), acknowledged };
        let seen = files.reload(None, events).await?;
        Ok(Self { files, seen, looked_at: None })
    }

    pub async fn run(mut self, commands: &mut CommandReceiver) {
        let log = Arc::clone(&self.files.log);
        let subscription = self.files.acknowledged.as_ref().map(|it| Arc::clone(&it.ours));
        let mut changes_seen = 0;
        loop {
            let published = async {
                let Some(subscription) = &subscription else { return std::future::pending().await };
                let _never_closed = subscription.changes.reach(changes_seen + 1).await;
                changes_seen = subscription.changes.get();
                None
            };
            let asked =
                async { Some(commands.next_until_stopping(&log.store.resources.remote).await) };
            // Each kind of work is boxed, so that an idle partition's task stays small.
            match or(asked, published).await {
                None => Box::pin(self.serve_waiting_readers()).await,
                Some(None) => return,
                Some(Some(request)) => {
                    let outcome = match request.command {
                        Command::Refresh(what) => Box::pin(self.refresh(what)).await,
                        other => handle_without_files(&log, other),
                    };
                    drop(request.reply.send(outcome));
                }
            }
        }
    }

    /// With no reader at the end, nothing is read until one asks.
    async fn serve_waiting_readers(&mut self) {
        let log = Arc::clone(&self.files.log);
        if !log.store.read_hints.is_followed() {
            self.files.acknowledged.iter().for_each(|it| drop(it.ours.take_with_batches()));
        } else if self.refresh(Refresh::End).await.is_err() {
            // The readers wake, ask for themselves, and get the error.
            log.update_segments(|_| ());
        }
    }

    /// Takes in the batches that came with the published ends. Says whether that will do for a refresh.
    fn take_published(&mut self) -> bool {
        let (Files { log, disk, acknowledged }, seen) = (&self.files, &mut self.seen);
        let (Some(acknowledged), Some(live)) = (acknowledged, &seen.live) else { return false };
        if !seen.is_truncating {
            seen.end = acknowledged.take_batches(log, live);
        }
        let is_recent = self.looked_at.is_some_and(|at| disk.host().now() < at + LOOK_LASTS);
        is_recent && acknowledged.is_caught_up(log)
    }

    async fn refresh(&mut self, what: Refresh) -> Result<()> {
        if what == Refresh::End && self.take_published() {
            return Ok(());
        }
        self.look(what).await?;
        if let Some(acknowledged) = &self.files.acknowledged
            && what == Refresh::End
            && self.seen.has_unshown
            && acknowledged.await_publication(&self.files.disk, &self.files.log).await
        {
            self.look(what).await?;
        }
        Ok(())
    }

    async fn look(&mut self, what: Refresh) -> Result<()> {
        let looked_before = self.looked_at.take();
        let is_current = match what {
            Refresh::History => history(self.files.read_mark().await?) == history(self.seen.mark),
            Refresh::End => self.files.advance(&mut self.seen).await.unwrap_or(false),
            Refresh::Everything => false,
        };
        if !is_current {
            self.seen = self.files.reload(Some(&self.seen), &mut Vec::new()).await?;
        }
        let now = self.files.disk.host().now();
        self.looked_at = if what == Refresh::History { looked_before } else { Some(now) };
        Ok(())
    }
}

impl Files {
    /// It is asked before the files are read, so that they have all that it vouches for.
    fn known(&self) -> Option<Known> {
        self.acknowledged.as_ref().map(Acknowledged::known)
    }

    /// Whether the bytes before the end that was `seen` are the same, given their `fingerprint` now. A
    /// writer never takes back what it has acknowledged, except in a new epoch.
    fn is_intact(&self, seen: &FollowerState, fingerprint: Option<u32>) -> bool {
        fingerprint == seen.fingerprint
            || (self.acknowledged.is_some() && self.log.end.get() == seen.end.offset)
    }

    async fn read_mark(&self) -> Result<Option<Mark>> {
        Ok(StoredMark::read(&self.disk, &self.log.store.dir).await?.get())
    }

    /// Has reads of the last segment find what the journal holds for it. Gives the mark.
    async fn read_journal(&self) -> Result<Option<Mark>> {
        match &self.log.store.resources.journal_view {
            Some(journal) => journal.update(&self.disk, &self.log.store.dir).await,
            None => self.read_mark().await,
        }
    }

    /// The fingerprint at `end`, and whether something like a batch follows.
    async fn probe(&self, end: LogPoint) -> Result<(Option<u32>, bool)> {
        let range = end.position.saturating_sub(FINGERPRINT_LEN)..end.position + HEADER_LEN as u64;
        let fingerprint_len = (end.position - range.start) as usize;
        let read = async |file| self.disk.read(&file, range, Vec::new()).await;
        let path = self.log.store.log_path(end.segment);
        let bytes = if_found(self.disk.with_file(&path, OpenMode::ReadDirect, read).await)?;
        Ok(match bytes.as_ref().and_then(|bytes| bytes.split_at_checked(fingerprint_len)) {
            Some((before, after)) => {
                (Some(crc32c::crc32c(before)), BatchHeader::parse(after).is_ok())
            }
            None => (None, false),
        })
    }

    /// Takes in the batches that the last segment has gained. False means that more has changed.
    async fn advance(&self, seen: &mut FollowerState) -> Result<bool> {
        let store = &self.log.store;
        if seen.is_truncating {
            return Ok(if_found(self.disk.stat(&store.dir.join(TRUNCATION_FILE)).await)?.is_some());
        }
        let outline = |mark: Option<Mark>| (history(mark), mark.map(|mark| mark.start_offset));
        let (known, mark) = (self.known(), self.read_journal().await?);
        let (fingerprint, mut has_more) = self.probe(seen.end).await?;
        if outline(mark) != outline(seen.mark) || !self.is_intact(seen, fingerprint) {
            return Ok(false);
        }
        seen.fingerprint = fingerprint;
        // With the journal read, the files have what came with the published ends.
        seen.live.iter().for_each(|live| *live.write_cache() = None);
        let limit = known.as_ref().map_or(Offset::MAX, |known| known.limit(mark));
        if known.is_some() && seen.live.is_none() {
            seen.live = Some(self.load_last_segment().await?);
        }
        if has_more {
            let live = match &seen.live {
                Some(live) => Arc::clone(live),
                None => Arc::clone(seen.live.insert(self.load_last_segment().await?)),
            };
            let Some(extent) = self.index_new_batches(&live, limit).await? else {
                return Ok(false);
            };
            // The old end is checked again, in case the new batches follow other batches than we saw.
            let fingerprint;
            (fingerprint, has_more) = self.probe(extent.end).await?;
            if self.probe(seen.end).await?.0 != seen.fingerprint
                || outline(self.read_mark().await?) != outline(mark)
            {
                return Ok(false);
            }
            live.acknowledge(extent);
            seen.end = extent.end;
            seen.fingerprint = fingerprint;
        }
        self.log.end.advance(limit.min(seen.end.offset));
        seen.has_unshown = has_more || self.log.end.get() < seen.end.offset;
        let has_rolled = seen.end.position > FilePosition::ZERO
            && if_found(self.disk.stat(&store.log_path(seen.end.offset)).await)?.is_some();
        if has_rolled || mark.is_some_and(|mark| mark.durable > seen.end) {
            return Ok(false);
        }
        seen.mark = mark;
        mark.into_iter().for_each(|mark| store.mark.follow(mark));
        Ok(true)
    }

    async fn load_last_segment(&self) -> Result<Arc<LiveSegment>> {
        let store = &self.log.store;
        let last =
            store.segments().last().cloned().ok_or_else(|| store.missing(self.log.offsets()))?;
        let live = store.make_live(&store.load_indexes(&self.disk, &last).await?.contents)?;
        store.publish(last.to_live(Arc::clone(&live)));
        Ok(live)
    }

    /// Indexes the whole batches beyond those that readers see, up to `limit`. `None` if the buffers
    /// cannot grow.
    async fn index_new_batches(&self, live: &LiveSegment, limit: Offset) -> Result<Option<Extent>> {
        let (mut extent, rule) = (live.acknowledged(), self.log.store.settings().index_rule());
        let path = self.log.store.log_path(extent.end.segment);
        let file_end = self.disk.stat(&path).await?.end();
        let bounds = Bounds::of_file(extent.end.segment, file_end, GapRule::NO_GAPS);
        let index = async |file| {
            let mut walk = HeaderWalk::new(&self.disk, &file, extent.end, bounds);
            while walk.at.offset < limit
                && let Ok(batch) = walk.next_intact().await?
            {
                let entries = extent.add(&batch, rule);
                if entries.is_some_and(|entries| live.put_entries(&extent, entries).is_err()) {
                    return Ok(None);
                }
            }
            Ok(Some(extent))
        };
        self.disk.with_file(&path, OpenMode::ReadDirect, index).await
    }

    /// Recovers the partition, again if the writer changed it meanwhile. Also gives its stored mark.
    async fn recover_steadily(
        &self,
        events: &mut Vec<RecoveryEvent>,
    ) -> Result<(Recovered, Option<Mark>)> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            events.clear();
            let _load = self.log.store.resources.loads.acquire(1).await;
            let before = self.read_journal().await?;
            let found = recover(&self.disk, &self.log.store.dir, Access::Follow, events).await;
            let mark = self.read_mark().await?;
            super::check_not_deleted(&self.disk, &self.log.store.dir).await?;
            let is_steady = |found: &Recovered| {
                found.damage.is_none()
                    && history(before) == history(mark)
                    && mark.is_none_or(|it| it.identity.epochs == found.mark.identity.epochs)
            };
            if attempts == LISTING_ATTEMPTS || found.as_ref().is_ok_and(is_steady) {
                let found = found?;
                let mark = mark.map(|_| found.mark);
                return Ok((found, mark));
            }
        }
    }

    /// Lists the partition again, and publishes a new version of the segment list.
    async fn reload(
        &self,
        seen: Option<&FollowerState>,
        events: &mut Vec<RecoveryEvent>,
    ) -> Result<FollowerState> {
        let (log, known) = (&self.log, self.known());
        let (found, mark) = self.recover_steadily(events).await?;
        events.extend(
            found.damage.iter().map(|cause| RecoveryEvent::impaired(&log.store.dir, cause)),
        );
        let (end, fingerprint) = (found.end, self.probe(found.end).await?.0);
        let truncation = match seen {
            Some(seen) => self.find_truncation(seen, &found, mark).await?,
            None => None,
        };
        // What readers have been shown stays, unless it has been truncated.
        let shown = log.end.get().min(truncation.unwrap_or(Offset::MAX)).min(end.offset);
        let visible = known.map_or(Offset::MAX, |it| it.limit(mark)).clamp(shown, end.offset);
        log.health().check_readable()?;
        log.update_segments(|segments| {
            segments.replace_all(found.segments);
            segments.start_offset = found.mark.start_offset.min(end.offset);
            log.store.set_gapless_from(found.mark.gapless_from);
            log.store.mark.follow(found.mark);
            if let Some(offset) = truncation {
                segments.note_truncation(offset);
            }
            log.end.lower(visible);
        });
        log.end.advance(visible);
        let (is_truncating, has_unshown) = (found.is_truncating, visible < end.offset);
        Ok(FollowerState { mark, end, is_truncating, fingerprint, live: None, has_unshown })
    }

    /// The offset from which the records that were `seen` may have been replaced.
    async fn find_truncation(
        &self,
        seen: &FollowerState,
        found: &Recovered,
        mark: Option<Mark>,
    ) -> Result<Option<Offset>> {
        let shortened = (found.end.offset < seen.end.offset).then_some(found.end.offset);
        let (Some(old), Some(new)) = (seen.mark, mark) else { return Ok(shortened) };
        let epochs = new.identity.epochs;
        let truncation = match epochs.reused_since(old.identity.epochs.current) {
            _ if new.created != old.created => Some(Offset::ZERO),
            None if found.is_truncating || !self.is_taken_back(seen).await? => None,
            // Whatever had been acknowledged, or else synced, still stands.
            None if self.acknowledged.is_some() => Some(self.log.end.get()),
            None => Some(old.durable.offset),
            Some(offset) => Some(offset.max(old.start_offset.min(new.start_offset))),
        };
        Ok(truncation.into_iter().chain(shortened).min())
    }

    /// Whether the last bytes seen have changed, and not by compaction or retention.
    async fn is_taken_back(&self, seen: &FollowerState) -> Result<bool> {
        if self.is_intact(seen, self.probe(seen.end).await?.0) {
            return Ok(false);
        }
        // The mark is read second, since it changes before the files do.
        Ok(self.read_mark().await?.is_none_or(|mark| {
            mark.rewritten_below.max(mark.start_offset).min(mark.durable.segment)
                <= seen.end.segment
        }))
    }
}
