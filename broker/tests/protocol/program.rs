//! The `uringlog-broker` program.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

use crate::rig::*;

/// It is killed when it is dropped.
pub struct Program {
    child: Child,
    pub address: SocketAddr,
}

fn command(dir: &Path, arguments: &[&str]) -> Command {
    // So that a limit on file size fails writes, as a full disk would.
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_uringlog-broker")]);
    command.args(["--set", "pin=false", "--dir"]).arg(dir).args(arguments).stdout(Stdio::piped());
    command.env("RUST_LOG", "off");
    if !arguments.contains(&"--listen") {
        command.args(["--listen", "localhost:0"]);
    }
    command
}

impl Program {
    pub fn start(dir: &Path, arguments: &[&str]) -> Self {
        let mut child = command(dir, arguments).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, address: line.strip_prefix("listening on ").unwrap().parse().unwrap() }
    }

    pub fn limit_file_size(&self, bytes: Option<u64>) {
        let limit = Rlimit { current: bytes, maximum: None };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, limit).unwrap();
    }

    pub fn terminate(mut self) -> i32 {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        self.child.wait().unwrap().code().unwrap()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _gone_already = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[track_caller]
fn assert_fails(dir: &Path, arguments: &[&str], code: i32, words: &str) {
    let output = command(dir, arguments).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(code) && said.contains(words), "{arguments:?}: {said}");
}

#[test]
fn a_wrong_call_says_why_and_creates_nothing() {
    let scratch = scratch_dir();
    let (dir, users) = (scratch.path().join("data"), scratch.path().join("users"));
    assert_fails(&dir, &["--listen", "0.0.0.0:0"], 2, "--open-to-anyone");
    assert_fails(&dir, &["--advertise", "PLAINTEXT://host:1"], 2, "no protocol");
    assert_fails(&dir, &["--set", "max.conections=1"], 2, "max.conections");
    assert_fails(&dir, &["--set", "max.connections=0"], 2, "from 1 to");
    assert_fails(&dir, &["--shards", "0"], 2, "shards");
    for (text, words) in [
        ("# nobody\n", "names no user"),
        ("a=1\nb:2\n", "line 2"),
        ("a=1\n\na=2", "line 3"),
        ("a=", "empty"),
    ] {
        fs::write(&users, text).unwrap();
        assert_fails(&dir, &["--users", users.to_str().unwrap()], 2, words);
    }
    assert!(!dir.exists());
}

#[test]
fn a_directory_or_a_port_that_is_in_use_is_a_failure() {
    let rig = Rig::new();
    assert_fails(rig.dir.path(), &[], 1, "in use by another writer");
    assert_fails(
        scratch_dir().path(),
        &["--listen", &rig.broker.address().to_string()],
        1,
        "cannot listen",
    );
}

#[test]
fn users_are_read_however_the_file_was_saved() {
    let scratch = scratch_dir();
    let users = scratch.path().join("users");
    fs::write(&users, "\u{feff}ann = a=b#c \r\n\r\n# A comment\r\nbob=x").unwrap();
    let program =
        Program::start(&scratch.path().join("data"), &["--users", users.to_str().unwrap()]);
    for token in ["\0ann\0a=b#c", "\0bob\0x"] {
        let mut client = Client::to(program.address);
        client.ask(1, &SaslHandshakeRequest::default().with_mechanism("PLAIN".into()));
        assert_eq!(
            client
                .ask(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.into()))
                .error_code,
            0
        );
    }
    assert_eq!(program.terminate(), 0);
}

#[test]
fn a_profile_is_read_however_it_was_saved_and_flags_override_it() {
    let scratch = scratch_dir();
    let (dir, profile) = (scratch.path().join("data"), scratch.path().join("profile"));
    fs::write(&profile, "# Too little for three shards\rshards=3\rmemory.budget=2MiB\r").unwrap();
    let with = |more: &[&'static str]| [&["--profile", profile.to_str().unwrap()], more].concat();
    assert_fails(&dir, &with(&[]), 2, "memory.budget");
    for cure in [["--shards", "2"], ["--set", "memory.budget=8MiB"]] {
        assert_eq!(Program::start(&dir, &with(&cure)).terminate(), 0);
    }
}

#[test]
fn a_long_argument_is_not_echoed_whole() {
    let (scratch, long) = (scratch_dir(), "x".repeat(100_000));
    for (flag, value) in [
        ("--set", format!("{long}=1")),
        ("--set", format!("max.connections={long}")),
        ("--set", format!("shards={long}")),
        ("--set", long.clone()),
        ("--backend", long.clone()),
        ("--users", long.clone()),
        ("--profile", long.clone()),
    ] {
        let output = command(scratch.path(), &[flag, &value]).output().unwrap();
        assert!(output.status.code() == Some(2) && output.stderr.len() < 600, "{flag} {value:.20}");
    }
}

#[test]
#[ignore = "needs root"]
fn no_thread_limit_makes_it_panic() {
    // The limit counts all of a user's threads, and does not bind root.
    let (unused_user, scratch) = (8_000_000 + std::process::id(), tempfile::tempdir().unwrap());
    fs::set_permissions(&scratch, fs::Permissions::from_mode(0o777)).unwrap();
    let program = scratch.path().join("program");
    fs::copy(env!("CARGO_BIN_EXE_uringlog-broker"), &program).unwrap();
    let arguments =
        "--dir data --listen 127.0.0.1:0 --backend syscall --set num.network.threads=64";
    for limit in 1..=20 {
        let mut command = Command::new("prlimit");
        command.arg(format!("--nproc={limit}")).arg(&program).args(arguments.split(' '));
        let output = command.current_dir(&scratch).uid(unused_user).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{said}");
        assert!(said.contains("thread") && !said.contains("panicked"), "{said}");
    }
}
