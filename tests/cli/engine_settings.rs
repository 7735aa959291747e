//! `--set` and `--profile`.

use std::fs;

use crate::command::Cli;

#[test]
fn an_error_that_names_an_engine_setting_is_cured_by_setting_it() {
    let (cli, line) = (Cli::new(), "x".repeat(3 << 20));
    cli.run("topic create t --config max.message.bytes=100MiB").ok();
    cli.feed("produce t --set memory.budget=1MiB", &line).fails(1, &["--set memory.budget="]);
    cli.feed("produce t --set memory.budget=256MiB", &line).ok();
    assert_eq!(cli.run("consume t").ok().len(), line.len() + 1);
}

#[test]
fn every_command_that_opens_an_engine_obeys_a_profile_and_set() {
    let cli = Cli::new();
    cli.feed("produce t", "v").ok();
    fs::write(cli.scratch.path().join("f"), "# Saved with CR\rmemory.budget=1KiB\r").unwrap();
    for command in [
        "topic create u",
        "topic list",
        "topic describe t",
        "topic alter t --partitions 2",
        "topic delete t",
        "produce t",
        "consume t",
        "truncate t --partition 0 --from 0",
        "maintain",
        "group list",
        "group describe g",
        "group reset g --to-latest",
        "group delete g",
        "verify",
        "repair",
        "doctor",
        "export t --to elsewhere",
    ] {
        for option in ["--profile f", "--set memory.budget=1KiB"] {
            cli.run(&format!("{command} {option}")).fails(2, &["\"1024\" for memory.budget"]);
        }
    }
}

#[test]
fn flags_override_the_profile_and_set_overrides_both_wherever_it_stands() {
    let cli = Cli::new();
    cli.run("topic create t").ok();
    fs::write(cli.scratch.path().join("f"), "shards=2001").unwrap();
    for (arguments, winner) in [
        ("topic list --profile f", "2001"),
        ("topic list --shards 2002 --profile f", "2002"),
        ("topic list --set shards=2003 --shards 2002 --profile f", "2003"),
        ("--set shards=2003 topic --set pin=false list --set spin.us=1ms", "2003"),
        ("--set shards=2003 topic list --set shards=2004", "2004"),
    ] {
        cli.run(arguments).fails(2, &[winner]);
    }
}

#[test]
fn a_wrong_setting_is_explained_and_creates_nothing() {
    let cli = Cli::new();
    fs::write(cli.scratch.path().join("f"), "memory.buget=1GiB").unwrap();
    for (option, code, words) in [
        ("--profile f", 2, "--profile f: unknown setting \"memory.buget\"; did you mean"),
        ("--profile absent", 1, "cannot read absent"),
        ("--set shards", 2, "NAME=VALUE"),
        ("--set memory.budget=lots", 2, "such as 256MiB"),
        ("--set retention.ms=1", 2, "with --config"),
        ("--config memory.budget=1GiB", 2, "with --set"),
    ] {
        cli.run(&format!("topic create t {option}")).fails(code, &[words]);
    }
    assert!(!cli.dir.exists());
}
