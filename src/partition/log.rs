//! The part of a partition that callers and its writer share.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use arc_swap::{ArcSwap, Guard};

use super::read::follow::Follower;
use super::recover::recovery::Recovered;
use super::store::mark::MarkFile;
use super::store::probe::CacheProbe;
use super::store::segment::Segment;
use super::store::segments::Segments;
use super::upkeep::custody::CustodyState;
use super::write::intake::{Intake, Lane};
use super::write::orders::OrderSender;
use super::write::ticket::Failure;
use super::{Append, LogSettings, Resources, Ticket};
use crate::error::{Error, Result};
use crate::format::batch::Measured;
use crate::sync::{Watermark, unpoisoned};

pub(crate) struct Log {
    pub dir: Arc<Path>,
    /// Replaced only between pipelines.
    settings: ArcSwap<LogSettings>,
    pub resources: Arc<Resources>,
    pub(super) intake: Intake,
    pub(super) orders: OrderSender,
    /// Replaced before `end` moves into a new segment.
    pub(super) segments: ArcSwap<Segments>,
    replacing_segments: Mutex<()>,
    /// Rises just before the snapshot of that edition is stored. So while it stays the same, all
    /// that a reader sees belongs together.
    edition: AtomicU64,
    /// Copies of the snapshot's, stored after it and in this order, which spare each seek a load.
    start_offset: AtomicU64,
    settled_edition: AtomicU64,
    /// Likewise, of the settings'.
    index_interval_bytes: AtomicU64,
    pub(super) mark: MarkFile,
    pub(super) custody: CustodyState,
    /// Present if the engine is read-only.
    pub(super) follower: Option<Box<Follower>>,
    /// The offset after the last acknowledged record. Readers see nothing beyond it.
    pub(super) end: Arc<Watermark>,
    pub(super) gapless_from: AtomicU64,
    /// Readers that have caught up with the end, for whom a longer tail is kept in memory.
    pub(super) tail_readers: AtomicUsize,
    /// Sealed segments whose index files could not be written, to try again when quiet.
    pub(super) owed_indexes: Mutex<BTreeSet<u64>>,
    /// Set once recovery's cut and mark are durable. A summary says that all before it is in order,
    /// so readers write none until then.
    pub(super) is_settled: AtomicBool,
    pub(super) cache_probe: CacheProbe,
    widest_batch: AtomicU64,
    unreadable: OnceLock<Error>,
    /// Readers and the janitor can fence it too, and the writer must then acknowledge no more.
    pub(super) fenced_by: OnceLock<Box<Error>>,
}

/// Where offsets may skip. Kafka's compacted logs have gaps; what we write has none.
#[derive(Clone, Copy, Debug)]
pub(super) struct GapRule {
    pub gapless_from: u64,
}

impl GapRule {
    /// Whether the log may go on at `offset` after ending at `expected`.
    pub fn allows(self, expected: u64, offset: u64) -> bool {
        offset == expected || (expected < offset && offset <= self.gapless_from)
    }
}

impl Log {
    pub(super) fn new(
        dir: Arc<Path>,
        settings: LogSettings,
        resources: Arc<Resources>,
        recovered: &Recovered,
        orders: OrderSender,
    ) -> Arc<Self> {
        let (mark, end) = (recovered.mark, Arc::new(Watermark::new(recovered.end.offset)));
        let segments = Segments::new(recovered.segments.clone(), mark.start_offset);
        Arc::new(Self {
            intake: Intake::new(&resources, &dir, &settings, &end),
            orders,
            mark: MarkFile::new(&dir, mark, recovered.mark_is_stored),
            custody: CustodyState::new(recovered.leftovers.clone()),
            follower: resources.options.is_read_only.then(Box::default),
            start_offset: segments.start_offset.into(),
            settled_edition: segments.edition.into(),
            index_interval_bytes: settings.index_interval_bytes.into(),
            dir,
            settings: ArcSwap::from_pointee(settings),
            resources,
            segments: ArcSwap::from_pointee(segments),
            replacing_segments: Mutex::default(),
            edition: AtomicU64::new(0),
            end,
            gapless_from: AtomicU64::new(mark.gapless_from),
            tail_readers: AtomicUsize::new(0),
            owed_indexes: Mutex::default(),
            is_settled: AtomicBool::new(false),
            cache_probe: CacheProbe::default(),
            widest_batch: AtomicU64::new(1),
            unreadable: OnceLock::new(),
            fenced_by: OnceLock::new(),
        })
    }

    pub fn offsets(&self) -> Range<u64> {
        let start = self.segments.load().start_offset;
        start..self.end.get().max(start)
    }

    #[inline]
    pub fn end_offset(&self) -> u64 {
        self.end.get()
    }

    #[inline]
    pub(super) fn settings(&self) -> Guard<Arc<LogSettings>> {
        self.settings.load()
    }

    pub(super) fn set_settings(&self, settings: LogSettings) {
        self.intake.set_limits(&settings);
        self.index_interval_bytes.store(settings.index_interval_bytes, Ordering::Relaxed);
        self.settings.store(Arc::new(settings));
    }

    #[inline]
    pub(super) fn index_interval_bytes(&self) -> u64 {
        self.index_interval_bytes.load(Ordering::Relaxed)
    }

    /// An edition, and the start offset in it or in a later one.
    #[inline]
    pub(super) fn edition_and_start(&self) -> (u64, u64) {
        (self.settled_edition.load(Ordering::SeqCst), self.start_offset.load(Ordering::SeqCst))
    }

