//! Work on whole directories and files: verify, repair, backup, export and dump.

mod backup;
#[cfg(any(feature = "cli", feature = "unstable-internals"))]
pub mod dump;
mod export;
mod findings;
mod inspection;
mod repair;
mod survey;

pub use backup::BackupReport;
pub(crate) use backup::backup;
pub(crate) use export::export;
pub use findings::{Finding, Inspection};
pub(crate) use inspection::{repair, verify};
