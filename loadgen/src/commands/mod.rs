//! The commands. Each plans tasks, runs them as one or more phases, and adds to the report.

mod cache;
mod compare;
mod engine;
mod mixed;
mod read;
mod search;
mod sweep;
mod tour;
mod workload;
mod write;

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;

pub use compare::compare;

use crate::cli::{Cli, Command};
use crate::data::DataDir;
use crate::failure::refuse;
use crate::harness::{Clients, IntervalLog, Timing, interrupted, nanos};
use crate::host;
use crate::report::Report;

/// The names of the rows that this command line can produce, the headline first.
pub fn row_names(cli: &Cli) -> Vec<String> {
    match &cli.command {
        None => tour::row_names(),
        Some(Command::Read(args)) => vec![read::name(args.pattern, args.cache)],
        Some(Command::Mixed(args)) => mixed::rows(args).iter().map(|row| row.0.into()).collect(),
        Some(_) => vec![write::NAME.into()],
    }
}

/// One run of the program.
pub struct Session<'a> {
    cli: &'a Cli,
    dir: DataDir,
    /// Empty until the engine is first opened, which decides where they go.
    clients: Clients,
    timing: Timing,
    report: Report,
}

impl<'a> Session<'a> {
    /// Fails only if nothing was measured; later errors are in the report.
    pub fn run(cli: &'a Cli) -> Result<Report> {
        check_common_options(cli)?;
        let command = match &cli.command {
            None => "tour",
            Some(Command::Read(_)) => "read",
            Some(Command::Mixed(_)) => "mixed",
            Some(Command::Sweep(_)) => "sweep",
            Some(_) => "write",
        };
        let open = if command == "read" { DataDir::for_reading } else { DataDir::for_writing };
        let dir = open(cli.run.dir.as_deref())?;
        let log = |path| IntervalLog::new(path, row_names(cli).swap_remove(0));
        let timing = Timing {
            warmup_nanos: nanos(cli.run.warmup),
            interval_nanos: nanos(cli.output.hlog_interval),
            pace_spin_nanos: nanos(cli.run.pace_spin),
            is_quiet: cli.output.quiet,
            log: cli.output.hlog.clone().map(|path| Rc::new(RefCell::new(log(path)))),
        };
        let report = Report::new(command, cli, &dir);
        let mut session = Self { cli, dir, clients: Clients::default(), timing, report };
        let outcome = match &cli.command {
            Some(Command::Sweep(args)) => session.sweep(args),
            _ => session.repeat(),
        };

        let Self { dir, clients, mut report, .. } = session;
        drop(clients);
        match outcome {
            Err(error) if report.rows.is_empty() => {
                dir.abandon();
                return Err(error);
            }
            outcome => report.errors.extend(outcome.err()),
        }
        report.manifest = dir.manifest.clone().or(report.manifest);
        report.errors.extend(dir.close().err());
        report.interrupted = interrupted();
        report.peak_resident_bytes = host::peak_resident_bytes();
        Ok(report)
    }

    fn repeat(&mut self) -> Result<()> {
        for round in 0..self.cli.run.rounds.unwrap_or(1) {
            if round > 0 && !self.may_go_on() {
                break;
            }
            if round > 0 && self.dir.is_scratch() {
                self.report.manifest.clone_from(&self.dir.manifest);
                self.dir.replace_scratch()?;
            }
            match &self.cli.command {
                Some(Command::Write(args)) => self.write(write::NAME, args),
                Some(Command::Read(args)) => self.read(args),
                Some(Command::Mixed(args)) => self.mixed(args),
                _ => self.tour(),
            }?;
        }
        Ok(())
    }

    fn may_go_on(&self) -> bool {
        self.report.errors.is_empty() && !interrupted()
    }

    fn wants_baseline(&self) -> bool {
        !self.cli.run.no_baseline && self.may_go_on()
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
