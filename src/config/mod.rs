//! Settings of the engine, of topics and of consumers.

mod backup;
mod consumer;
mod engine;
mod profile;
mod topic;
mod topic_getters;
pub(crate) mod topic_settings;

pub use backup::BackupConfig;
pub use consumer::{Assignor, ConsumerConfig};
pub(crate) use engine::Shares;
pub use engine::{EngineConfig, WriteMode};
pub use topic::TopicConfig;
