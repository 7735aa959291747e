//! Runs the `uringlog` command on a scratch directory. Only tests that need it declare this module.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::site::scratch_dir;

pub struct Cli {
    pub dir: PathBuf,
    pub scratch: TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: Vec<u8>,
    pub err: String,
}

impl Ran {
    pub fn of(child: Child) -> Ran {
        let output = child.wait_with_output().unwrap();
        let err = String::from_utf8(output.stderr).unwrap();
        Ran { code: output.status.code().expect("a signal ended it"), out: output.stdout, err }
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.out.clone()).unwrap()
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.err);
        self.text()
    }

    #[track_caller]
    pub fn json(self) -> Vec<Value> {
        self.ok().lines().map(|line| line.parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> String {
        assert_eq!(self.code, code, "{}", self.err);
        assert!(words.iter().all(|word| self.err.contains(word)), "{words:?} in: {}", self.err);
        self.text()
    }
}

impl Cli {
    pub fn new() -> Cli {
        let scratch = scratch_dir();
        Cli { dir: scratch.path().join("data"), scratch }
    }

    pub fn on(dir: &Path) -> Cli {
        Cli { dir: dir.into(), ..Cli::new() }
    }

    /// The arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_uringlog"));
        command.args(arguments.split(' ')).arg("--dir").arg(&self.dir).current_dir(&self.scratch);
        command
            .env_remove("RUST_LOG")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut child = self.command(arguments).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
        thread::scope(|scope| {
            // It may rightly stop reading.
            scope.spawn(move || stdin.write_all(input));
            Ran::of(child)
        })
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.feed(arguments, "")
    }

    /// With its output line by line.
    pub fn start(&self, arguments: &str) -> (Child, impl Iterator<Item = String> + use<>) {
        let mut child = self.command(arguments).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        (child, lines.map(Result::unwrap))
    }
}
