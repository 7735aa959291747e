//! Kafka's MirrorMaker 2 copies a live topic from `uringlog-broker` into Kafka, while either fails.
//!
//! It is slow, so it runs only by name: `cargo test -p uringlog-broker --test mirror`.

#[allow(dead_code, reason = "shared with the other interop tests")]
#[path = "../endpoint.rs"]
mod endpoint;
#[path = "../java.rs"]
mod java;
#[allow(dead_code, reason = "shared with the other interop tests")]
#[path = "../kafka.rs"]
mod kafka;
#[path = "../kcat.rs"]
mod kcat;
#[path = "../process.rs"]
mod process;
#[path = "../../support/mod.rs"]
mod support;

mod failover;
mod feed;
mod mirror_maker;
mod restart;
