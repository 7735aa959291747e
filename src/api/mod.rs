//! What callers hold: the engine, its topics and partitions, producers, readers and consumers.

mod consumer;
mod delivery;
mod engine;
mod group;
mod health;
mod inspection;
mod partition;
mod partitioner;
mod producer;
mod reader;
mod stats;
mod topic;
mod turns;
mod wait;

pub use consumer::Consumer;
pub use delivery::Delivery;
pub use engine::Engine;
pub use group::{Commit, Group, Lag};
pub use health::{Health, Problem, ProblemKind};
pub use inspection::{repair, verify};
pub use partition::Partition;
pub use partitioner::{Partitioner, Routing};
pub use producer::{Ack, AckLevel, Appended, Producer};
pub use reader::Reader;
pub use stats::{Latencies, Stats};
pub use topic::Topic;
pub use wait::Wait;
