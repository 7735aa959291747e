//! The `uringlog-broker` program, on a scratch directory and a free port of loopback.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;
use uringlog::{Engine, EngineConfig};

use crate::java::kafka_tool;
use crate::process::{Process, run};
use crate::support::site::scratch_dir;

pub struct Endpoint {
    /// The port is chosen at the first start, and then kept.
    pub address: String,
    arguments: Vec<String>,
    // Before `home`, so that it is dead when that is removed.
    process: Option<Process>,
    home: TempDir,
}

impl Endpoint {
    pub fn new(arguments: &[&str]) -> Endpoint {
        let arguments = arguments.iter().map(|it| it.to_string()).collect();
        Endpoint { address: "127.0.0.1:0".into(), arguments, process: None, home: scratch_dir() }
    }

    pub fn started(arguments: &[&str]) -> Endpoint {
        let mut endpoint = Endpoint::new(arguments);
        endpoint.start();
        endpoint
    }

    pub fn dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn start(&mut self) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_uringlog-broker"));
        command.arg("--dir").arg(self.dir()).args(["--listen", &self.address]);
        command.args(["--set", "pin=false"]).args(&self.arguments);
        let process = self.process.insert(Process::start(&mut command));
        process.until("the endpoint listens", |it| !it.out().is_empty());
        self.address = process.out().trim_end().strip_prefix("listening on ").unwrap().into();
    }

    #[track_caller]
    pub fn stop(&mut self) {
        let status = self.process.as_mut().unwrap().end_with(Signal::TERM);
        assert!(status.success(), "{status}");
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.process.as_mut().unwrap().end_with(Signal::KILL);
    }

    /// Opens its directory in this process, so it must not be running.
    #[track_caller]
    pub fn embed(&self) -> Engine {
        Engine::open(self.dir(), EngineConfig::default().pin(false)).unwrap()
    }

    /// Runs a [`kafka_tool`] against it.
    #[track_caller]
    pub fn ask(&self, class: &str, arguments: &str) -> String {
        run(&mut kafka_tool(class, &self.address, arguments), "").0
    }
}
