//! A log's life after the append: compression, retention, compaction, truncation and consumers.

#[path = "../support/mod.rs"]
mod support;

mod alter;
mod compaction;
mod compression;
mod consumers;
mod kit;
mod lag;
mod partitioners;
mod read_only;
mod restarts;
mod restores;
mod retention;
mod topic_changes;
mod transactions;
mod truncation;
