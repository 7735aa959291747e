//! The endpoint as a client sees it, request by request. Real clients are in `tests/interop`.

mod access;
mod admin;
mod batches;
mod client;
mod epochs;
mod groups;
mod idempotence;
mod limits;
mod messages;
mod program;
mod records;
mod released_formats;
mod rig;
#[allow(dead_code, reason = "the library's tests use the rest")]
#[path = "../../../tests/support/tree.rs"]
mod tree;
