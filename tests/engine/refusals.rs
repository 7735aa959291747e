//! Bad input gets a typed error that names the culprit, and changes nothing.

use std::{fs, time::Duration};

use uringlog::{Backend, Engine, Error, Partition, Record, Seek, TopicConfig, Wait, WriteMode};

use crate::support::disk::fingerprint;
use crate::support::encode::{at, encode_batch, overwrite, seal};
use crate::support::entry::{Entry, append, append_each, numbered, reader, replay, with_records};
use crate::support::site::{Site, TOPIC, close, on_every_setup};

/// Asserts that the result is an error of this shape whose message contains this text.
macro_rules! assert_refused {
    ($result:expr, $shape:pat, $mentions:expr) => {{
        let error = $result.err().expect("it was accepted");
        assert!(matches!(error, $shape), "{error:?}");
        assert!(error.to_string().contains($mentions), "{error}");
    }};
}

const MAX_MESSAGE_BYTES: u64 = 500;

/// Runs `attempts` on a log of three records, which must come through unchanged and usable.
fn without_a_trace(site: &Site, attempts: impl Fn(&Engine, &Partition)) {
    let config = TopicConfig::default().max_message_bytes(MAX_MESSAGE_BYTES);
    let (engine, partition) = site.open_log(config.partitions(12));
    append_each(&partition, &numbered(0..3));
    close(&engine);
    let around = site.dir.parent().unwrap();
    let before = fingerprint(around);

    let (engine, partition) = site.reopen_log();
    attempts(&engine, &partition);
    assert_eq!(engine.topics().len(), 1);
    close(&engine);
    assert_eq!(fingerprint(around), before);

    let (engine, partition) = site.reopen_log();
    attempts(&engine, &partition);
    append(&partition, &Entry::numbered(3));
    assert_eq!(replay(&partition), numbered(0..4));
}

/// An entry that takes exactly this many bytes as a batch of its own.
fn filling(batch_bytes: u64) -> Entry {
    let entry = Entry::numbered(0).sized(batch_bytes as usize - 70);
    assert_eq!(encode_batch(0, std::slice::from_ref(&entry)).len() as u64, batch_bytes);
    entry
}

#[test]
fn a_record_or_batch_over_max_message_bytes_is_refused() {
    on_every_setup(|site| {
        without_a_trace(site, |_, partition| {
            let mut producer = partition.producer();
            let large = [filling(MAX_MESSAGE_BYTES + 1)];
            let outcomes = [
                large[0].with_record(|record| producer.send(record).wait()),
                large[0].with_record(|record| producer.try_send(record)),
                with_records(&numbered(0..20), |many| producer.send_batch(many).wait()),
                producer.send_encoded(&encode_batch(0, &large)).wait(),
            ];
            for outcome in outcomes {
                assert_refused!(outcome, Error::TooLarge { limit: 500, .. }, "500");
            }
        });
    });
}

#[test]
fn the_tightest_of_the_size_limits_holds_to_the_byte() {
    on_every_setup(|site| {
        let limits = [
            (500, TopicConfig::default().max_message_bytes(500)),
            (900, TopicConfig::default().segment_bytes(900)),
        ];
        for (limit, config) in limits {
            let (_engine, partition) = site.beside(&limit.to_string()).open_log(config);
            let mut producer = partition.producer();
            let mut send = |bytes| filling(bytes).with_record(|it| producer.send(it).wait());
            assert_refused!(send(limit + 1), Error::TooLarge { .. }, &limit.to_string());
            assert_eq!(send(limit).unwrap().wait().unwrap().offset, 0);
        }
    });
}

