//! Statistics and `tracing` events.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use uringlog::TopicConfig;

use crate::support::child::on_every_setup_in_own_process;
use crate::support::entry::{Entry, append, append_batches, fetch, numbered, replay, send};
use crate::support::site::{close, on_every_setup, topic};
use crate::support::waiting::eventually;

#[test]
fn statistics_add_up_over_shards_and_agree_with_the_files() {
    on_every_setup(|site| {
        let engine = site.open_with(site.config().shards(2).memory_budget(8 << 20));
        let config = TopicConfig::default().partitions(2).segment_bytes(1000);
        for partition in topic(&engine, config.index_interval_bytes(0)).partitions() {
            for pair in numbered(0..20).chunks(2) {
                append_batches(&partition, [pair]);
            }
        }
        assert!(engine.stats().index_memory > 0);
        close(&engine);

        let stats = engine.stats();
        let log_bytes: usize = site.segments().iter().map(|it| it.log.len()).sum();
        assert_eq!((stats.records, stats.bytes), (40, 2 * log_bytes as u64));
        assert_eq!((stats.rolls, stats.queue_depth), (2, 0));
        assert_eq!(stats.memory_budget, 8 << 20);
        assert!(stats.writes >= 20 && stats.syncs >= 20, "{stats:?}");
        assert_eq!(stats.records_per_sync(), 40.0 / stats.syncs as f64);
        assert_eq!(stats.sync_latency.count(), stats.syncs);
        assert!((20..=40).contains(&stats.append_latency.count()));

        for latencies in [&stats.append_latency, &stats.sync_latency] {
            let [median, tail] = [50.0, 99.0].map(|rank| latencies.percentile(rank));
            assert!(Duration::ZERO < median && median <= tail && tail <= latencies.max());
            assert!(Duration::ZERO < latencies.mean() && latencies.mean() <= latencies.max());
            let in_buckets: u64 = latencies.buckets().map(|(_, count)| count).sum();
            assert_eq!(in_buckets, latencies.count());
        }
    });
}

#[test]
fn statistics_start_from_zero_at_each_open() {
    on_every_setup(|site| {
        append(&site.open_log(TopicConfig::default()).1, &Entry::numbered(0));
        let stats = site.open().stats();
        assert_eq!((stats.records, stats.bytes, stats.queue_depth), (0, 0, 0));
        assert_eq!(stats.records_per_sync(), 0.0);
        assert_eq!(stats.append_latency.count(), 0);
    });
}

#[test]
fn queue_depth_counts_records_until_they_are_acknowledged() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        let mut producer = partition.producer();
        eventually("a snapshot catches records in flight", || {
            eventually("the queue is empty", || engine.stats().queue_depth == 0);
            for entry in numbered(0..100) {
                send(&mut producer, &entry);
            }
            let depth = engine.stats().queue_depth;
            assert!(depth <= 100, "{depth}");
            depth > 0
        });
    });
}

static EVENTS_AND_SPANS: AtomicU64 = AtomicU64::new(0);

struct CountEverything;

impl Subscriber for CountEverything {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(EVENTS_AND_SPANS.fetch_add(1, Ordering::SeqCst) + 1)
    }

    fn event(&self, _: &Event<'_>) {
        EVENTS_AND_SPANS.fetch_add(1, Ordering::SeqCst);
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn opening_and_rolling_are_traced_but_appending_and_reading_are_not() {
    on_every_setup_in_own_process(|site| {
        tracing::subscriber::set_global_default(CountEverything).unwrap();
        let traced = || EVENTS_AND_SPANS.load(Ordering::SeqCst);
        let one_segment = TopicConfig::default().segment_bytes(200 * Entry::BATCH_BYTES);
        let (_engine, partition) = site.open_log(one_segment);
        let at_open = traced();
        assert!(at_open > 0);

        for entry in numbered(0..200) {
            let at = append(&partition, &entry);
            assert_eq!(fetch(&partition, at.offset), Some(entry));
        }
        replay(&partition);
        let before_roll = traced();
        assert!(before_roll - at_open < 10, "{at_open}, then {before_roll}");

        append(&partition, &Entry::numbered(200));
        eventually("the roll is traced", || traced() > before_roll);
    });
}
