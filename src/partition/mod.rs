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

mod counters;
mod log;
mod read;
mod recover;
mod resources;
mod settings;
mod store;
mod upkeep;
mod write;

pub(crate) use counters::Counters;
pub(crate) use log::Log;
pub(crate) use read::cursor::{Bookmark, Cursor, Manner};
pub use read::transactions::Isolation;
pub use recover::events::RecoveryEvent;
pub use recover::findings::{Finding, Inspection};
pub(crate) use recover::inspect::verify;
pub(crate) use recover::opening::open;
pub(crate) use recover::repair::repair;
pub use resources::Mapping;
pub(crate) use resources::{Options, Resources};
pub use settings::{CleanupPolicy, TimestampType};
pub(crate) use settings::{LogSettings, UNLIMITED};
pub(crate) use store::cache::SegmentCache;
pub(crate) use store::unpack::StoredBatch;
pub(crate) use upkeep::custody::Custody;
pub(crate) use upkeep::export::export;
pub(crate) use upkeep::janitor::{Janitor, JanitorOptions};
pub(crate) use write::append::Append;
pub(crate) use write::intake::Lane;
pub(crate) use write::ticket::Ticket;
