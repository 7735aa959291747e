//! An embeddable, partitioned, append-only log for Linux, whose files are Apache Kafka's.
//!
//! Each partition belongs to a pinned shard thread that appends through io_uring and syncs in
//! batches. By default, an acknowledged append survives a power cut. It is a library for one
//! machine: it opens no socket, and leaves replication to `uringlog-openraft`. As in Kafka, records are deleted after seven
//! days unless their [`TopicConfig`] says otherwise.
//!
//! ```
//! use uringlog::{Engine, EngineConfig, Record, Seek, TopicConfig};
//!
//! # #[tokio::main]
//! # async fn main() -> uringlog::Result<()> {
//! # let dir = tempfile::tempdir().unwrap();
//! let engine = Engine::open(dir.path(), EngineConfig::default())?;
//! let orders = engine.topic_or_create("orders", TopicConfig::default().partitions(4)).await?;
//!
//! // On disk when this returns.
//! let paid = orders.append(Record::new("paid").key("order-17")).await?;
//!
//! // A producer keeps many appends in flight, in order.
//! let mut producer = orders.producer();
//! let shipped = producer.send(Record::new("shipped").key("order-17")).await?;
//! assert_eq!(shipped.await?.offset, paid.offset + 1);
//!
//! let mut reader = orders.partition(paid.partition)?.reader(Seek::Earliest).await?;
//! while let Some(batch) = reader.next().await? {
//!     for record in batch.records() {
//!         assert_eq!(record.key(), Some(&b"order-17"[..]));
//!     }
//! }
//! engine.close().await
//! # }
//! ```
//!
//! The futures are `Send` and run on any executor. With none, [`Wait`] blocks on them:
//!
//! ```
//! use uringlog::{Engine, EngineConfig, Record, TopicConfig, Wait};
//!
//! # let dir = tempfile::tempdir().unwrap();
//! let engine = Engine::open(dir.path(), EngineConfig::default())?;
//! let events = engine.topic_or_create("events", TopicConfig::default()).wait()?;
//! let at = events.append(Record::new("started")).wait()?;
//! let record = events.partition(at.partition)?.fetch(at.offset).wait()?;
//! assert_eq!(record.unwrap().value(), Some(&b"started"[..]));
//! # Ok::<(), uringlog::Error>(())
//! ```
//!
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | Open a directory, and manage its topics | [`Engine`], [`EngineConfig`], [`TopicConfig`] |
//! | Append and wait for the disk | [`Topic::append`], or [`Partition::append_batch`] for all or none |
//! | Append to several partitions, all or none | [`AtomicAppend`] |
//! | Append many without waiting for each | [`Producer`] |
//! | Read one partition, or one record | [`Reader`], [`Partition::fetch`] |
//! | Read whole topics, and resume after a restart | [`Consumer`] |
//! | Copy a directory that is in use | [`Engine::backup`] |
//! | Check or mend a directory | [`verify`], [`repair`] |
//!
//! # Cargo features
//!
//! These are on by default. With none, there is no C to compile and no command-line crate.
//!
//! | Feature | Gives |
//! |---|---|
//! | `gzip`, `snappy`, `lz4`, `zstd` | That [`Compression`] |
//! | `metrics` | [`Stats`] as Prometheus text, and [`Latencies`] in HdrHistogram's encoding |
//! | `cli` | The `uringlog` command, which a library does not need |

#![warn(missing_debug_implementations, unnameable_types, clippy::missing_errors_doc)]
#![cfg_attr(
    feature = "unstable-internals",
    allow(missing_debug_implementations, unnameable_types, clippy::missing_errors_doc)
)]

#[cfg(not(target_os = "linux"))]
compile_error!("uringlog runs only on Linux");

// Each module uses only those below it in docs/design.md, which tests/layers.rs checks.
mod api;
mod config;
mod error;
#[cfg_attr(feature = "unstable-internals", allow(missing_docs))]
mod format;
mod groups;
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod internals;
mod io;
mod journal;
mod partition;
mod runtime;
mod shard;
#[cfg(test)]
mod simulation;
mod sync;
mod tools;
mod topics;
#[cfg_attr(feature = "unstable-internals", allow(missing_docs))]
mod units;

pub use api::{
    Ack, AckLevel, Appended, AtomicAppend, BackupProgress, BatchInfo, Commit, Consumer, Delivery,
    Engine, Group, Health, Lag, Latencies, Partition, Partitioner, Problem, ProblemKind, Producer,
    Reader, Routing, Stages, Stats, Topic, TopicStats, Wait, repair, verify,
};
#[doc(no_inline)]
pub use bytes::Bytes;
pub use config::{Assignor, BackupConfig, ConsumerConfig, EngineConfig, TopicConfig, WriteMode};
pub use error::{Error, Operation, Result};
pub use format::codec::Compression;
pub use format::record::{Header, Record, RecordRef};
pub use partition::events::RecoveryEvent;
pub use partition::read::{Batch, FetchedRecord, Isolation, Seek};
pub use partition::resources::Mapping;
pub use partition::settings::{CleanupPolicy, TimestampType};
pub use runtime::{Fallback, OpenReport};
pub use shard::Backend;
/// For the `uringlog` command and the fuzzers alone. Any release may change it.
#[cfg(any(feature = "cli", feature = "unstable-internals"))]
#[doc(hidden)]
pub use tools::dump as unstable_dump;
pub use tools::{BackupReport, Finding, Inspection};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeExample;
