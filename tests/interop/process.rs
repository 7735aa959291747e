//! Other programs, whose output a test can watch, and which never outlive it.

use std::fs;
use std::io::Write;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::support::waiting::eventually;

pub struct Process {
    name: String,
    child: Child,
    // Files, because a pipe that nobody reads would stop it.
    out: NamedTempFile,
    err: NamedTempFile,
}

impl Process {
    #[track_caller]
    pub fn start(command: &mut Command) -> Process {
        let name = format!("{command:?}");
        let [out, err] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(Stdio::piped()).stdout(out.reopen().unwrap()).stderr(err.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        Process { name, child, out, err }
    }

    /// The whole lines that it has printed so far.
    pub fn out(&self) -> String {
        let mut text = text_of(&self.out);
        text.truncate(text.rfind('\n').map_or(0, |at| at + 1));
        text
    }

    pub fn err(&self) -> String {
        text_of(&self.err)
    }

    /// Its input ends when this is dropped.
    pub fn input(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{} ended", self.name);
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut(&Process) -> bool) {
        eventually(what, || {
            self.assert_running();
            holds(self)
        });
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        drop(self.child.stdin.take());
        eventually(&format!("{} ends", self.name), || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    #[track_caller]
    pub fn end_with(&mut self, signal: Signal) -> ExitStatus {
        self.assert_running();
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _gone_already = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("--- {}\n{}\n{}", self.name, tail(&text_of(&self.out)), tail(&self.err()));
        }
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

fn tail(text: &str) -> &str {
    &text[text.floor_char_boundary(text.len().saturating_sub(6000))..]
}

/// Runs it to a successful end, and gives its output and its diagnostics.
#[track_caller]
pub fn run(command: &mut Command, input: &str) -> (String, String) {
    let mut process = Process::start(command);
    // If it stopped reading, its status tells more.
    let fed = process.input().write_all(input.as_bytes());
    let status = process.wait();
    assert!(status.success() && fed.is_ok(), "{status}, {fed:?}");
    (text_of(&process.out), process.err())
}
