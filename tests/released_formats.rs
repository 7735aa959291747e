//! Directories written by releases, which every later release must open whole.
//!
//! **Never rewrite a fixture.** For a new format version, add one: `URINGLOG_WRITE_FIXTURE=DIR` makes
//! the last test leave what it writes in `DIR`.

#[path = "support/mod.rs"]
mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use support::disk::{base_offsets, copy_tree, fingerprint};
use support::entry::{EPOCH, Entry, append_each, drain, numbered, reader, replay, send_batch};
use support::site::{Site, TOPIC, close, on_every_setup};
use support::tree::{copy_to_fixture, fixture_checksum};
use uringlog::{
    CleanupPolicy, Commit, Compression, ConsumerConfig, Engine, Record, Seek, TopicConfig, Wait,
    verify,
};

const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];
/// The second was copied while its engine was running.
const STATES: [&str; 2] = ["closed", "killed"];

/// Every setting is given, so that none of them depends on a default.
const SETTINGS: [(&str, &str); 20] = [
    ("segment.bytes", "1000"),
    ("segment.ms", "9000000000000"),
    ("segment.jitter.ms", "3"),
    ("segment.index.bytes", "4096"),
    ("index.interval.bytes", "200"),
    ("index.interval.ms", "5"),
    ("max.message.bytes", "900"),
    ("max.uncompressed.bytes", "70000"),
    ("flush.messages", "7"),
    ("flush.ms", "8"),
    ("retention.ms", "-1"),
    ("retention.bytes", "1000000"),
    ("delete.retention.ms", "9000000000000"),
    ("min.compaction.lag.ms", "0"),
    ("max.compaction.lag.ms", "9000000000001"),
    ("message.timestamp.type", "CreateTime"),
    ("preallocate", "false"),
    ("compression.type", "producer"),
    ("cleanup.policy", "delete"),
    ("min.cleanable.dirty.ratio", "0.25"),
];

fn version_1() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1")
}

fn entry(number: u64) -> Entry {
    Entry {
        timestamp: EPOCH + number as i64,
        key: Some(format!("key-{}", number % 7).into()),
        value: (number % 10 != 9).then(|| format!("value-{number:040}").into()),
        headers: vec![("n".into(), Some(number.to_string().into())), ("n".into(), None)],
    }
}

fn commits() -> [Commit; 2] {
    let mut noted = Commit::new("orders", 0, 20);
    noted.metadata = "a note".into();
    // The second was 40 until its partition was truncated.
    [noted, Commit::new("orders", 1, 32)]
}

/// Leaves the engine open.
fn write(site: &Site) -> Engine {
    let engine = site.open();
    let config = SETTINGS
        .iter()
        .fold(TopicConfig::default(), |it, (name, value)| it.set(name, value).unwrap());
    let orders = engine.create_topic("orders", config.clone().partitions(3)).wait().unwrap();
    let stock =
        engine.create_topic("stock", config.cleanup_policy(CleanupPolicy::Compact)).wait().unwrap();
    let [first, second, compacted] =
        [orders.partition(0), orders.partition(1), stock.partition(0)].map(Result::unwrap);
    for partition in [&first, &second, &compacted] {
        for (start, codec) in (0..60).step_by(3).zip(CODECS.iter().cycle()) {
            let entries = Vec::from_iter((start..start + 3).map(entry));
            send_batch(&mut partition.producer().compression(*codec), &entries).wait().unwrap();
        }
    }
    let (group, mut commits) = (engine.group("billing").unwrap(), commits());
    commits[1].offset = 40;
    group.commit(&commits).wait().unwrap();
    let gone = engine.group("gone").unwrap();
    gone.commit(&commits).wait().and_then(|()| gone.delete().wait()).unwrap();

    first.truncate_before(16).wait().unwrap();
    second.truncate_from(32).wait().unwrap();
    compacted.maintain().wait().unwrap();
    append_each(&compacted, &[entry(60), entry(61)]);
    engine
}

#[track_caller]
fn assert_whole(engine: &Engine) {
    assert_eq!(
        Vec::from_iter(engine.topics().iter().map(|it| it.name().to_owned())),
        ["orders", "stock"]
    );
    for (topic, index, offsets, held) in [
        ("orders", 0, 16..60, 16..60),
        ("orders", 1, 0..32, 0..32),
        ("orders", 2, 0..0, 0..0),
        ("stock", 0, 0..62, 53..62),
    ] {
        let partition = engine.topic(topic).unwrap().partition(index).unwrap();
        assert_eq!(partition.offsets().unwrap(), offsets);
        assert_eq!(
            drain(&mut reader(&partition, Seek::Earliest)),
            Vec::from_iter(held.clone().map(|it| (it, entry(it))))
        );
        for offset in held {
            assert_eq!(
                partition.fetch(offset).wait().unwrap().unwrap().timestamp(),
                entry(offset).timestamp
            );
            let reader = reader(&partition, Seek::Timestamp(entry(offset).timestamp));
            assert_eq!(reader.position(), offset);
        }
    }
    for (topic, partitions, policy) in [("orders", 3, "delete"), ("stock", 1, "compact")] {
        let topic = engine.topic(topic).unwrap();
        assert_eq!(topic.partition_count(), partitions);
        for (name, value) in SETTINGS {
            assert_eq!(
                topic.config().get(name).unwrap(),
                if name == "cleanup.policy" { policy } else { value }
            );
        }
    }
    let groups = engine.groups().wait().unwrap();
    assert_eq!(Vec::from_iter(groups.iter().map(|it| it.name())), ["billing"]);
    assert_eq!(groups[0].committed().wait().unwrap(), commits());
}

