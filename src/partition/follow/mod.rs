//! What stands in for the writer in a read-only engine.

mod acknowledged;
mod deletion;
mod follower;

pub(crate) use deletion::check_not_deleted;
pub(super) use follower::Follower;
