//! What a run found, and the forms in which it is published.
//!
//! A [`Report`] gathers measurements and becomes a [`Document`]. `wording` puts that into tables and
//! sentences, which `text` lays out for a terminal and `html` for a browser.

mod charts;
mod comparison;
mod document;
mod gates;
mod hdr;
mod html;
mod measurement;
mod outputs;
mod plot;
mod rounds;
mod text;
mod warnings;
mod wording;

use std::path::Path;
use std::time::SystemTime;

use serde_json::{Value, json};
use uringlog::OpenReport;

pub use comparison::Comparison;
pub use document::{CacheReport, Document, Step, Sweep};
use document::{Origin, Run};
pub use gates::failed_gates;
pub use measurement::{Measurement, Pacing};
pub use outputs::Outputs;
use rounds::Row;
pub use text::plain;

use crate::cli::{Cli, GateArgs};
use crate::data::{DataDir, Manifest};
use crate::failure;
use crate::files::SIGNATURE;
use crate::harness::{ClientSetup, interrupted};
use crate::host::{self, Host};

pub struct Report {
    origin: Origin,
    run: Run,
    /// Those that the command line gives for the whole run.
    settings: Value,
    dir_is_in_memory: bool,
    pub manifest: Option<Manifest>,
    /// The first is the headline. A report that is published has at least one.
    pub rows: Vec<Row>,
    pub sweep: Option<Sweep>,
    pub errors: Vec<anyhow::Error>,
    pub interrupted: bool,
    pub peak_resident_bytes: Option<u64>,
}

fn origin(command: &str, label: Option<String>) -> Origin {
    let (about, version) = (SIGNATURE.into(), env!("CARGO_PKG_VERSION").into());
    Origin { about, version, command: command.into(), label }
}

impl Report {
    pub fn new(command: &str, cli: &Cli, dir: &DataDir) -> Self {
        let set = cli.engine.set.iter().map(|(name, value)| (name.clone(), value.as_str().into()));
        Self {
            origin: origin(command, cli.output.label.clone()),
            run: Run {
                started_at: Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string()),
                command_line: std::env::args_os()
                    .skip(1)
                    .map(|it| it.to_string_lossy().into())
                    .collect(),
                host: Host::describe(dir.path()),
                ..Run::default()
            },
            settings: json!({
                "dir": dir.path().to_string_lossy(),
                "scratch": dir.is_scratch(),
                "seed": cli.run.seed,
                "profile": cli.engine.profile.as_ref().map(|path| path.to_string_lossy()),
                "profile_lines": cli.engine.profile.as_deref().and_then(profile_lines),
                "spin_seconds": cli.engine.spin.map(|spin| spin.as_secs_f64()),
                "pace_spin_seconds": cli.run.pace_spin.as_secs_f64(),
                "set": set.collect::<serde_json::Map<_, _>>(),
                "warmup_seconds": cli.run.warmup.as_secs_f64(),
            }),
            dir_is_in_memory: host::is_in_memory(dir.path()),
            manifest: None,
            rows: Vec::new(),
            sweep: None,
            errors: Vec::new(),
            interrupted: false,
            peak_resident_bytes: None,
        }
    }

    /// Called each time the engine is opened.
    pub fn note_setup(&mut self, engine: &OpenReport, clients: &[ClientSetup]) {
        let run = &mut self.run;
        (run.backend, run.io) = (engine.backend.to_string(), engine.write_mode.to_string());
        (run.shard_cpus, run.clients) = (engine.shard_cpus.clone(), clients.to_vec());
        let of_clients = clients.iter().flat_map(|client| &client.fallbacks);
        for fallback in engine.fallbacks.iter().map(ToString::to_string).chain(of_clients.cloned())
        {
            push_once(&mut run.fallbacks, fallback);
        }
        run.warnings.extend(engine.recovery.iter().map(|event| format!("recovery: {event}")));
    }

    pub fn note_no_baseline(&mut self, error: &std::io::Error) {
        push_once(&mut self.run.warnings, format!("the bare disk could not be measured: {error}"));
    }

    /// Each starts a row, or is another round of the row that has its name.
    pub fn add(&mut self, measurements: Vec<Measurement>) {
        // A sweep leaves out its unfinished step by itself.
        let is_unfinished = self.sweep.is_none() && (interrupted() || !self.errors.is_empty());
        for measurement in measurements {
            match self.rows.iter_mut().find(|row| row.0[0].figures.name == measurement.figures.name)
            {
                Some(_) if is_unfinished => {}
                Some(row) => row.0.push(measurement),
                None => self.rows.push(Row(vec![measurement])),
            }
        }
    }

    pub fn document(&self, gate_args: &GateArgs) -> Document {
        let measurements = Vec::from_iter(self.rows.iter().map(Row::figures));
        let mut headline = measurements[0].clone();
        let recipe = self.manifest.as_ref().map(|manifest| manifest.recipe).unwrap_or_default();
        let derived = json!({
            "partitions": self.manifest.as_ref().map_or(0, Manifest::partitions),
            "record_size": recipe.record_size,
            "largest_record_size": recipe.largest_value(),
            "key_size": self.manifest.as_ref().map(Manifest::key_size),
            "compressible": recipe.compressible_percent,
            "shards": self.run.shard_cpus.len(),
            "clients": self.run.clients.len(),
            "memory_budget": headline.detail.engine.memory_budget,
        });
        let all =
            [&self.settings, &derived, &headline.settings].into_iter().filter_map(Value::as_object);
        headline.settings = Value::Object(all.flat_map(Clone::clone).collect());

        let run = Run {
            errors: self.errors.len(),
            error_messages: self.errors.iter().map(failure::describe).collect(),
            interrupted: self.interrupted,
            peak_resident_bytes: self.peak_resident_bytes,
            ..self.run.clone()
        };
        let (origin, sweep) = (self.origin.clone(), self.sweep.clone());
        let mut document =
            Document { origin, headline, sweep, run, gates: Vec::new(), measurements };
        document.run.warnings.extend(warnings::list(&document, self.dir_is_in_memory));
        document.gates = gates::judge(&document, gate_args);
        document
    }
}

/// What a profile says, since a file can change between the runs that are compared. The engine refuses a
/// large file, and a pipe can be read only once.
fn profile_lines(path: &Path) -> Option<Vec<String>> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= 1 << 20)?;
    let bytes = std::fs::read(path).ok()?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let lines = text.split(['\r', '\n']).map(str::trim);
    Some(
        lines
            .filter(|line| !line.is_empty() && !line.starts_with(['#', '!']))
            .map(Into::into)
            .collect(),
    )
}

fn push_once(list: &mut Vec<String>, text: String) {
    if !list.contains(&text) {
        list.push(text);
    }
}
