//! What callers hold: the engine, its topics and partitions, producers, readers and consumers.

mod atomic;
mod backup;
mod batch_info;
mod commit_timer;
mod consumer;
mod delivery;
mod engine;
mod group;
mod health;
mod inspection;
mod latencies;
mod partition;
mod partitioner;
mod producer;
#[cfg(feature = "metrics")]
mod prometheus;
mod reader;
mod stats;
mod topic;
mod turns;
mod wait;

pub use atomic::AtomicAppend;
pub use backup::BackupProgress;
pub use batch_info::BatchInfo;
pub use consumer::Consumer;
pub use delivery::Delivery;
pub use engine::Engine;
pub use group::{Commit, Group, Lag};
pub use health::{Health, Problem, ProblemKind};
pub use inspection::{repair, verify};
pub use latencies::Latencies;
pub use partition::Partition;
pub use partitioner::{Partitioner, Routing};
pub use producer::{Ack, AckLevel, Appended, Producer};
pub use reader::Reader;
pub use stats::{Stages, Stats, TopicStats};
pub use topic::Topic;
pub use wait::Wait;
