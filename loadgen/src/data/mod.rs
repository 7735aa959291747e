//! The data under test: where it lives, what it must hold, and how much of it is cached.

mod directory;
mod manifest;
mod noise;
mod page_cache;
mod payload;

pub use directory::DataDir;
pub use manifest::Manifest;
pub use page_cache::LogFiles;
pub use payload::{Checked, Checker, KEY_BYTES, Key, Payloads, Recipe, Stamp, Stored};

/// The one topic that the generator makes.
pub const TOPIC: &str = "loadgen";
