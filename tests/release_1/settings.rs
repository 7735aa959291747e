//! Settings, by their setters and by their names.

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::time::Duration;

use uringlog::{
    AckLevel, Assignor, Backend, CleanupPolicy, Compression, Engine, EngineConfig, Error,
    Isolation, Mapping, Record, Result, TimestampType, TopicConfig, Wait, WriteMode,
};

use crate::{assert_fails, config, contents, scratch};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn each_topic_setter_has_its_name() -> Result<()> {
    let new = TopicConfig::default;
    let cases: &[(TopicConfig, &str, &str)] = &[
        (new().segment_bytes(4096_u64), "segment.bytes", "4096"),
        (new().segment_age(SECOND), "segment.ms", "1000"),
        (new().segment_jitter(SECOND), "segment.jitter.ms", "1000"),
        (new().segment_index_bytes(4096_u64), "segment.index.bytes", "4096"),
        (new().index_interval_bytes(100_u64), "index.interval.bytes", "100"),
        (new().index_interval(SECOND), "index.interval.ms", "1000"),
        (new().max_message_bytes(4096_u64), "max.message.bytes", "4096"),
        (new().max_uncompressed_bytes(4096_u64), "max.uncompressed.bytes", "4096"),
        (new().flush_messages(10_u64), "flush.messages", "10"),
        (new().flush_interval(2 * SECOND), "flush.ms", "2000"),
        (new().preallocate(false), "preallocate", "false"),
        (new().compression(None), "compression.type", "producer"),
        (new().compression(Some(Compression::None)), "compression.type", "uncompressed"),
        (new().compression(Some(Compression::Lz4)), "compression.type", "lz4"),
        (new().timestamp_type(TimestampType::CreateTime), "message.timestamp.type", "CreateTime"),
        (
            new().timestamp_type(TimestampType::LogAppendTime),
            "message.timestamp.type",
            "LogAppendTime",
        ),
        (new().cleanup_policy(CleanupPolicy::Delete), "cleanup.policy", "delete"),
        (new().cleanup_policy(CleanupPolicy::Compact), "cleanup.policy", "compact"),
        (new().cleanup_policy(CleanupPolicy::CompactAndDelete), "cleanup.policy", "compact,delete"),
        (new().retention(Some(SECOND)), "retention.ms", "1000"),
        (new().retention(None), "retention.ms", "-1"),
        (new().retention_bytes(Some(4096_u64)), "retention.bytes", "4096"),
        (new().retention_bytes(None), "retention.bytes", "-1"),
        (new().tombstone_retention(SECOND), "delete.retention.ms", "1000"),
        (new().min_cleanable_dirty_ratio(0.25_f64), "min.cleanable.dirty.ratio", "0.25"),
        (new().min_compaction_lag(SECOND), "min.compaction.lag.ms", "1000"),
        (new().max_compaction_lag(SECOND), "max.compaction.lag.ms", "1000"),
    ];
    for &(ref typed, name, value) in cases {
        let named: TopicConfig = new().set(name, value)?;
        assert_eq!(&named, typed, "{name}");
        let got: Option<String> = typed.get(name);
        assert_eq!(got.as_deref(), Some(value));
        assert!(settings(typed).any(|setting| setting == (name, value.into())), "{name}");
    }
    assert_ne!(new().partitions(2_u32), new());
    assert_eq!(new().get("no.such"), None);
    assert_fails!(new().set("no.such", "1"), UnknownSetting { name } if name == "no.such");
    let wrong = new().set("segment.ms", "soon");
    assert_fails!(wrong, InvalidSetting { name, value } if name == "segment.ms" && value == "soon");
    Ok(())
}

/// The iterator does not borrow the settings.
fn settings(config: &TopicConfig) -> Box<dyn Iterator<Item = (&'static str, String)> + Send> {
    Box::new(config.settings())
}