    #[inline]
    pub(super) fn gaps(&self) -> GapRule {
        GapRule { gapless_from: self.gapless_from.load(Ordering::Relaxed) }
    }

    #[inline]
    pub(super) fn edition(&self) -> u64 {
        self.edition.load(Ordering::SeqCst)
    }

    #[inline]
    pub fn admit<'a>(
        &'a self,
        append: &'a Append<'_>,
        sync: bool,
        lane: &'a mut Lane,
    ) -> impl Future<Output = Result<Ticket>> + Send + 'a {
        self.intake.admit(append, sync, lane)
    }

    #[inline]
    pub fn try_admit(&self, append: &Append<'_>, sync: bool, lane: &mut Lane) -> Result<Ticket> {
        self.intake.try_admit(append, sync, lane, &mut None)
    }

    /// Admits a record to the open batch, or leaves it for `admit` to deal with.
    #[inline(always)]
    pub fn try_join(&self, record: &Measured<'_>, sync: bool, lane: &mut Lane) -> Option<Ticket> {
        self.intake.try_join(record, sync, lane)
    }

    pub fn flush(&self, lane: Option<&Lane>) -> impl Future<Output = Result<()>> + Send + use<> {
        self.intake.flush(lane)
    }

    /// Resolves once the acknowledged records below `offset` are synced.
    pub async fn sync_below(&self, offset: u64) -> Result<()> {
        self.intake.sync_below(offset).await
    }

    /// Records admitted and not yet acknowledged.
    pub fn queue_depth(&self) -> u64 {
        self.intake.queue_depth()
    }

    pub fn index_memory(&self) -> usize {
        self.segments.load().last().map_or(0, |segment| segment.live_index_memory())
    }

    #[inline]
    pub(super) fn is_readable(&self) -> bool {
        self.unreadable.get().is_none()
    }

    pub fn is_deleted(&self) -> bool {
        self.custody.is_deleted.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn check_readable(&self) -> Result<()> {
        self.unreadable.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// The most records that any batch read so far has held. Seeks size their reads by it.
    pub(super) fn widest_batch(&self) -> u64 {
        self.widest_batch.load(Ordering::Relaxed)
    }

    pub(super) fn note_batch_width(&self, records: u64) {
        // Checked first, so that readers do not pass the cache line back and forth.
        if records > self.widest_batch() {
            self.widest_batch.fetch_max(records, Ordering::Relaxed);
        }
    }

    pub(super) fn owe_indexes(&self, base_offset: u64) {
        // A follower would never pay them off.
        if self.follower.is_none() {
            unpoisoned(self.owed_indexes.lock()).insert(base_offset);
        }
    }

    /// Refuses appends until the engine is reopened, and gives the error that they will get.
    pub(super) fn fence(&self, cause: Error) -> Error {
        let cause = self.fenced_by.get_or_init(|| cause.into()).clone();
        let error = Error::Fenced { path: self.dir.to_path_buf(), cause };
        tracing::error!(%error, "partition fenced");
        self.intake.refuse(error.clone());
        error
    }

    /// For a sync of the directory or the mark, which may have been the only report of lost writes.
    pub(super) fn fence_if_sync_failed(&self, result: Result<()>) -> Result<()> {
        result.map_err(|error| if error.is_failed_sync() { self.fence(error) } else { error })
    }

    /// Ends all use of the partition, and lets go of its files.
    pub(super) fn shut(&self, error: Error) {
        self.intake.refuse(error.clone());
        self.intake.fail_unacknowledged(Failure { cause: error.clone(), in_doubt_below: u64::MAX });
        let _first_stands = self.unreadable.set(error);
        self.end.close();
        self.segments.load().iter().for_each(|segment| segment.close_files());
    }

    /// Adds a new last segment, or replaces the one with the same base offset.
    pub(super) fn publish(&self, segment: Arc<Segment>) {
        let _replacing = unpoisoned(self.replacing_segments.lock());
        let mut draft = self.segments.load().draft();
        draft.put(segment);
        self.segments.store(Arc::new(draft));
    }

    /// Publishes a new edition. The files that it drops must be left alone until this returns.
    pub(super) fn revise<T>(&self, change: impl FnOnce(&mut Segments) -> T) -> T {
        let replacing = unpoisoned(self.replacing_segments.lock());
        let mut draft = self.segments.load().draft();
        draft.edition = self.edition.fetch_add(1, Ordering::SeqCst) + 1;
        let outcome = change(&mut draft);
        let (start_offset, edition) = (draft.start_offset, draft.edition);
        self.segments.store(Arc::new(draft));
        self.start_offset.store(start_offset, Ordering::SeqCst);
        self.settled_edition.store(edition, Ordering::SeqCst);
        drop(replacing);
        self.end.wake_all();
        outcome
    }

    /// The newest snapshot, even if it is being stored just now.
    pub(super) fn newest_segments(&self) -> Arc<Segments> {
        let _replacing = unpoisoned(self.replacing_segments.lock());
        self.segments.load_full()
    }

    pub fn out_of_range(&self, offset: u64) -> Error {
        Error::OffsetOutOfRange { path: self.dir.to_path_buf(), offset, valid: self.offsets() }
    }

    pub(super) fn truncated(&self, offset: u64) -> Error {
        Error::Truncated { path: self.dir.to_path_buf(), offset }
    }

    pub(super) fn missing(&self, offsets: Range<u64>) -> Error {
        Error::MissingOffsets { path: self.dir.to_path_buf(), offsets }
    }
}
