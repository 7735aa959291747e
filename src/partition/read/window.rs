//! The bytes that a scan has read from one segment, and how a seek sizes its first read.

use bytes::{Buf, Bytes};

use super::prefetch::Prefetcher;
use crate::error::Result;
use crate::format::batch::{BatchHeader, HEADER_LEN};
use crate::format::index::OffsetEntry;
use crate::io::prefetch;
use crate::partition::store::{SegmentReader, SegmentStore};
use crate::units::{FilePosition, Offset};

/// Sequential reads start at this size, and double.
pub(super) const SMALLEST_READ: u64 = 4 * 1024;
/// A seek reads its whole batch at once, up to about Kafka's default limit on a batch.
const LARGEST_FIRST_READ: u64 = 1024 * 1024 + 4096;
/// The CPU prefetches for a longer scan by itself.
const LONGEST_PREFETCH: usize = 8 * 1024;

/// It starts at a batch, or at the end of a segment.
pub(super) struct ReadWindow {
    pub segment: Offset,
    /// No gap in the segment can lead past this offset.
    pub gap_limit: Offset,
    pub position: FilePosition,
    pub expected: Expected,
    /// The bytes from `position` on that have been read.
    pub bytes: Bytes,
    pub next_read_len: u64,
    /// Present once a long read has missed the cache.
    pub prefetcher: Option<Prefetcher>,
}

/// What the offsets of a window's first batch must be.
#[derive(Clone, Copy)]
pub(super) enum Expected {
    /// The batch follows another batch, or the start of a segment.
    From(Offset),
    /// An index entry points at the batch.
    EndingOn(Offset),
}

impl Expected {
    pub fn offset(self) -> Offset {
        let (Self::From(offset) | Self::EndingOn(offset)) = self;
        offset
    }

    /// Whether `batch` is the expected batch, with no gap before it.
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
pub(super) enum ReadSpan {
    /// The offset's batch, and little else.
    Batch,
    /// The batches from the offset's batch to that of the next index entry.
    NextEntry,
    /// Every batch that the offset could be in, since some are damaged.
    Everything,
}

impl ReadWindow {
    /// A window with nothing read yet.
    pub fn empty(
        segment: Offset,
        position: FilePosition,
        expected: Expected,
        next_read_len: u64,
    ) -> Self {
        Self {
            segment,
            gap_limit: Offset::MAX,
            position,
            expected,
            bytes: Bytes::new(),
            next_read_len,
            prefetcher: None,
        }
    }

    /// Drops the first batch.
    #[inline]
    pub fn advance(&mut self, batch: &BatchHeader) {
        self.bytes.advance(batch.len);
        self.position += batch.len as u64;
        self.expected = Expected::From(batch.next_offset());
    }

    /// A window from an indexed batch at or before `offset`, about long enough to reach `offset`.
    ///
    /// An entry names the *last* offset of its batch, so the offset lies either in the batch of the
    /// entry above or before that batch. Reading all of that would often triple the bytes, so this
    /// guesses the length. It always starts where an entry points, so a wrong guess only costs a read.
    pub async fn near(
        offset: Offset,
        span: ReadSpan,
        reader: &SegmentReader,
        store: &SegmentStore,
    ) -> Result<Self> {
        let range = reader.search(|index| index.scan_range(offset));
        let until = range.until.unwrap_or_else(|| reader.extent().end.position);
        let Some(above) = range.above.filter(|_| span != ReadSpan::Everything) else {
            return Self::read(range.from, until, reader, store).await;
        };
        let start =
            || OffsetEntry { offset: reader.extent().end.segment, position: FilePosition::ZERO };
        let below = range.from.unwrap_or_else(start);
        let interval = above.position - below.position;

        // Batches this large each have an entry, so the batch above is likely to be the one.
        let is_large = |len: u64| len > 2 * store.read_hints.index_interval_bytes();
        if is_large(interval) && is_large(until - above.position) {
            let window = Self::read(Some(above), until, reader, store).await?;
            let holds_offset = |batch: BatchHeader| {
                batch.last_offset == above.offset && batch.base_offset <= offset
            };
            if BatchHeader::parse(&window.bytes).is_ok_and(holds_offset) {
                return Ok(window);
            }
        }
        if span == ReadSpan::NextEntry {
            return Self::read(range.from, until, reader, store).await;
        }

        // The length if all records and batches in the interval were alike, with a little to spare.
        let len_of =
            |offsets: u64| interval.saturating_mul(offsets) / (above.offset - below.offset);
        let width = store.read_hints.widest_batch();
        let likely_len =
            len_of(offset - below.offset + 2 * width - 1).saturating_add(interval / 32);
        let until = until.min(below.position.saturating_add(likely_len));
        let window = Self::read(range.from, until, reader, store).await?;
        if reader.is_mapped() {
            window.prefetch_headers(len_of(width) as usize);
        }
        Ok(window)
    }

    async fn read(
        from: Option<OffsetEntry>,
        until: FilePosition,
        reader: &SegmentReader,
        store: &SegmentStore,
    ) -> Result<Self> {
        let end = reader.extent().end;
        let (position, expected) = match from {
            Some(entry) => (entry.position, Expected::EndingOn(entry.offset)),
            None => (FilePosition::ZERO, Expected::From(end.segment)),
        };
        let range = position..until.min(position + LARGEST_FIRST_READ);
        let (bytes, _) = reader.read(range, store).await?;
        let empty = Self::empty(end.segment, position, expected, SMALLEST_READ);
        Ok(Self { bytes, gap_limit: end.offset, ..empty })
    }

    /// Each header says where the next is, so a scan would wait for memory once for each. This asks
    /// at once for the headers, and the whole last batch, that batches of `batch_len` would have.
    fn prefetch_headers(&self, batch_len: usize) {
        let bytes = &self.bytes[..self.bytes.len().min(LONGEST_PREFETCH)];
        let mut batches = bytes.chunks_exact(batch_len.max(HEADER_LEN));
        let last = batches.next_back();
        batches.for_each(|batch| prefetch(&batch[..HEADER_LEN]));
        prefetch(last.unwrap_or(bytes));
    }
}
