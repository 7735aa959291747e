//! Reconfiguring, growing and deleting topics while they are in use.

use std::{fs, thread};

use uringlog::{Error, Partitioner, Record, RecoveryEvent, Seek, TopicConfig, Wait};

use crate::assert_fails;
use crate::kit::{assert_sound, commit_at, reconfigure, small};
use crate::support::disk::{file_names, segment_file};
use crate::support::encode::encode_batch;
use crate::support::entry::{Entry, append_each, numbered, reader, replay};
use crate::support::site::{TOPIC, close, on_every_setup, topic};

#[test]
fn settings_change_under_load_take_effect_and_are_stored() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        let mut producer = partition.producer();
        thread::scope(|scope| {
            scope.spawn(|| append_each(&partition, &numbered(0..400)));
            for bytes in [100_000, 500, 20_000] {
                reconfigure(&partition, |config| {
                    config.segment_bytes(bytes).index_interval_bytes(bytes % 7)
                });
            }
        });
        reconfigure(&partition, |config| config.max_message_bytes(200));
        let large = producer.try_send(Record::new(&[0; 200]));
        assert_fails!(large, Error::TooLarge { setting: "max.message.bytes", .. });
        let config = partition.topic().config();
        close(&engine);
        assert_sound(site);
        let (_engine, partition) = site.reopen_log();
        assert_eq!((partition.topic().config(), replay(&partition)), (config, numbered(0..400)));
    });
}

#[test]
fn an_impossible_change_is_refused_by_name_and_changes_nothing() {
    for (name, value) in [
        ("retention.ms", "-2"),
        ("retention.bytes", "1 GB"),
        ("delete.retention.ms", "-1"),
        ("min.cleanable.dirty.ratio", "1.5"),
        ("min.cleanable.dirty.ratio", "NaN"),
        ("cleanup.policy", "compact,purge"),
        ("compression.type", "brotli"),
    ] {
        assert_fails!(small().set(name, value), Error::InvalidSetting { name: given, .. } if *given == name);
    }
    on_every_setup(|site| {
        let (engine, config) = (site.open(), small().partitions(2));
        let topic = topic(&engine, config.clone());
        let lags = config
            .clone()
            .set("max.compaction.lag.ms", "5")
            .unwrap()
            .set("min.compaction.lag.ms", "6");
        for bad in [small(), lags.unwrap(), config.clone().min_cleanable_dirty_ratio(-0.1)] {
            assert_fails!(topic.reconfigure(bad).wait(), Error::InvalidSetting { .. });
        }
        assert_eq!(topic.config(), config);
    });
}

#[test]
fn added_partitions_are_used_by_existing_handles_and_producers() {
    on_every_setup(|site| {
        let engine = site.open();
        let topic = topic(&engine, small());
        let mut producer = topic.producer_with(Partitioner::round_robin());
        let mut send = || producer.try_send(Record::new("v")).unwrap().wait().unwrap().partition;
        assert_eq!([send(), send()], [0, 0]);
        engine.topic(TOPIC).unwrap().reconfigure(small().partitions(3)).wait().unwrap();
        let mut used = [send(), send(), send()];
        used.sort_unstable();
        assert_eq!((used, topic.partition_count()), ([0, 1, 2], 3));
        close(&engine);
        let reopened = site.open().topic(TOPIC).unwrap().partitions();
        assert_eq!(Vec::from_iter(reopened.iter().map(|it| it.offsets().unwrap().end)), [3, 1, 1]);
    });
}

#[test]
fn a_topic_with_only_some_of_its_partitions_keeps_just_those_when_it_gets_settings() {
    on_every_setup(|site| {
        let dir = site.dir.join("events-2");
        fs::create_dir_all(&dir).unwrap();
        fs::write(segment_file(&dir, 0, "log"), encode_batch(0, &numbered(0..1))).unwrap();
        let engine = site.open();
        engine.topic(TOPIC).unwrap().reconfigure(small().partitions(4)).wait().unwrap();
        close(&engine);
        let engine = site.open();
        let partitions = engine.topic(TOPIC).unwrap().partitions();
        assert_eq!(Vec::from_iter(partitions.iter().map(|it| it.index())), [2, 3]);
        assert!(engine.report().recovery.is_empty());
    });
}

#[test]
fn a_deleted_topic_leaves_nothing_and_its_handles_never_reach_its_successor() {
    on_every_setup(|site| {
        let engine = site.open();
        // The journal starts in the background, and replaces the format file as it does.
        let is_the_engines = |name: &str| {
            name.starts_with("__uringlog_offsets")
                || ["uringlog.journal", "uringlog.fo~"].contains(&name)
        };
        let (empty, old) = (file_names(&site.dir), topic(&engine, small().partitions(2)));
        let partition = old.partition(0).unwrap();
        append_each(&partition, &numbered(0..30));
        engine
            .group("g")
            .unwrap()
            .commit(&[commit_at(&partition, partition.offsets().unwrap().end)])
            .wait()
            .unwrap();
        let mut waiting = reader(&partition, Seek::Latest);
        thread::scope(|scope| {
            scope
                .spawn(|| assert_fails!(waiting.next_or_wait().wait(), Error::UnknownTopic { .. }));
            engine.delete_topic(TOPIC).wait().unwrap();
        });
        let mut left = file_names(&site.dir);
        left.retain(|name| !is_the_engines(name));
        assert_eq!((left, engine.topics().len()), (empty, 0));
        assert_fails!(engine.delete_topic(TOPIC).wait(), Error::UnknownTopic { .. });

        let new = topic(&engine, small()).partition(0).unwrap();
        assert_fails!(partition.append(Record::new("v")).wait(), Error::UnknownTopic { .. });
        assert_fails!(partition.fetch(0).wait(), Error::UnknownTopic { .. });
        assert_fails!(partition.truncate_from(0).wait(), Error::UnknownTopic { .. });
        assert_fails!(old.reconfigure(small().partitions(2)).wait(), Error::UnknownTopic { .. });
        assert_eq!((new.offsets().unwrap(), engine.groups().wait().unwrap().len()), (0..0, 0));
        close(&engine);
    });
}

#[test]
fn a_topic_that_would_not_load_can_be_listed_and_deleted_and_strays_are_spared() {
    on_every_setup(|site| {
        let engine = site.open();
        topic(&engine, TopicConfig::default().partitions(2));
        close(&engine);
        fs::remove_dir_all(site.log_dir()).unwrap();
        let stray = site.dir.join("events-7");
        fs::create_dir(&stray).unwrap();
        fs::write(segment_file(&stray, 0, "log"), encode_batch(0, &[Entry::numbered(0)])).unwrap();

        let engine = site.open();
        let is_impaired = |event: &_| matches!(event, RecoveryEvent::PartitionImpaired { .. });
        assert!(engine.report().recovery.iter().any(is_impaired) && engine.topics().len() == 1);
        engine.delete_topic(TOPIC).wait().unwrap();
        assert!(!site.dir.join("events-1").exists() && segment_file(&stray, 0, "log").exists());
        close(&engine);
    });
}
