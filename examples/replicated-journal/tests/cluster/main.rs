//! The journal's nodes as real processes, through kills, a partition and a replacement.

mod command;
mod faults;
#[path = "../../src/http.rs"]
mod http;
mod load;
mod nodes;
mod relay;