#[test]
fn a_record_that_could_never_fit_the_budget_is_refused_rather_than_left_waiting() {
    on_every_setup(|site| {
        for shards in [1, 4, 8] {
            let engine = site.config().shards(shards).memory_budget(shards << 20);
            let config = TopicConfig::default().max_message_bytes(100 << 20);
            let (_engine, partition) =
                site.beside(&shards.to_string()).open_log_with(engine, config);
            let large = filling(8000).sized(shards * 1_000_000);
            let outcome = large.with_record(|it| partition.append(it).wait());
            assert_refused!(outcome, Error::TooLarge { .. }, "budget");
            assert_eq!(append(&partition, &Entry::numbered(0)).offset, 0);
        }
    });
}

#[test]
fn the_largest_batch_is_a_quarter_of_the_budget_with_any_number_of_shards() {
    on_every_setup(|site| {
        let value = vec![7; 16 << 20];
        for shards in [1, 4, 8] {
            let config = TopicConfig::default().max_message_bytes(100 << 20);
            let (engine, partition) = site
                .beside(&shards.to_string())
                .open_log_with(site.config().shards(shards), config);
            let append = |len| partition.append(Record::new(&value[..len])).wait();
            let limit = "exceeds the 16777216 that memory.budget";
            assert_refused!(append(value.len()), Error::TooLarge { .. }, limit);
            assert_eq!(append(value.len() - 100).unwrap().offset, 0);
            let stats = engine.stats();
            assert!(stats.memory_budget == 64 << 20 && stats.memory_used <= 64 << 20, "{stats:?}");
        }
    });
}

#[test]
fn a_batch_that_is_too_large_is_taken_once_each_setting_is_what_its_error_asks_for() {
    on_every_setup(|site| {
        let value = vec![7; 3 << 20];
        let mut engine = site.config().shards(4).memory_budget(8 << 20);
        let (mut config, mut raised) = (TopicConfig::default().segment_bytes(1 << 20), Vec::new());
        loop {
            let site = site.beside(&raised.len().to_string());
            let (_engine, partition) = site.open_log_with(engine.clone(), config.clone());
            let Err(error) = partition.append(Record::new(&value)).wait() else { break };
            let message = error.to_string();
            let advice = message.split_once(" or set ").unwrap().1;
            let (name, least) = advice.split_once(" to at least ").unwrap();
            assert!(!raised.contains(&name.to_owned()), "{message}");
            match name {
                "memory.budget" => engine = engine.set(name, least).unwrap(),
                _ => config = config.set(name, least).unwrap(),
            }
            raised.push(name.to_owned());
        }
        assert_eq!(raised, ["segment.bytes", "max.message.bytes", "memory.budget"]);
    });
}

#[test]
fn a_bad_topic_name_is_refused() {
    on_every_setup(|site| {
        without_a_trace(site, |engine, _| {
            let too_long = "x".repeat(250);
            for name in ["", ".", "..", "../up", "a/b", "a b", "é", &too_long] {
                let outcome = engine.create_topic(name, TopicConfig::default()).wait();
                assert_refused!(outcome, Error::InvalidTopicName { .. }, name);
            }
        });
    });
}

#[test]
fn a_topic_cannot_be_created_twice_nor_an_unknown_one_found() {
    on_every_setup(|site| {
        without_a_trace(site, |engine, _| {
            let again = engine.create_topic(TOPIC, TopicConfig::default()).wait();
            assert_refused!(again, Error::TopicExists { .. }, TOPIC);
            assert_refused!(engine.topic("other"), Error::UnknownTopic { .. }, "other");
            let beyond = engine.topic(TOPIC).unwrap().partition(12);
            assert_refused!(beyond, Error::UnknownPartition { partition: 12, .. }, TOPIC);
        });
    });
}

#[test]
fn an_impossible_topic_setting_is_refused() {
    on_every_setup(|site| {
        without_a_trace(site, |engine, _| {
            let base = TopicConfig::default;
            let impossible = [
                ("partitions", base().partitions(0)),
                ("segment.bytes", base().segment_bytes(127)),
                ("segment.bytes", base().segment_bytes(1 << 31)),
                ("segment.ms", base().segment_age(Duration::ZERO)),
                ("segment.index.bytes", base().segment_index_bytes(23)),
                ("max.message.bytes", base().max_message_bytes(0)),
                ("flush.messages", base().flush_messages(0)),
            ];
            for (name, config) in impossible {
                let outcome = engine.create_topic("other", config).wait();
                assert_refused!(outcome, Error::InvalidSetting { .. }, name);
            }
        });
    });
}

