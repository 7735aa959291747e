//! One partition's log. Each part uses only the parts below it:
//!
//! | Part | Job | Runs on |
//! |---|---|---|
//! | `open` | Recovers a partition and puts the parts together | The shard |
//! | `maintenance` | Retention and compaction, of the segments behind the durable mark | Its own thread |
//! | `follow` | Stands in for the writer in a read-only engine | The shard |
//! | `write` | The writer, which alone changes the end of the log | The shard |
//! | `read` | Cursors, which find and check batches | Callers' threads |
//! | `log` | What callers and the writer share | |
//! | `queue` | Admission of appends, and commands for the writer | Callers' threads |
//! | `recover` | Works out where the log ends after a crash | The shard |
//! | `edit` | Crash-safe changes to files: trimming, truncation and swaps | |
//! | `store` | Segments, indexes, the durable mark and health | |
//! | `events`, `resources`, `acknowledged`, `wake_times`, `counters`, `settings` | Plain data that all the parts use | |

pub(crate) mod acknowledged;
pub(crate) mod counters;
pub(crate) mod edit;
pub(crate) mod events;
pub(crate) mod follow;
pub(crate) mod log;
pub(crate) mod maintenance;
pub(crate) mod open;
pub(crate) mod queue;
pub(crate) mod read;
pub(crate) mod recover;
pub(crate) mod resources;
pub(crate) mod settings;
pub(crate) mod store;
pub(crate) mod wake_times;
pub(crate) mod write;
pub(crate) mod write_load;
