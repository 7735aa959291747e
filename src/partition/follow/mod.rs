//! What stands in for the writer in a read-only engine.

mod follower;

pub(super) use follower::Follower;
