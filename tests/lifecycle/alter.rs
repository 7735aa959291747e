//! Changing one setting while others change theirs.

use std::thread;

use uringlog::{Error, Result, TopicConfig, Wait};

use crate::assert_fails;
use crate::kit::small;
use crate::support::site::{TOPIC, close, on_every_setup, topic};

const COUNTER: &str = "segment.jitter.ms";

fn add_one(config: TopicConfig) -> Result<TopicConfig> {
    let present: u64 = config.get(COUNTER).unwrap().parse().unwrap();
    config.set(COUNTER, &(present + 1).to_string())
}

#[test]
fn concurrent_changes_lose_no_update() {
    on_every_setup(|site| {
        let names = ["flush.ms", "retention.ms", "segment.ms", "delete.retention.ms"];
        let engine = site.open();
        let topic = &topic(&engine, small());
        thread::scope(|scope| {
            for name in names {
                scope.spawn(move || {
                    topic.alter(move |config| config.set(name, "77")).wait().unwrap();
                    (0..5).for_each(|_| topic.alter(add_one).wait().unwrap());
                });
            }
            topic.alter(|config| Ok(config.partitions(3))).wait().unwrap();
        });
        let set = |config: TopicConfig, name| config.set(name, "77").unwrap();
        let expected =
            names.into_iter().fold(small(), set).set(COUNTER, "20").unwrap().partitions(3);
        assert_eq!(topic.config(), expected);
        close(&engine);
        assert_eq!(site.open().topic(TOPIC).unwrap().config(), expected);
    });
}

#[test]
fn a_change_that_fails_changes_nothing() {
    on_every_setup(|site| {
        let engine = site.open();
        let topic = topic(&engine, small().partitions(2));
        let unknown = topic.alter(|config| add_one(config)?.set("no.such", "1"));
        assert_fails!(unknown.wait(), Error::UnknownSetting { .. });
        let fewer = topic.alter(|config| add_one(config.partitions(1)));
        assert_fails!(fewer.wait(), Error::InvalidSetting { .. });
        assert_eq!(topic.config(), small().partitions(2));
        engine.delete_topic(TOPIC).wait().unwrap();
        assert_fails!(topic.alter(add_one).wait(), Error::UnknownTopic { .. });
    });
}
