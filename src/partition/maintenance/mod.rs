//! Retention and compaction: the work on segments that the writer has finished with.
//!
//! All of it runs on the maintenance thread, under a partition's [`MaintenanceGuard`].

mod clock;
mod compaction;
mod guard;
mod key_map;
mod retention;
mod rewriter;
mod scheduler;
mod swap;
mod throttle;

pub(crate) use guard::Maintenance;
pub(crate) use retention::{CommitSource, advance_start_offset, start_at};
pub(crate) use scheduler::{MaintenanceOptions, Scheduler};
