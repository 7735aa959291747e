//! Changes to a partition's files that a crash may interrupt at any step.
//!
//! Each can be applied again, so recovery finishes one with the same code that the writer or
//! maintenance started it with.

pub(crate) mod swap;
pub(crate) mod trim;
pub(crate) mod truncation;
