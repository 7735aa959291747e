//! The `uringlog` command, as scripts and people use it.

#[allow(dead_code, reason = "shared with the interop tests")]
#[path = "../support/command.rs"]
mod command;
#[path = "../support/mod.rs"]
mod support;

mod backup;
mod beside_a_writer;
mod checks;
mod consume;
mod engine_settings;
mod golden;
mod limits;
mod manners;
mod produce;
mod topics;

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}
