//! Passing on what was read, and asking a log or a batch about itself.

use std::time::Duration;

use futures_executor::{block_on, block_on_stream};
use uringlog::{
    AckLevel, BatchInfo, CleanupPolicy, Engine, Error, Header, Record, Seek, TopicConfig, Wait,
};

use crate::assert_fails;
use crate::kit::{read_all, small};
use crate::support::entry::{append_batches, numbered, reader};
use crate::support::site::{TOPIC, close, on_every_setup};
use crate::support::waiting::HOUR;

#[test]
fn a_record_that_was_read_is_appended_as_it_was() {
    on_every_setup(|site| {
        let (engine, source) = site.open_log(small().partitions(3));
        let headers = [Header::new("a", "1"), Header::null("a")];
        let records = [Record::null().key("k").headers(&headers).timestamp(-1), Record::new("")];
        source.append_batch(&records).wait().unwrap();
        let [streamed, fetched] = [1, 2].map(|it| source.topic().partition(it).unwrap());
        let mut batches = block_on_stream(reader(&source, Seek::Earliest).into_stream());
        for record in batches.next().unwrap().unwrap().records() {
            streamed.append(record.into()).wait().unwrap();
            fetched
                .append((&source.fetch(record.offset()).wait().unwrap().unwrap()).into())
                .wait()
                .unwrap();
        }
        assert_eq!(
            [read_all(&streamed), read_all(&fetched)],
            [read_all(&source), read_all(&source)]
        );
        close(&engine);
        assert!(batches.next().is_none());
    });
}

#[test]
fn a_batch_header_and_the_synced_end_can_be_asked_for() {
    on_every_setup(|site| {
        let engine = block_on(Engine::open_async(&site.dir, site.config())).unwrap();
        assert_fails!(block_on(Engine::open_async(&site.dir, site.config())), Error::Locked { .. });
        let config = small().flush_interval(HOUR);
        let partition = engine.create_topic(TOPIC, config).wait().unwrap().partition(0).unwrap();
        append_batches(&partition, numbered(0..5).chunks(3));
        let batch = reader(&partition, Seek::Offset(4)).next_encoded().wait().unwrap().unwrap();
        let info = BatchInfo::of(&batch).unwrap();
        assert_eq!(
            (info.offsets, info.record_count, info.len, info.producer_id),
            (3..5, 2, batch.len(), None)
        );
        assert_eq!(info.max_timestamp, numbered(4..5)[0].timestamp);
        assert_fails!(BatchInfo::of(&batch[..60]), Error::InvalidRecord { .. });
        close(&engine);

        let (_engine, partition) = site.reopen_log();
        let mut producer = partition.producer().ack_level(AckLevel::Written);
        producer.send(Record::new("v")).wait().unwrap().wait().unwrap();
        assert_eq!((partition.synced_end(), partition.offsets().unwrap().end), (5, 6));
        partition.flush().wait().unwrap();
        assert_eq!(partition.synced_end(), 6);
        let outside = block_on(Engine::open_read_only_async(&site.dir, site.config())).unwrap();
        assert_eq!(outside.topic(TOPIC).unwrap().partition(0).unwrap().offsets().unwrap(), 0..6);
    });
}

#[test]
fn getters_give_what_was_set_by_name() {
    let settings = [
        ("retention.ms", "-1"),
        ("retention.bytes", "7"),
        ("segment.ms", "9"),
        ("cleanup.policy", "compact"),
    ];
    let config = settings
        .iter()
        .fold(TopicConfig::default(), |it, (name, value)| it.set(name, value).unwrap());
    assert_eq!((config.get_retention(), config.get_retention_bytes()), (None, Some(7)));
    assert_eq!(
        (config.get_segment_age(), config.get_cleanup_policy()),
        (Duration::from_millis(9), CleanupPolicy::Compact)
    );
    assert_eq!((config.get_partitions(), config.get_min_cleanable_dirty_ratio()), (1, 0.5));
}
