//! Reads partition directories without the library's help.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::encode::at;
#[allow(unused_imports, reason = "each test binary uses only a part")]
pub use super::tree::{copy_tree, file_names, fingerprint};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub base_offset: u64,
    pub log: Vec<u8>,
    pub index: Vec<u8>,
    pub time_index: Vec<u8>,
}

pub struct StoredBatch<'a> {
    pub position: u64,
    pub offsets: Range<u64>,
    pub max_timestamp: i64,
    pub compressed: bool,
    pub bytes: &'a [u8],
}

impl Segment {
    /// Fails unless the `.log` is whole, checksummed batches from its first byte to its last.
    pub fn batches(&self) -> Vec<StoredBatch<'_>> {
        let mut batches = Vec::new();
        let mut rest = &self.log[..];
        while !rest.is_empty() {
            let position = (self.log.len() - rest.len()) as u64;
            let place = format!("segment {}, byte {position}", self.base_offset);
            assert!(rest.len() >= at::RECORDS, "{place}: stray bytes");
            let size = at::LEADER_EPOCH + u32_at(rest, at::LENGTH) as usize;
            assert!((at::RECORDS..=rest.len()).contains(&size), "{place}: size");
            let bytes = rest.split_off(..size).unwrap();
            let crc = u64::from(crc32c::crc32c(&bytes[at::ATTRIBUTES..]));
            assert_eq!(u32_at(bytes, at::CRC), crc, "{place}: checksum");
            let first = i64_at(bytes, 0) as u64;
            batches.push(StoredBatch {
                position,
                offsets: first..first + u32_at(bytes, at::LAST_OFFSET_DELTA) + 1,
                max_timestamp: i64_at(bytes, at::MAX_TIMESTAMP),
                compressed: bytes[at::ATTRIBUTES + 1] & 0b111 != 0,
                bytes,
            });
        }
        batches
    }

    /// (offset, position) pairs.
    pub fn index_entries(&self) -> Vec<(u64, u64)> {
        assert_eq!(self.index.len() % 8, 0);
        let decode = |entry| (self.base_offset + u32_at(entry, 0), u32_at(entry, 4));
        self.index.chunks(8).map(decode).collect()
    }

    /// (timestamp, offset) pairs.
    pub fn time_entries(&self) -> Vec<(i64, u64)> {
        assert_eq!(self.time_index.len() % 12, 0);
        let decode = |entry| (i64_at(entry, 0), self.base_offset + u32_at(entry, 8));
        self.time_index.chunks(12).map(decode).collect()
    }
}

fn u32_at(bytes: &[u8], position: usize) -> u64 {
    u32::from_be_bytes(*bytes[position..].first_chunk().unwrap()).into()
}

fn i64_at(bytes: &[u8], position: usize) -> i64 {
    i64::from_be_bytes(*bytes[position..].first_chunk().unwrap())
}

pub fn segment_file(dir: &Path, base_offset: u64, extension: &str) -> PathBuf {
    dir.join(format!("{base_offset:020}.{extension}"))
}

pub fn base_offsets(dir: &Path) -> Vec<u64> {
    let names = file_names(dir);
    let stems = names.iter().filter_map(|name| name.strip_suffix(".log"));
    stems.map(|stem| stem.parse().unwrap()).collect()
}

/// The segments of a closed partition. Only an empty one may lack its index files.
pub fn segments(dir: &Path) -> Vec<Segment> {
    let load = |base_offset| {
        let log = fs::read(segment_file(dir, base_offset, "log")).unwrap();
        let index = |extension| match fs::read(segment_file(dir, base_offset, extension)) {
            Err(_) if log.is_empty() => Vec::new(),
            read => read.unwrap_or_else(|error| panic!("{base_offset}.{extension}: {error}")),
        };
        Segment { base_offset, index: index("index"), time_index: index("timeindex"), log }
    };
    base_offsets(dir).into_iter().map(load).collect()
}

/// Inverts these bytes of a file, in place.
pub fn damage(path: &Path, positions: Range<u64>) {
    let good = fs::read(path).unwrap();
    let bad: Vec<u8> = positions.clone().map(|at| !good[at as usize]).collect();
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(&bad, positions.start).unwrap();
}
