//! One partition's log.
//!
//! Callers share a [`Log`]: they admit appends to its `intake`, and read it through a `cursor`.
//! Its `writer` is a task on the owning shard, and alone changes the `.log` files:
//!
//! ```text
//! append -> intake -> pipeline -> segment_writer -> disk
//!                        |                           |
//!   ticket <- acknowledge, publish -> segments -> cursor -> reader
//! ```

mod append;
mod cache;
mod chores;
mod counters;
mod cursor;
mod cut;
mod durable_writes;
mod index_files;
mod inspect;
mod intake;
mod linger;
mod live;
mod log;
mod mark;
mod pipeline;
mod place;
mod preallocation;
mod probe;
mod recovery;
mod repair;
mod resources;
mod roll;
mod scanner;
mod segment;
mod segment_writer;
mod segments;
mod settings;
mod tail;
mod ticket;
mod walk;
mod writer;

pub(crate) use append::Append;
pub(crate) use cache::SegmentCache;
pub(crate) use counters::Counters;
pub(crate) use cursor::{Cursor, StoredBatch};
pub(crate) use inspect::verify;
pub use inspect::{Finding, Inspection};
pub(crate) use intake::Lane;
pub(crate) use log::Log;
pub use recovery::RecoveryEvent;
pub(crate) use repair::repair;
pub use resources::Mapping;
pub(crate) use resources::{Options, Resources};
pub(crate) use settings::LogSettings;
pub use settings::TimestampType;
pub(crate) use ticket::Ticket;
pub(crate) use writer::open;
