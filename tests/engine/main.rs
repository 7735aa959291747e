//! The engine's promises, checked through its public API. One binary, to keep linking cheap.

#[path = "../support/mod.rs"]
mod support;

mod acknowledgement;
mod allocation;
mod appends;
mod back_pressure;
mod backends;
mod cancellation;
mod closing;
mod diagnostics;
mod executors;
mod files;
mod indexes;
mod inspection;
mod journal;
mod kill;
mod lock;
mod mapping;
mod model;
mod reads;
mod refusals;
mod rolls;
mod shard_death;
mod tailing;
mod threads;
mod topics;
