//! What a caller asks to append, checked, measured and compressed before anything changes.

use std::borrow::Cow;
use std::path::PathBuf;

use super::rules;
use crate::error::{Error, Result};
use crate::format::NO_TIMESTAMP;
use crate::format::batch::{self, BatchBuilder, BatchHeader, Flaw, Measured};
use crate::format::codec::{self, CodecFault, Compression};
use crate::format::record::Record;
use crate::io::Host;
use crate::partition::settings::LogSettings;
use crate::units::Offset;

pub(crate) struct Append<'a> {
    content: Content<'a>,
    /// The size of the batch that the append would make by itself.
    pub len: usize,
    pub count: u32,
    /// The first record's.
    pub timestamp: i64,
    /// The only offset that the first record may be given.
    pub expected_offset: Option<Offset>,
}

enum Content<'a> {
    Single(Measured<'a>),
    Records { records: &'a [Record<'a>], now: i64 },
    Encoded(Box<Encoded<'a>>),
}

struct Encoded<'a> {
    stored: Cow<'a, [u8]>,
    codec: Compression,
    plain: Cow<'a, [u8]>,
    plain_header: BatchHeader,
    max_timestamp: i64,
}

fn malformed(flaw: Flaw) -> Error {
    Error::invalid_record(flaw.describe())
}

fn refusal(fault: CodecFault, limit: u64) -> Error {
    match fault {
        CodecFault::TooLarge => Error::ExpandsTooFar { path: PathBuf::new(), offsets: 0..0, limit },
        CodecFault::NotBuiltIn(codec) => {
            Error::invalid_record(format!("this build lacks the cargo feature {codec}"))
        }
        CodecFault::Unknown => Error::invalid_record("the batch names an unknown codec"),
        CodecFault::Malformed => Error::invalid_record("the batch cannot be decompressed"),
    }
}

impl<'a> Append<'a> {
    #[inline]
    fn new(content: Content<'a>, len: usize, count: u32, timestamp: i64) -> Self {
        Self { content, len, count, timestamp, expected_offset: None }
    }

    /// One record, which may share a batch with others.
    #[inline]
    pub fn single(record: &'a Record<'a>, host: &dyn Host) -> Result<Self> {
        let record = rules::measure(record, || host.wall_clock())?;
        let (len, timestamp) = (BatchBuilder::EMPTY.with(&record).len(), record.timestamp());
        Ok(Self::new(Content::Single(record), len, 1, timestamp))
    }

