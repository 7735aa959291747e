//! Compressed batches. Only the records are compressed, as one stream, in Kafka's framing.
#![cfg_attr(
    not(all(feature = "gzip", feature = "snappy", feature = "lz4", feature = "zstd")),
    allow(unused, reason = "each codec uses only some of this")
)]

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use super::batch::{self, ATTRIBUTES, BatchHeader, CODEC_MASK, HEADER_LEN};
use super::legacy;
use crate::error::Error;

/// A way to compress batches. Each codec needs the cargo feature of its name, and all four are on
/// by default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// No compression.
    #[default]
    None,
    /// gzip, at level 6.
    Gzip,
    /// Snappy, in the xerial framing.
    Snappy,
    /// LZ4 frames of independent 64 KiB blocks.
    Lz4,
    /// Zstandard, at level 3.
    Zstd,
}

impl Compression {
    /// In the order of their numbers in a batch's attributes.
    const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(crate) fn of(header: &BatchHeader) -> Result<Self, CodecFault> {
        let number = usize::from(header.attributes & CODEC_MASK);
        Self::ALL.get(number).copied().ok_or(CodecFault::Unknown)
    }

    pub(crate) fn is_built_in(self) -> bool {
        let built_in = [
            true,
            cfg!(feature = "gzip"),
            cfg!(feature = "snappy"),
            cfg!(feature = "lz4"),
            cfg!(feature = "zstd"),
        ];
        built_in[self as usize]
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["none", "gzip", "snappy", "lz4", "zstd"][*self as usize])
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let mut all = Self::ALL.into_iter();
        all.find(|codec| codec.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::invalid_setting("compression.type", name, "none, gzip, snappy, lz4 or zstd")
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodecFault {
    NotBuiltIn(Compression),
    Unknown,
    TooLarge,
    Malformed,
}

impl From<io::Error> for CodecFault {
    fn from(_: io::Error) -> Self {
        Self::Malformed
    }
}

fn finish(mut batch: Vec<u8>, codec: Compression) -> Vec<u8> {
    batch[ATTRIBUTES + 1] = batch[ATTRIBUTES + 1] & !(CODEC_MASK as u8) | codec as u8;
    batch::set_length(&mut batch);
    batch
}

/// Compresses a whole uncompressed batch. The checksum is left stale.
pub fn compress(plain: &[u8], codec: Compression) -> Result<Vec<u8>, CodecFault> {
    let (header, records) = plain.split_at(HEADER_LEN);
    let mut out = header.to_vec();
    match codec {
        Compression::None => out.extend_from_slice(records),
        #[cfg(feature = "gzip")]
        Compression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(&mut out, Default::default());
            encoder.write_all(records)?;
            encoder.finish()?;
        }
        #[cfg(feature = "snappy")]
        Compression::Snappy => xerial::compress(records, &mut out)?,
        #[cfg(feature = "lz4")]
        Compression::Lz4 => {
            use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
            let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
            let mut encoder = FrameEncoder::with_frame_info(frame, &mut out);
            encoder.write_all(records)?;
            encoder.finish().map_err(io::Error::from)?;
        }
        #[cfg(feature = "zstd")]
        Compression::Zstd => out.extend(zstd::bulk::compress(records, 3)?),
        #[allow(unreachable_patterns)]
        _ => return Err(CodecFault::NotBuiltIn(codec)),
    }
    Ok(finish(out, codec))
}

/// The uncompressed form of a whole batch. It may expand to `limit` bytes, which bounds the memory
/// and time that this takes. The checksum is left stale, and the records unchecked.
pub fn plain_form<'a>(
    header: &BatchHeader,
    stored: &'a [u8],
    limit: u64,
) -> Result<(BatchHeader, Cow<'a, [u8]>), CodecFault> {
    if header.is_legacy() {
        return legacy::upgrade(header, stored, limit)
            .map(|(header, plain)| (header, plain.into()));
    }
    if !header.is_compressed() {
        return Ok((*header, stored.into()));
    }
    let (start, packed) = stored.split_at(HEADER_LEN);
    let mut out = start.to_vec();
    expand(Compression::of(header)?, packed, limit, &mut out)?;
    let plain = finish(out, Compression::None);
    Ok((BatchHeader::parse(&plain).map_err(|_| CodecFault::Malformed)?, plain.into()))
}

