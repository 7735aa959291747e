//! Runs a scenario over both back ends and both write modes, each in a directory of its own.

use std::path::{Path, PathBuf};
use std::{fs, thread, time::Duration, time::Instant};

use tempfile::TempDir;
use uringlog::{Backend, Engine, EngineConfig, Partition, Topic, TopicConfig, Wait, WriteMode};

use super::disk::{self, Segment};
use super::entry::{Entry, append};
use super::waiting::{HANG, eventually};

/// `Auto` stands for the ring, so that the suite also passes where io_uring is forbidden.
pub const BACKENDS: [Backend; 2] = [Backend::Auto, Backend::Syscall];
pub const WRITE_MODES: [WriteMode; 2] = [WriteMode::Direct, WriteMode::Buffered];

/// The topic of scenarios that need only one.
pub const TOPIC: &str = "events";

/// A data directory and the way to open it.
#[derive(Clone, Debug)]
pub struct Site {
    /// The running test's name, by which a child process runs it again.
    pub test: String,
    pub dir: PathBuf,
    pub backend: Backend,
    pub write_mode: WriteMode,
}

impl Site {
    /// Unpinned, or the shards of all concurrent tests would crowd onto one CPU. Without
    /// background maintenance, or a slow run would find its records expired or compacted.
    pub fn config(&self) -> EngineConfig {
        self.config_without_write_mode().write_mode(self.write_mode)
    }

    /// Such an engine reports direct writes, and buffers all but bulk loads.
    pub fn config_without_write_mode(&self) -> EngineConfig {
        EngineConfig::default()
            .backend(self.backend)
            .shards(1)
            .pin(false)
            .background_maintenance(false)
    }

    /// The same set-up over another directory, which goes away with this one.
    pub fn beside(&self, name: &str) -> Site {
        Site { dir: self.dir.with_file_name(name), ..self.clone() }
    }

    #[track_caller]
    pub fn open(&self) -> Engine {
        self.open_with(self.config())
    }

    #[track_caller]
    pub fn open_with(&self, config: EngineConfig) -> Engine {
        Engine::open(&self.dir, config).unwrap()
    }

    /// Opens the engine and the first partition of [`TOPIC`], which is created if need be.
    #[track_caller]
    pub fn open_log(&self, config: TopicConfig) -> (Engine, Partition) {
        self.open_log_with(self.config(), config)
    }

    #[track_caller]
    pub fn open_log_with(&self, engine: EngineConfig, config: TopicConfig) -> (Engine, Partition) {
        let engine = self.open_with(engine);
        let partition = topic(&engine, config).partition(0).unwrap();
        (engine, partition)
    }

    /// Opens the first partition of a [`TOPIC`] that must already exist.
    #[track_caller]
    pub fn reopen_log(&self) -> (Engine, Partition) {
        let engine = self.open();
        let partition = engine.topic(TOPIC).unwrap().partition(0).unwrap();
        (engine, partition)
    }

    pub fn log_dir(&self) -> PathBuf {
        self.dir.join(format!("{TOPIC}-0"))
    }

    pub fn segments(&self) -> Vec<Segment> {
        disk::segments(&self.log_dir())
    }

    pub fn base_offsets(&self) -> Vec<u64> {
        disk::base_offsets(&self.log_dir())
    }

    /// Creates [`TOPIC`] and empties its directory, ready for files written elsewhere.
    pub fn vacant_log_dir(&self, config: TopicConfig) -> PathBuf {
        close(&self.open_log(config).0);
        let dir = self.log_dir();
        fs::remove_dir_all(&dir).unwrap();
        fs::create_dir(&dir).unwrap();
        dir
    }
}

/// Appends `entry(offset)` until one is acknowledged that its segment does not have yet, and `more` after
/// it. Gives the log's end.
pub fn append_into_journal(partition: &Partition, more: u64, entry: impl Fn(u64) -> Entry) -> u64 {
    let append_next = || {
        let entry = entry(partition.offsets().unwrap().end);
        append(partition, &entry);
        entry.value.unwrap()
    };
    eventually("the journal is used", || {
        let (value, dir) = (append_next(), partition.path());
        let last = disk::segment_file(dir, *disk::base_offsets(dir).last().unwrap(), "log");
        !fs::read(last).unwrap().windows(value.len()).any(|stored| stored == value)
    });
    (0..more).for_each(|_| drop(append_next()));
    partition.offsets().unwrap().end
}

#[track_caller]
pub fn topic(engine: &Engine, config: TopicConfig) -> Topic {
    engine.topic_or_create(TOPIC, config).wait().unwrap()
}

#[track_caller]
pub fn close(engine: &Engine) {
    engine.close().wait().unwrap();
}

/// Under `target/`, because `/tmp` may be a tmpfs, where syncs are free.
pub fn scratch_dir() -> TempDir {
    let parent = Path::new(env!("CARGO_TARGET_TMPDIR"));
    tempfile::tempdir_in(parent.canonicalize().unwrap()).unwrap()
}

/// Runs the four set-ups at once, on threads named for them so that a panic says which failed.
pub fn on_every_setup(scenario: impl Fn(&Site) + Copy + Send + 'static) {
    let test = thread::current().name().unwrap().to_owned();
    let mut runs = Vec::new();
    for backend in BACKENDS {
        for write_mode in WRITE_MODES {
            let scratch = scratch_dir();
            let site =
                Site { test: test.clone(), dir: scratch.path().join("data"), backend, write_mode };
            let name = format!("{backend}, {write_mode}");
            let thread = thread::Builder::new().name(name.clone());
            let run = thread.spawn(move || scenario(&site)).unwrap();
            runs.push((name, run, scratch));
        }
    }

    // Longer than `HANG`, so that a scenario's own, more telling deadline comes first.
    let deadline = Instant::now() + 2 * HANG;
    let mut failed = Vec::new();
    for (name, run, _scratch) in runs {
        while !run.is_finished() {
            assert!(Instant::now() < deadline, "hung on: {name}");
            thread::sleep(Duration::from_millis(5));
        }
        if run.join().is_err() {
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "failed on: {failed:?}");
}
