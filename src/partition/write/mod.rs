//! The way of an append from the queue to the disk. All of it runs on the partition's shard.
//!
//! ```text
//! AppendQueue -> Pipeline -> SegmentWriter -> disk
//!                   |             | written, synced
//!                   +-----> CommitTracker -> Log::end -> tickets and readers
//! ```
//!
//! The [`Writer`] lives as long as the partition. An append makes it start a pipeline, which runs
//! until a command arrives, a write or sync fails, another partition needs the descriptors, the engine
//! closes, or the partition goes idle.

mod active;
mod checkpointer;
mod commands;
mod commit_tracker;
mod durable_writes;
mod lease;
mod linger;
mod pipeline;
mod preallocation;
mod roll;
mod segment_writer;
mod timers;
mod writer;

pub(super) use commands::{handle_without_files, serve_without_files};
pub(super) use writer::Writer;
