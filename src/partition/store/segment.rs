//! One segment as readers see it. Its files are opened, and its indexes loaded, on first use.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use futures_util::lock::Mutex;

use super::index_files::{self, Loaded};
use super::live::LiveSegment;
use super::opened::{Index, Opened};
use crate::error::Result;
use crate::format::extent::{Extent, LogPoint};
use crate::format::names::{self, SegmentFile};
use crate::io::{Disk, File, OpenMode, if_found};
use crate::partition::{Log, Mapping};

pub(in crate::partition) struct Segment {
    pub base_offset: u64,
    kind: Kind,
    /// Held while reading or replacing the index files. It passes to this segment's later forms.
    pub files_lock: Arc<Mutex<Whereabouts>>,
    opened: ArcSwapOption<Opened>,
    recently_used: AtomicBool,
    largest_timestamp: OnceLock<i64>,
    extent: OnceLock<Box<Extent>>,
    first_file_len: OnceLock<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::partition) enum Whereabouts {
    #[default]
    InPlace,
    /// It has yet to get its `.log` name, and any index files of that name are another's.
    InSwap,
    /// It has left the log, and any files of its name are another's.
    Gone,
}

enum Kind {
    Live(Arc<LiveSegment>),
    /// Not being written. With no `len`, it is as long as its file.
    Stored {
        len: Option<u64>,
        end_offset: u64,
    },
}

impl Segment {
    fn new(base_offset: u64, kind: Kind, files_lock: Arc<Mutex<Whereabouts>>) -> Arc<Self> {
        Arc::new(Self {
            base_offset,
            kind,
            files_lock,
            opened: ArcSwapOption::empty(),
            recently_used: AtomicBool::new(false),
            largest_timestamp: OnceLock::new(),
            extent: OnceLock::new(),
            first_file_len: OnceLock::new(),
        })
    }

    pub fn stored(offsets: Range<u64>, len: Option<u64>) -> Arc<Self> {
        Self::new(offsets.start, Kind::Stored { len, end_offset: offsets.end }, Arc::default())
    }

    pub fn in_swap(offsets: Range<u64>) -> Arc<Self> {
        let kind = Kind::Stored { len: None, end_offset: offsets.end };
        Self::new(offsets.start, kind, Arc::new(Whereabouts::InSwap.into()))
    }

    pub fn live(live: Arc<LiveSegment>) -> Arc<Self> {
        Self::new(live.acknowledged().end.segment, Kind::Live(live), Arc::default())
    }

    pub fn to_live(&self, live: Arc<LiveSegment>) -> Arc<Self> {
        Self::new(self.base_offset, Kind::Live(live), Arc::clone(&self.files_lock))
    }

    pub fn to_stored(&self, end: LogPoint) -> Arc<Self> {
        let kind = Kind::Stored { len: Some(end.position), end_offset: end.offset };
        Self::new(self.base_offset, kind, Arc::clone(&self.files_lock))
    }

    pub fn close_files(&self) {
        self.opened.store(None);
    }

    /// After this, nothing opens or writes its files. Reads in progress keep theirs.
    pub async fn retire(&self) {
        *self.files_lock.lock().await = Whereabouts::Gone;
        self.close_files();
    }

    pub fn take_recently_used(&self) -> bool {
        self.recently_used.swap(false, Ordering::Relaxed)
    }

    pub fn live_index_memory(&self) -> usize {
        if let Kind::Live(live) = &self.kind { live.index_memory() } else { 0 }
    }

    pub fn loaded_index_memory(&self) -> usize {
        match self.opened.load().as_deref().map(|opened| &opened.index) {
            Some(Index::Stored { offsets, times, .. }) => offsets.len() + times.len(),
            _ => 0,
        }
    }

    #[inline]
    pub fn opened(&self) -> Option<Arc<Opened>> {
        let opened = self.opened.load_full()?;
        // Checked first, so that readers do not pass the cache line back and forth.
        if !self.recently_used.load(Ordering::Relaxed) {
            self.recently_used.store(true, Ordering::Relaxed);
        }
        Some(opened)
    }

