//! Runs scenarios that are too long for the deadlines in `support`, and allows them no fallback.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use uringlog::{Backend, Engine, EngineConfig, WriteMode};

use crate::support::child::{Child, with_children};
use crate::support::site::{Site, scratch_dir};

pub type Setup = (Backend, WriteMode);

pub const EVERY_SETUP: [Setup; 4] = [
    (Backend::Uring, WriteMode::Direct),
    (Backend::Uring, WriteMode::Buffered),
    (Backend::Syscall, WriteMode::Direct),
    (Backend::Syscall, WriteMode::Buffered),
];

/// What a default engine picks.
pub const DEFAULT_SETUP: [Setup; 1] = [(Backend::Uring, WriteMode::Direct)];

/// Only a hang takes this long.
pub const LONG_HANG: Duration = Duration::from_secs(600);

/// Runs the set-ups at once, each in a directory of its own and on a thread named for it.
pub fn on_each(setups: &[Setup], scenario: impl Fn(&Site) + Copy + Send + 'static) {
    let test = thread::current().name().unwrap().to_owned();
    let start = |&(backend, write_mode): &Setup| {
        let scratch = scratch_dir();
        let dir = scratch.path().join("data");
        let site = Site { test: test.clone(), dir, backend, write_mode };
        let name = label(&site);
        let run = thread::Builder::new().name(name.clone()).spawn(move || scenario(&site));
        (name, run.unwrap(), scratch)
    };
    let runs: Vec<_> = setups.iter().map(start).collect();

    let deadline = Instant::now() + LONG_HANG;
    let mut failed = Vec::new();
    for (name, run, _scratch) in runs {
        while !run.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(20));
        }
        if !run.is_finished() {
            failed.push(format!("{name} (hung)"));
        } else if run.join().is_err() {
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "failed on: {failed:?}");
}

/// Like [`on_each`], with `child` run in each process that `parent` starts.
pub fn on_each_with_children(
    setups: &[Setup],
    parent: impl Fn(&Site) + Copy + Send + 'static,
    child: fn(&Site),
) {
    // Only `with_children` can tell which part this process has.
    static IS_PARENT: AtomicBool = AtomicBool::new(false);
    with_children(|_| IS_PARENT.store(true, Ordering::Relaxed), child);
    if IS_PARENT.load(Ordering::Relaxed) {
        on_each(setups, parent);
    }
}

/// Runs a child to its end, and gives its messages.
pub fn run_child(site: &Site) -> Vec<String> {
    let mut child = Child::start(site);
    let mut messages = Vec::from_iter(std::iter::from_fn(|| child.next_message()));
    assert_eq!(messages.pop().as_deref(), Some("finished"), "see the child's stderr");
    messages
}

pub fn label(site: &Site) -> String {
    format!("{}, {}", site.backend, site.write_mode)
}

/// Fails unless the engine runs as `site` says, since a fallback would test something else.
#[track_caller]
pub fn open_exactly(site: &Site, config: EngineConfig) -> Engine {
    let engine = site.open_with(config);
    let report = engine.report();
    let wanted = (site.backend, site.write_mode);
    assert_eq!((report.backend, report.write_mode), wanted, "{:?}", report.fallbacks);
    engine
}
