//! A partition's files: its segments, their indexes and the durable mark, with its health.
//!
//! Writers, readers, recovery and maintenance all work on a [`SegmentStore`]. The store knows
//! nothing of appends that are not yet stored, or of who is waiting for them.

mod cache_probe;
mod file_window;
mod health;
mod index_files;
mod live;
mod loading;
mod mark;
mod record_index;
mod resync;
mod segment;
mod segment_cache;
mod segment_list;
mod segment_reader;
mod segment_store;
mod segment_tree;
mod stored_batch;
mod walk;
mod write_cache;

pub(crate) use file_window::FileWindow;
pub(crate) use health::{Health, warn_unless_sync_failed};
pub(crate) use index_files::{IndexContents, read_stored_indexes, read_summary};
pub(crate) use live::LiveSegment;
pub(crate) use mark::{MarkFile, StoredMark};
pub(crate) use record_index::RecordIndex;
pub(crate) use resync::resume_after;
pub(crate) use segment::{FileState, Segment};
pub(crate) use segment_cache::SegmentCache;
pub(crate) use segment_list::SegmentList;
pub(crate) use segment_reader::SegmentReader;
pub(crate) use segment_store::SegmentStore;
pub(crate) use stored_batch::{StoredBatch, Unpacked, repack, unpack};
pub(crate) use walk::{Bounds, Damage, GapRule, HeaderWalk, Step};
pub(crate) use write_cache::WriteCache;
