//! The way of a read, on the caller's thread while the bytes are cached.

pub(super) mod cursor;
pub(super) mod follow;
pub(super) mod place;
pub(super) mod scan;
pub(super) mod transactions;
