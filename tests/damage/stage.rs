//! Makes logs to damage, and puts them back between faults.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{fs, panic, thread};

use uringlog::{Backend, TopicConfig, WriteMode};

use crate::support::disk::{file_names, segment_file};
use crate::support::encode::encode_batch;
use crate::support::entry::{Entry, append_each, numbered};
use crate::support::site::{Site, close, scratch_dir};
use crate::support::waiting::HANG;

pub const BATCH: u64 = Entry::BATCH_BYTES;
/// The end of [`five_segments`]. The last of them has room for more.
pub const END: u64 = 47;
pub const INDEX_FILES: [&str; 3] = ["index", "timeindex", "summary"];

/// For loops over many faults, whose outcome does not depend on how the files are written.
pub fn on_one_setup(scenario: fn(&Site)) {
    let scratch = scratch_dir();
    let site = Site {
        test: thread::current().name().unwrap().to_owned(),
        dir: scratch.path().join("data"),
        backend: Backend::Auto,
        write_mode: WriteMode::Direct,
    };
    let (running, ended) = mpsc::channel::<()>();
    let run = thread::spawn(move || {
        let _running = running;
        scenario(&site);
    });
    assert_eq!(ended.recv_timeout(3 * HANG), Err(RecvTimeoutError::Disconnected), "it hung");
    run.join().unwrap_or_else(|failure| panic::resume_unwind(failure));
}

/// Ten numbered records to a segment, and an index entry for every other one.
pub fn small_segments() -> TopicConfig {
    TopicConfig::default().segment_bytes(10 * BATCH).index_interval_bytes(150)
}

/// Stores numbered records, a batch each, and closes cleanly.
pub fn closed_log(site: &Site, config: TopicConfig, records: u64) -> Snapshot {
    let (engine, partition) = site.open_log(config);
    append_each(&partition, &numbered(0..records));
    close(&engine);
    Snapshot::of(&site.dir)
}

pub fn five_segments(site: &Site) -> Snapshot {
    let snapshot = closed_log(site, small_segments(), END);
    assert_eq!(site.base_offsets(), [0, 10, 20, 30, 40]);
    snapshot
}

/// Numbered records as the log stores them, a batch each.
pub fn batches(offsets: impl IntoIterator<Item = u64>) -> Vec<u8> {
    offsets.into_iter().flat_map(|at| encode_batch(at, &[Entry::numbered(at)])).collect()
}

pub fn log_file(site: &Site, base_offset: u64) -> PathBuf {
    segment_file(&site.log_dir(), base_offset, "log")
}

pub fn mark_file(site: &Site) -> PathBuf {
    site.log_dir().join("uringlog.mark")
}

/// The file and position of a record's batch under [`small_segments`].
pub fn place_of(site: &Site, offset: u64) -> (PathBuf, u64) {
    (log_file(site, offset - offset % 10), offset % 10 * BATCH)
}

pub fn remove_files(site: &Site, base_offset: u64, extensions: &[&str]) {
    for extension in extensions {
        fs::remove_file(segment_file(&site.log_dir(), base_offset, extension)).unwrap();
    }
}

/// Writes in place, creating the file if need be.
pub fn write_at(path: &Path, position: u64, bytes: &[u8]) {
    let file = fs::File::options().write(true).create(true).truncate(false).open(path).unwrap();
    file.write_all_at(bytes, position).unwrap();
}

pub fn zero(path: &Path, positions: Range<u64>) {
    write_at(path, positions.start, &vec![0; positions.count()]);
}

pub fn set_len(path: &Path, len: u64) {
    fs::File::options().write(true).open(path).unwrap().set_len(len).unwrap();
}

pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// The contents of every file below a directory.
pub struct Snapshot {
    root: PathBuf,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Snapshot {
    pub fn of(root: &Path) -> Snapshot {
        let mut files = BTreeMap::new();
        for path in file_names(root).into_iter().map(|name| root.join(name)) {
            if path.is_dir() {
                files.extend(Snapshot::of(&path).files);
            } else {
                files.insert(path.clone(), fs::read(path).unwrap());
            }
        }
        Snapshot { root: root.into(), files }
    }

    pub fn file(&self, path: &Path) -> &[u8] {
        &self.files[path]
    }

    /// Leaves alone the files that are right already, which saves the engine from syncing them.
    pub fn restore(&self) {
        let present = Snapshot::of(&self.root).files;
        for path in present.keys().filter(|path| !self.files.contains_key(*path)) {
            fs::remove_file(path).unwrap();
        }
        for (path, bytes) in &self.files {
            if present.get(path) != Some(bytes) {
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, bytes).unwrap();
            }
        }
    }
}
