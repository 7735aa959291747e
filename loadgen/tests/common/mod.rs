//! Runs the binary in a directory of the test's own.

// Each test file uses a different part of this.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use uringlog::{Engine, EngineConfig, Seek, Wait};

/// `auto` is io_uring wherever the host allows it.
pub const BACKENDS: [&str; 2] = ["auto", "syscall"];

pub struct Sandbox(TempDir);

pub struct StoredRecord {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub timestamp: i64,
}

impl Sandbox {
    /// Under the target directory, which is more likely than `/tmp` to be on a disk.
    pub fn new() -> Self {
        let sandbox = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(sandbox.path("scratch")).unwrap();
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_uringlog-loadgen"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .env("TMPDIR", self.path("scratch"))
            .env_remove("RUST_LOG");
        command
    }

    /// Expects success and nothing on standard error but progress, and returns standard output.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr);
        let is_progress = |line: &str| line.contains(" records/s  p50 ");
        assert!(
            status.success() && stderr.lines().all(is_progress),
            "{arguments}: {status}: {stderr}"
        );
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        let report: Value =
            serde_json::from_str(&self.run(&format!("{arguments} --json -"))).unwrap();
        assert_eq!(report["errors"], 0);
        report
    }

    /// Expects exit status `code`, and `message` on standard error.
    #[track_caller]
    pub fn fails(&self, arguments: &str, code: i32, message: &str) {
        let output = self.command(arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{arguments}: {stderr}");
        assert!(stderr.contains(message), "{arguments}: no {message:?} in {stderr}");
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    pub fn scratch_is_empty(&self) -> bool {
        fs::read_dir(self.path("scratch")).unwrap().next().is_none()
    }

    /// Each partition's records, read with the library rather than the generator.
    pub fn records(&self, dir: &str) -> Vec<Vec<StoredRecord>> {
        let engine = Engine::open(self.path(dir), EngineConfig::default()).unwrap();
        let read = |partition: uringlog::Partition| {
            let mut reader = partition.reader(Seek::Earliest).wait().unwrap();
            let mut records = Vec::new();
            while let Some(batch) = reader.next().wait().unwrap() {
                records.extend(batch.records().map(|record| StoredRecord {
                    key: record.key().unwrap().into(),
                    value: record.value().unwrap().into(),
                    timestamp: record.timestamp(),
                }));
            }
            records
        };
        engine.topic("loadgen").unwrap().partitions().into_iter().map(read).collect()
    }
}

/// The report's measurement called `name`.
#[track_caller]
pub fn measurement<'a>(report: &'a Value, name: &str) -> &'a Value {
    let measurements = report["measurements"].as_array().unwrap();
    measurements.iter().find(|each| each["name"] == name).expect(name)
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Every file under `dir`, with its content.
pub fn snapshot(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(snapshot(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}
