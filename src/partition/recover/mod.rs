//! Works out where a partition's log ends, after whatever happened to it. Start at [`recover`].

mod access;
mod interrupted;
mod listing;
mod recovered;
mod recovery;
mod tail;

pub(crate) use access::Access;
pub(crate) use recovered::Recovered;
pub(crate) use recovery::recover;
