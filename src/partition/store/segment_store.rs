//! One partition's directory, segment list, durable mark and health.
//!
//! Readers load the list without a lock. A change that removes or moves records raises the list's
//! version before it touches a file, so a reader that sees the same version before and after a read
//! knows that what it read belongs together.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arc_swap::{ArcSwap, Guard};

use super::cache_probe::CacheProbe;
use super::health::Health;
use super::index_files::IndexContents;
use super::live::LiveSegment;
use super::mark::MarkFile;
use super::segment::Segment;
use super::segment_cache::SegmentCache;
use super::segment_list::SegmentList;
use super::walk::GapRule;
use crate::error::{Error, Result};
use crate::format::names::SegmentFile;
use crate::io::Disk;
use crate::partition::resources::Resources;
use crate::partition::settings::LogSettings;
use crate::sync::unpoisoned;
use crate::units::{ListVersion, Offset};

pub(crate) struct SegmentStore {
    pub dir: Arc<Path>,
    pub resources: Arc<Resources>,
    pub(super) cache: Arc<SegmentCache>,
    pub health: Arc<Health>,
    pub mark: MarkFile,
    pub read_hints: ReadHints,
    /// Replaced only while no pipeline runs.
    settings: ArcSwap<LogSettings>,
    list: PublishedList,
    gapless_from: AtomicU64,
    /// Set once recovery's trimming and mark are durable. A summary says that all before it is in
    /// order, so readers write no summary until then.
    recovery_is_durable: AtomicBool,
}

struct PublishedList {
    snapshot: ArcSwap<SegmentList>,
    updating: Mutex<()>,
    /// Rises just before the snapshot of that version is stored.
    version: AtomicU64,
    /// Copies from the snapshot, stored after it and in this order. They spare each seek a load.
    start_offset: AtomicU64,
    published_version: AtomicU64,
}

/// What reads have shown about how the partition is used. None of it affects an answer.
#[derive(Default)]
pub(crate) struct ReadHints {
    pub cache_probe: CacheProbe,
    /// Readers that have caught up with the end, for whom fresh records are kept in memory.
    pub caught_up_readers: AtomicUsize,
    /// Whether the active segment has been read since its writer last asked.
    has_fresh_read: AtomicBool,
    widest_batch: AtomicU64,
    /// A copy of the setting, which spares each seek a load of the settings.
    index_interval_bytes: AtomicU64,
}

impl ReadHints {
    pub fn is_followed(&self) -> bool {
        self.caught_up_readers.load(Ordering::Relaxed) > 0
    }

    #[inline]
    pub fn note_fresh_read(&self) {
        // Checked first, so that readers do not pass the cache line back and forth.
        if !self.has_fresh_read.load(Ordering::Relaxed) {
            self.has_fresh_read.store(true, Ordering::Relaxed);
        }
    }

    /// Whether a reader is at the end, or the active segment has been read since the last call.
    pub fn take_is_read_fresh(&self) -> bool {
        self.has_fresh_read.swap(false, Ordering::Relaxed) || self.is_followed()
    }

    /// The most records that any batch read so far has held. Seeks size their reads by it.
    #[inline]
    pub fn widest_batch(&self) -> u64 {
        self.widest_batch.load(Ordering::Relaxed).max(1)
    }