/// Adds to `out`, which may reach `limit` bytes.
pub(super) fn expand(
    codec: Compression,
    packed: &[u8],
    limit: u64,
    out: &mut Vec<u8>,
) -> Result<(), CodecFault> {
    match codec {
        Compression::None => read_within(packed, limit, out),
        #[cfg(feature = "gzip")]
        Compression::Gzip => read_within(flate2::bufread::MultiGzDecoder::new(packed), limit, out),
        #[cfg(feature = "snappy")]
        Compression::Snappy => xerial::expand(packed, limit, out),
        #[cfg(feature = "lz4")]
        Compression::Lz4 => {
            check_lz4_frame(packed)?;
            read_within(lz4_flex::frame::FrameDecoder::new(packed), limit, out)
        }
        #[cfg(feature = "zstd")]
        Compression::Zstd => read_within(zstd::Decoder::with_buffer(packed)?, limit, out),
        #[allow(unreachable_patterns)]
        _ => Err(CodecFault::NotBuiltIn(codec)),
    }
}

/// In message format 0, Kafka took this checksum over the wrong bytes.
pub(super) fn mend_lz4_header(frame: &mut [u8]) {
    const CONTENT_SIZE: u8 = 1 << 3;
    let at = if frame.get(4).is_some_and(|flags| flags & CONTENT_SIZE != 0) { 14 } else { 6 };
    #[cfg(feature = "lz4")]
    if at < frame.len() {
        frame[at] = (twox_hash::XxHash32::oneshot(0, &frame[4..at]) >> 8) as u8;
    }
}

fn read_within(decoder: impl Read, limit: u64, out: &mut Vec<u8>) -> Result<(), CodecFault> {
    decoder.take((limit + 1).saturating_sub(out.len() as u64)).read_to_end(out)?;
    if out.len() as u64 > limit { Err(CodecFault::TooLarge) } else { Ok(()) }
}

/// The decoder accepts linked blocks and a missing end mark. Kafka's does not.
fn check_lz4_frame(frame: &[u8]) -> Result<(), CodecFault> {
    const INDEPENDENT_BLOCKS: u8 = 1 << 5;
    const CONTENT_CHECKSUM: u8 = 1 << 2;
    let [0x04, 0x22, 0x4d, 0x18, flags, ..] = *frame else { return Err(CodecFault::Malformed) };
    let blocks = &frame[..frame.len() - if flags & CONTENT_CHECKSUM != 0 { 4 } else { 0 }];
    let is_sound = flags & INDEPENDENT_BLOCKS != 0 && blocks.ends_with(&[0; 4]);
    is_sound.then_some(()).ok_or(CodecFault::Malformed)
}

/// The framing of snappy-java, which is not snappy's own.
#[cfg(feature = "snappy")]
mod xerial {
    use super::CodecFault::{self, Malformed, TooLarge};

    const MAGIC: &[u8] = b"\x82SNAPPY\0";
    const VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
    const BLOCK_LEN: usize = 32 * 1024;
    /// At best, three bytes stand for 64.
    const BEST_RATIO: usize = 22;

    pub fn compress(records: &[u8], out: &mut Vec<u8>) -> Result<(), CodecFault> {
        out.extend(MAGIC.iter().chain(&VERSIONS));
        let mut encoder = snap::raw::Encoder::new();
        for block in records.chunks(BLOCK_LEN) {
            let block = encoder.compress_vec(block).map_err(|_| Malformed)?;
            out.extend((block.len() as u32).to_be_bytes());
            out.extend(block);
        }
        Ok(())
    }

    pub fn expand(packed: &[u8], limit: u64, out: &mut Vec<u8>) -> Result<(), CodecFault> {
        let Some(framed) = packed.strip_prefix(MAGIC) else {
            // Some clients write one bare block.
            return expand_block(packed, limit, out);
        };
        let mut rest = framed.get(VERSIONS.len()..).ok_or(Malformed)?;
        while !rest.is_empty() {
            let (len, after) = rest.split_first_chunk().ok_or(Malformed)?;
            let block;
            (block, rest) =
                after.split_at_checked(u32::from_be_bytes(*len) as usize).ok_or(Malformed)?;
            expand_block(block, limit, out)?;
        }
        Ok(())
    }

    fn expand_block(block: &[u8], limit: u64, out: &mut Vec<u8>) -> Result<(), CodecFault> {
        let (start, len) = (out.len(), snap::raw::decompress_len(block).map_err(|_| Malformed)?);
        if len / BEST_RATIO > block.len() {
            return Err(Malformed);
        }
        if (start + len) as u64 > limit {
            return Err(TooLarge);
        }
        out.resize(start + len, 0);
        snap::raw::Decoder::new().decompress(block, &mut out[start..]).map_err(|_| Malformed)?;
        Ok(())
    }
}
