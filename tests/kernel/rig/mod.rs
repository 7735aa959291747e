//! What the scenarios share.

pub mod crash;
pub mod filter;
pub mod image;
pub mod ledger;
pub mod limits;
pub mod mounts;
pub mod setups;
pub mod workload;
