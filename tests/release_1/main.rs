//! A program written against release 1, which uses every public item of the library.
//!
//! **These files are never edited.** If they stop compiling or passing, a user's program has too,
//! so mend the library. They share no code with the other tests, and assert only what release 1
//! documented. Annotations and suffixes on numbers are there to pin types.

#![allow(warnings, clippy::all, reason = "a later lint or deprecation must not force an edit")]

mod appending;
mod consuming;
mod engine;
mod errors;
mod inspecting;
mod reading;
mod settings;
mod traits;

use tempfile::TempDir;
use uringlog::{
    Engine, EngineConfig, Partition, Reader, Record, Result, Seek, Topic, TopicConfig, Wait,
};

/// Fails unless `$result` is this variant of `Error`, and the guard holds for its fields.
macro_rules! assert_fails {
    ($result:expr, $variant:ident { $($field:ident),* } $(if $guard:expr)?) => {
        match $result {
            Err(uringlog::Error::$variant { $($field,)* .. }) $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($variant $(if $guard)?)),
        }
    };
}
use assert_fails;

fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// With no background maintenance, which would expire records that have old timestamps, and no
/// merging, so that each append is a batch.
fn config() -> EngineConfig {
    EngineConfig::default().shards(1).pin(false).background_maintenance(false).merge_bytes(0)
}

/// Runs a scenario. The bound proves that every future which it awaits is `Send`.
fn run(scenario: impl Future<Output = Result<()>> + Send) {
    scenario.wait().unwrap();
}

/// An engine with one topic, named "events". The directory is dropped last.
struct Site {
    engine: Engine,
    topic: Topic,
    first: Partition,
    dir: TempDir,
}

impl Site {
    async fn new(settings: TopicConfig) -> Result<Self> {
        let dir = scratch();
        let engine: Engine = Engine::open(dir.path(), config())?;
        let topic: Topic = engine.create_topic("events", settings).await?;
        let first: Partition = topic.partition(0_u32)?;
        Ok(Self { engine, topic, first, dir })
    }

    /// Each partition holds "a", "b" and "c", with timestamps 1000, 2000 and 3000.
    async fn filled(partitions: u32) -> Result<Self> {
        let site = Self::new(TopicConfig::default().partitions(partitions).retention(None)).await?;
        for partition in site.topic.partitions() {
            for (value, timestamp) in [("a", 1000), ("b", 2000), ("c", 3000)] {
                partition.append(Record::new(value).timestamp(timestamp)).await?;
            }
        }
        Ok(site)
    }
}

/// The values from the reader's position to the end, joined.
async fn rest(reader: &mut Reader) -> Result<String> {
    let mut values = Vec::new();
    while let Some(batch) = reader.next().await? {
        values.extend(batch.records().flat_map(|record| record.value().unwrap_or_default()));
    }
    Ok(String::from_utf8(values).unwrap())
}

async fn contents(partition: &Partition) -> Result<String> {
    rest(&mut partition.reader(Seek::Earliest).await?).await
}

/// A caller may hold an iterator across an `await` in a spawned task.
fn collect<T>(items: impl Iterator<Item = T> + Send) -> Vec<T> {
    items.collect()
}
