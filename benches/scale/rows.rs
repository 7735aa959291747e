//! The work whose cost is measured at two sizes.

use std::path::Path;
use std::time::Duration;

use uringlog::{
    Assignor, CleanupPolicy, Consumer, ConsumerConfig, Engine, EngineConfig, Record, Result, Seek,
    Topic, TopicConfig, Wait,
};

use crate::meter::Meter;

pub struct Row {
    pub name: &'static str,
    pub smaller_size: u32,
    pub run: fn(&Engine, u32, &mut Meter) -> Result<()>,
}

pub const ROWS: &[Row] = &[
    Row { name: "segments", smaller_size: 10_000, run: segments },
    Row { name: "compaction", smaller_size: 10_000, run: compaction },
    Row { name: "topics", smaller_size: 1000, run: topics },
    Row { name: "groups", smaller_size: 1000, run: groups },
    Row { name: "members", smaller_size: 100, run: members },
    Row { name: "idle", smaller_size: 1000, run: idle },
];

const TOPIC: &str = "events";
/// Two records of this size do not fit in one segment.
const VALUE: [u8; 100] = [7; 100];
const SEGMENT_BYTES: u64 = 256;

/// With no spinning and no timed work, which would be charged to whichever step was running.
pub fn open(dir: &Path) -> Result<Engine> {
    let config = EngineConfig::default().spin(Duration::ZERO).pin(false);
    Engine::open(dir, config.background_maintenance(false).quiet_after(Duration::from_secs(3600)))
}

fn create(engine: &Engine, config: TopicConfig) -> Result<Topic> {
    engine.create_topic(TOPIC, config.retention(None)).wait()
}

fn join(engine: &Engine, config: ConsumerConfig) -> Result<Consumer> {
    engine.consumer(&[TOPIC], config).wait()
}

fn segments(engine: &Engine, size: u32, meter: &mut Meter) -> Result<()> {
    let log = create(engine, TopicConfig::default().segment_bytes(SEGMENT_BYTES))?.partition(0)?;
    meter.step("Roll, and seek by time after each", || {
        (0..i64::from(size)).try_for_each(|time| {
            let offset = log.append(Record::new(&VALUE).timestamp(time)).wait()?.offset;
            assert_eq!(log.reader(Seek::Timestamp(time)).wait()?.position(), offset);
            Ok(())
        })
    })?;
    meter.step("Delete one at a time", || {
        (1..u64::from(size)).try_for_each(|offset| log.truncate_before(offset).wait())
    })?;
    let stats = engine.stats();
    assert_eq!([stats.rolls, stats.segments_deleted], [u64::from(size) - 1; 2]);
    Ok(())
}

fn compaction(engine: &Engine, size: u32, meter: &mut Meter) -> Result<()> {
    let config = TopicConfig::default().cleanup_policy(CleanupPolicy::Compact);
    let log = create(engine, config.segment_bytes(SEGMENT_BYTES))?.partition(0)?;
    let mut producer = log.producer();
    for key in (0..size).map(u32::to_be_bytes) {
        let records = [Record::new("old").key(&key), Record::new(&VALUE).key(&key)];
        producer.send_batch(&records).wait()?;
    }
    producer.flush().wait()?;
    meter.step("Rewrite every segment", || log.maintain().wait())?;
    assert!(log.fetch(2 * u64::from(size) - 2).wait()?.is_none());
    Ok(())
}

fn topics(engine: &Engine, size: u32, meter: &mut Meter) -> Result<()> {
    let names = Vec::from_iter((0..size).map(|number| format!("topic.{number}")));
    let create_and_read = |name: &String| {
        engine.create_topic(name, TopicConfig::default()).wait()?;
        engine.consumer(&[name], ConsumerConfig::default().group(name)).wait()
    };
    let _consumers = meter.step("Create, each with a group", || {
        names.iter().map(create_and_read).collect::<Result<Vec<_>>>()
    })?;
    meter.step("Delete", || names.iter().try_for_each(|name| engine.delete_topic(name).wait()))
}

fn join_and_leave(
    engine: &Engine,
    configs: impl Iterator<Item = ConsumerConfig>,
    meter: &mut Meter,
) -> Result<()> {
    let joining = configs.map(|config| join(engine, config));
    let consumers = meter.step("Join", || joining.collect::<Result<Vec<_>>>())?;
    meter.step("Leave", || drop(consumers));
    Ok(())
}

fn groups(engine: &Engine, size: u32, meter: &mut Meter) -> Result<()> {
    create(engine, TopicConfig::default())?;
    let configs = (0..size).map(|number| ConsumerConfig::default().group(&number.to_string()));
    join_and_leave(engine, configs, meter)
}

/// The partitions are the same at both sizes, since the moves that joins force grow with them too.
fn members(engine: &Engine, size: u32, meter: &mut Meter) -> Result<()> {
    create(engine, TopicConfig::default().partitions(1000))?;
    let config = ConsumerConfig::default().group("all").assignor(Assignor::Sticky);
    join_and_leave(engine, std::iter::repeat_n(config, size as usize), meter)
}

fn idle(engine: &Engine, size: u32, meter: &mut Meter) -> Result<()> {
    let busy = create(engine, TopicConfig::default().partitions(size + 1))?.partition(0)?;
    let mut consumer = meter.step("Join, and poll once", || {
        let mut consumer = join(engine, ConsumerConfig::default().group("all"))?;
        consumer.poll().wait().map(|_| consumer)
    })?;
    let append = || busy.append(Record::new(&VALUE)).wait().map(drop);
    (0..100_000).try_for_each(|_| append())?;
    let mut poll = |finds_batch| {
        consumer.poll().wait().map(|delivery| assert_eq!(delivery.is_some(), finds_batch))
    };
    meter.step("100,000 polls that find a batch", || (0..100_000).try_for_each(|_| poll(true)))?;
    meter.step("100,000 that find none", || (0..100_000).try_for_each(|_| poll(false)))?;
    meter.step("10,000 times wait, append, read and commit", || {
        (0..10_000).try_for_each(|_| {
            let appended = busy.append(Record::new(&VALUE));
            let (read, appended) =
                futures_util::future::join(consumer.poll_or_wait(), appended).wait();
            appended.and(read.map(drop))?;
            consumer.commit().wait()
        })
    })
}
