//! Whether ten times the size costs at most 15 times the CPU, and what idle partitions cost a poll.
//!
//! ```sh
//! cargo bench --bench scale                        # every row
//! cargo bench --bench scale -- topics --shrink 10  # one row, at a tenth of its sizes
//! cargo bench --bench scale -- --dir /var/tmp      # on a disk, which takes far longer
//! ```

mod meter;
mod rows;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use meter::{Cost, Meter};
use rows::{ROWS, Row};

const MOST_RATIO: f64 = 15.0;
/// The smaller size is over so soon that one run of it says little.
const SMALL_RUNS: usize = 3;

struct Arguments {
    rows: Vec<&'static Row>,
    shrink: u32,
    dir: PathBuf,
}

fn parse_arguments() -> Option<Arguments> {
    // In memory, since waiting for syncs takes long and is no part of the CPU time.
    let mut parsed = Arguments { rows: Vec::new(), shrink: 1, dir: "/dev/shm".into() };
    let mut words = env::args().skip(1).filter(|word| word != "--bench");
    while let Some(word) = words.next() {
        match word.as_str() {
            "--shrink" => parsed.shrink = words.next()?.parse().ok().filter(|&it| it > 0)?,
            "--dir" => parsed.dir = words.next()?.into(),
            name => parsed.rows.push(ROWS.iter().find(|row| row.name == name)?),
        }
    }
    if parsed.rows.is_empty() {
        parsed.rows.extend(ROWS);
    }
    Some(parsed)
}

/// The median cost of each of the row's steps.
fn measure(row: &Row, size: u32, runs: usize, with: &Arguments) -> uringlog::Result<Vec<Cost>> {
    let mut steps: Vec<Vec<Cost>> = Vec::new();
    for _ in 0..runs {
        let dir = tempfile::tempdir_in(&with.dir).expect("cannot create a scratch directory");
        let mut meter = Meter::default();
        (row.run)(&rows::open(dir.path())?, size, &mut meter)?;
        steps.resize(meter.costs.len(), Vec::new());
        steps.iter_mut().zip(meter.costs).for_each(|(step, cost)| step.push(cost));
    }
    steps.iter_mut().for_each(|step| step.sort_by_key(|cost| cost.cpu));
    Ok(steps.iter().map(|step| step[runs / 2]).collect())
}

fn main() -> uringlog::Result<ExitCode> {
    let Some(arguments) = parse_arguments() else {
        let names = Vec::from_iter(ROWS.iter().map(|row| row.name)).join(" | ");
        eprintln!("expected: [{names}]... [--shrink FACTOR] [--dir DIR]");
        return Ok(ExitCode::from(2));
    };
    println!("| Row | Step | Sizes | CPU ms, smaller | Larger | Ratio |");
    println!("|---|---|---|---:|---:|---:|");
    let mut is_met = true;
    for row in &arguments.rows {
        let size = (row.smaller_size / arguments.shrink).max(2);
        let smaller = measure(row, size, SMALL_RUNS, &arguments)?;
        for (small, large) in smaller.iter().zip(measure(row, 10 * size, 1, &arguments)?) {
            let [first, then] = [small.cpu, large.cpu].map(|cpu| cpu.as_secs_f64() * 1e3);
            let (name, step, ratio) = (row.name, small.step, then / first);
            println!(
                "| `{name}` | {step} | {size}, {} | {first:.1} | {then:.1} | {ratio:.1}× |",
                10 * size
            );
            is_met &= ratio <= MOST_RATIO;
        }
    }
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
