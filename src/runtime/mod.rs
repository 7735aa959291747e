//! A running engine: starting its threads, opening its directory, and closing both.

mod core;
mod launch;
mod publisher;
mod report;
mod subscriber;

pub(crate) use self::core::Core;
pub(crate) use launch::{Launch, Runtime};
pub use report::{Fallback, OpenReport};
pub(crate) use subscriber::Feed;
