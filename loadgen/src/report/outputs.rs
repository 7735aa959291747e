//! Where a report goes. Paths are checked before the run, so that a typing slip wastes no time.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Comparison, Document, Report, hdr, html, plot, text};
use crate::cli::OutputArgs;
use crate::failure::refuse;
use crate::files::{check_writable, unless_pipe_closed};

#[derive(PartialEq)]
enum Format {
    Json,
    Html,
    /// Of the row with this name.
    PercentileTable(String),
    /// The harness writes this as the run goes.
    IntervalLog,
    Plot,
}

pub struct Outputs {
    files: Vec<(PathBuf, Format)>,
    json_on_stdout: bool,
}

impl Outputs {
    /// `rows` are the names of those to come, the headline first. `dir` is the data directory, which may
    /// not exist yet.
    pub fn check(args: &OutputArgs, rows: &[String], dir: Option<&Path>) -> Result<Self> {
        let json_on_stdout = args.json.as_deref() == Some(Path::new("-"));
        // As in `compare --html a.json b.json c.json`, where the page's name was forgotten.
        if let Some(path) = args
            .html
            .as_ref()
            .filter(|it| it.extension().is_some_and(|it| it == "json") || *it == Path::new("-"))
        {
            refuse!(
                "--html needs a file for the page, such as report.html, not {}",
                path.display()
            );
        }
        let mut files = Vec::new();
        files
            .extend(args.json.clone().filter(|_| !json_on_stdout).map(|path| (path, Format::Json)));
        files.extend(args.html.clone().map(|path| (path, Format::Html)));
        files.extend(args.hlog.clone().map(|path| (path, Format::IntervalLog)));
        files.extend(args.plot.clone().map(|path| (path, Format::Plot)));
        if let Some(path) = &args.hgrm {
            files.push((path.clone(), Format::PercentileTable(rows[0].clone())));
            // A table holds one histogram, so the others go beside it, unless it is a pipe or such.
            if path.is_file() || !path.exists() {
                let beside = |name: &String| {
                    (
                        path.with_extension(format!("{name}.hgrm")),
                        Format::PercentileTable(name.clone()),
                    )
                };
                files.extend(rows[1..].iter().map(beside));
            }
        }
        for (position, (path, _)) in files.iter().enumerate() {
            if files[..position]
                .iter()
                .any(|(other, _)| absolute(other).ok() == absolute(path).ok())
            {
                refuse!("{} is named for two outputs", path.display());
            }
            check_writable(path, dir)?;
        }
        Ok(Self { files, json_on_stdout })
    }

    /// An earlier report is the generator's own, so nothing else keeps it from being replaced.
    pub fn check_is_not_output(&self, input: &Path) -> Result<()> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        if self
            .files
            .iter()
            .any(|(path, _)| identity(path).is_some_and(|it| Some(it) == identity(input)))
        {
            refuse!("{} is named as both an input and an output", input.display());
        }
        Ok(())
    }

    pub fn publish_run(&self, report: &Report, document: &Document) -> Result<()> {
        self.publish(document, text::summary(document), |format| match format {
            Format::Html => Ok(Some(html::run(document)?.into())),
            Format::Plot => Ok(Some(plot::render(report, document).into())),
            Format::PercentileTable(name) => {
                // A run that was cut short lacks its later rows.
                let row =
                    report.rows.iter().map(|row| row.typical()).find(|it| it.figures.name == *name);
                row.map(hdr::percentile_table).transpose()
            }
            Format::Json | Format::IntervalLog => Ok(None),
        })
    }

    pub fn publish_comparison(&self, comparison: &Comparison) -> Result<()> {
        self.publish(comparison, text::comparison(comparison), |_| {
            Ok(Some(html::comparison(comparison)?.into()))
        })
    }

    /// Tries every output even if one fails. `render` makes the formats other than JSON.
    fn publish(
        &self,
        data: &impl Serialize,
        mut summary: String,
        render: impl Fn(&Format) -> Result<Option<Vec<u8>>>,
    ) -> Result<()> {
        let (json, mut outcome) = (serde_json::to_string_pretty(data)? + "\n", Ok(()));
        for (path, format) in &self.files {
            let bytes = if *format == Format::Json {
                Ok(Some(json.clone().into()))
            } else {
                render(format)
            };
            let written =
                bytes.and_then(|bytes| bytes.map_or(Ok(()), |bytes| write_file(path, &bytes)));
            if *format == Format::Html && written.is_ok() {
                summary += &text::facts([("Report", absolute(path)?.to_string_lossy().into())]);
            }
            outcome =
                outcome.and(written.with_context(|| format!("cannot write {}", path.display())));
        }
        let text = if self.json_on_stdout { json } else { summary };
        let printed = unless_pipe_closed(io::stdout().write_all(text.as_bytes()));
        outcome.and(printed.context("cannot write to standard output"))
    }
}

fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    // The file may have appeared during the run, as one of the log's own for example.
    check_writable(path, None)?;
    Ok(unless_pipe_closed(fs::write(path, bytes))?)
}