    pub async fn open(self: &Arc<Self>, log: &Arc<Log>) -> Result<Arc<Opened>> {
        if let Some(opened) = self.opened() {
            return Ok(opened);
        }
        let (segment, owner) = (Arc::clone(self), Arc::clone(log));
        log.resources.remote.run(async move |disk| segment.open_on_shard(&disk, &owner).await).await
    }

    async fn open_on_shard(self: &Arc<Self>, disk: &Disk, log: &Log) -> Result<Arc<Opened>> {
        let files = self.files_lock.lock().await;
        if let Some(opened) = self.opened.load_full() {
            return Ok(opened);
        }
        let _load = log.resources.loads.acquire(1).await;
        log.check_readable()?;
        let opened = Arc::new(match &self.kind {
            Kind::Live(live) => {
                let file = self.open_log_file(disk, log, *files).await?;
                Opened { file, index: Index::Live(Arc::clone(live)), mapped_log: None }
            }
            Kind::Stored { .. } => self.open_stored(disk, log, *files).await?,
        });
        log.check_readable()?;
        self.opened.store(Some(Arc::clone(&opened)));
        log.resources.cache.insert(self);
        Ok(opened)
    }

    /// The kernel's read-ahead is off: it would waste the disk on seeks, and pull in blocks that a
    /// direct write is about to change. Cursors read ahead for themselves.
    async fn open_log_file(&self, disk: &Disk, log: &Log, files: Whereabouts) -> Result<File> {
        let (known_len, end_offset) = self.reach();
        // Cached reads of a file that another process is writing would slow that down.
        let may_be_growing = log.follower.is_some() && known_len.is_some();
        let mode = if may_be_growing { OpenMode::ReadDirect } else { OpenMode::ReadRandom };
        let swap = match files {
            Whereabouts::InPlace => None,
            Whereabouts::InSwap => {
                if_found(disk.open(&names::swap_file(&log.dir, self.base_offset), mode).await)?
            }
            Whereabouts::Gone => return Err(log.missing(self.base_offset..end_offset)),
        };
        match swap {
            Some(file) => Ok(file),
            None => disk.open(&SegmentFile::Log.path(&log.dir, self.base_offset), mode).await,
        }
    }

    /// Its length, unless that is its file's, and the offset that its records are below.
    pub fn reach(&self) -> (Option<u64>, u64) {
        match &self.kind {
            Kind::Stored { len, end_offset } => (*len, *end_offset),
            Kind::Live(live) => {
                let end = live.acknowledged().end;
                (Some(end.position), end.offset)
            }
        }
    }

    async fn load(
        &self,
        disk: &Disk,
        log: &Log,
        files: Whereabouts,
    ) -> Result<(File, u64, Loaded)> {
        let file = self.open_log_file(disk, log, files).await?;
        let file_len = disk.stat(file.path()).await?.len;
        // Another process may have compacted it since a reader took its place in it.
        if log.follower.is_some()
            && let (None, end_offset) = self.reach()
            && *self.first_file_len.get_or_init(|| file_len) != file_len
        {
            return Err(log.missing(self.base_offset..end_offset));
        }
        let summary = match files {
            Whereabouts::InPlace => {
                index_files::read_summary(disk, &log.dir, self.base_offset).await?
            }
            _ => None,
        };
        let loaded = index_files::load(disk, log, self, &file, file_len, summary).await?;
        Ok((file, file_len, loaded))
    }

    /// The indexes of all that the segment holds, whether or not its files have them.
    pub async fn load_indexes(&self, disk: &Disk, log: &Log) -> Result<Loaded> {
        let files = self.files_lock.lock().await;
        let _load = log.resources.loads.acquire(1).await;
        Ok(self.load(disk, log, *files).await?.2)
    }

