//! The clients. Each is an async task that calls the engine, checks the answer and times it.

mod allowance;
mod append;
mod call_buffer;
mod consume;
mod finder;
pub mod follower;
mod lane;
mod plan;
mod popularity;
mod produce;
mod replay;
mod seek;
mod sequence;
mod tail;
mod window;
mod writers;

pub use allowance::Allowance;
pub use append::append_one_by_one;
pub use consume::Member;
pub use finder::Finder;
pub use lane::Lane;
pub use plan::ProducePlan;
pub use produce::produce;
pub use replay::Replayer;
pub use seek::{SeekPlan, Seeker};
pub use tail::Tailer;
pub use writers::Writers;

/// Why a reading task returned.
pub enum Ended<T> {
    /// The round's allowance is spent; `T` goes on in the next round.
    Paused(T),
    Finished,
}
