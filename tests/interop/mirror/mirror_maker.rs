//! MirrorMaker, with the shipped configuration.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

use crate::java::{fetch_jars, java_with};
use crate::process::Process;
use crate::support::site::scratch_dir;
use crate::support::waiting::HANG;

pub struct MirrorMaker {
    home: TempDir,
    jars: MutexGuard<'static, PathBuf>,
}

impl MirrorMaker {
    /// Waits until no other test has one, since each test runs several JVMs.
    pub fn alone() -> Self {
        static JARS: LazyLock<Mutex<PathBuf>> =
            LazyLock::new(|| fetch_jars("interop/mirror/pom.xml", "mirror-jars").into());
        Self { home: scratch_dir(), jars: JARS.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    /// Its working directory.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Writes the shipped file with its two addresses changed, and `more` at its end.
    pub fn configure(&self, source: &str, target: &str, more: &str) {
        let edit = |line: &str| match line.split_once(" = ") {
            Some((name @ "uringlog.bootstrap.servers", _)) => format!("{name} = {source}\n"),
            Some((name @ "kafka.bootstrap.servers", _)) => format!("{name} = {target}\n"),
            _ => format!("{line}\n"),
        };
        let shipped = include_str!("../../../broker/mirror-maker.properties");
        let edited = String::from_iter(shipped.lines().map(edit));
        assert!(edited.contains(source) && edited.contains(target));
        fs::write(self.home().join("mirror-maker.properties"), edited + more).unwrap();
    }

    pub fn start(&self) -> Process {
        let mut java = java_with(&self.jars);
        java.args(["org.apache.kafka.connect.mirror.MirrorMaker", "mirror-maker.properties"]);
        Process::start(java.current_dir(self.home()))
    }
}

/// Asks seldom and waits long, because several JVMs share the machine.
#[track_caller]
pub fn await_mirror(mirror: &mut Process, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        mirror.assert_running();
        assert!(start.elapsed() < 3 * HANG, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(500));
    }
    println!("after {:.1?}, {what}", start.elapsed());
}