#[test]
fn a_setting_that_is_unknown_or_does_not_parse_is_refused() {
    let set = |name, value| TopicConfig::default().set(name, value);
    assert_refused!(set("segment.byte", "1"), Error::UnknownSetting { .. }, "segment.byte");
    for (name, value) in [
        ("segment.bytes", "big"),
        ("segment.ms", "-5"),
        ("preallocate", "maybe"),
        ("message.timestamp.type", "Noon"),
    ] {
        assert_refused!(set(name, value), Error::InvalidSetting { .. }, value);
    }
    assert_refused!("epoll".parse::<Backend>(), Error::InvalidSetting { .. }, "epoll");
    assert_refused!("mmap".parse::<WriteMode>(), Error::InvalidSetting { .. }, "mmap");
}

#[test]
fn an_impossible_engine_setting_is_refused_before_the_directory_is_made() {
    on_every_setup(|site| {
        let impossible = [
            ("shards", site.config().shards(0)),
            ("budget", site.config().shards(2).memory_budget((2 << 20) - 1)),
            ("cpus", site.config().pin(true).cpus([1 << 20])),
            ("cpus", site.config().pin(true).cpus([])),
            ("files", site.config().max_open_files(0)),
        ];
        for (name, config) in impossible {
            assert_refused!(Engine::open(&site.dir, config), Error::InvalidSetting { .. }, name);
            assert!(!site.dir.exists());
        }
    });
}

#[test]
fn a_directory_that_cannot_be_made_is_named_with_the_cause() {
    on_every_setup(|site| {
        fs::write(&site.dir, "a file").unwrap();
        let outcome = Engine::open(site.dir.join("below"), site.config());
        assert_refused!(outcome.clone(), Error::Io { .. }, site.dir.to_str().unwrap());
        assert_refused!(outcome, Error::Io { .. }, "os error");
    });
}

#[test]
fn an_offset_out_of_range_is_refused_with_the_valid_range() {
    on_every_setup(|site| {
        without_a_trace(site, |_, partition| {
            let mut reader = reader(partition, Seek::Offset(1));
            let refusals = [
                (3, partition.fetch(3).wait().err()),
                (u64::MAX, partition.fetch(u64::MAX).wait().err()),
                (4, partition.reader(Seek::Offset(4)).wait().err()),
                (4, reader.seek(Seek::Offset(4)).wait().err()),
            ];
            for (asked, error) in refusals {
                let Some(Error::OffsetOutOfRange { offset, valid, .. }) = error else {
                    panic!("{asked}: {error:?}");
                };
                assert_eq!((offset, valid), (asked, 0..3));
            }
            assert_eq!(reader.position(), 1);
        });
    });
}

#[test]
fn a_negative_timestamp_other_than_none_is_refused_with_its_whole_batch() {
    on_every_setup(|site| {
        without_a_trace(site, |_, partition| {
            let (good, bad) = (Record::new("good"), Record::new("bad").timestamp(-2));
            let outcomes =
                [partition.append(bad).wait(), partition.append_batch(&[good, bad]).wait()];
            for outcome in outcomes {
                assert_refused!(outcome, Error::InvalidTimestamp { timestamp: -2, .. }, "-2");
            }
        });
    });
}

#[test]
fn a_batch_that_is_empty_or_spans_partitions_is_refused() {
    on_every_setup(|site| {
        without_a_trace(site, |engine, partition| {
            let empty = partition.append_batch(&[]).wait();
            assert_refused!(empty, Error::InvalidRecord { .. }, "batch");
            let scattered = ["a", "ab"].map(|key| Record::null().key(key));
            let mut producer = engine.topic(TOPIC).unwrap().producer();
            let outcome = producer.send_batch(&scattered).wait();
            assert_refused!(outcome, Error::InvalidRecord { .. }, "partition");
        });
    });
}

