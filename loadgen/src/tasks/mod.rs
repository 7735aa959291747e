//! The clients. Each is an async task that calls the engine, checks the answer and times it.

mod allowance;
mod call_buffer;
mod lane;
mod produce;
mod replay;
mod seek;
mod sequence;
mod tail;
mod window;
mod writers;

pub use allowance::Allowance;
pub use lane::Lane;
pub use produce::{ProducePlan, produce};
pub use replay::Replayer;
pub use seek::{Seeker, Span};
pub use tail::Tailer;
pub use writers::Writers;

/// Why a reading task returned.
pub enum Ended<T> {
    /// The round's allowance is spent; `T` goes on in the next round.
    Paused(T),
    Finished,
}
