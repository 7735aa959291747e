//! What the scenarios share.

pub mod crash;
pub mod image;
pub mod ledger;
pub mod limits;
pub mod setups;
pub mod workload;
