//! A log store for [openraft] in which the Raft log is an ordinary [uringlog] topic.
//!
//! An entry's index is its record's offset, so every tool that reads topics reads the log. Any number of
//! Raft groups can share one engine, and their appends then share syncs. You bring the state machine and
//! the network.
//!
//! ```
//! use openraft::storage::{RaftLogReader, RaftLogStorage};
//! use uringlog::{Engine, EngineConfig};
//! use uringlog_openraft::LogStore;
//!
//! openraft::declare_raft_types!(Types: D = String, R = ());
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let engine = Engine::open_async(dir.path(), EngineConfig::default()).await?;
//! let mut store = LogStore::<Types>::open(&engine, "group-1").await?;
//!
//! // A service hands `store` to `Raft::new`, which makes calls such as these.
//! store.save_vote(&openraft::Vote::new(3, 1)).await?;
//! assert_eq!(store.get_log_reader().await.read_vote().await?, Some(openraft::Vote::new(3, 1)));
//!
//! engine.close().await?; // after `Raft::shutdown`
//! # Ok(())
//! # }
//! ```
//!
//! [`LogStore`] says what is stored, and when it is durable. `docs/replication.md` in uringlog's repository
//! describes a whole replicated service.
//!
//! # Cargo features
//!
//! `serde`, which is on by default, turns on openraft's feature of that name for the sake of [`Json`].
//! Leave it out if your types have a [`Codec`] of their own and are not serialisable.

#![warn(missing_debug_implementations, unnameable_types, clippy::missing_errors_doc)]

mod codec;
mod encoded;
mod flusher;
mod loss;
mod reader;
mod state;
mod store;
mod topics;
mod view;

pub use codec::{Codec, Json};
pub use reader::LogReader;
pub use store::LogStore;
