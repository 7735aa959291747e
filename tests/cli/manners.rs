//! Help, pipes, signals and terminals.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::command::{Cli, Ran};
use crate::numbers;

pub fn signal(child: &Child, number: i32) {
    kill_process(Pid::from_child(child), Signal::from_named_raw(number).unwrap()).unwrap();
}

#[test]
fn every_command_has_examples_and_completions() {
    let cli = Cli::new();
    let completions = cli.run("completions bash").ok();
    for command in [
        "topic", "produce", "consume", "truncate", "maintain", "group", "dump", "verify", "repair",
        "doctor", "export",
    ] {
        assert!(
            cli.run(&format!("{command} --help")).ok().contains(&format!("uringlog {command}"))
        );
        assert!(
            cli.run(&format!("{command} --help")).ok().contains("Examples:")
                && completions.contains(command)
        );
    }
    cli.run("consume t --format json --key-separator =").fails(2, &["--key-separator"]);
    cli.run("truncate t --partition 0").fails(2, &["--before"]);
}

#[test]
fn the_directory_can_come_from_the_environment_and_must_come_from_somewhere() {
    let cli = Cli::new();
    cli.feed("produce t", "v").ok();
    let mut command = Command::new(env!("CARGO_BIN_EXE_uringlog"));
    assert_eq!(
        command.args(["consume", "t"]).env("URINGLOG_DIR", &cli.dir).output().unwrap().stdout,
        b"v\n"
    );
    assert_eq!(command.env_remove("URINGLOG_DIR").output().unwrap().status.code(), Some(2));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let cli = Cli::new();
    cli.feed("produce t", numbers(0..200_000)).ok();
    for command in ["consume t", "consume t --follow", "dump data/t-0/00000000000000000000.log"] {
        let (child, mut lines) = cli.start(command);
        lines.next().unwrap();
        drop(lines);
        let ran = Ran::of(child);
        assert_eq!((ran.code, &*ran.err), (0, ""), "{command}");
    }
    let (idle, mut lines) = cli.start("consume t --follow --from-offset 199999");
    lines.next().unwrap();
    drop(lines);
    Ran::of(idle).ok();
    let (mut child, offsets) = cli.start("produce t --print-offsets");
    drop(offsets);
    let mut stdin = child.stdin.take().unwrap();
    while stdin.write_all(b"more\n").is_ok() {}
    let ran = Ran::of(child);
    assert_eq!((ran.code, &*ran.err), (1, ""), "not all the input is stored");
}

#[test]
fn a_signal_closes_the_directory_cleanly_and_says_what_was_stored() {
    for number in [libc::SIGINT, libc::SIGTERM] {
        let cli = Cli::new();
        let (mut child, offsets) = cli.start("produce t --print-offsets");
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(b"a\nb\nhalf a li").unwrap();
        assert_eq!(offsets.take(2).count(), 2);
        signal(&child, number);
        Ran::of(child).fails(1, &["interrupted", "2 records were stored"]);
        let engine = uringlog::Engine::open(&cli.dir, Default::default()).unwrap();
        assert!(
            engine.report().recovery.is_empty()
                && cli.dir.join("t-0/00000000000000000000.summary").exists()
        );
    }
}

#[test]
fn an_interrupted_consume_does_not_pass_for_a_whole_one() {
    let cli = Cli::new();
    cli.feed("produce t", numbers(0..200_000)).ok();
    let (child, mut lines) = cli.start("consume t --group g");
    lines.next().unwrap();
    signal(&child, libc::SIGTERM);
    let printed = 1 + lines.count() as u32;
    Ran::of(child).fails(1, &["interrupted"]);
    assert!(cli.run("consume t --group g").ok() == numbers(printed..200_000));
}

/// What a terminal is sent as the command's standard output.
fn on_terminal(cli: &Cli, arguments: &str) -> String {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen: OwnedFd = openpt(flags).unwrap();
    unlockpt(&screen).unwrap();
    let child = cli.command(arguments).stdout(ioctl_tiocgptpeer(&screen, flags).unwrap()).spawn();
    let mut shown = Vec::new();
    let _fails_at_the_end = File::from(screen).read_to_end(&mut shown);
    Ran::of(child.unwrap()).ok();
    String::from_utf8(shown).unwrap().replace("\r\n", "")
}

#[test]
fn stored_bytes_cannot_act_on_a_terminal() {
    let (cli, hostile) = (Cli::new(), "\x1b[2J\x07\u{9b}31m\x7f\ré");
    let record = serde_json::json!({"key": hostile, "value": hostile, "headers": [{"key": hostile, "value": hostile}]});
    cli.feed("produce t --format json", record.to_string()).ok();
    cli.run(&format!("consume t --group {hostile}")).ok();
    for command in [
        "consume t --key-separator =",
        "consume t --format json",
        "dump data/t-0/00000000000000000000.log",
        "group list",
        "group list --json",
    ] {
        let shown = on_terminal(&cli, command);
        assert!(
            shown.contains("[2J") && shown.contains('é') && !shown.contains(char::is_control),
            "{shown:?}"
        );
    }
    assert_eq!(cli.run("consume t --format json").json()[0]["value"], hostile);
    assert_eq!(cli.run("consume t").ok(), format!("{hostile}\n"));
    assert!(!cli.feed("produce t --format json", r#"{"\u001b":1}"#).err.contains('\x1b'));
}
