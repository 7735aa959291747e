//! The data under test: where it lives, what it must hold, and how much of it is cached.

mod deletions;
mod directory;
mod manifest;
pub mod noise;
mod page_cache;
mod payload;

pub use deletions::Deletions;
pub use directory::DataDir;
pub use manifest::{End, Manifest};
pub use page_cache::LogFiles;
pub use payload::{
    Checked, Checker, KEY_BYTES, LABEL_HEADER, Made, Payloads, Recipe, Stamp, Stored, digest,
};

/// The one topic that the generator makes.
pub const TOPIC: &str = "loadgen";
