//! The seam on a simulated disk and clock. Every choice comes from one seed.
//!
//! It gives no more than the contracts in `op.rs` do, and panics when the engine breaks a rule that
//! a real kernel would punish silently: overlapping writes, misaligned direct I/O, or shrinking a
//! mapped file.

mod driver;
mod inode;
mod machine;

pub(crate) use driver::{SimDriver, Wakeup};
pub(crate) use machine::{Fault, Machine, SimHost};
