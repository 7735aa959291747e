//! The way of an append, from its caller to the disk.

pub(super) mod append;
pub(super) mod chores;
pub(super) mod durable_writes;
pub(super) mod intake;
pub(super) mod linger;
pub(super) mod orders;
pub(super) mod pipeline;
pub(super) mod preallocation;
pub(super) mod roll;
pub(super) mod segment_writer;
pub(super) mod ticket;
pub(super) mod writer;
