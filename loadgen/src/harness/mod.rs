//! Runs tasks on the client threads and times them. It knows nothing of what the tasks do.

mod clients;
mod clock;
mod context;
mod meter;
mod pacing;
mod phase;
mod progress;
mod stop;
mod timer;

pub use clients::{ClientSetup, Clients};
pub use clock::{Clock, nanos};
pub use context::Context;
pub use meter::{Latencies, Metric, Tally};
pub use pacing::{Deadline, Schedule};
pub use phase::{Phase, Task, Timing};
pub use progress::Goal;
pub use stop::{interrupted, stop_on_signals};
