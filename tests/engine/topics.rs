//! Topics, their settings, and the choice of partition.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use uringlog::{Record, Seek, TimestampType, TopicConfig, Wait};

use crate::support::entry::{Entry, append, append_batches, contents, fetch, first_offset};
use crate::support::entry::{numbered, reader, send};
use crate::support::site::{TOPIC, close, on_every_setup, topic};
use crate::support::waiting::HOUR;

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn nothing_default() -> TopicConfig {
    TopicConfig::default()
        .partitions(3)
        .segment_bytes(50_000)
        .segment_age(HOUR)
        .segment_jitter(Duration::from_millis(7))
        .segment_index_bytes(240)
        .index_interval_bytes(99)
        .index_interval(Duration::from_millis(250))
        .max_message_bytes(9_000)
        .timestamp_type(TimestampType::LogAppendTime)
        .flush_messages(11)
        .flush_interval(Duration::from_millis(13))
        .preallocate(false)
}

#[test]
fn topics_and_their_settings_survive_a_restart() {
    on_every_setup(|site| {
        let longest = "x".repeat(249);
        let topics = [
            ("a-1", TopicConfig::default()),
            ("my_topic.v2-", nothing_default()),
            (longest.as_str(), TopicConfig::default().partitions(2)),
        ];
        let engine = site.open();
        for (name, config) in &topics {
            engine.create_topic(name, config.clone()).wait().unwrap();
        }
        close(&engine);

        let engine = site.open();
        assert_eq!(engine.topics().len(), topics.len());
        for ((name, config), partitions) in topics.into_iter().zip([1, 3, 2]) {
            let topic = engine.topic(name).unwrap();
            assert_eq!((topic.name(), topic.config()), (name, config));
            assert_eq!(topic.partition_count(), partitions);
            let indexes = topic.partitions().into_iter().map(|it| it.index());
            assert_eq!(Vec::from_iter(indexes), Vec::from_iter(0..partitions));
        }
    });
}

#[test]
fn an_existing_topic_keeps_its_settings_when_asked_for_with_others() {
    on_every_setup(|site| {
        let engine = site.open();
        topic(&engine, nothing_default());
        assert_eq!(topic(&engine, TopicConfig::default()).config(), nothing_default());
    });
}

#[test]
fn racing_creators_get_one_and_the_same_topic() {
    on_every_setup(|site| {
        let engine = site.open();
        let create_and_append = || {
            let topic = topic(&engine, TopicConfig::default());
            topic.append(Record::new("mine")).wait().unwrap();
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(create_and_append);
            }
        });
        let partition = engine.topic(TOPIC).unwrap().partition(0).unwrap();
        assert_eq!(partition.offsets().unwrap(), 0..4);
    });
}

#[test]
fn settings_go_by_kafkas_names_and_have_its_defaults_except_for_durability() {
    let settings = [
        ("segment.bytes", "1073741824", "50000"),
        ("segment.ms", "604800000", "3600000"),
        ("segment.jitter.ms", "0", "7"),
        ("segment.index.bytes", "10485760", "240"),
        ("index.interval.bytes", "4096", "99"),
        ("index.interval.ms", "0", "250"),
        ("max.message.bytes", "1048588", "9000"),
        ("message.timestamp.type", "CreateTime", "LogAppendTime"),
        ("flush.messages", "9223372036854775807", "11"),
        ("flush.ms", "1000", "13"),
        ("preallocate", "true", "false"),
    ];
    let mut by_name = TopicConfig::default().partitions(3);
    for (name, default, value) in settings {
        assert_eq!(by_name.get(name).as_deref(), Some(default), "{name}");
        by_name = by_name.set(name, value).unwrap();
        assert!(by_name.settings().any(|it| it == (name, value.to_owned())));
    }
    assert_eq!(by_name, nothing_default());
}

#[test]
fn the_endpoints_setting_always_has_a_value_and_is_listed_only_with_text() {
    for (text, listed) in [("", 0), ("007", 1)] {
        let config = TopicConfig::default().set("endpoint.settings", text).unwrap();
        assert_eq!(config.get("endpoint.settings").as_deref(), Some(text));
        assert_eq!(config.settings().filter(|it| it.0 == "endpoint.settings").count(), listed);
    }
}

#[test]
fn a_record_without_a_timestamp_of_its_own_gets_the_current_time() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default());
        let before = now_ms();
        partition.append(Record::new("now")).wait().unwrap();
        let stamp = fetch(&partition, 0).unwrap().timestamp;
        assert!((before..=now_ms()).contains(&stamp));
    });
}

#[test]
fn log_append_time_overrides_the_producers_timestamps() {
    on_every_setup(|site| {
        let config = TopicConfig::default().timestamp_type(TimestampType::LogAppendTime);
        let (engine, partition) = site.open_log(config);
        let before = now_ms();
        append(&partition, &Entry::numbered(0).at(before + 1_000_000));
        append_batches(&partition, [&numbered(1..4)[..]]);
        let during = before..=now_ms();
        close(&engine);

        let (_engine, partition) = site.reopen_log();
        let mut reader = reader(&partition, Seek::Earliest);
        for count in [1, 3] {
            let batch = reader.next().wait().unwrap().unwrap();
            assert_eq!(batch.timestamp_type(), TimestampType::LogAppendTime);
            let stamps = Vec::from_iter(contents(&batch).iter().map(|it| it.1.timestamp));
            assert_eq!(stamps, vec![stamps[0]; count]);
            assert!(during.contains(&stamps[0]));
        }
        assert_eq!(first_offset(&partition, Seek::Timestamp(before)), Some(0));
        assert_eq!(first_offset(&partition, Seek::Timestamp(during.end() + 1)), None);
    });
}

#[test]
fn a_key_chooses_the_partition_that_kafka_would() {
    on_every_setup(|site| {
        let topic = topic(&site.open(), TopicConfig::default().partitions(12));
        for (key, partition) in [("", 9), ("a", 4), ("ab", 2)] {
            let at = topic.append(Record::null().key(key)).wait().unwrap();
            assert_eq!(at.partition, partition, "{key:?}");
            let stored = fetch(&topic.partition(partition).unwrap(), at.offset).unwrap();
            assert_eq!(stored.key.unwrap(), key.as_bytes());
        }
    });
}

#[test]
fn keyless_records_stick_to_a_partition_for_a_while_and_reach_them_all() {
    on_every_setup(|site| {
        let topic = topic(&site.open(), TopicConfig::default().partitions(3));
        let mut producer = topic.producer();
        let entry = Entry::numbered(0).sized(1000);
        let acks = Vec::from_iter((0..2000).map(|_| send(&mut producer, &entry)));
        let chosen = Vec::from_iter(acks.into_iter().map(|ack| ack.wait().unwrap().partition));

        let runs = chosen.chunk_by(|a, b| a == b).count();
        assert!(runs < chosen.len() / 10, "{runs} runs");
        assert_eq!(BTreeSet::from_iter(chosen), BTreeSet::from([0, 1, 2]));
    });
}

#[test]
fn keyless_records_too_large_to_share_a_batch_take_the_partitions_in_turn() {
    on_every_setup(|site| {
        let mut producer = topic(&site.open(), TopicConfig::default().partitions(2)).producer();
        let entry = Entry::numbered(0).sized(20 << 10);
        let chosen = [(); 4].map(|()| send(&mut producer, &entry).wait().unwrap().partition);
        assert_eq!(chosen, [0, 1, 0, 1]);
    });
}
