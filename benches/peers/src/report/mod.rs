//! The results, their verdicts, and the table and chart that show them.

mod chart;
mod numbers;
mod results;
mod spread;
mod table;
mod targets;
mod verdict;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

pub use numbers::describe_sample;
pub use results::Results;

/// Prints the table, and writes it and the chart to `dir`.
pub fn publish(results: &Results, dir: &Path) -> Result<()> {
    let verdicts: Vec<_> =
        targets::TARGETS.iter().filter_map(|target| target.judge(&results.rows)).collect();
    let table = table::render(results, &verdicts)?;
    print!("{table}");
    for (name, text) in [("table.md", table), ("chart.svg", chart::render(&verdicts)?)] {
        let path = dir.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("wrote {}", path.display());
    }
    Ok(())
}
