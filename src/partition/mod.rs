//! One partition's log.
//!
//! Callers share a [`Log`]: they admit appends to its `intake`, and read it through a `cursor`.
//! Its `writer` is a task on the owning shard, and alone changes the end of the log:
//!
//! ```text
//! append -> intake -> pipeline -> segment_writer -> disk
//!                        |                           |
//!   ticket <- acknowledge, publish -> segments -> cursor -> reader
//! ```
//!
//! The `janitor`, on a thread of its own, deletes and compacts the segments behind the mark.

mod append;
mod cache;
mod chores;
mod cleaner;
mod compaction;
mod counters;
mod cursor;
mod custody;
mod cut;
mod durable_writes;
mod events;
mod export;
mod follow;
mod index_files;
mod inspect;
mod intake;
mod interrupted;
mod janitor;
mod key_map;
mod linger;
mod listing;
mod live;
mod log;
mod mark;
mod opening;
mod orders;
mod pipeline;
mod place;
mod preallocation;
mod probe;
mod recovery;
mod repair;
mod resources;
mod retention;
mod roll;
mod scan;
mod scanner;
mod segment;
mod segment_writer;
mod segments;
mod settings;
mod swap;
mod tail;
mod ticket;
mod transactions;
mod truncation;
mod unpack;
mod walk;
mod writer;

pub(crate) use append::Append;
pub(crate) use cache::SegmentCache;
pub(crate) use counters::Counters;
pub(crate) use cursor::{Cursor, Manner, Position};
pub(crate) use custody::Custody;
pub use events::RecoveryEvent;
pub(crate) use export::export;
pub(crate) use inspect::verify;
pub use inspect::{Finding, Inspection};
pub(crate) use intake::Lane;
pub(crate) use janitor::{Janitor, JanitorOptions};
pub(crate) use log::Log;
pub(crate) use opening::open;
pub(crate) use repair::repair;
pub use resources::Mapping;
pub(crate) use resources::{Options, Resources};
pub use settings::{CleanupPolicy, TimestampType};
pub(crate) use settings::{LogSettings, UNLIMITED};
pub(crate) use ticket::Ticket;
pub use transactions::Isolation;
pub(crate) use unpack::StoredBatch;