    /// Records that make one batch of their own.
    pub fn records(records: &'a [Record<'a>], host: &dyn Host) -> Result<Self> {
        if records.is_empty() {
            return Err(Error::invalid_record("a batch needs at least one record"));
        }
        let now = host.wall_clock();
        let mut layout = BatchBuilder::EMPTY;
        for record in records {
            layout = layout.with(&rules::measure(record, || now)?);
        }
        // A count that overflows belongs to a batch that is refused for its size.
        let (count, timestamp) = (records.len() as u32, records[0].timestamp.unwrap_or(now));
        Ok(Self::new(Content::Records { records, now }, layout.len(), count, timestamp))
    }

    /// A batch that some Kafka producer has encoded, and that may expand to `limit` bytes.
    pub fn encoded(batch: &'a [u8], limit: u64) -> Result<Self> {
        let header = BatchHeader::parse(batch).map_err(malformed)?;
        header.verify(batch).map_err(malformed)?;
        if header.len != batch.len() {
            return Err(Error::invalid_record("bytes follow the end of the batch"));
        }
        if header.has_broker_attributes() {
            let reason = "the batch is transactional, or has an attribute that only a log may set";
            return Err(Error::invalid_record(reason));
        }
        let codec = Compression::of(&header).map_err(|fault| refusal(fault, limit))?;
        let (plain_header, plain) =
            codec::plain_form(&header, batch, limit).map_err(|fault| refusal(fault, limit))?;
        plain_header.check_records(&plain).map_err(malformed)?;
        if !header.is_full() {
            return Err(Error::invalid_record("the batch's records do not fill its offsets"));
        }
        // Time seeks go by the header's maximum, and some clients get it wrong.
        let mut max_timestamp = NO_TIMESTAMP;
        for record in plain_header.records(&plain) {
            if record.headers().any(|header| str::from_utf8(header.name_bytes()).is_err()) {
                return Err(Error::invalid_record("a header's name is not UTF-8"));
            }
            max_timestamp = max_timestamp.max(rules::check_timestamp(record.timestamp)?);
        }
        let first = plain_header.records(&plain).next().map_or(NO_TIMESTAMP, |it| it.timestamp);
        let encoded = Encoded { stored: batch.into(), codec, plain, plain_header, max_timestamp };
        Ok(Self::new(Content::Encoded(encoded.into()), header.len, header.record_count, first))
    }

    /// Shows `visit` each record's key and value, until it fails.
    #[inline]
    pub fn each_record(
        &self,
        mut visit: impl FnMut(Option<&[u8]>, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        match &self.content {
            Content::Single(single) => visit(single.record().key, single.record().value),
            Content::Records { records, .. } => {
                records.iter().try_for_each(|record| visit(record.key, record.value))
            }
            Content::Encoded(batch) => batch
                .plain_header
                .records(&batch.plain)
                .try_for_each(|record| visit(record.key, record.value)),
        }
    }

    /// Applies a topic's rules. An encoded batch keeps its own codec over the `preferred` codec.
    /// The records cannot be visited afterwards.
    #[inline]
    pub fn conform(
        &mut self,
        settings: &LogSettings,
        preferred: Compression,
        host: &dyn Host,
    ) -> Result<()> {
        if settings.limits_timestamps() {
            self.check_timestamps(settings, host.wall_clock())?;
        }
        if settings.compacts() {
            self.each_record(|key, _| rules::check_key(settings, key))?;
        }
        let (present, preferred) = match &self.content {
            Content::Encoded(batch) => (batch.codec, batch.codec),
            _ => (Compression::None, preferred),
        };
        let codec = rules::codec(settings, preferred);
        if codec != present {
            self.compress(codec, settings.max_uncompressed_bytes)?;
        }
        // The uncompressed form can be thousands of times larger, and admission may wait.
        if let Content::Encoded(batch) = &mut self.content {
            batch.plain = Cow::default();
        }
        Ok(())
    }

    /// Only those that the caller gave: the log's own are right, however long the call has waited.
    #[cold]
    fn check_timestamps(&self, settings: &LogSettings, now: i64) -> Result<()> {
        let check = |timestamp| rules::check_distance(settings, timestamp, now);
        match &self.content {
            Content::Single(single) => single.record().timestamp.map_or(Ok(()), check),
            Content::Records { records, .. } => {
                records.iter().filter_map(|it| it.timestamp).try_for_each(check)
            }
            Content::Encoded(batch) => {
                batch.plain_header.records(&batch.plain).try_for_each(|it| check(it.timestamp))
            }
        }
    }

    fn compress(&mut self, codec: Compression, limit: u64) -> Result<()> {
        let plain_len = match &self.content {
            Content::Encoded(batch) => batch.plain.len(),
            _ => self.len,
        };
        if plain_len as u64 > limit {
            return Err(refusal(CodecFault::TooLarge, limit));
        }
        let (plain, max_timestamp) = match &mut self.content {
            Content::Encoded(batch) => {
                (std::mem::take(&mut batch.plain), Some(batch.max_timestamp))
            }
            _ => {
                let mut plain = vec![0; plain_len];
                self.encode(&mut plain, Offset::ZERO);
                (plain.into(), None)
            }
        };
        let plain_header = BatchHeader::parse(&plain).map_err(malformed)?;
        let max_timestamp = max_timestamp.unwrap_or(plain_header.max_timestamp);
        let stored = codec::compress(&plain, codec).map_err(|fault| refusal(fault, limit))?;
        self.len = stored.len();
        let encoded = Encoded { stored: stored.into(), codec, plain, plain_header, max_timestamp };
        self.content = Content::Encoded(encoded.into());
        Ok(())
    }

    #[inline]
    pub(super) fn mergeable(&self) -> Option<&Measured<'a>> {
        match &self.content {
            Content::Single(record) => Some(record),
            _ => None,
        }
    }

    /// Writes the append as a batch of its own, all but the checksum. `out` has the exact size.
    pub fn encode(&self, out: &mut [u8], base_offset: Offset) {
        let mut builder = BatchBuilder::EMPTY;
        match &self.content {
            Content::Single(record) => builder.push(out, record),
            Content::Records { records, now } => {
                for record in *records {
                    builder.push(out, &Measured::new(record, record.timestamp.unwrap_or(*now)));
                }
            }
            Content::Encoded(encoded) => {
                out.copy_from_slice(&encoded.stored);
                batch::set_base_offset(out, base_offset);
                return batch::set_max_timestamp(out, encoded.max_timestamp);
            }
        }
        builder.finish(out, base_offset);
    }
}
