//! Child processes. A child is this binary running the same test, told its part by the environment.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, ChildStdout, Command, Stdio};
use std::{env, thread};

use super::site::{Site, on_every_setup};
use super::waiting::eventually;

const DIR: &str = "URINGLOG_TEST_CHILD_DIR";
const BACKEND: &str = "URINGLOG_TEST_CHILD_BACKEND";
const WRITE_MODE: &str = "URINGLOG_TEST_CHILD_WRITE_MODE";
/// Names the program that runs this binary, if it is for another processor.
const EMULATOR: &str = "URINGLOG_TEST_EMULATOR";

/// Tells a child's messages from the test harness's output.
const MESSAGE: &str = "to parent: ";

/// Runs `parent` on every set-up, and `child` in each process that it starts with [`Child::start`].
pub fn with_children(parent: fn(&Site), child: fn(&Site)) {
    let Some(dir) = env::var_os(DIR) else {
        return on_every_setup(parent);
    };
    child(&Site {
        test: thread::current().name().unwrap().to_owned(),
        dir: dir.into(),
        backend: env::var(BACKEND).unwrap().parse().unwrap(),
        write_mode: env::var(WRITE_MODE).unwrap().parse().unwrap(),
    });
    tell_parent("finished");
}

/// For scenarios that observe or change something process-wide.
pub fn on_every_setup_in_own_process(scenario: fn(&Site)) {
    with_children(|site| Child::start(site).expect_success(), scenario);
}

pub fn tell_parent(message: &str) {
    println!("{MESSAGE}{message}");
}

pub struct Child {
    process: process::Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub fn start(site: &Site) -> Child {
        let mut words =
            env::var_os(EMULATOR).into_iter().chain([env::current_exe().unwrap().into()]);
        let mut process = Command::new(words.next().unwrap())
            .args(words)
            .args([&site.test, "--exact", "--include-ignored", "--nocapture"])
            .env(DIR, &site.dir)
            .env(BACKEND, site.backend.to_string())
            .env(WRITE_MODE, site.write_mode.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Child { process, lines }
    }

    /// `None` once the child is gone and all that it said has been read.
    pub fn next_message(&mut self) -> Option<String> {
        self.lines.find_map(|line| Some(line.unwrap().split_once(MESSAGE)?.1.to_owned()))
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        let status = self.process.wait().unwrap();
        assert_eq!(status.signal(), Some(libc::SIGKILL), "it ended by itself");
    }

    fn expect_success(mut self) {
        eventually("the child exits", || self.process.try_wait().unwrap().is_some());
        // The exit status alone would also be 0 if the name had matched no test.
        let message = self.next_message();
        assert_eq!(message.as_deref(), Some("finished"), "see its stderr");
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // A failing test must not leave its child running.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