/// Reads `original` in place, and then goes on with a copy of it.
fn check(site: &Site, original: &Path) {
    let before = fingerprint(original);
    assert_whole(&Engine::open_read_only(original, site.config()).unwrap());
    assert_eq!(fingerprint(original), before);
    assert!(base_offsets(&original.join("orders-0")).len() >= 3);

    copy_tree(original, &site.dir);
    let config = site.config().background_maintenance(true);
    let engine = site.open_with(config.retention_check_interval(Duration::from_millis(1)));
    if original.ends_with("closed") {
        assert!(engine.report().recovery.is_empty(), "{:?}", engine.report().recovery);
    }
    assert_whole(&engine);
    let orders = engine.topic("orders").unwrap();
    let appended = orders
        .partitions()
        .into_iter()
        .map(|it| it.append(Record::new("new")).wait().unwrap().offset);
    assert_eq!(Vec::from_iter(appended), [60, 32, 0]);
    let mut consumer =
        engine.consumer(&["orders"], ConsumerConfig::default().group("billing")).wait().unwrap();
    assert_eq!(
        Vec::from_iter(consumer.lag().wait().unwrap().iter().map(|it| it.offset)),
        [20, 32, 0]
    );
    let stock = engine.topic("stock").unwrap().partition(0).unwrap();
    stock.maintain().wait().unwrap();
    assert_eq!(
        drain(&mut reader(&stock, Seek::Earliest)),
        Vec::from_iter((55..62).map(|it| (it, entry(it))))
    );
    close(&engine);
    let inspection = verify(&site.dir, site.config()).unwrap();
    assert!(inspection.findings.is_empty(), "{inspection:?}");
}

#[test]
fn format_1_opens_whole_and_goes_on() {
    on_every_setup(|site| {
        STATES.iter().for_each(|state| check(&site.beside(state), &version_1().join(state)))
    });
}

/// The fixture's partitions and commits have no ids. Once it has been opened, a commit no longer counts
/// for a partition from another copy, which is the same in all but its id.
#[test]
fn release_1s_topics_and_commits_gain_an_identity_when_they_are_first_opened() {
    on_every_setup(|site| {
        let (original, other) = (version_1().join("closed"), site.beside("other"));
        for site in [site, &other] {
            copy_tree(&original, &site.dir);
            close(&site.open());
        }
        let format_file = |dir: &Path| fs::read(dir.join("uringlog.format")).unwrap();
        assert_eq!(format_file(&site.dir), format_file(&original), "release 1 would refuse it");
        let migrated = fingerprint(&site.dir);
        let engine = site.open();
        assert_whole(&engine);
        close(&engine);
        assert_eq!(fingerprint(&site.dir), migrated, "it is migrated once");

        let lowered_after_taking = |from: &Path| {
            fs::remove_dir_all(site.dir.join("orders-0")).unwrap();
            copy_tree(&from.join("orders-0"), &site.dir.join("orders-0"));
            let engine = site.open();
            (
                engine.report().recovery.len(),
                engine.group("billing").unwrap().committed().wait().unwrap()[0].offset,
            )
        };
        assert_eq!(lowered_after_taking(&original), (0, 20));
        assert_eq!(lowered_after_taking(&other.dir), (1, 16));
    });
}

/// The fixture was copied while the newest records of both partitions were in the journal alone.
#[test]
fn format_2_opens_whole_and_is_format_1_once_it_is_closed() {
    on_every_setup(|site| {
        let original = version_1().with_file_name("format-2").join("killed");
        let assert_whole = |engine: &Engine| {
            for partition in engine.topic(TOPIC).unwrap().partitions() {
                assert_eq!(replay(&partition), numbered(0..40));
            }
        };
        assert_whole(&Engine::open_read_only(&original, site.config()).unwrap());
        copy_tree(&original, &site.dir);
        let engine = site.open();
        assert_whole(&engine);
        close(&engine);
        assert!(
            fs::read_to_string(site.dir.join("uringlog.format"))
                .unwrap()
                .starts_with("version=1\n")
        );
        assert!(verify(&site.dir, site.config()).unwrap().findings.is_empty());

        let without = site.beside("without its journal");
        copy_tree(&original, &without.dir);
        fs::remove_dir_all(without.dir.join("uringlog.journal")).unwrap();
        assert!(replay(&without.reopen_log().1).len() < 40, "the fixture needs no replay");
    });
}

#[test]
fn a_format_2_backup_of_an_outbox_opens_whole_and_is_brought_up_to_date() {
    on_every_setup(|site| {
        let (original, backup) =
            (version_1().with_file_name("format-2").join("backup-of-outbox"), site.beside("copy"));
        copy_tree(&original, &site.dir);
        copy_tree(&original, &backup.dir);
        let (engine, partition) = site.reopen_log();
        let config = engine.topic(TOPIC).unwrap().config();
        assert_eq!(config.get_retention_groups(), ["relay", "audit"]);
        assert_eq!(config.get_partition_max_bytes(), Some(1 << 20));
        assert_eq!(engine.group("relay").unwrap().committed().wait().unwrap()[0].offset, 2);
        append_each(&partition, &numbered(5..6));
        let report = engine.backup(&backup.dir, Default::default(), |_| ()).wait().unwrap();
        assert!(report.copied_bytes < report.bytes, "{report:?}");
        let copied = replay(&backup.reopen_log().1);
        assert_eq!((copied.len(), copied), (6, replay(&partition)));
    });
}

#[test]
fn the_format_1_fixture_is_the_one_that_was_released() {
    assert_eq!(fixture_checksum(&version_1()), 1023780837);
}

#[test]
fn what_this_release_writes_passes_the_same_check() {
    on_every_setup(|site| {
        let written = site.beside("closed");
        let engine = write(&written);
        copy_to_fixture(&written.dir, || close(&engine));
        check(site, &written.dir);
    });
}
