//! The way of an append from the queue to the disk. All of it runs on the partition's shard.
//!
//! ```text
//! AppendQueue -> Pipeline -> SegmentWriter -> disk
//!                   |             | written, synced
//!                   +-----> CommitTracker -> Log::end -> tickets and readers
//! ```
//!
//! The [`Writer`] lives as long as the partition, and runs a pipeline while there are appends.

mod active;
mod checkpointer;
mod commands;
mod commit_tracker;
mod durable_writes;
mod linger;
mod pipeline;
mod preallocation;
mod roll;
mod segment_writer;
mod timers;
mod writer;

pub(super) use commands::{decline, decline_all};
pub(super) use writer::Writer;
