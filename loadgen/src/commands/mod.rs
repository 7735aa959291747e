//! The commands. Each plans tasks, runs them as one or more phases, and adds to the report.

mod cache;
mod mixed;
mod read;
mod tour;
mod write;

use std::path::Path;

use anyhow::{Context, Result};
use uringlog::{Engine, EngineConfig, Error, Mapping};

use crate::cli::{Cli, Command};
use crate::data::DataDir;
use crate::failure::refuse;
use crate::harness::{Clients, Goal, Phase, Timing, interrupted, nanos};
use crate::host;
use crate::report::Report;

/// The names of the measurements that this command line can produce, the headline first.
pub fn measurement_names(cli: &Cli) -> Vec<String> {
    match &cli.command {
        None => tour::measurement_names(),
        Some(Command::Write(_)) => vec![write::NAME.into()],
        Some(Command::Read(args)) => vec![read::name(args.pattern, args.cache)],
        Some(Command::Mixed(args)) => mixed::measurement_names(args),
    }
}

/// One run of the program.
pub struct Session<'a> {
    cli: &'a Cli,
    dir: DataDir,
    /// Empty until the engine is first opened, which decides where they go.
    clients: Clients,
    report: Report,
}

impl<'a> Session<'a> {
    /// Fails only if nothing was measured; later errors are in the report.
    pub fn run(cli: &'a Cli) -> Result<Report> {
        check_common_options(cli)?;
        let (command, dir) = match (&cli.command, cli.run.dir.as_deref()) {
            (None, dir) => ("tour", DataDir::for_writing(dir)?),
            (Some(Command::Write(_)), dir) => ("write", DataDir::for_writing(dir)?),
            (Some(Command::Read(_)), dir) => ("read", DataDir::for_reading(dir)?),
            (Some(Command::Mixed(_)), dir) => ("mixed", DataDir::for_writing(dir)?),
        };
        let report = Report::new(command, cli, &dir);
        let mut session = Self { cli, dir, clients: Clients::default(), report };
        let outcome = match &cli.command {
            None => session.tour(),
            Some(Command::Write(args)) => session.write(write::NAME, args),
            Some(Command::Read(args)) => session.read(args),
            Some(Command::Mixed(args)) => session.mixed(args),
        };

        let Self { dir, clients, mut report, .. } = session;
        drop(clients);
        match outcome {
            Err(error) if report.measurements.is_empty() => {
                dir.abandon();
                return Err(error);
            }
            outcome => report.errors.extend(outcome.err()),
        }
        report.manifest.clone_from(&dir.manifest);
        report.errors.extend(dir.close().err());
        report.interrupted = interrupted();
        report.peak_resident_bytes = host::peak_resident_bytes();
        Ok(report)
    }

    fn open_engine(&mut self, merge_bytes: Option<u64>, mapped: bool) -> Result<Engine> {
        let args = &self.cli.engine;
        let mut config =
            args.profile.as_deref().map_or(Ok(EngineConfig::default()), load_profile)?;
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

        let engine = Engine::open(self.dir.path(), config)?;
        if self.clients.count() == 0 {
            self.clients = Clients::start(&self.cli.run, engine.report())?;
        }
        self.report.note_setup(engine.report(), &self.clients.setups);
        Ok(engine)
    }

    fn begin_phase(&self, title: &str, goal: Goal) -> Phase {
        let timing = Timing {
            warmup_nanos: nanos(self.cli.run.warmup),
            interval_nanos: nanos(self.cli.output.hlog_interval),
            keep_intervals: self.cli.output.hlog.is_some(),
            pace_spin_nanos: nanos(self.cli.run.pace_spin),
        };
        Phase::new(title, goal, timing)
    }
}

fn load_profile(path: &Path) -> Result<EngineConfig> {
    match EngineConfig::default().load_profile(path) {
        Err(error @ Error::Io { .. }) => refuse!("--profile: {error}"),
        loaded => loaded.with_context(|| format!("in --profile {}", path.display())),
    }
}

fn check_common_options(cli: &Cli) -> Result<()> {
    if cli.command.is_some() && (cli.tour.size.is_some() || cli.tour.duration.is_some()) {
        refuse!("--size and --duration go after the command's name");
    }
    let allowed = host::allowed_cpus();
    let mut listed = cli.run.client_cpus.iter().chain(&cli.engine.shard_cpus);
    if let Some(cpu) = listed.find(|cpu| !allowed.contains(cpu)) {
        refuse!("CPU {cpu} is not among those this process may use, {allowed:?}");
    }
    Ok(())
}
