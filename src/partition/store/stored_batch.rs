//! Gets at the records of a stored batch, and says where it is if that fails.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::format::batch::{self, BatchHeader, Flaw};
use crate::format::codec::{self, CodecFault, Compression};
use crate::format::record::RecordRef;
use crate::units::{FilePosition, Offset};

/// A batch's uncompressed form, with its records checked.
pub(crate) struct Unpacked<'a> {
    pub header: BatchHeader,
    pub plain: Cow<'a, [u8]>,
}

/// A batch whose checksum and records have been checked. If it was read as `Decode::Nothing`,
/// only its checksum has, and only `as_stored` may be called.
#[derive(Clone)]
pub(crate) struct StoredBatch {
    /// The header and bytes of the uncompressed form.
    pub header: BatchHeader,
    pub bytes: Bytes,
    pub compressed: Option<Arc<Bytes>>,
    /// Records below this offset were before the cursor.
    pub from_offset: Offset,
}

impl StoredBatch {
    /// The arguments are those of `unpack`.
    #[inline]
    pub fn new(
        header: BatchHeader,
        stored: Bytes,
        limit: u64,
        location: impl FnOnce() -> (PathBuf, FilePosition),
    ) -> Result<Self> {
        let is_legacy = header.is_legacy();
        let Unpacked { header, plain } = unpack(&header, &stored, limit, location)?;
        let (bytes, compressed) = match plain {
            Cow::Owned(plain) => (plain.into(), (!is_legacy).then(|| Arc::new(stored))),
            Cow::Borrowed(_) => (stored, None),
        };
        Ok(Self { header, bytes, compressed, from_offset: Offset::ZERO })
    }

    /// The batch with its codec, in message format 2.
    pub fn as_stored(&self) -> &Bytes {
        self.compressed.as_deref().unwrap_or(&self.bytes)
    }

    #[inline]
    pub fn records(&self) -> impl Iterator<Item = RecordRef<'_>> {
        let mut records = self.header.records(&self.bytes);
        records.skip_below(self.from_offset);
        records
    }
}

/// `stored` is one batch that has passed its checksum. `location` gives its file and position.
#[inline]
pub(crate) fn unpack<'a>(
    header: &BatchHeader,
    stored: &'a [u8],
    limit: u64,
    location: impl FnOnce() -> (PathBuf, FilePosition),
) -> Result<Unpacked<'a>> {
    let expanded = match header.is_compressed() || header.is_legacy() {
        true => codec::plain_form(header, stored, limit),
        false => Ok((*header, stored.into())),
    };
    let checked = expanded.and_then(|(header, plain)| {
        header.check_records(&plain).map_err(|_| CodecFault::Malformed)?;
        Ok(Unpacked { header, plain })
    });
    checked.map_err(|fault| explain(fault, header, limit, location()))
}

/// The stored form of what is left of the batch `original`, in the same codec. A delete horizon can
/// grow the batch past `limit`, and then it is left uncompressed so that it can still be read.
pub(crate) fn repack(original: &BatchHeader, plain: &[u8], limit: u64) -> Vec<u8> {
    let codec = Compression::of(original).ok().filter(|_| plain.len() as u64 <= limit);
    let packed = codec.and_then(|codec| codec::compress(plain, codec).ok());
    let mut stored = packed.unwrap_or_else(|| plain.to_vec());
    batch::set_checksum(&mut stored);
    stored
}

#[cold]
fn explain(
    fault: CodecFault,
    header: &BatchHeader,
    limit: u64,
    (path, position): (PathBuf, FilePosition),
) -> Error {
    let codec = match fault {
        CodecFault::Malformed => {
            return Error::corrupt(&path, position, header.offsets(), Flaw::BadRecords.describe());
        }
        CodecFault::TooLarge => {
            return Error::ExpandsTooFar { path, offsets: Offset::plain(header.offsets()), limit };
        }
        CodecFault::NotBuiltIn(codec) => codec.to_string(),
        CodecFault::Unknown => "an unknown codec".into(),
    };
    let what = format!("compression with {codec} (at offset {})", header.base_offset);
    Error::Unsupported { path, what }
}
