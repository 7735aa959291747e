//! `dump`, `verify`, `repair`, `doctor`, and what `export` does to a broker's files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::command::Cli;
use crate::support::disk::{copy_tree, damage, file_names, fingerprint, segment_file};

/// Three batches of one record and 70 bytes.
fn three_batches() -> (Cli, PathBuf) {
    let cli = Cli::new();
    cli.run("topic create t --config index.interval.bytes=0 --config retention.ms=-1").ok();
    for n in 1..=3 {
        cli.feed("produce t --format json", format!(r#"{{"value":"v{n}","timestamp":{n}}}"#)).ok();
    }
    let dir = cli.dir.join("t-0");
    (cli, dir)
}

#[test]
fn dump_decodes_each_kind_of_file_and_goes_on_past_damage() {
    let (cli, dir) = three_batches();
    let dump = |extension| cli.run(&format!("dump data/t-0/{:020}.{extension}", 0));
    assert_eq!(dump("index").ok(), "entry offset=1 position=70\nentry offset=2 position=140\n");
    assert!(dump("timeindex").ok().ends_with("entry timestamp=3 offset=2\n"));
    let last = "batch position=140 bytes=70 first=2 last=2 records=1 max-timestamp=3 format=2 codec=none\n  offset=2 timestamp=3 key=null value=\"v3\"\n";
    assert!(dump("log").ok().ends_with(last));
    dump("summary").fails(2, &["not a .log"]);

    let log = segment_file(&dir, 0, "log");
    damage(&log, 137..138);
    fs::write(&log, [fs::read(&log).unwrap(), vec![0; 100]].concat()).unwrap();
    let rest = dump("log").fails(1, &["byte 70", "checksum"]);
    assert!(rest.ends_with(&format!("{last}zeros position=210 bytes=100\n")));
}

fn crashed_fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2/killed")
}

#[test]
fn a_crashed_directorys_journal_is_dumped_read_and_verified_with_nothing_changed() {
    let cli = Cli::new();
    copy_tree(&crashed_fixture(), &cli.dir);
    let before = fingerprint(&cli.dir);
    let files = file_names(&cli.dir.join("uringlog.journal"));
    let dump = |name| cli.run(&format!("dump data/uringlog.journal/{name}")).ok();
    let dumped = String::from_iter(files.iter().map(dump));
    for part in
        ["frame position=8192 ", "entry partition=events-1 epoch=0 segment=0\n", "  offset=39 "]
    {
        assert!(dumped.contains(part), "{part}: {dumped}");
    }
    assert_eq!(cli.run("consume events").ok().lines().count(), 80);
    assert_eq!(cli.run("verify").ok(), "sound: 80 intact records in 2 segments\n");
    assert_eq!(fingerprint(&cli.dir), before);
}

#[test]
fn repair_replays_a_sound_journal_and_a_journal_that_was_removed_is_reported_once() {
    for is_removed in [false, true] {
        let cli = Cli::new();
        copy_tree(&crashed_fixture(), &cli.dir);
        let journal = cli.dir.join("uringlog.journal");
        if is_removed {
            fs::remove_dir_all(&journal).unwrap();
            assert!(cli.run("verify").fails(1, &["1 finding"]).contains("may lack their newest"));
        }
        cli.run("repair --apply").ok();
        assert!(!journal.exists());
        assert_eq!(cli.run("verify").ok().contains("sound: 80 intact"), !is_removed);
    }
}

#[test]
fn damage_is_named_and_is_repaired_only_when_that_is_asked_for() {
    let (cli, dir) = three_batches();
    assert_eq!(cli.run("verify").ok(), "sound: 3 intact records in 1 segment\n");
    damage(&segment_file(&dir, 0, "log"), 137..138);
    let before = fingerprint(&cli.dir);
    let findings = cli.run("verify").fails(1, &["uringlog repair"]);
    assert!(["00000000000000000000.log", "byte 70", "1..2"].iter().all(|it| findings.contains(it)));
    assert_eq!(cli.run("consume t").fails(1, &["byte 70"]), "v1\n");
    assert!(cli.run("repair").ok().contains("would give up"));
    assert_eq!(fingerprint(&cli.dir), before);

    let kept = cli
        .run("repair --apply")
        .ok()
        .lines()
        .find_map(|it| it.strip_prefix("kept ").map(PathBuf::from));
    assert_eq!(fs::read(kept.unwrap()).unwrap().len(), 70);
    cli.run("verify").ok();
    assert_eq!(cli.run("consume t").ok(), "v1\nv3\n");
}

#[test]
fn doctor_reports_on_the_host_and_leaves_nothing() {
    let cli = Cli::new();
    let report = cli.run("doctor --backend syscall").text();
    for check in ["warning  io_uring", "direct I/O", "limits", "file system", "sync latency"] {
        assert!(report.contains(check), "{report}");
    }
    assert!(file_names(cli.scratch.path()).is_empty());
}

#[test]
fn export_fills_only_a_stopped_brokers_empty_partition() {
    let cli = Cli::new();
    cli.run("topic create t --partitions 2 --config segment.bytes=1000").ok();
    cli.feed("produce t --partition 0 --compression lz4", crate::numbers(0..500)).ok();
    cli.run("truncate t --partition 0 --before 103").ok();
    let (source, broker) = (fingerprint(&cli.dir), Cli::on(&cli.scratch.path().join("broker")));
    let export = || cli.run("export t --to broker");
    fs::create_dir(&broker.dir).unwrap();
    export().fails(1, &["meta.properties"]);
    fs::write(broker.dir.join("meta.properties"), "").unwrap();
    for partition in ["t-0", "t-1"] {
        export().fails(1, &[partition, "create the topic"]);
        let dir = broker.dir.join(partition);
        fs::create_dir(&dir).unwrap();
        for name in ["partition.metadata", "00000000000000000000.log", "00000000000000000000.index"]
        {
            fs::write(dir.join(name), "").unwrap();
        }
        fs::set_permissions(dir.join("partition.metadata"), fs::Permissions::from_mode(0o660))
            .unwrap();
    }
    // An engine takes the same lock as a broker.
    let running = uringlog::Engine::open(&broker.dir, Default::default()).unwrap();
    export().fails(1, &["stop the broker"]);
    drop(running);

    assert_eq!(export().ok().lines().count(), 2);
    assert_eq!(broker.run("consume t --format json").ok(), cli.run("consume t --format json").ok());
    let names = file_names(&broker.dir.join("t-0"));
    assert!(
        names.len() > 2
            && names.iter().all(|it| it.ends_with(".log") || it == "partition.metadata")
    );
    assert_eq!(
        fs::metadata(broker.dir.join("t-0").join(&names[0])).unwrap().permissions().mode() & 0o777,
        0o660
    );

    let exported = fingerprint(&broker.dir);
    export().fails(1, &["holds records"]);
    assert_eq!((fingerprint(&cli.dir), fingerprint(&broker.dir)), (source, exported));
}
