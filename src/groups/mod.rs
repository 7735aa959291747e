//! Consumer groups: their members, the members' partitions, and their committed offsets.

mod assignment;
mod assignors;
mod atomic;
mod coordinator;
mod membership;
mod offsets;
mod validity;

pub(crate) use atomic::Position;
pub(crate) use coordinator::Groups;
pub(crate) use membership::{Lease, Membership, no_group};
