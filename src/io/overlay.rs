//! Bytes that a read-only engine sees in a file, although they may not have been written there yet.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};

use bytes::Bytes;

use crate::sync::unpoisoned;
use crate::units::FilePosition;

/// Pieces of one file, in order of position. They do not overlap.
pub(crate) struct Patch {
    pub path: PathBuf,
    pub pieces: Vec<(FilePosition, Bytes)>,
}

impl Patch {
    pub fn end(&self) -> FilePosition {
        self.pieces.last().map_or(FilePosition::ZERO, |(at, bytes)| *at + bytes.len() as u64)
    }

    fn pieces_after(&self, position: FilePosition) -> &[(FilePosition, Bytes)] {
        let before = self.pieces.partition_point(|(at, it)| *at + it.len() as u64 <= position);
        &self.pieces[before..]
    }

    /// `buffer[start..]` is what the file gave for `range`.
    pub(super) fn apply(&self, range: Range<FilePosition>, buffer: &mut Vec<u8>, start: usize) {
        let index =
            |at: FilePosition| start + (at.clamp(range.start, range.end) - range.start) as usize;
        buffer.resize(buffer.len().max(index(self.end())), 0);
        for (at, bytes) in self.pieces_after(range.start).iter().take_while(|it| it.0 < range.end) {
            let target = &mut buffer[index(*at)..index(*at + bytes.len() as u64)];
            let skipped = (range.start.max(*at) - *at) as usize;
            target.copy_from_slice(&bytes[skipped..][..target.len()]);
        }
    }

    /// How many bytes from `position` on the patch leaves alone.
    pub(super) fn untouched_from(&self, position: FilePosition) -> usize {
        let next = self.pieces_after(position).first();
        next.map_or(usize::MAX, |(at, _)| (position.max(*at) - position) as usize)
    }
}

/// At most one patch for each directory. An engine's shards share it.
#[derive(Default)]
pub(crate) struct Overlay(RwLock<HashMap<PathBuf, Arc<Patch>>>);

impl Overlay {
    pub fn set(&self, dir: &Path, patch: Option<Patch>) {
        let mut patches = unpoisoned(self.0.write());
        match patch {
            Some(patch) => patches.insert(dir.into(), Arc::new(patch)),
            None => patches.remove(dir),
        };
    }

    pub(super) fn get(&self, path: &Path) -> Option<Arc<Patch>> {
        unpoisoned(self.0.read()).get(path.parent()?).filter(|it| it.path == path).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_reads_as_if_the_patch_had_been_written() {
        let pieces = [(2, "ab"), (4, "c"), (8, "de")].map(|(at, it)| (FilePosition(at), it.into()));
        let patch = Patch { path: PathBuf::new(), pieces: pieces.into() };
        let (file, patched) = (b"012345", b"01abc5\0\0de");
        for (start, end) in (0..12).flat_map(|start| (start..12).map(move |end| (start, end))) {
            let part = |bytes: &[u8]| {
                [b"!", &bytes[start.min(bytes.len())..end.min(bytes.len())]].concat()
            };
            let mut buffer = part(file);
            patch.apply(FilePosition(start as u64)..FilePosition(end as u64), &mut buffer, 1);
            assert_eq!(buffer, part(patched), "{start}..{end}");
        }
        let untouched = [0, 3, 5, 10].map(|at| patch.untouched_from(FilePosition(at)));
        assert_eq!(untouched, [2, 0, 3, usize::MAX]);
    }
}
