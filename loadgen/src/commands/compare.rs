//! `compare`: reads the reports of earlier runs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Error, Result};

use crate::cli::{Cli, CompareArgs};
use crate::failure::refuse;
use crate::report::{Comparison, Document, Outputs, failed_gates};

const LARGEST_REPORT: u64 = 64 << 20;

/// Returns the gates that failed.
pub fn compare(cli: &Cli, args: &CompareArgs) -> Result<Vec<Error>> {
    let output = &cli.output;
    if output.hgrm.is_some() || output.hlog.is_some() || output.plot.is_some() {
        refuse!(
            "`compare` writes --json and --html, but has no histograms for --hgrm, --hlog or --plot"
        );
    }
    if cli.run.rounds.is_some() {
        refuse!(
            "--rounds goes with the runs themselves; `compare` reads their spread from their reports"
        );
    }
    let outputs = Outputs::check(output, &[], None)?;
    let mut runs = Vec::new();
    for path in &args.files {
        outputs.check_is_not_output(path)?;
        runs.push((path.to_string_lossy().into(), load(path)?));
    }
    let mut comparison = Comparison::new(runs, args.max_regression, &cli.gates)?;
    comparison.origin.label.clone_from(&output.label);
    let published = outputs.publish_comparison(&comparison);
    Ok(published.err().into_iter().chain(failed_gates(&comparison.gates)).collect())
}

fn load(path: &Path) -> Result<Document> {
    let (shown, mut bytes) = (path.display(), Vec::new());
    if let Err(error) =
        File::open(path).and_then(|it| it.take(LARGEST_REPORT + 1).read_to_end(&mut bytes))
    {
        refuse!("cannot read {shown}: {error}");
    }
    if bytes.len() as u64 > LARGEST_REPORT {
        refuse!("{shown} is over 64 MiB, and so is no report");
    }
    match serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0) {
        Ok(document) => Ok(document),
        Err(error) => {
            refuse!("{shown} is not the --json report of a run: {:.200}", error.to_string())
        }
    }
}
