//! Instruments, and the sample that they fill in.

pub mod device;
pub mod heap;
pub mod page_cache;
pub mod resident;
mod sample;
mod timing;

pub use sample::{Figure, Sample};
pub use timing::{Laps, Latencies, Stopwatch, on_threads};
