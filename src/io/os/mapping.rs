//! Mappings of files, and how any process can tell that a segment has one.
//!
//! A mapping can outlive its engine, and faults if its file is shortened. So a segment is mapped
//! under a shared `flock`. That belongs to the open file, which the mapping keeps open.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};
use rustix::fs::{FlockOperation, flock};

use super::descriptor;
use super::file_system::FileSystem;
use crate::format::names::SegmentFile;
use crate::io::File;
use crate::units::FilePosition;

struct Mapping {
    pages: Mmap,
    /// On an overlay, the pages keep only the underlying file open, and the lock is not on that.
    _locked: Option<File>,
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.pages
    }
}

pub(super) fn map(file: &File, range: Range<FilePosition>) -> io::Result<Bytes> {
    let len = (range.end - range.start) as usize;
    let (fd, name) = (descriptor(file)?, file.path().file_name().and_then(|name| name.to_str()));
    let kind = name.and_then(SegmentFile::parse).map(|(_, kind)| kind);
    let is_index = kind.is_some_and(|kind| kind != SegmentFile::Log);
    if !is_index {
        flock(fd, FlockOperation::NonBlockingLockShared)?;
    }
    let _locked = (!is_index && FileSystem::of(fd) == FileSystem::Overlay).then(|| file.clone());
    let mut options = MmapOptions::new();
    if kind == Some(SegmentFile::RecordIndex) {
        // The file is cached now. The kernel evicts mapped pages last, and a fault would block a caller.
        options.populate();
    }
    // SAFETY: the mapping is read-only and covers bytes that no engine changes or cuts off. Kafka's
    // index files are replaced by rename, a record index only grows, a truncation copies a segment that
    // is locked, and a read-only engine, whose files another process writes, maps nothing. `Mapping`
    // documents changes from outside.
    let pages = unsafe { options.offset(range.start.get()).len(len).map(&fd) }?;
    Ok(Bytes::from_owner(Mapping { pages, _locked }))
}

/// A file whose lock cannot be tested counts as mapped.
pub(super) fn is_mapped(file: &File) -> io::Result<bool> {
    let fd = descriptor(file)?;
    let is_free = flock(fd, FlockOperation::NonBlockingLockExclusive).is_ok();
    if is_free {
        flock(fd, FlockOperation::Unlock)?;
    }
    Ok(!is_free)
}
