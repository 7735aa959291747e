//! Decodes the frames of a journal file's present use, whether or not they are still needed.

use std::io::{BufReader, Read};
use std::path::Path;

use super::{Dumped, Dumper};
use crate::error::{Error, Operation, Result};
use crate::format::journal::{Entry, FIRST_FRAME, FileHeader, Frame, LARGEST_FILE, SECTOR_LEN};
use crate::format::version::Unreadable;
use crate::units::{FilePosition, Offset};

fn damage(path: &Path, position: FilePosition, reason: &'static str) -> Error {
    Error::corrupt(path, position, Offset::ZERO..Offset::ZERO, reason)
}

pub(super) fn dump<Input: Read>(
    path: &Path,
    contents: Input,
) -> Result<impl Iterator<Item = Result<Dumped>> + use<Input>> {
    let (path, mut bytes) = (path.to_owned(), Vec::new());
    let read = contents.take(LARGEST_FILE).read_to_end(&mut bytes);
    read.map_err(|cause| Error::io(Operation::Read, &path, cause))?;
    let header = FileHeader::decode(&bytes).map_err(|unreadable| match unreadable {
        Unreadable::NewerVersion(version) => Error::newer_format(path.clone(), version),
        Unreadable::Damaged => damage(&path, FilePosition::ZERO, "the journal's header is lost"),
    });
    let (salt, lost_header) = (header.as_ref().ok().map(|header| header.salt), header.err());
    let mut expected = FIRST_FRAME;
    let next_frame = move || {
        let sectors = (expected.index()..bytes.len()).step_by(SECTOR_LEN);
        let (position, frame) = sectors
            .map(|at| FilePosition(at as u64))
            .find_map(|at| Some((at, Frame::parse(&bytes[at.index()..], salt?, at).ok()?)))?;
        let gap = (position > expected).then(|| Err(damage(&path, expected, "a frame is lost")));
        expected = position + frame.padded_len() as u64;
        let line = format!("frame position={position} bytes={}", frame.padded_len());
        let entries = frame.entries().flat_map(|entry| dump_entry(&path, &entry));
        Some(Vec::from_iter(
            gap.into_iter().chain([Ok(Dumped { line, batch: None })]).chain(entries),
        ))
    };
    Ok(lost_header.map(Err).into_iter().chain(std::iter::from_fn(next_frame).flatten()))
}

fn dump_entry(path: &Path, entry: &Entry<'_>) -> Vec<Result<Dumped>> {
    let &Entry { partition, destination, position, batches } = entry;
    let (epoch, offset) = (destination.epoch, destination.segment);
    let line = format!("entry partition={partition} epoch={epoch} segment={offset}");
    let input = BufReader::new(batches);
    let mut dumper = Dumper { path: path.into(), input, position, offset, has_ended: false };
    let batches =
        std::iter::from_fn(|| (!dumper.has_ended).then(|| dumper.next_batch().transpose())?);
    [Ok(Dumped { line, batch: None })].into_iter().chain(batches).collect()
}
