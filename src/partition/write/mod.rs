//! The two ways of an append from the queue to the disk.
//!
//! ```text
//!              +-> Tail ----> the shard's journal; WriteBehind fills the segment later
//! AppendQueue -+     +---------------------------------+
//!              +-> Pipeline -> SegmentWriter -> disk   v
//!                    +-------> CommitTracker ------> Log::end -> tickets and readers
//! ```
//!
//! The [`Writer`] lives as long as the partition, on its shard. An append makes it join the journal or
//! start a pipeline, as the `route` has it. Either lasts until a command arrives, a write or sync fails,
//! the other way suits the appends better, the engine closes, or the partition goes idle.

mod active;
mod atomic;
mod atomic_attempt;
mod caching;
mod checkpointer;
mod commands;
mod commit_tracker;
mod journalling;
mod lease;
mod pipeline;
mod preallocation;
mod roll;
mod route;
mod segment_writer;
mod start_at;
mod tail;
mod timers;
mod write_behind;
mod writer;

pub(crate) use atomic::{AtomicGroup, Condition, Placed};
pub(super) use commands::{handle_without_files, serve_without_files};
pub(super) use writer::Writer;
