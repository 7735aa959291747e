//! The log store, on real files.

#[path = "../../../tests/support/mod.rs"]
mod support;

mod appends;
mod conformance;
mod crashes;
#[allow(dead_code, reason = "the library's tests use the rest")]
#[path = "../../../tests/kernel/rig/image.rs"]
mod image;
mod kit;
mod model;
mod opening;
