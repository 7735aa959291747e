//! Durability and limits on the real kernel: power cuts, kills, full disks and tight rlimits.
//!
//! Run with `cargo test --test kernel -- --include-ignored`, and add `--nocapture` for the figures.
//! The tests that mount images need root, loop devices, and Debian's `mount`, `e2fsprogs` and
//! `xfsprogs`. All need io_uring. They fail, and never skip, where something is missing.

#[path = "../support/mod.rs"]
mod support;

mod rig;

mod atomic;
mod displacement;
mod fork;
mod full_disk;
mod guest;
mod held_mappings;
mod idle_memory;
mod kill;
mod many_partitions;
mod open_cost;
mod ownership;
mod power_cut;
mod sandbox;
mod thread_limit;
