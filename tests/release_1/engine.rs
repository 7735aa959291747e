//! Opening and closing, topics, and what an engine says of itself.

use std::future::{Ready, ready};
use std::path::{Path, PathBuf};
use std::time::Duration;

use uringlog::{
    Backend, Engine, Fallback, Latencies, OpenReport, Partition, Record, RecoveryEvent, Result,
    Seek, Stats, Topic, TopicConfig, Wait, WriteMode,
};

use crate::{Site, assert_fails, config, contents, run, scratch};

#[test]
fn records_and_settings_outlive_the_engine() {
    run(async {
        let site = Site::filled(2).await?;
        assert_fails!(Engine::open(site.dir.path(), config()), Locked {});
        let () = site.engine.clone().close().await?;
        site.engine.close().await?;
        assert_fails!(site.topic.append(Record::new("late")).await, Closed {});
        assert_eq!(site.first.offsets()?, 0..3);

        let engine: Engine = Engine::open(PathBuf::from(site.dir.path()), config())?;
        assert!(engine.report().recovery.is_empty());
        let topic: Topic = engine.topic("events")?;
        assert_eq!(topic.config(), TopicConfig::default().partitions(2).retention(None));
        assert_eq!(contents(&topic.partition(1)?).await?, "abc");
        engine.close().await
    });
}

#[test]
fn a_blocking_program_needs_no_executor_and_no_close() -> Result<()> {
    let scratch = scratch();
    let dir: String = format!("{}/new", scratch.path().display());
    let topic: Topic =
        Engine::open(&dir, config())?.topic_or_create("events", TopicConfig::default()).wait()?;
    assert_eq!(topic.append(Record::new("a")).wait()?.offset, 0);
    drop(topic);

    let engine = Engine::open(dir.as_str(), config())?;
    assert_eq!(contents(&engine.topic("events")?.partition(0)?).wait()?, "a");
    engine.close().wait()
}

#[test]
fn wait_takes_whatever_can_be_awaited() {
    struct Seven;
    impl IntoFuture for Seven {
        type Output = u8;
        type IntoFuture = Ready<u8>;
        fn into_future(self) -> Ready<u8> {
            ready(7)
        }
    }
    fn output<W: Wait>(waited: W) -> <W as IntoFuture>::Output {
        Wait::wait(waited)
    }
    assert_eq!(output(Seven), 7);
}

#[test]
fn a_read_only_engine_follows_the_writer_and_changes_nothing() {
    run(async {
        let site = Site::filled(1).await?;
        let follower: Engine = Engine::open_read_only(site.dir.path(), config())?;
        let partition = follower.topic("events")?.partition(0)?;
        assert_eq!(contents(&partition).await?, "abc");

        let mut reader = partition.reader(Seek::Latest).await?;
        site.first.append(Record::new("d")).await?;
        assert_eq!(reader.next_or_wait().await?.next_offset(), 4);

        assert_fails!(partition.append(Record::new("e")).await, ReadOnly {});
        assert_fails!(follower.create_topic("more", TopicConfig::default()).await, ReadOnly {});
        follower.close().await
    });
}

#[test]
fn topics_are_created_listed_and_deleted() {
    run(async {
        let site = Site::filled(1).await?;
        let (engine, plain) = (&site.engine, TopicConfig::default);
        let () = engine.check_topic("events", &plain())?;
        assert_fails!(engine.check_topic("a b", &plain()), InvalidTopicName { name } if name == "a b");
        assert_fails!(engine.check_topic("a", &plain().partitions(0)), InvalidSetting {});
        assert_fails!(engine.create_topic("events", plain()).await, TopicExists { name } if name == "events");
        assert_fails!(engine.topic("absent"), UnknownTopic { name } if name == "absent");

        let kept: Topic = engine.topic_or_create("events", plain().partitions(5)).await?;
        assert_eq!(kept.partition_count(), 1_u32);
        engine.topic_or_create("audit", plain()).await?;
        let topics: Vec<Topic> = engine.topics();
        assert_eq!(topics.iter().map(Topic::name).collect::<Vec<&str>>(), ["audit", "events"]);

        let () = engine.delete_topic("events").await?;
        let again = engine.create_topic("events", plain()).await?;
        assert_eq!(again.partition(0)?.offsets()?, 0..0);
        assert_fails!(kept.append(Record::new("a")).await, UnknownTopic {});
        Ok(())
    });
}

