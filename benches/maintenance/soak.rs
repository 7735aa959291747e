//! Everything at once on small segments, for long enough to show a leak.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use uringlog::{
    CleanupPolicy, ConsumerConfig, Engine, EngineConfig, Error, Record, Result, TopicConfig, Wait,
};

use crate::{paced, scratch_dir};

const TOPICS: [&str; 3] = ["by-age", "by-size", "state"];
const FIGURES: [&str; 4] = ["Resident KiB", "Descriptors", "Mappings", "Disk KiB"];
/// The last third's mean may be this many times the middle third's.
const TOLERANCE: f64 = 1.1;

/// Files come and go while it counts.
fn disk_kib(dir: &Path) -> u64 {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|it| it.metadata().map_or(0, |it| it.blocks() / 2) + disk_kib(&it.path())).sum()
}

fn measure(dir: &Path) -> [u64; 4] {
    let read = |name| fs::read_to_string(format!("/proc/self/{name}")).expect("/proc is missing");
    let status = read("status");
    let resident = status
        .split_once("VmRSS:")
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    let descriptors = fs::read_dir("/proc/self/fd").expect("/proc is missing").count();
    [
        resident.expect("no VmRSS"),
        descriptors as u64,
        read("maps").lines().count() as u64,
        disk_kib(dir),
    ]
}

fn produce(engine: &Engine, length: Duration) -> Result<()> {
    let producer = |name| engine.topic(name).map(|topic| topic.producer());
    let mut producers = TOPICS.into_iter().map(producer).collect::<Result<Vec<_>>>()?;
    for (step, _) in paced(6_000, length) {
        // Keys come, and later go for good.
        let key = (step / 60 + fastrand::u64(..1000)).to_be_bytes();
        let gone = (step / 60).wrapping_sub(1).to_be_bytes();
        let record = if step % 60 == 2 {
            Record::null().key(&gone)
        } else {
            Record::new(&[7; 500]).key(&key)
        };
        producers[step as usize % 3].send(record).wait()?;
    }
    producers.iter_mut().try_for_each(|producer| producer.flush().wait())
}

/// Joins, reads, commits and leaves, until the engine closes. Gives the records read.
fn consume(engine: &Engine, group: Option<&str>) -> Result<u64> {
    let config = ConsumerConfig::default().skip_deleted(true);
    let (config, mut records) = (group.map_or(config.clone(), |name| config.group(name)), 0);
    let mut visit = || -> Result<()> {
        let mut consumer = engine.consumer(&TOPICS, config.clone()).wait()?;
        for count in 1..50_000 {
            records += consumer.poll_or_wait().wait()?.records().count() as u64;
            if group.is_some() && count % 50 == 0 {
                consumer.commit().wait().or_else(|error| {
                    matches!(error, Error::NotAssigned { .. }).then_some(()).ok_or(error)
                })?;
            }
        }
        Ok(())
    };
    loop {
        match visit() {
            Ok(()) => {}
            Err(Error::Closed) => return Ok(records),
            Err(error) => return Err(error),
        }
    }
}

/// A Raft log that is cut at both ends, and a topic that comes and goes.
fn churn(engine: &Engine, config: &TopicConfig, length: Duration) -> Result<()> {
    let raft = engine.create_topic("raft", config.clone()).wait()?.partition(0)?;
    for _ in paced(2, length) {
        let end = raft.append_batch(&[Record::new(&[7; 500]); 100]).wait()?.offset + 100;
        raft.truncate_from(end - 10).wait()?;
        raft.truncate_before(end.saturating_sub(1000)).wait()?;
        engine.create_topic("brief", config.clone()).wait()?.append(Record::new("x")).wait()?;
        engine.delete_topic("brief").wait()?;
    }
    Ok(())
}

pub fn run(length: Duration) -> Result<bool> {
    let (dir, second) = (scratch_dir(), Duration::from_secs(1));
    let settings = EngineConfig::default().retention_check_interval(second).cleaner_backoff(second);
    let (engine, small) =
        (Engine::open(&dir, settings.clone())?, TopicConfig::default().segment_bytes(256 << 10));
    let configs = [
        small.clone().retention(Some(30 * second)),
        small.clone().retention_bytes(Some(16 << 20)),
        small.clone().cleanup_policy(CleanupPolicy::Compact).tombstone_retention(10 * second),
    ];
    for (name, config) in TOPICS.into_iter().zip(configs) {
        engine.create_topic(name, config.partitions(2)).wait()?;
    }
    let outside = Engine::open_read_only(&dir, settings)?;
    let (samples, stats, read) = thread::scope(|scope| {
        let writers = [
            scope.spawn(|| produce(&engine, length)),
            scope.spawn(|| churn(&engine, &small, length)),
        ];
        let readers = [(&engine, Some("g")), (&engine, Some("g")), (&outside, None)]
            .map(|(engine, group)| scope.spawn(move || consume(engine, group)));
        let samples: Vec<_> = paced(1, length).map(|_| measure(dir.path())).collect();
        let written = writers.map(|it| it.join().expect("a writer panicked"));
        let (stats, closed) = (engine.stats(), [outside.close().wait(), engine.close().wait()]);
        let read = readers
            .into_iter()
            .map(|it| it.join().expect("a reader panicked"))
            .collect::<Result<Vec<_>>>();
        written
            .into_iter()
            .chain(closed)
            .collect::<Result<()>>()
            .and(read)
            .map(|read| (samples, stats, read))
    })?;

    println!(
        "{} records, {} rolls, {} segments deleted, {} passes, {} failures; the consumers read {read:?}\n",
        stats.records,
        stats.rolls,
        stats.segments_deleted,
        stats.compactions,
        stats.maintenance_failures
    );
    println!("| Mean | First third | Second | Last |\n|---|---:|---:|---:|");
    let mut is_level = true;
    for (at, name) in FIGURES.into_iter().enumerate() {
        let mean = |third: &[[u64; 4]]| {
            third.iter().map(|it| it[at]).sum::<u64>() as f64 / third.len() as f64
        };
        let means: Vec<_> = samples.chunks_exact(samples.len() / 3).map(mean).collect();
        println!("| {name} | {:.0} | {:.0} | {:.0} |", means[0], means[1], means[2]);
        is_level &= means[2] <= TOLERANCE * means[1];
    }
    let is_sound = uringlog::verify(&dir, EngineConfig::default())?.is_sound();
    println!("\nLevel within {TOLERANCE}×: {is_level}. The files are sound: {is_sound}.");
    Ok(is_level && is_sound && stats.maintenance_failures == 0)
}