#[test]
fn the_defaults_that_decide_what_is_kept_and_read_stand() {
    for (name, value) in [
        ("cleanup.policy", "delete"),
        ("retention.ms", "604800000"),
        ("retention.bytes", "-1"),
        ("delete.retention.ms", "86400000"),
        ("message.timestamp.type", "CreateTime"),
        ("max.message.bytes", "1048588"),
        ("flush.ms", "1000"),
    ] {
        assert_eq!(TopicConfig::default().get(name).as_deref(), Some(value), "{name}");
    }
    assert_eq!(AckLevel::default(), AckLevel::Synced);
    assert_eq!(Assignor::default(), Assignor::Range);
    assert_eq!(Backend::default(), Backend::Auto);
    assert_eq!(CleanupPolicy::default(), CleanupPolicy::Delete);
    assert_eq!(Compression::default(), Compression::None);
    assert_eq!(Isolation::default(), Isolation::Uncommitted);
    assert_eq!(TimestampType::default(), TimestampType::CreateTime);
}

/// Stores a record and reads it back, and gives the back end and the number of shards.
fn try_out(config: EngineConfig) -> Result<(Backend, usize)> {
    let dir = scratch();
    let engine = Engine::open(dir.path(), config)?;
    let partition = engine.create_topic("events", TopicConfig::default()).wait()?.partition(0)?;
    partition.append(Record::new("a")).wait()?;
    assert_eq!(contents(&partition).wait()?, "a");
    engine.close().wait()?;
    Ok((engine.report().backend, engine.report().shard_cpus.len()))
}

/// One that this process may use.
fn a_cpu() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    list.trim().split([',', '-']).next().unwrap().parse().unwrap()
}

#[test]
fn an_engine_works_with_every_setter() -> Result<()> {
    assert!(try_out(EngineConfig::default())?.1 >= 1);
    for mapping in [Mapping::Off, Mapping::Indexes, Mapping::All] {
        let config: EngineConfig = EngineConfig::default()
            .backend(Backend::Syscall)
            .write_mode(WriteMode::Direct)
            .shards(2_usize)
            .cpus([a_cpu()])
            .pin(true)
            .spin(Duration::ZERO)
            .memory_budget(2_usize << 20)
            .merge_bytes(1024_usize)
            .mapping(mapping)
            .max_open_files(64_usize)
            .quiet_after(SECOND)
            .background_maintenance(true)
            .retention_check_interval(SECOND)
            .cleaner_backoff(SECOND)
            .cleaner_buffer_bytes(1_usize << 20)
            .cleaner_bytes_per_second(1_u64 << 20);
        assert_eq!(try_out(config)?, (Backend::Syscall, 2));
    }
    assert_fails!(try_out(config().shards(0)), InvalidSetting {});
    assert_fails!(try_out(config().cpus(0..0)), InvalidSetting {});
    Ok(())
}

#[test]
fn an_engine_works_with_every_name_in_a_profile() -> Result<()> {
    let profile = "
        # Comments and blank lines are skipped.

        backend = syscall
        write.mode=buffered
        shards=2
        pin=false
        spin.us=50
        memory.budget=8388608
        merge.bytes=1024
        mapping=all
        max.open.files=128
        quiet.after.ms=1000
        background.maintenance=false
        log.retention.check.interval.ms=1000
        log.cleaner.backoff.ms=1000
        log.cleaner.dedupe.buffer.size=1048576
        log.cleaner.io.max.bytes.per.second=1048576";
    let parsed: std::result::Result<EngineConfig, Error> = profile.parse();
    let named: EngineConfig = parsed?.set("cpus", &format!("{0},{0}", a_cpu()))?;
    assert_eq!(try_out(named)?, (Backend::Syscall, 2));
    assert_fails!(config().set("no.such", "1"), UnknownSetting {});
    assert_fails!(config().set("shards", "many"), InvalidSetting {});
    Ok(())
}

fn check_words<T: FromStr<Err = Error> + Display + Debug + PartialEq>(words: &[(T, &str)]) {
    for (value, word) in words {
        assert_eq!(value.to_string(), *word);
        assert_eq!(word.parse::<T>().unwrap(), *value);
    }
    assert_fails!("no such".parse::<T>(), InvalidSetting {});
}

#[test]
fn choices_print_and_parse_as_their_words() {
    check_words(&[
        (Backend::Auto, "auto"),
        (Backend::Uring, "uring"),
        (Backend::Syscall, "syscall"),
    ]);
    check_words(&[(WriteMode::Direct, "direct"), (WriteMode::Buffered, "buffered")]);
    check_words(&[
        (Compression::None, "none"),
        (Compression::Gzip, "gzip"),
        (Compression::Snappy, "snappy"),
        (Compression::Lz4, "lz4"),
        (Compression::Zstd, "zstd"),
    ]);
}
