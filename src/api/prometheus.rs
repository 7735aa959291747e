//! An engine's statistics, for Prometheus.

use std::fmt::{self, Write};
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabelValue, LabelValueEncoder, NoLabelSet, text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::{Lag, Latencies, Stages, Stats, TopicStats};

/// The last stands for infinity.
const BUCKET_SECONDS: [f64; 14] =
    [1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, f64::MAX];

/// A metric's name and help, and how to get its value.
type Figure<T> = (&'static str, &'static str, fn(&T) -> u64);

const COUNTERS: [Figure<Stats>; 9] = [
    ("records", "Records acknowledged.", |it| it.records),
    ("appended_bytes", "Bytes acknowledged.", |it| it.bytes),
    ("writes", "Writes that appends waited for.", |it| it.writes),
    ("syncs", "Syncs of appended data.", |it| it.syncs),
    ("rolls", "Segments started by a roll.", |it| it.rolls),
    ("segments_deleted", "Segments removed from the head of a log.", |it| it.segments_deleted),
    ("compactions", "Passes of compaction.", |it| it.compactions),
    ("maintenance_failures", "Failed runs of retention or compaction.", |it| {
        it.maintenance_failures
    }),
    ("failed_records", "Records that a fault kept from being stored.", |it| it.failed_records),
];

const GAUGES: [Figure<Stats>; 5] = [
    ("unhealthy_partitions", "Partitions that have a problem.", |it| it.unhealthy_partitions),
    ("queued_records", "Records admitted and not yet acknowledged.", |it| it.queue_depth),
    ("memory_budget_bytes", "The engine's memory budget.", |it| it.memory_budget as u64),
    ("memory_used_bytes", "How much of that is in use.", |it| it.memory_used as u64),
    ("index_memory_bytes", "Indexes in memory or mapped.", |it| it.index_memory as u64),
];

const TOPIC_COUNTERS: [Figure<TopicStats>; 4] = [
    ("topic_records", "Records acknowledged.", |it| it.records),
    ("topic_appended_bytes", "Bytes acknowledged.", |it| it.bytes),
    ("topic_read_records", "Records read.", |it| it.records_read),
    ("topic_read_bytes", "Bytes read.", |it| it.bytes_read),
];

const GROUP_GAUGES: [Figure<Lag>; 2] = [
    ("group_lag", "Offsets that a group has yet to commit.", Lag::behind),
    ("group_lost", "Offsets that were deleted before a group committed them.", Lag::lost),
];

impl Stats {
    /// All of it in the OpenMetrics text format, which Prometheus scrapes. Each name starts with
    /// `uringlog_`. The text ends the page, so put any metrics of your own before it.
    pub fn to_prometheus(&self) -> String {
        let (mut registry, mut page) = (Registry::with_prefix("uringlog"), String::new());
        registry.register_collector(Box::new(Figures(self.clone())));
        let _a_string_cannot_fail = text::encode(&mut page, &registry);
        page
    }
}

/// The encoder escapes nothing itself, and a group's name can be any text.
struct Escaped<'a>(&'a str);

impl EncodeLabelValue for Escaped<'_> {
    fn encode(&self, out: &mut LabelValueEncoder<'_>) -> fmt::Result {
        out.write_str(&self.0.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))
    }
}

#[derive(Debug)]
struct Figures(Stats);

impl Collector for Figures {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let stats = &self.0;
        for (name, help, value) in COUNTERS {
            out.encode_descriptor(name, help, None, MetricType::Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&value(stats), None)?;
        }
        for (name, help, value) in GAUGES {
            out.encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&(value(stats) as i64))?;
        }
        let help =
            ["From admission to acknowledgement.", "From submitting a sync to its completion."];
        histogram(&mut out, "append_seconds", help[0], &stats.append_latency)?;
        histogram(&mut out, "sync_seconds", help[1], &stats.sync_latency)?;
        let Stages { queue, write, sync, wake } = &stats.stages;
        for (name, help, stage) in [
            ("stage_queue_seconds", "From admission until the write begins.", queue),
            ("stage_write_seconds", "Copying and writing.", write),
            ("stage_sync_seconds", "From the write's end to the acknowledgement.", sync),
            (
                "stage_wake_seconds",
                "From the acknowledgement until the caller runs; sampled.",
                wake,
            ),
        ] {
            histogram(&mut out, name, help, stage)?;
        }
        topics(&mut out, stats)?;
        groups(&mut out, stats)
    }
}

fn histogram(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    latencies: &Latencies,
) -> fmt::Result {
    let mut below = 0;
    let buckets = BUCKET_SECONDS.map(|bound| {
        let count =
            latencies.count_up_to(Duration::try_from_secs_f64(bound).unwrap_or(Duration::MAX));
        (bound, count - std::mem::replace(&mut below, count))
    });
    let (sum, count) = (latencies.sum().as_secs_f64(), latencies.count());
    out.encode_descriptor(name, help, None, MetricType::Histogram)?
        .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
}

fn topics(out: &mut DescriptorEncoder<'_>, stats: &Stats) -> fmt::Result {
    for (name, help, value) in TOPIC_COUNTERS {
        let mut family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
        for (topic, figures) in &stats.topics {
            family
                .encode_family(&[("topic", topic.as_str())])?
                .encode_counter::<NoLabelSet, _, u64>(&value(figures), None)?;
        }
    }
    for (name, help, is_end) in [
        ("start_offset", "A partition's first offset.", false),
        ("end_offset", "The offset after a partition's last record.", true),
    ] {
        let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (topic, figures) in &stats.topics {
            for (partition, offsets) in &figures.offsets {
                family
                    .encode_family(&[
                        ("topic", topic.as_str()),
                        ("partition", &partition.to_string()),
                    ])?
                    .encode_gauge(&(if is_end { offsets.end } else { offsets.start } as i64))?;
            }
        }
    }
    Ok(())
}

fn groups(out: &mut DescriptorEncoder<'_>, stats: &Stats) -> fmt::Result {
    for (name, help, value) in GROUP_GAUGES {
        let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (group, lags) in &stats.groups {
            for lag in lags {
                let partition = lag.partition.to_string();
                let labels = [("group", group), ("topic", &lag.topic), ("partition", &partition)];
                family
                    .encode_family(&labels.map(|(name, value)| (name, Escaped(value))))?
                    .encode_gauge(&(value(lag) as i64))?;
            }
        }
    }
    Ok(())
}
