//! What callers hold: the engine, its topics and partitions, producers, readers and consumers.

mod assignor;
mod catalog;
mod config;
mod consumer;
mod consumer_config;
mod delivery;
mod directory;
#[cfg(feature = "cli")]
pub mod dump;
mod group;
mod handle;
mod inspection;
mod membership;
mod offsets;
mod partition;
mod partitioner;
mod producer;
mod profile;
mod reader;
mod report;
mod startup;
mod stats;
mod topic;
mod topic_changes;
mod topic_config;
mod topic_settings;
mod wait;

pub use assignor::Assignor;
pub use config::{EngineConfig, WriteMode};
pub use consumer::Consumer;
pub use consumer_config::ConsumerConfig;
pub use delivery::Delivery;
pub use group::{Commit, Group, Lag};
pub use handle::Engine;
pub use inspection::{repair, verify};
pub use partition::Partition;
pub use partitioner::{Partitioner, Routing};
pub use producer::{Ack, AckLevel, Appended, Producer};
pub use reader::{Batch, FetchedRecord, Reader, Seek};
pub use report::{Fallback, OpenReport};
#[cfg(test)]
pub(crate) use startup::Launch;
pub use stats::{Latencies, Stats};
pub use topic::Topic;
pub use topic_config::TopicConfig;
pub use wait::Wait;
