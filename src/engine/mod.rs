//! What callers hold: the engine, its topics and partitions, producers and readers.

mod catalog;
mod config;
mod directory;
mod handle;
mod inspection;
mod partition;
mod partitioner;
mod producer;
mod profile;
mod reader;
mod startup;
mod stats;
mod topic;
mod topic_config;
mod wait;

pub use config::{EngineConfig, WriteMode};
pub use handle::Engine;
pub use inspection::{repair, verify};
pub use partition::Partition;
pub use producer::{Ack, AckLevel, Appended, Producer};
pub use reader::{Batch, FetchedRecord, Reader, Seek};
#[cfg(test)]
pub(crate) use startup::Launch;
pub use startup::OpenReport;
pub use stats::{Latencies, Stats};
pub use topic::Topic;
pub use topic_config::TopicConfig;
pub use wait::Wait;
