//! Very long text, and too few threads.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::command::{Cli, Ran};

#[test]
fn no_message_echoes_more_than_the_start_of_a_long_text() {
    let (cli, long) = (Cli::new(), "x".repeat(100_000));
    cli.feed("produce t", "v").ok();
    cli.run("consume t --group g").ok();
    let check = |case: &str, ran: Ran| {
        assert!(matches!(ran.code, 1 | 2), "{case}: exit {}", ran.code);
        assert!(ran.err.contains("xxx") && ran.err.len() < 700, "{case}: {:.900}", ran.err);
    };
    for case in [
        "@",
        "verify --@",
        "verify --backend @",
        "verify --set @",
        "verify --set @=1",
        "verify --set shards=@",
        "verify --profile @",
        "topic create @",
        "topic create __uringlog_@",
        "topic create u --config @",
        "topic create u --config @=1",
        "topic create u --config ssl.@=1",
        "topic create u --config retention.ms=@",
        "topic create u --config num.partitions=@",
        "topic create u --config-file @",
        "topic alter t --delete-config @",
        "produce @",
        "produce t @",
        "produce t --key-separator @",
        "consume @",
        "consume t --group @",
        "consume t --from-time @",
        "group describe @",
        "dump @",
        "export t --to @",
    ] {
        check(case, cli.feed(&case.replace('@', &long), "v"));
    }
    check("--dir", Cli::on(long.as_ref()).run("verify"));
    let longer = long.repeat(9);
    for (command, setting) in
        [("verify --profile", "shards"), ("topic create u --config-file", "flush.ms")]
    {
        for line in [longer.clone(), format!("{longer}=1"), format!("{setting}={longer}")] {
            fs::write(cli.scratch.path().join("f"), line).unwrap();
            check(command, cli.run(&format!("{command} f")));
        }
    }
    for line in [r#"{"@":1}"#, r#"{"value":1,"headers":"@"}"#, r#"{"value":1,"partition":"@"}"#] {
        check(line, cli.feed("produce t --format json", line.replace('@', &longer)));
    }
}

#[test]
fn a_command_that_can_start_no_thread_says_so() {
    let cli = Cli::new();
    cli.feed("produce t", "v").ok();
    for command in ["produce t", "consume t", "topic list", "topic create u", "maintain", "verify"]
    {
        // No stack of this size can be mapped.
        let child = cli.command(command).env("RUST_MIN_STACK", (1u64 << 60).to_string()).spawn();
        Ran::of(child.unwrap()).fails(1, &["thread"]);
    }
}

#[test]
#[ignore = "needs root"]
fn no_thread_limit_makes_a_command_panic() {
    // The limit counts all of a user's threads, and does not bind root.
    let unused_user = 3_000_000 + std::process::id();
    let scratch = tempfile::tempdir().unwrap();
    fs::set_permissions(&scratch, Permissions::from_mode(0o777)).unwrap();
    let program = scratch.path().join("uringlog");
    fs::copy(env!("CARGO_BIN_EXE_uringlog"), &program).unwrap();
    fs::write(scratch.path().join("input"), "v\n").unwrap();
    let run = |limit: u32, arguments: &str| {
        let mut command = Command::new("prlimit");
        command.arg(format!("--nproc={limit}")).arg(&program).args(arguments.split(' '));
        command.args(["--dir", "data", "--backend", "syscall"]).current_dir(&scratch);
        command.uid(unused_user).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ran::of(command.spawn().unwrap())
    };
    run(100, "produce t input").ok();
    for command in ["produce t input", "consume t --follow --count 1", "maintain", "verify"] {
        let runs = Vec::from_iter((1..=24).map(|limit| run(limit, command)));
        assert_eq!((runs[0].code, run(100, command).code), (1, 0), "{command}");
        for failed in runs.into_iter().filter(|ran| ran.code != 0) {
            failed.fails(1, &["thread"]);
        }
    }
}
