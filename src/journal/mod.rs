//! Makes the small appends of all a shard's partitions durable with one write.
//!
//! ```text
//! Member (a partition) --ready--> Journal --one frame--> Head, the file in use
//!    ^  acknowledged                 |
//!    +------- checkpoints <----------+--- Ring, which gives a file out again once nothing pins it
//! ```
//!
//! - A frame is written only after every earlier frame of its file is durable.
//! - A member *pins* each file that holds its entries, until they are synced in its segment.
//!   A pinned file is neither reused nor removed.
//! - No frame follows a failed write in the same use of a file.
//!
//! After a crash, `replay` writes the entries into their segments. Read-only access has a
//! [`JournalView`] instead.

mod bulk_writes;
mod checkpoints;
mod commit;
mod contents;
mod directory;
mod durable_writes;
mod head;
mod linger;
mod loss;
mod pins;
mod replay;
mod ring;
mod selection;
mod shared;
mod tasks;
mod view;

pub(crate) use bulk_writes::BulkWrites;
pub(crate) use checkpoints::CheckpointTurn;
pub(crate) use contents::Damage;
pub(crate) use directory::JournalDir;
pub(crate) use head::FrameBuilder;
pub(crate) use pins::Pins;
pub(crate) use replay::{Replayed, replay};
pub(crate) use shared::{Committed, Journal, Limits, Member};
pub(crate) use view::JournalView;
