//! Compaction's reading and writing.

use super::pace::Pace;
use crate::error::{Error, Result};
use crate::format::batch::{self, BatchHeader};
use crate::format::extent::{IndexRule, LogPoint, MOST_OFFSETS};
use crate::format::names::{COMPACTED_FILE, SegmentFile};
use crate::io::{Disk, File, OpenMode};
use crate::partition::Log;
use crate::partition::store::index_files::IndexContents;
use crate::partition::store::segment::Segment;
use crate::partition::store::unpack::{Unpacked, repack, unpack};
use crate::partition::store::walk::{Bounds, Step, Walk};

/// Each piece is synced by itself. One large sync would hold up those of the appends.
const PIECE_LEN: usize = 256 * 1024;

/// A sealed segment. Any damage in it, or loss after it, is an error and is never copied over.
pub(in crate::partition) struct Source<'a> {
    disk: &'a Disk,
    log: &'a Log,
    segment: &'a Segment,
    file: File,
    bounds: Bounds,
}

impl<'a> Source<'a> {
    pub async fn new(disk: &'a Disk, log: &'a Log, segment: &'a Segment) -> Result<Self> {
        let path = SegmentFile::Log.path(&log.dir, segment.base_offset);
        let file = disk.open(&path, OpenMode::Read).await?;
        let bounds = Bounds::new(segment, disk.stat(&path).await?.len, None, log.gaps());
        Ok(Self { disk, log, segment, file, bounds })
    }

    /// Gives `visit` each batch, as stored and unpacked, for as long as it says to go on.
    pub async fn each_batch(
        &self,
        pace: &mut Pace<'_>,
        mut visit: impl AsyncFnMut(&BatchHeader, &[u8], &Unpacked<'_>) -> Result<bool>,
    ) -> Result<()> {
        let Self { disk, log, segment, file, bounds } = self;
        let limit = log.settings().max_uncompressed_bytes;
        let mut walk = Walk::new(disk, file, LogPoint::start_of(segment.base_offset), *bounds);
        while let Some(step) = walk.next().await? {
            let header = match step {
                Step::Batch(header) => header,
                Step::Damage(damage) => return Err(damage.error(file.path())),
            };
            if header.is_transactional() {
                let what = "compaction of a log with transactions".into();
                return Err(Error::Unsupported { path: file.path().into(), what });
            }
            let position = walk.at.position - header.len as u64;
            let stored = walk.scanner.whole_batch(position, &header).await?;
            let unpacked = unpack(&header, stored, limit, || (file.path().into(), position))?;
            // Only format 2 can take on more offsets, so it stands in for an old message.
            let upgraded = header.is_legacy().then(|| repack(&header, &unpacked.plain, limit));
            let stored = upgraded.as_deref().unwrap_or(stored);
            if !visit(&BatchHeader::parse(stored).unwrap_or(header), stored, &unpacked).await? {
                return Ok(());
            }
            pace.spend(header.len as u64).await?;
        }
        let (reached, end_offset) = (walk.at.offset, segment.reach().1);
        let summarised = segment.extent(disk, log).await?.end.offset;
        match reached == summarised && log.gaps().allows(reached, end_offset) {
            true => Ok(()),
            false => Err(log.missing(reached..end_offset)),
        }
    }
}

/// Writes a compacted segment that has no gaps, so that a gap still means damage. The offsets of
/// a dropped batch go to the one before it, or to a batch with no records.
pub(in crate::partition) struct Rewriter<'a> {
    log: &'a Log,
    rule: IndexRule,
    pub indexes: IndexContents,
    /// The newest batch, which may yet take on more offsets.
    last: Option<Vec<u8>>,
    unwritten: Vec<u8>,
}

impl<'a> Rewriter<'a> {
    pub fn new(log: &'a Log, base_offset: u64) -> Self {
        let (rule, indexes) = (log.settings().index_rule(), IndexContents::empty(base_offset));
        Self { log, rule, indexes, last: None, unwritten: Vec::new() }
    }

    pub fn written(&self) -> u64 {
        self.indexes.extent.end.position - self.unwritten.len() as u64
    }

    pub fn push(&mut self, base_offset: u64, stored: Vec<u8>) -> Result<()> {
        self.fill_up_to(base_offset)?;
        self.last = Some(stored);
        Ok(())
    }

    fn fill_up_to(&mut self, offset: u64) -> Result<()> {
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
        let header = BatchHeader::parse(stored).ok().filter(|it| self.indexes.extent.can_index(it));
        let header = header.ok_or_else(|| Error::Unsupported {
            path: self.log.dir.join(COMPACTED_FILE),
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
    pub async fn finish(&mut self, disk: &Disk, file: &File, end_offset: u64) -> Result<()> {
        self.fill_up_to(end_offset.min(self.indexes.extent.end.segment + MOST_OFFSETS))?;
        self.write(disk, file).await
    }
}
