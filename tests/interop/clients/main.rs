//! Kafka's real clients against `uringlog-broker`. Each has its default settings, but for those
//! that a test is about.

#[path = "../endpoint.rs"]
mod endpoint;
#[allow(dead_code, reason = "shared with the other interop tests")]
#[path = "../java.rs"]
mod java;
#[path = "../kcat.rs"]
mod kcat;
#[path = "../process.rs"]
mod process;
#[path = "../../support/mod.rs"]
mod support;

mod client;
mod python;
mod relay;

mod admin;
mod codecs;
mod groups;
mod kill;
mod refusals;