    /// What it holds, by its summary if it can be.
    pub async fn extent(&self, disk: &Disk, log: &Log) -> Result<Extent> {
        let end_offset = match (&self.kind, self.extent.get()) {
            (Kind::Live(live), _) => return Ok(live.acknowledged()),
            (_, Some(extent)) => return Ok(**extent),
            (Kind::Stored { end_offset, .. }, None) => *end_offset,
        };
        let extent = match index_files::read_summary(disk, &log.dir, self.base_offset).await? {
            Some(summary) if summary.extent.end.offset == end_offset => summary.extent,
            _ => self.load_indexes(disk, log).await?.contents.extent,
        };
        Ok(**self.extent.get_or_init(|| extent.into()))
    }

    /// Brings the index files up to date. Says whether they were not.
    pub async fn repair_indexes(&self, disk: &Disk, log: &Log) -> Result<bool> {
        let files = self.files_lock.lock().await;
        if *files != Whereabouts::InPlace {
            return Ok(false);
        }
        let _load = log.resources.loads.acquire(1).await;
        let Loaded { contents, is_stored, damage } = self.load(disk, log, *files).await?.2;
        match damage {
            Some(damage) => Err(damage),
            None if is_stored => Ok(false),
            None => contents.store(disk, log).await.map(|()| true),
        }
    }

    async fn open_stored(&self, disk: &Disk, log: &Log, files: Whereabouts) -> Result<Opened> {
        let (file, file_len, Loaded { contents, mut is_stored, damage }) =
            self.load(disk, log, files).await?;
        let may_store = log.is_settled.load(Ordering::Relaxed) && files == Whereabouts::InPlace;
        if let Some(error) = damage {
            tracing::error!(%error, "segment is damaged");
        } else if !is_stored && !may_store {
            log.owe_indexes(self.base_offset);
        } else if !is_stored {
            match contents.store(disk, log).await {
                Ok(()) => is_stored = true,
                Err(error) if error.is_failed_sync() => drop(log.fence(error)),
                Err(error) => {
                    log.owe_indexes(self.base_offset);
                    tracing::warn!(%error, "rebuilt indexes stay in memory");
                }
            }
            tracing::info!(path = %file.path().display(), "indexes rebuilt");
        }

        // Whatever cannot be mapped is served from the heap, or by reads.
        let mapping = log.resources.options.mapping;
        let map_index = async |kind: SegmentFile, entries: Vec<u8>| {
            if mapping == Mapping::Off || !is_stored || entries.is_empty() {
                return entries.into();
            }
            let map = async |file| Ok(disk.host().map(&file, entries.len()).ok());
            let mapped =
                disk.with_file(&kind.path(&log.dir, self.base_offset), OpenMode::Read, map).await;
            mapped.ok().flatten().unwrap_or_else(|| entries.into())
        };
        let extent = contents.extent;
        let offsets = map_index(SegmentFile::OffsetIndex, contents.offsets).await;
        let times = map_index(SegmentFile::TimeIndex, contents.times).await;
        let map_log =
            mapping == Mapping::All && !extent.is_empty() && extent.end.position <= file_len;
        let mapped_log = map_log.then(|| disk.host().map(&file, extent.end.position as usize).ok());
        Ok(Opened {
            file,
            index: Index::Stored { extent, offsets, times },
            mapped_log: mapped_log.flatten(),
        })
    }

    /// For a segment that is not the last. If records are lost in or after it, they could have
    /// any timestamp.
    pub async fn largest_timestamp(self: &Arc<Self>, log: &Arc<Log>) -> Result<i64> {
        if let Some(&largest) = self.largest_timestamp.get() {
            return Ok(largest);
        }
        let end_offset = match &self.kind {
            Kind::Live(live) => return Ok(live.acknowledged().largest.timestamp),
            Kind::Stored { end_offset, .. } => *end_offset,
        };
        let (dir, base_offset) = (Arc::clone(&log.dir), self.base_offset);
        let read = async move |disk| index_files::read_summary(&disk, &dir, base_offset).await;
        let extent = match log.resources.remote.run(read).await? {
            Some(summary) if summary.extent.end.offset == end_offset => summary.extent,
            _ => self.open(log).await?.extent(),
        };
        let whole = log.gaps().allows(extent.end.offset, end_offset);
        Ok(*self
            .largest_timestamp
            .get_or_init(|| if whole { extent.largest.timestamp } else { i64::MAX }))
    }
}
