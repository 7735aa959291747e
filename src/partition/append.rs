//! What a caller asks to append, checked and measured before anything changes.

use crate::error::{Error, Result};
use crate::format::NO_TIMESTAMP;
use crate::format::batch::{self, BatchBuilder, BatchHeader, Flaw, Measured};
use crate::format::record::Record;
use crate::io::Host;

pub(crate) struct Append<'a> {
    content: Content<'a>,
    /// The size of the batch that it would make by itself.
    pub len: usize,
    pub count: u32,
}

enum Content<'a> {
    Single(Measured<'a>),
    Records { records: &'a [Record<'a>], now: i64 },
    Encoded { batch: &'a [u8], max_timestamp: i64 },
}

fn check_timestamp(timestamp: i64) -> Result<i64> {
    if timestamp < NO_TIMESTAMP {
        Err(Error::InvalidTimestamp { timestamp })
    } else {
        Ok(timestamp)
    }
}

impl<'a> Append<'a> {
    /// One record, which may share a batch with others.
    #[inline]
    pub fn single(record: &'a Record<'a>, host: &dyn Host) -> Result<Self> {
        let timestamp = check_timestamp(record.timestamp.unwrap_or_else(|| host.wall_clock()))?;
        let record = Measured::new(record, timestamp);
        Ok(Self {
            len: BatchBuilder::EMPTY.with(&record).len(),
            count: 1,
            content: Content::Single(record),
        })
    }

    /// Records that make one batch of their own.
    pub fn records(records: &'a [Record<'a>], host: &dyn Host) -> Result<Self> {
        if records.is_empty() {
            return Err(Error::invalid_record("a batch needs at least one record"));
        }
        let now = host.wall_clock();
        let mut layout = BatchBuilder::EMPTY;
        for record in records {
            let timestamp = check_timestamp(record.timestamp.unwrap_or(now))?;
            layout = layout.with(&Measured::new(record, timestamp));
        }
        // A count that overflows belongs to a batch that is refused for its size.
        let count = records.len() as u32;
        Ok(Self { content: Content::Records { records, now }, len: layout.len(), count })
    }

    /// A batch that some Kafka producer has encoded.
    pub fn encoded(batch: &'a [u8]) -> Result<Self> {
        let malformed = |flaw: Flaw| Error::invalid_record(flaw.describe());
        let header = BatchHeader::parse(batch).map_err(malformed)?;
        header.verify(batch).map_err(malformed)?;
        if header.len != batch.len() {
            return Err(Error::invalid_record("bytes follow the end of the batch"));
        }
        if let Some(codec) = header.codec() {
            return Err(Error::invalid_record(format!("this build cannot read {codec}")));
        }
        if header.has_broker_attributes() {
            let reason = "the batch is transactional, or has an attribute that only a log may set";
            return Err(Error::invalid_record(reason));
        }
        header.check_records(batch).map_err(malformed)?;
        if !header.is_full() {
            return Err(Error::invalid_record("the batch's records do not fill its offsets"));
        }
        // Time seeks go by the header's maximum, and some clients get it wrong.
        let mut max_timestamp = NO_TIMESTAMP;
        for record in header.records(batch) {
            if record.headers().any(|header| str::from_utf8(header.name_bytes()).is_err()) {
                return Err(Error::invalid_record("a header's name is not UTF-8"));
            }
            max_timestamp = max_timestamp.max(check_timestamp(record.timestamp)?);
        }
        let content = Content::Encoded { batch, max_timestamp };
        Ok(Self { content, len: header.len, count: header.record_count })
    }

    #[inline]
    pub(super) fn mergeable(&self) -> Option<&Measured<'a>> {
        match &self.content {
            Content::Single(record) => Some(record),
            _ => None,
        }
    }

    /// Writes it as a batch of its own, all but the checksum. `out` has its exact size.
    pub fn encode(&self, out: &mut [u8], base_offset: u64) {
        let mut builder = BatchBuilder::EMPTY;
        match &self.content {
            Content::Single(record) => builder.push(out, record),
            Content::Records { records, now } => {
                for record in *records {
                    builder.push(out, &Measured::new(record, record.timestamp.unwrap_or(*now)));
                }
            }
            Content::Encoded { batch, max_timestamp } => {
                out.copy_from_slice(batch);
                batch::set_base_offset(out, base_offset);
                return batch::set_max_timestamp(out, *max_timestamp);
            }
        }
        builder.finish(out, base_offset);
    }
}
