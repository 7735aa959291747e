//! Runs a random simulation, which gives the trace of its disk.
//!
//! `URINGLOG_SEEDS` picks the seeds: `7` replays one, and `0..100000` runs a range.

use std::ops::Range;
use std::panic::catch_unwind;

use fastrand::Rng;

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn seeds(by_default: u64) -> Range<u64> {
    let Ok(given) = std::env::var("URINGLOG_SEEDS") else { return 0..by_default };
    let number = |text: &str| text.parse().expect("URINGLOG_SEEDS is a number, or FIRST..END");
    given.split_once("..").map_or_else(
        || number(&given)..number(&given) + 1,
        |(first, end)| number(first)..number(end),
    )
}

pub fn run_all(run: fn(u64) -> u64) {
    run_first(1000, run);
}

/// Runs that many seeds, unless others are asked for.
pub fn run_first(count: u64, run: fn(u64) -> u64) {
    assert!(!seeds(count).is_empty(), "URINGLOG_SEEDS names no seed");
    let fails = |&seed: &u64| catch_unwind(|| run(seed)).is_err();
    let failed: Vec<_> = seeds(count)
        .filter(fails)
        .inspect(|seed| eprintln!("that was seed {seed}"))
        .take(5)
        .collect();
    assert!(failed.is_empty(), "replay these with URINGLOG_SEEDS: {failed:?}");
}

pub fn check_replay(run: fn(u64) -> u64) {
    let traces = || (0..20).map(run).collect::<Vec<_>>();
    let first = traces();
    assert_eq!(first, traces());
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}
