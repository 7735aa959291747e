//! A reader's place in a segment, and how a seek finds its first one.

use bytes::Bytes;

use crate::error::Result;
use crate::format::batch::{BatchHeader, HEADER_LEN};
use crate::format::index::OffsetEntry;
use crate::io::prefetch;
use crate::partition::Log;
use crate::partition::store::opened::Opened;

/// Reads double in size from the first to the second, which still fits the CPU's cache.
pub(in crate::partition) const SMALLEST_READ: u64 = 4 * 1024;
pub(in crate::partition) const LARGEST_READ: u64 = 64 * 1024;
/// A seek reads its whole batch at once, up to about Kafka's default limit on one.
const LARGEST_FIRST_READ: u64 = 1024 * 1024 + 4096;
/// The CPU follows a longer scan by itself.
const LONGEST_PREFETCH: usize = 8 * 1024;

/// The start of a batch, or the end of a segment.
pub(in crate::partition) struct Place {
    pub segment: u64,
    /// No gap in the segment can lead past this offset.
    pub gap_limit: u64,
    pub position: u64,
    pub expected: Expected,
    /// The bytes from `position` on that have been read.
    pub window: Bytes,
    pub next_read_len: u64,
    /// Once a long read has missed the cache, how far the kernel has been asked to fetch.
    pub prefetched_to: Option<u64>,
}

/// What the offsets of the batch at a place must be.
#[derive(Clone, Copy)]
pub(in crate::partition) enum Expected {
    /// It follows a batch, or the start of a segment.
    From(u64),
    /// An index entry points at it.
    EndingOn(u64),
}

impl Expected {
    pub fn offset(self) -> u64 {
        let (Self::From(offset) | Self::EndingOn(offset)) = self;
        offset
    }

    /// Whether `batch` is the one expected, with no gap before it.
    #[inline]
    pub fn is_exactly(self, batch: &BatchHeader) -> bool {
        match self {
            Self::From(offset) => batch.base_offset == offset,
            Self::EndingOn(offset) => batch.last_offset == offset,
        }
    }
}

/// What a seek wants its first read to hold.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::partition) enum Aim {
    /// The offset's batch, and little else.
    Batch,
    /// The batches from the offset's to that of the next index entry.
    NextEntry,
    /// Every batch that the offset could be in, since some are damaged.
    Everything,
}

impl Place {
    pub fn new(segment: u64, position: u64, expected: Expected, next_read_len: u64) -> Self {
        Self {
            segment,
            gap_limit: u64::MAX,
            position,
            expected,
            window: Bytes::new(),
            next_read_len,
            prefetched_to: None,
        }
    }

    /// An indexed batch at or before `offset`, with about enough read to reach that.
    ///
    /// An entry names the *last* offset of its batch, so the offset lies either in the batch of the
    /// entry above or before it. To read all that it could be in would often triple the bytes, so
    /// this guesses. It always starts where an entry points, and a wrong guess only costs a read.
    pub async fn near(offset: u64, aim: Aim, opened: &Opened, log: &Log) -> Result<Self> {
        let range = opened.search(|index| index.scan_range(offset));
        let until = range.until.unwrap_or_else(|| opened.extent().end.position);
        let Some(above) = range.above.filter(|_| aim != Aim::Everything) else {
            return Self::read(range.from, until, opened, log).await;
        };
        let start = || OffsetEntry { offset: opened.extent().end.segment, position: 0 };
        let below = range.from.unwrap_or_else(start);
        let span = above.position - below.position;

        // Batches this large each have an entry.
        let is_large = |len: u64| len > 2 * log.index_interval_bytes();
        if is_large(span) && is_large(until - above.position) {
            let place = Self::read(Some(above), until, opened, log).await?;
            let holds_offset = |batch: BatchHeader| {
                batch.last_offset == above.offset && batch.base_offset <= offset
            };
            if BatchHeader::parse(&place.window).is_ok_and(holds_offset) {
                return Ok(place);
            }
        }
        if aim == Aim::NextEntry {
            return Self::read(range.from, until, opened, log).await;
        }

        // Were all records and batches alike, with a little to spare.
        let len_of = |offsets: u64| span.saturating_mul(offsets) / (above.offset - below.offset);
        let width = log.widest_batch();
        let likely_len = len_of(offset - below.offset + 2 * width - 1);
        let until = until.min(below.position.saturating_add(likely_len).saturating_add(span / 32));
        let place = Self::read(range.from, until, opened, log).await?;
        if opened.is_mapped() {
            place.prefetch_scan(len_of(width) as usize);
        }
        Ok(place)
    }

    async fn read(
        from: Option<OffsetEntry>,
        until: u64,
        opened: &Opened,
        log: &Log,
    ) -> Result<Self> {
        let end = opened.extent().end;
        let (position, expected) = match from {
            Some(entry) => (entry.position, Expected::EndingOn(entry.offset)),
            None => (0, Expected::From(end.segment)),
        };
        let (window, _) =
            opened.read(position..until.min(position + LARGEST_FIRST_READ), log).await?;
        Ok(Self {
            window,
            gap_limit: end.offset,
            ..Self::new(end.segment, position, expected, SMALLEST_READ)
        })
    }

    /// Each header says where the next is, so a scan would wait for memory once for each. This asks
    /// at once for the headers, and the whole last batch, that batches of `batch_len` would have.
    fn prefetch_scan(&self, batch_len: usize) {
        let window = &self.window[..self.window.len().min(LONGEST_PREFETCH)];
        let mut batches = window.chunks_exact(batch_len.max(HEADER_LEN));
        let last = batches.next_back();
        batches.for_each(|batch| prefetch(&batch[..HEADER_LEN]));
        prefetch(last.unwrap_or(window));
    }
}
