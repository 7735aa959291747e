//! A shard: one event loop, on one pinned thread, that runs the tasks of its partitions.

mod event_loop;
mod spin;
mod thread;

pub(crate) use event_loop::Shard;
pub use thread::Backend;
pub(crate) use thread::{ShardThread, ThreadOptions};
