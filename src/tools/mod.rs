//! Work on whole directories and files: verify, repair, export and dump.

#[cfg(any(feature = "cli", feature = "unstable-internals"))]
pub mod dump;
mod export;
mod findings;
mod inspection;
mod repair;
mod survey;

pub(crate) use export::export;
pub use findings::{Finding, Inspection};
pub(crate) use inspection::{repair, verify};
