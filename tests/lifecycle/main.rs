//! A log's life after the append: compression, retention, compaction, truncation and consumers.

#[path = "../support/mod.rs"]
mod support;

mod alter;
mod atomic;
mod backup;
mod compaction;
mod compression;
mod consumers;
mod kit;
mod lag;
mod metrics;
mod outbox;
mod partitioners;
mod polling;
mod read_only;
mod record_views;
mod restarts;
mod restores;
mod retention;
mod sidecars;
mod start_at;
mod topic_changes;
mod transactions;
mod truncation;
