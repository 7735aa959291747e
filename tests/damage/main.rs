//! What the engine makes of damaged files, checked on real ones through its public API.

#[path = "../support/mod.rs"]
mod support;

mod observe;
mod stage;

mod bad_indexes;
mod bad_metadata;
mod false_lengths;
mod foreign_entries;
mod isolation;
mod kafka_swaps;
mod lost_segments;
mod mapped_files;
mod mid_log;
mod mixed_copies;
mod newer_formats;
mod odd_timestamps;
mod padding;
mod record_indexes;
mod torn_tail;
mod wrong_offsets;
