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

#[test]
fn each_getter_gives_what_its_setter_was_given() {
    macro_rules! check {
        ($($setter:ident $getter:ident $value:expr;)*) => {
            let config = TopicConfig::default()$(.$setter($value))*;
            $(assert_eq!(config.$getter(), $value, stringify!($getter));)*
        };
    }
    let ms = std::time::Duration::from_millis;
    check! {
        partitions get_partitions 2;
        segment_bytes get_segment_bytes 1003;
        segment_age get_segment_age ms(1004);
        segment_jitter get_segment_jitter ms(1005);
        segment_index_bytes get_segment_index_bytes 1006;
        index_interval_bytes get_index_interval_bytes 1007;
        index_interval get_index_interval ms(1008);
        max_message_bytes get_max_message_bytes 1009;
        timestamp_type get_timestamp_type uringlog::TimestampType::LogAppendTime;
        flush_messages get_flush_messages 1010;
        flush_interval get_flush_interval ms(1011);
        preallocate get_preallocate !TopicConfig::default().get_preallocate();
        compression get_compression Some(uringlog::Compression::None);
        max_uncompressed_bytes get_max_uncompressed_bytes 1012;
        cleanup_policy get_cleanup_policy uringlog::CleanupPolicy::CompactAndDelete;
        retention get_retention Some(ms(1013));
        retention_bytes get_retention_bytes Some(1014);
        retention_groups get_retention_groups &["a", "b"];
        partition_max_bytes get_partition_max_bytes Some(1015);
        tombstone_retention get_tombstone_retention ms(1016);
        min_cleanable_dirty_ratio get_min_cleanable_dirty_ratio 0.25;
        min_compaction_lag get_min_compaction_lag ms(1017);
        max_compaction_lag get_max_compaction_lag ms(1018);
    }
}
