//! Opening a log after whatever happened to it, and checking and mending one.

pub(super) mod cut;
pub(super) mod events;
pub(super) mod findings;
pub(super) mod inspect;
pub(super) mod interrupted;
pub(super) mod listing;
pub(super) mod opening;
pub(super) mod recovery;
pub(super) mod repair;
