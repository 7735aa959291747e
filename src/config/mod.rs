//! Settings of the engine, of topics and of consumers.

mod consumer;
mod engine;
mod profile;
mod topic;
pub(crate) mod topic_settings;

pub use consumer::{Assignor, ConsumerConfig};
pub(crate) use engine::Shares;
pub use engine::{EngineConfig, WriteMode};
pub use topic::TopicConfig;
