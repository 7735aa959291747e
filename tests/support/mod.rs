//! What the test binaries share.
#![allow(dead_code, reason = "each test binary uses only a part")]

pub mod child;
pub mod disk;
pub mod encode;
pub mod entry;
pub mod site;
pub mod tree;
pub mod waiting;