    #[inline]
    pub fn note_batch_width(&self, records: u32) {
        // Checked first, so that readers do not pass the cache line back and forth.
        if u64::from(records) > self.widest_batch() {
            self.widest_batch.fetch_max(records.into(), Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn index_interval_bytes(&self) -> u64 {
        self.index_interval_bytes.load(Ordering::Relaxed)
    }
}

impl SegmentStore {
    pub fn new(
        dir: Arc<Path>,
        resources: Arc<Resources>,
        cache: Arc<SegmentCache>,
        settings: LogSettings,
        mark: MarkFile,
        segments: Vec<Arc<Segment>>,
    ) -> Arc<Self> {
        let (start_offset, gapless_from) = (mark.get().start_offset, mark.get().gapless_from);
        Arc::new(Self {
            health: Health::new(&dir),
            dir,
            resources,
            cache,
            mark,
            read_hints: ReadHints {
                index_interval_bytes: settings.index_interval_bytes.into(),
                ..ReadHints::default()
            },
            settings: ArcSwap::from_pointee(settings),
            list: PublishedList {
                snapshot: ArcSwap::from_pointee(SegmentList::new(segments, start_offset)),
                updating: Mutex::default(),
                version: AtomicU64::new(0),
                start_offset: start_offset.get().into(),
                published_version: AtomicU64::new(0),
            },
            gapless_from: gapless_from.get().into(),
            recovery_is_durable: AtomicBool::new(false),
        })
    }

    /// Runs `work` on the partition's shard, with the partition's own disk handle.
    pub fn on_shard<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl AsyncFnOnce(&Disk, &Self) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> + Send {
        let store = Arc::clone(self);
        self.resources.remote.run(async move |disk| work(&store.health.guard(&disk), &store).await)
    }

    #[inline]
    pub fn settings(&self) -> Guard<Arc<LogSettings>> {
        self.settings.load()
    }

    pub fn set_settings(&self, settings: LogSettings) {
        let interval = &self.read_hints.index_interval_bytes;
        interval.store(settings.index_interval_bytes, Ordering::Relaxed);
        self.settings.store(Arc::new(settings));
    }

    #[inline]
    pub fn gaps(&self) -> GapRule {
        GapRule { gapless_from: Offset(self.gapless_from.load(Ordering::Relaxed)) }
    }

    pub fn set_gapless_from(&self, offset: Offset) {
        self.gapless_from.store(offset.get(), Ordering::Relaxed);
    }

    pub fn recovery_is_durable(&self) -> bool {
        self.recovery_is_durable.load(Ordering::Relaxed)
    }

    pub fn set_recovery_is_durable(&self) {
        self.recovery_is_durable.store(true, Ordering::Relaxed);
    }

    /// The list, for a brief use.
    #[inline]
    pub fn segments(&self) -> Guard<Arc<SegmentList>> {
        self.list.snapshot.load()
    }

    /// The list, to keep across waits.
    pub fn snapshot(&self) -> Arc<SegmentList> {
        self.list.snapshot.load_full()
    }

    /// Like `snapshot`, but waits for a version that is being stored just now.
    pub fn newest_snapshot(&self) -> Arc<SegmentList> {
        let _updating = unpoisoned(self.list.updating.lock());
        self.snapshot()
    }

    /// The newest version, even if its snapshot is yet to be stored.
    #[inline]
    pub fn version(&self) -> ListVersion {
        ListVersion(self.list.version.load(Ordering::SeqCst))
    }

    /// A version, and the start offset in that version or in a later one.
    #[inline]
    pub fn version_and_start(&self) -> (ListVersion, Offset) {
        let version = ListVersion(self.list.published_version.load(Ordering::SeqCst));
        (version, Offset(self.list.start_offset.load(Ordering::SeqCst)))
    }

    /// Adds a new last segment, or replaces a segment by another form of the same records.
    pub fn publish(&self, segment: Arc<Segment>) {
        let _updating = unpoisoned(self.list.updating.lock());
        let mut list = SegmentList::clone(&self.segments());
        list.put(segment);
        self.list.snapshot.store(Arc::new(list));
    }

    /// Publishes a new version of the list. The files that `change` drops must be left alone until
    /// this returns. Call it through `Log::update_segments`, which also wakes waiting readers.
    pub fn publish_version<T>(&self, change: impl FnOnce(&mut SegmentList) -> T) -> T {
        let _updating = unpoisoned(self.list.updating.lock());
        let mut list = SegmentList::clone(&self.segments());
        list.version = ListVersion(self.list.version.fetch_add(1, Ordering::SeqCst) + 1);
        let outcome = change(&mut list);
        let (start_offset, version) = (list.start_offset, list.version);
        self.list.snapshot.store(Arc::new(list));
        self.list.start_offset.store(start_offset.get(), Ordering::SeqCst);
        self.list.published_version.store(version.0, Ordering::SeqCst);
        outcome
    }

    pub fn log_path(&self, base_offset: Offset) -> PathBuf {
        SegmentFile::Log.path(&self.dir, base_offset)
    }

    /// Puts `contents` in buffers that can grow.
    pub fn make_live(&self, contents: &IndexContents) -> Result<Arc<LiveSegment>> {
        LiveSegment::new(&self.dir, contents)
    }

    /// The caller holds the lock on the segment's files.
    pub async fn write_indexes(&self, disk: &Disk, contents: &IndexContents) -> Result<()> {
        contents.write(disk, &self.dir, self.gaps().gapless_from).await
    }

    /// The memory that the active segment's indexes take.
    pub fn index_memory(&self) -> usize {
        self.segments().last().map_or(0, |segment| segment.live_index_memory())
    }

    pub fn missing(&self, offsets: Range<Offset>) -> Error {
        Error::missing(&self.dir, offsets)
    }
}
