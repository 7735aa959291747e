//! What release 2 stores beyond release 1: atomic appends in the journal, a record index, and the ends
//! that are published for sidecars. The endpoint and the Raft store have fixtures of their own.
//!
//! **Never rewrite a fixture.** `URINGLOG_WRITE_FIXTURE=DIR` makes the last test leave what it writes in `DIR`.

#[path = "support/mod.rs"]
mod support;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use support::disk::segment_file;
use support::entry::{Entry, append_batches, fetch, replay};
use support::site::{Site, close, on_every_setup};
use support::tree::{copy_to_fixture, copy_tree, fingerprint, fixture_checksum};
use support::waiting::eventually;
use uringlog::{AtomicAppend, Commit, Engine, Partition, Record, TopicConfig, Wait, verify};

const SALES: u64 = 30;
const ARCHIVED: u64 = 40;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2")
}

fn partition(engine: &Engine, topic: &str) -> Partition {
    engine.topic(topic).unwrap().partition(0).unwrap()
}

fn archived(number: u64) -> Entry {
    Entry::numbered(number).sized(600)
}

fn record_index(dir: &Path) -> PathBuf {
    segment_file(&dir.join("archive-0"), 0, "recordindex")
}

/// An order, its line in the ledger and a commit, all or none.
fn sell(engine: &Engine, number: u64) {
    let (order, line) = (format!("order {number}"), format!("line {number}"));
    let mut sale = AtomicAppend::new();
    sale.append(&partition(engine, "orders"), Record::new(&order));
    sale.append(&partition(engine, "ledger"), Record::new(&line));
    sale.commit_offset(&engine.group("till").unwrap(), Commit::new("archive", 0, number + 1));
    engine.append_atomic(&sale).wait().unwrap();
}

/// Whether a fetch reads much less than the record's batch, as only the record index allows.
fn reads_one_record(engine: &Engine) -> bool {
    let read = || engine.stats().topics["archive"].bytes_read;
    let before = read();
    assert_eq!(fetch(&partition(engine, "archive"), 17), Some(archived(17)));
    read() - before < 3000
}

/// Leaves the engine open, and a sidecar following it.
fn write(site: &Site) -> [Engine; 2] {
    let engine = site.open();
    for topic in ["orders", "ledger", "archive"] {
        let config = TopicConfig::default().retention(None).preallocate(false);
        engine.create_topic(topic, config).wait().unwrap();
    }
    let archive = partition(&engine, "archive");
    append_batches(&archive, Vec::from_iter((0..ARCHIVED).map(archived)).chunks(20));
    close(&engine);
    let engine = site.open_with(site.config().journal_bytes(128 << 10));
    eventually("the record index is made", || reads_one_record(&engine));
    let sidecar = Engine::open_read_only(&site.dir, site.config().acknowledged_only(true)).unwrap();
    eventually("the writer publishes", || {
        engine.group("till").unwrap().commit(&[Commit::new("archive", 0, 0)]).wait().unwrap();
        site.dir.join("uringlog.acknowledged").exists()
    });
    (0..SALES).for_each(|number| sell(&engine, number));
    [engine, sidecar]
}

#[track_caller]
fn assert_whole(engine: &Engine, sales: u64) {
    for (topic, word) in [("orders", "order"), ("ledger", "line")] {
        let values = replay(&partition(engine, topic)).into_iter().map(|it| it.value.unwrap());
        assert!(values.eq((0..sales).map(|number| format!("{word} {number}").into_bytes())));
    }
    let committed = engine.group("till").unwrap().committed().wait().unwrap();
    assert_eq!(committed, [Commit::new("archive", 0, sales)]);
    let archive = partition(engine, "archive");
    assert!((0..ARCHIVED).all(|offset| fetch(&archive, offset) == Some(archived(offset))));
}

/// Reads `original` in place, and then goes on with a copy of it.
fn check(site: &Site, original: &Path) {
    let before = fingerprint(original);
    assert_whole(&Engine::open_read_only(original, site.config()).unwrap(), SALES);
    assert_eq!(fingerprint(original), before);

    copy_tree(original, &site.dir);
    let written_at =
        || fs::metadata(record_index(&site.dir)).map(|it| (it.ino(), it.modified().ok()));
    let (index, engine) = (written_at().unwrap(), site.open());
    eventually("the record index is used", || reads_one_record(&engine));
    assert_eq!(written_at().unwrap(), index, "the record index was made anew");
    assert_whole(&engine, SALES);
    let sidecar = Engine::open_read_only(&site.dir, site.config().acknowledged_only(true)).unwrap();
    sell(&engine, SALES);
    eventually("the sidecar has it", || {
        replay(&partition(&sidecar, "orders")).len() as u64 > SALES
    });
    close(&engine);
    assert_whole(&site.open(), SALES + 1);
    let inspection = verify(&site.dir, site.config()).unwrap();
    assert!(inspection.findings.is_empty(), "{inspection:?}");
}

/// The second was copied while its engine was running.
#[test]
fn a_closed_and_a_killed_directory_open_whole_and_go_on() {
    on_every_setup(|site| {
        for state in ["closed", "killed"] {
            check(&site.beside(state), &fixtures().join("shop").join(state));
        }
    });
}

#[test]
fn the_killed_directory_needs_its_journal_and_has_published_ends() {
    on_every_setup(|site| {
        copy_tree(&fixtures().join("shop/killed"), &site.dir);
        assert!(site.dir.join("uringlog.acknowledged").exists());
        fs::remove_dir_all(site.dir.join("uringlog.journal")).unwrap();
        assert!((replay(&partition(&site.open(), "ledger")).len() as u64) < SALES);
    });
}

#[test]
fn the_fixtures_are_the_ones_that_were_released() {
    assert_eq!(fixture_checksum(&fixtures()), 2469380493);
}

#[test]
fn what_this_release_writes_of_format_2_passes_the_same_check() {
    on_every_setup(|site| {
        let written = site.beside("written");
        let [engine, sidecar] = write(&written);
        copy_to_fixture(&written.dir, || [sidecar, engine].iter().for_each(close));
        check(site, &written.dir);
    });
}
