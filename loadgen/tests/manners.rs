//! Wrong calls, other people's data, signals and pipes.

mod common;

use std::fs;
use std::process::{Child, Stdio};
use std::time::Duration;

use common::{Sandbox, snapshot};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use uringlog::{Engine, EngineConfig, Record, TopicConfig, Wait};

#[test]
fn a_wrong_call_exits_with_2_and_leaves_nothing_behind() {
    let calls = [
        ("write --partitions 0", "--partitions"),
        ("write --record-size 0", "at least one byte"),
        ("write --size lots", "64KiB"),
        ("write --duration 10", "500ms"),
        ("write --rate nan", "--rate"),
        ("write --backend floppy", "floppy"),
        ("write --config segment.bytes", "KEY=VALUE"),
        ("write --config no.such=1", "no.such"),
        ("write --config segment.bytes=1", "segment.bytes"),
        ("write --memory-budget 1", "budget"),
        ("write --record-size 8MiB", "bytes"),
        ("write --record-size 1GB --batch-records 1000", "--batch-records"),
        ("write --client-cpus 99999", "CPU 99999"),
        ("write --json missing/out.json", "missing/out.json"),
        ("write --json out --plot out", "two outputs"),
        ("--size 1MiB write", "after the command"),
        ("read", "write"),
        ("write --record-size 4KiB..100", "smaller size"),
        ("write --arrival poisson", "--rate"),
        ("write --atomic 5", "--partitions"),
        ("write --atomic 2 --ack written", "always synced"),
        ("write --atomic 4 --record-size 64KiB", "atomic"),
        ("write --blocking --in-flight 2", "--producers"),
        ("write --distribution zipf --partitions 9000 --producers 9000", "at most"),
        ("write --set no.such=1", "no.such"),
        ("write --config segment.ms=5MiB", "segment.ms"),
        ("mixed --consumers 2 --followers 1 --record-size 8MiB", "bytes"),
        ("write --set segment.bytes=4MiB", "--config"),
        ("write --config journal.bytes=4MiB", "--set"),
        ("write --rate 9 --burst 3", "--arrival burst"),
        ("write --html base.json", "report.html"),
        ("sweep", "--max-p99"),
        ("sweep --max-p99 1ms --record-size 8MiB", "bytes"),
        ("write --profile absent.properties", "absent.properties"),
    ];
    let sandbox = Sandbox::new();
    for (call, message) in calls {
        sandbox.fails(call, 2, message);
        sandbox.fails(&format!("{call} --dir d"), 2, message);
        assert!(sandbox.scratch_is_empty() && !sandbox.path("d").exists(), "{call}");
    }
}

#[test]
fn a_directory_with_someone_elses_data_is_refused_untouched() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("notes")).unwrap();
    fs::write(sandbox.path("notes/todo.txt"), "keep me").unwrap();
    // A real log, and with the generator's own topic name.
    let engine = Engine::open(sandbox.path("log"), EngineConfig::default()).unwrap();
    let topic = engine.create_topic("loadgen", TopicConfig::default()).wait().unwrap();
    topic.append(Record::new("keep me")).wait().unwrap();
    engine.close().wait().unwrap();

    let before = snapshot(&sandbox.path(""));
    for dir in ["notes", "log", "notes/todo.txt"] {
        for command in ["", "write", "mixed", "read"] {
            sandbox.fails(&format!("{command} --dir {dir}"), 2, dir);
        }
    }
    assert!(snapshot(&sandbox.path("")) == before);
}

#[test]
fn an_earlier_run_survives_calls_that_do_not_fit_it() {
    let sandbox = Sandbox::new();
    sandbox.run("write --dir d --records 40");
    sandbox.fails("write --dir d --record-size 7", 2, "--record-size 1024");
    sandbox.fails("write --dir d --config segment.bytes=70000", 2, "segment.bytes");
    sandbox.fails("write --dir d --batch-records 9000", 2, "bytes");
    sandbox.fails("read --dir d --pattern sequential --rate 5", 2, "--rate");
    assert_eq!(sandbox.report("read --dir d --pattern sequential")["records"], 40);

    fs::create_dir(sandbox.path("d/orders-0")).unwrap();
    sandbox.fails("write --dir d", 2, "orders-0");
}

#[test]
fn only_its_own_output_files_are_replaced() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("theirs"), "keep me").unwrap();
    for option in ["json", "hgrm", "hlog", "plot", "html"] {
        sandbox.fails(&format!("write --records 5 --{option} theirs"), 2, "theirs");
        sandbox.run(&format!("write --records 5 --{option} ours"));
        sandbox.run(&format!("write --records 5 --{option} ours"));
    }
    assert_eq!(sandbox.text("theirs"), "keep me");
}

/// Starts a run that would last an hour, and returns once it has made its topic in `parent`.
fn start_long_run(sandbox: &Sandbox, arguments: &str, parent: &str) -> Child {
    let arguments = format!("{arguments} --duration 1h --json -");
    let mut child = sandbox.command(&arguments).stdout(Stdio::piped()).spawn().unwrap();
    let has_topic = || {
        let mut dirs = fs::read_dir(sandbox.path(parent)).unwrap().flatten();
        dirs.any(|dir| dir.path().join("loadgen-0").exists())
    };
    while !has_topic() {
        assert!(child.try_wait().unwrap().is_none(), "the run ended early");
        std::thread::sleep(Duration::from_millis(5));
    }
    child
}

fn stop(child: Child, signal: Signal) -> Value {
    std::thread::sleep(Duration::from_millis(100));
    kill_process(Pid::from_child(&child), signal).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(0));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["interrupted"], true);
    report
}

#[test]
fn a_signal_ends_the_run_with_a_report_and_no_scratch_directory() {
    let runs = [
        ("--size 1MiB", Signal::INT),
        ("mixed --rate 0.01 --seek-rate 0.01", Signal::TERM),
        ("sweep --max-p99 1s --rate 10", Signal::INT),
    ];
    for (arguments, signal) in runs {
        let sandbox = Sandbox::new();
        stop(start_long_run(&sandbox, arguments, "scratch"), signal);
        assert!(sandbox.scratch_is_empty());
    }
}

#[test]
fn an_interrupted_write_keeps_others_out_and_can_be_read_afterwards() {
    let sandbox = Sandbox::new();
    let child = start_long_run(&sandbox, "write --dir d --rate 1000", "");
    let intruder = sandbox.command("write --dir d").output().unwrap();
    let written = stop(child, Signal::INT);
    assert_eq!(intruder.status.code(), Some(2));
    sandbox.run("write --dir d --records 1");
    let read = sandbox.report("read --dir d --pattern sequential");
    assert_eq!(read["records"], written["records"].as_u64().unwrap() + 1);
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sandbox = Sandbox::new();
    let output = sandbox.command("write --records 5").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    assert!(sandbox.scratch_is_empty());
}

#[test]
fn the_probe_of_the_disk_keeps_within_a_limit_on_file_sizes() {
    let sandbox = Sandbox::new();
    let run = "ulimit -f 8192 && exec \"$0\" write --records 3 --config preallocate=false --json -";
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", run, env!("CARGO_BIN_EXE_uringlog-loadgen")])
        .env("TMPDIR", sandbox.path("scratch"));
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["disk"].is_object());
}
