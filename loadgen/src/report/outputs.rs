//! Where a report goes. Paths are checked before the run, so that a typing slip wastes no time.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Access, access};

use super::summary::Summary;
use super::{Report, SIGNATURE, hdr, json, plot};
use crate::cli::OutputArgs;
use crate::failure::refuse;

/// The signature is within this many bytes of a file's start or end.
const SIGNATURE_REACH: u64 = 256;

enum Format {
    Json,
    /// Of the measurement with this name.
    PercentileTable(String),
    IntervalLog,
    Plot,
}

pub struct Outputs {
    files: Vec<(PathBuf, Format)>,
    json_on_stdout: bool,
}

impl Outputs {
    /// `measurements` are the names of those to come, the headline first. `dir` is the data
    /// directory, which may not exist yet.
    pub fn check(args: &OutputArgs, measurements: &[String], dir: Option<&Path>) -> Result<Self> {
        let json_on_stdout = args.json.as_deref() == Some(Path::new("-"));
        let mut files = Vec::new();
        files
            .extend(args.json.clone().filter(|_| !json_on_stdout).map(|path| (path, Format::Json)));
        files.extend(args.hlog.clone().map(|path| (path, Format::IntervalLog)));
        files.extend(args.plot.clone().map(|path| (path, Format::Plot)));
        if let Some(path) = &args.hgrm {
            files.push((path.clone(), Format::PercentileTable(measurements[0].clone())));
            // A table holds one histogram, so the others go beside it, unless it is a pipe or such.
            if path.is_file() || !path.exists() {
                let beside = |name: &String| {
                    (
                        path.with_extension(format!("{name}.hgrm")),
                        Format::PercentileTable(name.clone()),
                    )
                };
                files.extend(measurements[1..].iter().map(beside));
            }
        }
        for (position, (path, _)) in files.iter().enumerate() {
            if files[..position].iter().any(|(other, _)| other == path) {
                refuse!("{} is named for two outputs", path.display());
            }
            check_writable(path, dir)?;
        }
        Ok(Self { files, json_on_stdout })
    }

    /// Tries every output even if one fails.
    pub fn publish(&self, report: &Report) -> Result<()> {
        let mut outcome = Ok(());
        for (path, format) in &self.files {
            let written = write_file(path, format, report);
            outcome =
                outcome.and(written.with_context(|| format!("cannot write {}", path.display())));
        }
        let text = match self.json_on_stdout {
            true => json::render(report)?,
            false => Summary(report).to_string().into(),
        };
        let printed = unless_pipe_closed(io::stdout().write_all(&text));
        outcome.and(printed.context("cannot write to standard output"))
    }
}

fn write_file(path: &Path, format: &Format, report: &Report) -> Result<()> {
    let bytes = match format {
        Format::Json => json::render(report)?,
        Format::IntervalLog => hdr::interval_log(&report.measurements)?,
        Format::Plot => plot::render(report).into(),
        Format::PercentileTable(name) => {
            // A run that was cut short lacks its later measurements.
            match report.measurements.iter().find(|measurement| measurement.name == *name) {
                Some(measurement) => hdr::percentile_table(measurement)?,
                None => return Ok(()),
            }
        }
    };
    // The file may have appeared during the run, as one of the log's own for example.
    check_writable(path, None)?;
    Ok(unless_pipe_closed(fs::write(path, bytes))?)
}

fn unless_pipe_closed(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

fn check_writable(path: &Path, future_dir: Option<&Path>) -> Result<()> {
    let shown = path.display();
    let must_allow_writing = match fs::metadata(path) {
        Ok(file) if file.is_dir() => refuse!("{shown} is a directory; name a file"),
        Ok(file) if file.len() > 0 && !is_signed(path).unwrap_or(false) => {
            refuse!("{shown} exists and was not written by uringlog-loadgen; name another file")
        }
        Ok(_) => path,
        Err(error) if error.kind() != ErrorKind::NotFound => {
            refuse!("cannot write {shown}: {error}")
        }
        Err(_) => match path.parent() {
            Some(parent) if Some(parent) == future_dir => return Ok(()),
            Some(parent) if !parent.as_os_str().is_empty() => parent,
            _ => Path::new("."),
        },
    };
    if let Err(error) = access(must_allow_writing, Access::WRITE_OK) {
        refuse!("cannot write {shown}: {error}");
    }
    Ok(())
}

fn is_signed(path: &Path) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let mut ends = Vec::new();
    for start in [0, file.metadata()?.len().saturating_sub(SIGNATURE_REACH)] {
        file.seek(SeekFrom::Start(start))?;
        (&file).take(SIGNATURE_REACH).read_to_end(&mut ends)?;
    }
    Ok(String::from_utf8_lossy(&ends).contains(SIGNATURE))
}