fn malformed_batches() -> Vec<(String, Vec<u8>)> {
    let good = encode_batch(0, &numbered(0..2));
    let edited = |position, with: &[u8]| {
        let mut batch = good.clone();
        overwrite(&mut batch, position, with);
        batch
    };
    // With a right checksum, only parsing can find the fault.
    let sealed = |mut batch: Vec<u8>| {
        seal(&mut batch);
        batch
    };
    let number = |position, value: i32| sealed(edited(position, &value.to_be_bytes()));
    let faults = [
        ("a flipped bit", edited(good.len() - 2, b"!")),
        ("an old magic", edited(at::MAGIC, &[1])),
        ("a negative length", edited(at::LENGTH, &[0xff; 4])),
        ("two batches", good.repeat(2)),
        ("bytes after the records", sealed([&good[..], &[0]].concat())),
        ("a cut record", sealed(good[..good.len() - 1].to_vec())),
        ("too low a count", number(at::COUNT, 1)),
        ("too high a count", number(at::COUNT, i32::MAX)),
        ("a negative count", number(at::COUNT, -1)),
        ("too few offsets", number(at::LAST_OFFSET_DELTA, 0)),
        ("too many offsets", number(at::LAST_OFFSET_DELTA, 9)),
        ("an endless varint", sealed(edited(at::RECORDS, &[0xff; 12]))),
        ("a wrong offset delta", sealed(edited(at::RECORDS + 3, &[2]))),
        ("a false codec", sealed(edited(at::ATTRIBUTES, &[0, 1]))),
    ];
    let cuts = (0..good.len()).map(|length| (format!("{length} bytes"), good[..length].to_vec()));
    let faults = faults.map(|(fault, batch)| (fault.to_owned(), batch));
    cuts.chain(faults).collect()
}

#[test]
fn a_malformed_encoded_batch_is_refused() {
    on_every_setup(|site| {
        without_a_trace(site, |_, partition| {
            let mut producer = partition.producer();
            for (fault, batch) in malformed_batches() {
                let error = producer.send_encoded(&batch).wait().err();
                let invalid = matches!(error, Some(Error::InvalidRecord { .. }));
                assert!(invalid, "{fault}: {error:?}");
            }
        });
    });
}

#[test]
fn a_timestamp_too_far_from_now_is_refused_on_every_route() {
    const HOUR: i64 = 3_600_000;
    on_every_setup(|site| {
        let limit = |config: TopicConfig, name| config.set(name, &HOUR.to_string()).unwrap();
        let names = ["message.timestamp.after.max.ms", "message.timestamp.before.max.ms"];
        let (engine, partition) =
            site.open_log(names.into_iter().fold(TopicConfig::default(), limit));
        let now = partition.append(Record::new("stamped by the log")).wait().unwrap().timestamp;
        let mut producer = partition.producer();
        for (time, setting) in [now + 2 * HOUR, now - 2 * HOUR].into_iter().zip(names) {
            let (good, bad) =
                (Record::new("good").timestamp(now + HOUR / 2), Record::new("bad").timestamp(time));
            producer.send(good).wait().unwrap();
            let mut group = uringlog::AtomicAppend::new();
            for outcome in [
                producer.send(bad).wait().map(drop),
                partition.append_batch(&[good, bad]).wait().map(drop),
                engine.append_atomic(group.append(&partition, bad)).wait().map(drop),
            ] {
                assert_refused!(outcome, Error::InvalidTimestamp { .. }, setting);
            }
        }
        partition.append(Record::new("none").timestamp(-1)).wait().unwrap();
        assert_eq!(partition.offsets().unwrap(), 0..4);
    });
}
