//! Opens the engine, with settings from `--profile`, the flags and `--set`, each of which overrides those
//! before.

use std::path::Path;

use anyhow::{Context, Result};
use uringlog::{Engine, EngineConfig, Error, Mapping, TopicConfig};

use super::Session;
use crate::failure::refuse;
use crate::harness::Clients;

impl Session<'_> {
    /// `config` holds the command's own defaults.
    pub(super) fn open_engine(
        &mut self,
        mut config: EngineConfig,
        merge_bytes: Option<u64>,
        mapped: bool,
    ) -> Result<Engine> {
        let args = &self.cli.engine;
        if let Some(path) = &args.profile {
            config = load_profile(config, path)?;
        }
        if let Some(backend) = args.backend {
            config = config.backend(backend);
        }
        if let Some(mode) = args.io {
            config = config.write_mode(mode);
        }
        if let Some(shards) = args.shards {
            config = config.shards(shards as usize);
        }
        if !args.shard_cpus.is_empty() {
            config = config.cpus(args.shard_cpus.iter().copied());
        }
        if self.cli.run.no_pin {
            config = config.pin(false);
        }
        if let Some(bytes) = args.memory_budget {
            config = config.memory_budget(bytes.try_into()?);
        }
        if let Some(spin) = args.spin {
            config = config.spin(spin);
        }
        if let Some(bytes) = merge_bytes {
            config = config.merge_bytes(bytes.try_into()?);
        }
        if mapped {
            config = config.mapping(Mapping::All);
        }
        for (name, value) in &args.set {
            if TopicConfig::default().get(name).is_some() {
                refuse!("{name} is a topic's setting, not the engine's; give it with --config");
            }
            config = config.set(name, value).context("--set")?;
        }

        let engine = Engine::open(self.dir.path(), config)?;
        if self.clients.count() == 0 {
            self.clients = Clients::start(&self.cli.run, engine.report())?;
        }
        self.report.note_setup(engine.report(), &self.clients.setups);
        Ok(engine)
    }
}

fn load_profile(config: EngineConfig, path: &Path) -> Result<EngineConfig> {
    match config.load_profile(path) {
        Err(error @ Error::Io { .. }) => refuse!("--profile: {error}"),
        loaded => loaded.with_context(|| format!("in --profile {}", path.display())),
    }
}
