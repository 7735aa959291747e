//! Files going both ways between this engine and a real Kafka broker.

#[allow(dead_code, reason = "shared with the command's tests")]
#[path = "../support/command.rs"]
mod command;
#[path = "../support/mod.rs"]
mod support;

mod exported;
mod java;
mod kafka;
#[allow(dead_code, reason = "shared with the broker's tests")]
mod process;
mod written;
