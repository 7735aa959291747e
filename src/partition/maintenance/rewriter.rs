//! Compaction's reading and writing.

use std::sync::Arc;

use super::throttle::Throttle;
use crate::error::{Error, Result};
use crate::format::batch::{self, BatchHeader};
use crate::format::extent::{IndexRule, LogPoint, MOST_OFFSETS};
use crate::format::names::COMPACTED_FILE;
use crate::io::{Disk, File, OpenMode};
use crate::partition::log::Log;
use crate::partition::read::Transactions;
use crate::partition::store::{
    Bounds, HeaderWalk, IndexContents, Segment, SegmentStore, Step, Unpacked, repack, unpack,
};
use crate::units::{FilePosition, Offset};

/// Each piece is synced by itself, since one large sync would hold up the syncs of appends.
const PIECE_LEN: usize = 256 * 1024;

/// When the first tombstone in these sealed segments may go. Most batches need only their header read.
pub(super) async fn first_horizon(
    disk: &Disk,
    store: &SegmentStore,
    segments: impl Iterator<Item = &Arc<Segment>>,
) -> Result<Option<i64>> {
    let (mut first, limit) = (None, store.settings().max_uncompressed_bytes);
    for segment in segments {
        let file = disk.open(&store.log_path(segment.base_offset), OpenMode::Read).await?;
        let bounds =
            Bounds::of_segment(segment, disk.stat(file.path()).await?.end(), None, store.gaps());
        let mut walk =
            HeaderWalk::new(disk, &file, LogPoint::start_of(segment.base_offset), bounds);
        while let Some(step) = walk.next().await? {
            store.health.check_writable()?;
            let Step::Batch(header, position) = step else { continue };
            let is_earlier = |&horizon: &i64| first.is_none_or(|first| horizon < first);
            let Some(horizon) = header.delete_horizon().filter(is_earlier) else { continue };
            // A batch keeps its horizon after its tombstones have gone.
            let stored = walk.file.whole_batch(position, &header).await?;
            let place = || (file.path().to_owned(), position);
            let Unpacked { header, plain } = unpack(&header, stored, limit, place)?;
            if header.records(&plain).any(|record| record.value.is_none()) {
                first = Some(horizon);
            }
        }
    }
    Ok(first)
}

/// What a batch is, in a log that may have Kafka's transactions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Outside any transaction, or committed.
    Records,
    Aborted,
    Marker,
}

/// Gives `visit` each batch of a sealed segment, as stored and unpacked, while it says to go on.
///
/// Any damage in the segment, or loss after it, is an error and is never copied over.
pub(super) async fn each_batch(
    disk: &Disk,
    log: &Arc<Log>,
    segment: &Segment,
    throttle: &mut Throttle<'_>,
    mut visit: impl AsyncFnMut(&BatchHeader, &[u8], &Unpacked<'_>, Kind) -> Result<bool>,
) -> Result<()> {
    let (store, mut transactions) = (&log.store, Transactions::default());
    let path = store.log_path(segment.base_offset);
    let file = disk.open(&path, OpenMode::Read).await?;
    let bounds = Bounds::of_segment(segment, disk.stat(&path).await?.end(), None, store.gaps());
    let limit = store.settings().max_uncompressed_bytes;
    let mut walk = HeaderWalk::new(disk, &file, LogPoint::start_of(segment.base_offset), bounds);
    while let Some(step) = walk.next().await? {
        let (header, position) = match step {
            Step::Batch(header, position) => (header, position),
            Step::Damage(damage) => return Err(damage.error(&path)),
        };
        let stored = walk.file.whole_batch(position, &header).await?;
        let unpacked = unpack(&header, stored, limit, || (path.clone(), position))?;
        let producer = header.is_transactional().then(|| batch::producer_id(stored)).flatten();
        let kind = match header.is_control() {
            true => Kind::Marker,
            false => match transactions.outcome(log, producer, header.next_offset()).await? {
                Some(true) => Kind::Records,
                _ => Kind::Aborted,
            },
        };
        // Only format 2 can take on more offsets, so an old message is converted.
        let upgraded = header.is_legacy().then(|| repack(&header, &unpacked.plain, limit));
        let stored = upgraded.as_deref().unwrap_or(stored);
        if !visit(&BatchHeader::parse(stored).unwrap_or(header), stored, &unpacked, kind).await? {
            return Ok(());
        }
        throttle.spend(header.len as u64).await?;
    }
    let (reached, end_offset) = (walk.at.offset, segment.end_offset());
    let summarised = store.extent(disk, segment).await?.end.offset;
    match reached == summarised && store.gaps().allows(reached, end_offset) {
        true => Ok(()),
        false => Err(store.missing(reached..end_offset)),
    }
}

/// Writes a compacted segment that has no gaps, so that a gap still means damage. The offsets of
/// a dropped batch go to the batch before it, or to a batch with no records.
pub(super) struct Rewriter<'a> {
    store: &'a SegmentStore,
    rule: IndexRule,
    pub indexes: IndexContents,
    /// The newest batch, which may yet take on more offsets.
    last: Option<Vec<u8>>,
    unwritten: Vec<u8>,
}

impl<'a> Rewriter<'a> {
    pub fn new(store: &'a SegmentStore, base_offset: Offset) -> Self {
        let (rule, indexes) = (store.settings().index_rule(), IndexContents::empty(base_offset));
        Self { store, rule, indexes, last: None, unwritten: Vec::new() }
    }

    pub fn written(&self) -> FilePosition {
        self.indexes.extent.end.position.saturating_sub(self.unwritten.len() as u64)
    }

    pub fn push(&mut self, base_offset: Offset, stored: Vec<u8>) -> Result<()> {
        self.fill_up_to(base_offset)?;
        self.last = Some(stored);
        Ok(())
    }

    fn fill_up_to(&mut self, offset: Offset) -> Result<()> {
        if let Some(mut last) = self.last.take() {
            let is_short = BatchHeader::parse(&last).is_ok_and(|last| last.next_offset() < offset);
            if is_short && batch::producer_id(&last).is_none() {
                batch::set_offsets(&mut last, self.indexes.extent.end.offset..offset);
            }
            self.emit(&last)?;
        }
        match self.indexes.extent.end.offset..offset {
            gap if gap.is_empty() => Ok(()),
            gap => self.emit(&batch::without_records(gap)),
        }
    }

    fn emit(&mut self, stored: &[u8]) -> Result<()> {
        let header =
            BatchHeader::parse(stored).ok().filter(|it| self.indexes.extent.end.can_index(it));
        let header = header.ok_or_else(|| Error::Unsupported {
            path: self.store.dir.join(COMPACTED_FILE),
            what: "a compacted segment of 2 GiB".into(),
        })?;
        self.indexes.add(&header, self.rule);
        self.unwritten.extend_from_slice(stored);
        Ok(())
    }

    async fn write(&mut self, disk: &Disk, file: &File) -> Result<()> {
        disk.write_bytes(file, self.written(), std::mem::take(&mut self.unwritten)).await
    }

    pub async fn write_if_full(&mut self, disk: &Disk, file: &File) -> Result<()> {
        if self.unwritten.len() >= PIECE_LEN {
            self.write(disk, file).await?;
            disk.sync(file).await?;
        }
        Ok(())
    }

    /// `end_offset` is the base of the next segment, which after Kafka's compaction can be far off.
    pub async fn finish(&mut self, disk: &Disk, file: &File, end_offset: Offset) -> Result<()> {
        self.fill_up_to(end_offset.min(self.indexes.extent.end.segment + MOST_OFFSETS))?;
        self.write(disk, file).await
    }
}
