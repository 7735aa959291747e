//! Segments, their indexes and the mark: what writers, readers and recovery all work on.

pub(super) mod cache;
pub(super) mod index_files;
pub(super) mod live;
pub(super) mod mark;
pub(super) mod opened;
pub(super) mod probe;
pub(super) mod scanner;
pub(super) mod segment;
pub(super) mod segments;
pub(super) mod tail;
pub(super) mod unpack;
pub(super) mod walk;
