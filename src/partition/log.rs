//! The part of a partition that callers and its writer share.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use arc_swap::ArcSwap;

use super::intake::{Intake, Lane};
use super::probe::CacheProbe;
use super::segment::Segment;
use super::segments::Segments;
use super::ticket::Failure;
use super::{Append, LogSettings, Resources, Ticket};
use crate::error::{Error, Result};
use crate::format::batch::Measured;
use crate::sync::{Watermark, unpoisoned};

pub(crate) struct Log {
    pub dir: Arc<Path>,
    pub(super) settings: LogSettings,
    pub resources: Arc<Resources>,
    pub(super) intake: Intake,
    /// Replaced before `end` moves into a new segment.
    pub(super) segments: ArcSwap<Segments>,
    pub(super) start_offset: u64,
    /// The offset after the last acknowledged record. Readers see nothing beyond it.
    pub(super) end: Arc<Watermark>,
    pub(super) gaps: GapRule,
    /// Readers that have caught up with the end, for whom a longer tail is kept in memory.
    pub(super) followers: AtomicUsize,
    /// Sealed segments whose index files could not be written, to try again when quiet.
    pub(super) owed_indexes: Mutex<BTreeSet<u64>>,
    /// Set once recovery's cut and mark are durable. A summary says that all before it is in order,
    /// so readers write none until then.
    pub(super) is_settled: AtomicBool,
    pub(super) cache_probe: CacheProbe,
    widest_batch: AtomicU64,
    unreadable: OnceLock<Error>,
}

/// Where offsets may skip. Kafka's compacted logs have gaps; what we append has none.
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
        segments: Vec<Arc<Segment>>,
        offsets: Range<u64>,
        gaps: GapRule,
    ) -> Arc<Self> {
        let end = Arc::new(Watermark::new(offsets.end));
        Arc::new(Self {
            intake: Intake::new(&resources, &dir, &settings, &end),
            dir,
            settings,
            resources,
            segments: ArcSwap::from_pointee(Segments::new(segments)),
            start_offset: offsets.start,
            end,
            gaps,
            followers: AtomicUsize::new(0),
            owed_indexes: Mutex::default(),
            is_settled: AtomicBool::new(false),
            cache_probe: CacheProbe::default(),
            widest_batch: AtomicU64::new(1),
            unreadable: OnceLock::new(),
        })
    }

    pub fn offsets(&self) -> Range<u64> {
        self.start_offset..self.end.get()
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

    #[inline]
    pub fn check_readable(&self) -> Result<()> {
        self.unreadable.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// The most offsets that any batch read so far has spanned. Seeks size their reads by it.
    pub(super) fn widest_batch(&self) -> u64 {
        self.widest_batch.load(Ordering::Relaxed)
    }

    pub(super) fn note_batch_width(&self, offsets: u64) {
        // Checked first, so that readers do not pass the cache line back and forth.
        if offsets > self.widest_batch() {
            self.widest_batch.fetch_max(offsets, Ordering::Relaxed);
        }
    }

    pub(super) fn owe_indexes(&self, base_offset: u64) {
        unpoisoned(self.owed_indexes.lock()).insert(base_offset);
    }

    /// Refuses appends until the engine is reopened, and gives the error that they will get.
    pub(super) fn fence(&self, cause: Error) -> Error {
        let error = Error::Fenced { path: self.dir.to_path_buf(), cause: Box::new(cause) };
        tracing::error!(%error, "partition fenced");
        self.intake.refuse(error.clone());
        error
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
        self.segments.store(Arc::new(self.segments.load().with(segment)));
    }

    pub(super) fn missing(&self, offsets: Range<u64>) -> Error {
        Error::MissingOffsets { path: self.dir.to_path_buf(), offsets }
    }
}
