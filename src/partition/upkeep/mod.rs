//! Work on what has been written: retention, compaction, truncation and export.

pub(super) mod cleaner;
pub(super) mod compaction;
pub(super) mod custody;
pub(super) mod export;
pub(super) mod janitor;
pub(super) mod key_map;
pub(super) mod pace;
pub(super) mod retention;
pub(super) mod swap;
pub(super) mod truncation;
