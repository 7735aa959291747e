//! Runs tasks on the client threads and times them. It knows nothing of what the tasks do.

mod activity;
mod clients;
mod clock;
mod context;
mod history;
mod interference;
mod interval_log;
mod monitor;
mod pacing;
mod phase;
mod progress;
mod recorder;
mod stop;
mod task;
mod timer;

pub use activity::span_layer;
pub use clients::{ClientSetup, Clients};
pub use clock::{Clock, nanos};
pub use context::Context;
pub use history::{Point, STALLS_KEPT, Stall};
pub use interval_log::IntervalLog;
pub use monitor::{Series, Timing};
pub use pacing::{Arrivals, Deadline, Schedule, Spacing};
pub use phase::{Findings, Phase};
pub use progress::Goal;
pub use recorder::{Latencies, Metric, Recorder, Sample, Work};
pub use stop::{interrupted, stop_on_signals};
pub use task::Task;
