//! What a run found, and the forms in which it is published.

mod hdr;
mod json;
mod measurement;
mod outputs;
mod plot;
mod summary;
mod warnings;

use std::path::PathBuf;
use std::time::Duration;

use uringlog::OpenReport;

pub use measurement::{CacheReport, Measurement};
pub use outputs::Outputs;

use crate::cli::Cli;
use crate::data::{DataDir, Manifest};
use crate::harness::ClientSetup;
use crate::host::{self, Host};

/// Every output file carries this, which is how a later run knows that it may replace it.
const SIGNATURE: &str = concat!("Written by ", env!("CARGO_PKG_NAME"));

pub struct Report {
    command: &'static str,
    seed: u64,
    profile: Option<PathBuf>,
    warmup: Duration,
    dir: PathBuf,
    dir_is_scratch: bool,
    dir_is_in_memory: bool,
    host: Host,
    engine: EngineSetup,
    clients: Vec<ClientSetup>,
    /// Why something asked for is not in use.
    fallbacks: Vec<String>,
    /// What the engine repaired on opening.
    recovery: Vec<String>,
    pub manifest: Option<Manifest>,
    /// The first is the headline. A report that is published has at least one.
    pub measurements: Vec<Measurement>,
    pub errors: Vec<anyhow::Error>,
    pub interrupted: bool,
    pub peak_resident_bytes: Option<u64>,
}

#[derive(Default)]
struct EngineSetup {
    backend: String,
    write_mode: String,
    shard_cpus: Vec<Option<usize>>,
}

impl Report {
    pub fn new(command: &'static str, cli: &Cli, dir: &DataDir) -> Self {
        Self {
            command,
            seed: cli.run.seed,
            profile: cli.engine.profile.clone(),
            warmup: cli.run.warmup,
            dir: dir.path().into(),
            dir_is_scratch: dir.is_scratch(),
            dir_is_in_memory: host::is_in_memory(dir.path()),
            host: Host::describe(dir.path()),
            engine: EngineSetup::default(),
            clients: Vec::new(),
            fallbacks: Vec::new(),
            recovery: Vec::new(),
            manifest: None,
            measurements: Vec::new(),
            errors: Vec::new(),
            interrupted: false,
            peak_resident_bytes: None,
        }
    }

    /// Called each time the engine is opened.
    pub fn note_setup(&mut self, engine: &OpenReport, clients: &[ClientSetup]) {
        self.engine = EngineSetup {
            backend: engine.backend.to_string(),
            write_mode: engine.write_mode.to_string(),
            shard_cpus: engine.shard_cpus.clone(),
        };
        self.clients = clients.to_vec();
        let of_clients = clients.iter().flat_map(|client| &client.fallbacks);
        for fallback in engine.fallbacks.iter().map(ToString::to_string).chain(of_clients.cloned())
        {
            if !self.fallbacks.contains(&fallback) {
                self.fallbacks.push(fallback);
            }
        }
        self.recovery.extend(engine.recovery.iter().map(ToString::to_string));
    }

    fn record_size(&self) -> u64 {
        self.manifest.as_ref().map_or(0, |manifest| manifest.recipe.record_size as u64)
    }

    fn partitions(&self) -> u32 {
        self.manifest.as_ref().map_or(0, Manifest::partitions)
    }

    /// Of values only, without keys or the log's framing.
    fn bytes_per_second(&self, measurement: &Measurement) -> f64 {
        measurement.records_per_second() * self.record_size() as f64
    }
}
