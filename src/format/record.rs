//! One record inside a v2 batch: what callers append, and what they read back.

use super::varint;
use crate::units::Offset;

/// A record to append. It borrows its bytes, which the append copies.
///
/// ```
/// use uringlog::{Header, Record};
///
/// let headers = [Header::new("source", "checkout")];
/// let record = Record::new("paid").key("order-17").headers(&headers);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Record<'a> {
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) timestamp: Option<i64>,
    pub(super) headers: Headers<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Headers<'a> {
    Given(&'a [Header<'a>]),
    /// As a stored record has them, without their count.
    Encoded(&'a [u8]),
}

impl<'a> From<RecordRef<'a>> for Record<'a> {
    /// The same key, value, timestamp and headers, to append somewhere.
    fn from(RecordRef { key, value, timestamp, encoded_headers, .. }: RecordRef<'a>) -> Self {
        Self { key, value, timestamp: Some(timestamp), headers: Headers::Encoded(encoded_headers) }
    }
}

impl<'a> Record<'a> {
    /// A record with this value and a null key.
    pub fn new(value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { value: Some(value.as_ref()), ..Self::null() }
    }

    /// A record whose value is null, which is not the same as empty. With a key, it is a
    /// *tombstone*: compaction removes the key's earlier records, and in time this one.
    pub fn null() -> Self {
        Self { key: None, value: None, timestamp: None, headers: Headers::Given(&[]) }
    }

    /// Sets the key, which also chooses the partition when appending to a topic.
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: Some(key.as_ref()), ..self }
    }

    /// Sets the creation time, in milliseconds since 1970, or -1 for none. The default is the
    /// time of the append.
    pub fn timestamp(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// Sets the headers. Their order is kept, and names may repeat.
    pub fn headers(self, headers: &'a [Header<'a>]) -> Self {
        Self { headers: Headers::Given(headers), ..self }
    }

    /// The encoded size of the fields that do not depend on the record's place in its batch.
    #[inline]
    pub(crate) fn fields_len(&self) -> usize {
        let fixed = bytes_len(self.key) + bytes_len(self.value) + varint::len(self.header_count());
        match self.headers {
            Headers::Given(headers) => {
                let lens = headers.iter().map(|it| bytes_len(Some(it.name)) + bytes_len(it.value));
                lens.fold(fixed, usize::saturating_add)
            }
            Headers::Encoded(bytes) => fixed + bytes.len(),
        }
    }

    #[inline]
    fn header_count(&self) -> i64 {
        match self.headers {
            Headers::Given(headers) => headers.len() as i64,
            Headers::Encoded(bytes) => decode_headers(bytes).count() as i64,
        }
    }
}

/// A name and value attached to a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Header<'a> {
    name: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// A header with this name and value.
    pub fn new(name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { name: name.as_bytes(), value: Some(value.as_ref()) }
    }

    /// A header whose value is null.
    pub fn null(name: &'a str) -> Self {
        Self { name: name.as_bytes(), value: None }
    }

    /// The name. One that is not UTF-8, which a Kafka broker lets through, reads as U+FFFD.
    pub fn name(&self) -> &'a str {
        str::from_utf8(self.name).unwrap_or("\u{fffd}")
    }

    /// The name as stored.
    pub fn name_bytes(&self) -> &'a [u8] {
        self.name
    }

    /// The value, or `None` if it is null.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }
}

/// A stored record, borrowed from its [`Batch`](crate::Batch).
#[derive(Clone, Copy, Debug)]
pub struct RecordRef<'a> {
    pub(crate) offset: Offset,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) encoded_headers: &'a [u8],
}

impl<'a> RecordRef<'a> {
    /// The record's number within its partition.
    pub fn offset(&self) -> u64 {
        self.offset.get()
    }

    /// Milliseconds since 1970, or -1 if the record has no timestamp.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// The key, or `None` if it is null.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    /// The value, or `None` if it is null.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// The headers, in the order they were given.
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        decode_headers(self.encoded_headers)
    }
}

pub(crate) fn decode_headers(mut encoded: &[u8]) -> impl Iterator<Item = Header<'_>> {
    std::iter::from_fn(move || take_header(&mut encoded))
}

/// A record's place relative to the first of its batch.
#[derive(Clone, Copy)]
pub(super) struct Deltas {
    pub offset: i32,
    pub timestamp: i64,
}

impl Deltas {
    /// The size of the record after its length prefix.
    #[inline(always)]
    pub fn body_len(self, fields_len: usize) -> usize {
        fields_len.saturating_add(1 + varint::len(self.timestamp) + varint::len(self.offset.into()))
    }

    /// Writes all of a record that comes before its fields, and gives the size of that.
    #[inline(always)]
    pub fn encode(self, out: &mut [u8], fields_len: usize) -> usize {
        let at = varint::put(out, 0, self.body_len(fields_len) as i64);
        out[at] = 0;
        let at = varint::put(out, at + 1, self.timestamp);
        varint::put(out, at, self.offset.into())
    }
}

#[inline]
fn bytes_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint::len(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
fn put_bytes(out: &mut [u8], at: usize, bytes: Option<&[u8]>) -> usize {
    let Some(bytes) = bytes else { return varint::put(out, at, -1) };
    let at = varint::put(out, at, bytes.len() as i64);
    out[at..at + bytes.len()].copy_from_slice(bytes);
    at + bytes.len()
}

/// Writes `record` at the start of `out`, which must have room.
#[inline(always)]
pub(super) fn encode(out: &mut [u8], record: &Record<'_>, deltas: Deltas, fields_len: usize) {
    let mut at = deltas.encode(out, fields_len);
    at = put_bytes(out, at, record.key);
    at = put_bytes(out, at, record.value);
    at = varint::put(out, at, record.header_count());
    let headers = match record.headers {
        Headers::Given(headers) => headers,
        Headers::Encoded(bytes) => return out[at..at + bytes.len()].copy_from_slice(bytes),
    };
    for header in headers {
        at = put_bytes(out, at, Some(header.name));
        at = put_bytes(out, at, header.value);
    }
}

/// A record's fields as stored.
pub(super) struct Decoded<'a> {
    pub deltas: Deltas,
    /// All that follows the deltas, still encoded.
    pub fields: &'a [u8],
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    header_count: i32,
    pub encoded_headers: &'a [u8],
}

impl Decoded<'_> {
    /// Whether the headers are as many as claimed, and end exactly where the record does.
    #[inline]
    pub fn headers_are_valid(&self) -> bool {
        let mut rest = self.encoded_headers;
        self.header_count >= 0
            && (0..self.header_count).all(|_| take_header(&mut rest).is_some())
            && rest.is_empty()
    }
}

/// The outer `None` is malformed input, and the inner one a null.
#[inline(always)]
fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::take_i32(input)? {
        -1 => Some(None),
        len => input.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

fn take_header<'a>(input: &mut &'a [u8]) -> Option<Header<'a>> {
    let name = take_bytes(input)??;
    Some(Header { name, value: take_bytes(input)? })
}

#[inline(always)]
pub(super) fn decode<'a>(input: &mut &'a [u8]) -> Option<Decoded<'a>> {
    let (_attributes, mut body) = take_bytes(input)??.split_first()?;
    let timestamp = varint::take_i64(&mut body)?;
    let offset = varint::take_i32(&mut body)?;
    Some(Decoded {
        deltas: Deltas { offset, timestamp },
        fields: body,
        key: take_bytes(&mut body)?,
        value: take_bytes(&mut body)?,
        header_count: varint::take_i32(&mut body)?,
        encoded_headers: body,
    })
}