#[test]
fn a_topic_gains_partitions_and_never_loses_them() {
    run(async {
        let site = Site::filled(1).await?;
        let topic: &Topic = site.first.topic();
        assert_fails!(topic.partition(2), UnknownPartition { topic, partition } if topic == "events" && partition == 2);

        let grown: TopicConfig = topic.config().partitions(3).segment_bytes(1 << 20);
        let () = topic.reconfigure(grown.clone()).await?;
        assert_fails!(topic.reconfigure(grown.clone().partitions(2)).await, InvalidSetting {});
        assert_eq!(topic.config(), grown);

        let partitions: Vec<Partition> = topic.partitions();
        assert_eq!(partitions.iter().map(Partition::index).collect::<Vec<u32>>(), [0, 1, 2]);
        let path: &Path = partitions[2].path();
        assert!(path.ends_with("events-2") && path.is_dir());
        Ok(())
    });
}

#[test]
fn the_report_says_what_is_in_use() -> Result<()> {
    let dir = scratch();
    let asked = config().shards(2).backend(Backend::Syscall).write_mode(WriteMode::Buffered);
    let engine = Engine::open(dir.path(), asked)?;
    let report: &OpenReport = engine.report();
    let _: (&Vec<Fallback>, &Vec<RecoveryEvent>) = (&report.fallbacks, &report.recovery);
    let shard_cpus: &Vec<Option<usize>> = &report.shard_cpus;
    assert_eq!(shard_cpus, &[None, None]);
    assert_eq!((report.backend, report.write_mode), (Backend::Syscall, WriteMode::Buffered));
    engine.close().wait()?;

    let engine = Engine::open(dir.path(), config().backend(Backend::Auto))?;
    let OpenReport { backend, fallbacks, .. } = engine.report().clone();
    let fell_back = fallbacks.iter().any(|it| matches!(it, Fallback::Backend { .. }));
    assert_eq!(backend, if fell_back { Backend::Syscall } else { Backend::Uring });
    engine.close().wait()
}

/// Only has to compile: which fallbacks occur is up to the host.
fn _fallback_fields(fallback: Fallback) -> Option<String> {
    match fallback {
        Fallback::Backend { reason, .. } => Some(reason),
        Fallback::WriteMode { .. } | Fallback::Pinning { .. } => None,
        _ => None,
    }
}

#[test]
fn statistics_count_what_was_acknowledged() {
    run(async {
        let site = Site::filled(2).await?;
        let open: Stats = site.engine.stats();
        let [budget, used, _]: [usize; 3] =
            [open.memory_budget, open.memory_used, open.index_memory];
        assert!(budget > 0 && used <= budget);

        site.engine.close().await?;
        let stats: Stats = site.engine.stats();
        assert_eq!((stats.records, stats.queue_depth), (6_u64, 0_u64));
        assert!(stats.bytes > 6_u64);
        let upkeep: [u64; 4] =
            [stats.rolls, stats.segments_deleted, stats.compactions, stats.maintenance_failures];
        assert_eq!(upkeep, [0; 4]);
        // How many writes and syncs an append takes is not promised.
        let _: (u64, u64, f64) = (stats.writes, stats.syncs, stats.records_per_sync());

        assert!(stats.append_latency.count() > 0_u64);
        check_histogram(stats.append_latency);
        check_histogram(stats.sync_latency);
        Ok(())
    });
}

fn check_histogram(latencies: Latencies) {
    let buckets: Vec<(Duration, u64)> = latencies.buckets().collect();
    assert!(buckets.is_sorted());
    assert_eq!(buckets.iter().map(|it| it.1).sum::<u64>(), latencies.count());
    let [median, mean, max]: [Duration; 3] =
        [latencies.percentile(50_f64), latencies.mean(), latencies.max()];
    assert!(median <= max && mean <= max);
}
