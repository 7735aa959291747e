//! A broker on a scratch directory.

use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use uringlog::{Engine, EngineConfig, Partition, Seek, TopicConfig, Wait};
use uringlog_broker::{Broker, BrokerConfig};

pub use crate::client::*;

pub const TOPIC: &str = "events";

pub struct Rig {
    pub broker: Broker,
    pub engine: Engine,
    pub dir: TempDir,
}

pub fn scratch_dir() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn engine_config() -> EngineConfig {
    EngineConfig::default().shards(1).pin(false)
}

pub fn open(dir: &Path) -> Engine {
    Engine::open(dir, engine_config()).unwrap()
}

pub fn config(settings: &[(&str, &str)]) -> BrokerConfig {
    let config = BrokerConfig::default().listen("127.0.0.1:0".parse().unwrap());
    settings.iter().fold(config, |config, (name, value)| config.set(name, value).unwrap())
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < HANG, "it never came about");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn values(partition: &Partition) -> Vec<String> {
    let (mut reader, mut values) = (partition.reader(Seek::Earliest).wait().unwrap(), Vec::new());
    while let Some(batch) = reader.next().wait().unwrap() {
        values
            .extend(batch.records().map(|it| String::from_utf8_lossy(it.value().unwrap()).into()));
    }
    values
}

impl Rig {
    pub fn new() -> Self {
        Self::with(config(&[]), TopicConfig::default())
    }

    pub fn with(config: BrokerConfig, topic: TopicConfig) -> Self {
        let dir = scratch_dir();
        let engine = open(dir.path());
        engine.create_topic(TOPIC, topic).wait().unwrap();
        Self { broker: Broker::start(&engine, config).unwrap(), engine, dir }
    }

    pub fn restart(self) -> Self {
        self.broker.close().wait().unwrap();
        self.engine.close().wait().unwrap();
        let engine = open(self.dir.path());
        Self { broker: Broker::start(&engine, config(&[])).unwrap(), engine, dir: self.dir }
    }

    pub fn client(&self) -> Client {
        Client::to(self.broker.address())
    }

    pub fn partition(&self) -> Partition {
        self.engine.topic(TOPIC).unwrap().partition(0).unwrap()
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let (page, start) = (self.broker.metrics(), format!("uringlog_{name} "));
        page.lines().find_map(|line| line.strip_prefix(&start)).expect(name).parse().unwrap()
    }
}
