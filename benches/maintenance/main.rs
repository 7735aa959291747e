//! What retention and compaction cost appends, and whether a long run levels off.
//!
//! ```sh
//! cargo bench --bench maintenance                  # append latency with and without them
//! cargo bench --bench maintenance -- soak [SECONDS]
//! ```

mod latency;
mod soak;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;

/// Under `target/`, because `/tmp` may be a tmpfs, where syncs are free.
fn scratch_dir() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("cannot create a scratch directory")
}

/// The number and due time of each step of a fixed rate, given no sooner than that.
fn paced(per_second: u32, length: Duration) -> impl Iterator<Item = (u64, Instant)> {
    let (start, interval) = (Instant::now(), Duration::from_secs(1) / per_second);
    (0..).map(move |step| (step, interval * step)).take_while(move |(_, at)| *at < length).map(
        move |(step, at)| {
            thread::sleep(at.saturating_sub(start.elapsed()));
            (step.into(), start + at)
        },
    )
}

fn main() -> uringlog::Result<ExitCode> {
    let arguments: Vec<_> = env::args().skip(1).filter(|it| it != "--bench").collect();
    let is_met = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => latency::run()?,
        ["soak"] => soak::run(Duration::from_secs(600))?,
        ["soak", seconds] if let Ok(seconds @ 3..) = seconds.parse() => {
            soak::run(Duration::from_secs(seconds))?
        }
        _ => {
            eprintln!("expected no argument, or: soak [SECONDS]");
            return Ok(ExitCode::from(2));
        }
    };
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
