//! The engine's and the endpoint's figures, for Prometheus.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::net::TcpStream;
use uringlog::{Latencies, Topic};

use crate::node::Node;
use crate::wire::APIS;

const LONGEST_SCRAPE: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const BUCKET_SECONDS: [f64; 14] =
    [1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, f64::MAX];

struct Figures(Arc<Node>);

impl fmt::Debug for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Figures")
    }
}

fn histogram(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    latencies: &Latencies,
) -> fmt::Result {
    let mut buckets = BUCKET_SECONDS.map(|bound| (bound, 0));
    for (latency, count) in latencies.buckets() {
        buckets[BUCKET_SECONDS.partition_point(|&bound| bound < latency.as_secs_f64())].1 += count;
    }
    let sum = latencies.mean().as_secs_f64() * latencies.count() as f64;
    out.encode_descriptor(name, help, None, MetricType::Histogram)?.encode_histogram::<NoLabelSet>(
        sum,
        latencies.count(),
        &buckets,
        None,
    )
}

impl Collector for Figures {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let (node, stats) = (&self.0, self.0.engine.stats());
        let (counters, read) = (&node.counters, |counter: &AtomicU64| counter.load(Relaxed));
        for (name, help, value) in [
            ("records", "Records acknowledged.", stats.records),
            ("appended_bytes", "Bytes acknowledged.", stats.bytes),
            ("writes", "Writes to segments.", stats.writes),
            ("syncs", "Syncs of appended data.", stats.syncs),
            ("rolls", "Segments started by a roll.", stats.rolls),
            (
                "segments_deleted",
                "Segments removed from the head of a log.",
                stats.segments_deleted,
            ),
            ("compactions", "Passes of compaction.", stats.compactions),
            (
                "maintenance_failures",
                "Failed runs of retention or compaction.",
                stats.maintenance_failures,
            ),
            ("broker_received_bytes", "Bytes of requests.", read(&counters.bytes_received)),
            ("broker_sent_bytes", "Bytes of responses.", read(&counters.bytes_sent)),
            (
                "broker_refused_batches",
                "Writes answered with an error.",
                read(&counters.batches_refused),
            ),
            ("broker_repeated_batches", "Duplicates caught.", read(&node.producers.repeats_caught)),
            (
                "broker_dropped_connections",
                "Connections closed for a fault or a limit.",
                read(&counters.connections_dropped),
            ),
        ] {
            out.encode_descriptor(name, help, None, MetricType::Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        for (name, help, value) in [
            ("queued_records", "Records admitted and not yet acknowledged.", stats.queue_depth),
            ("memory_budget_bytes", "The engine's memory budget.", stats.memory_budget as u64),
            ("memory_used_bytes", "How much of that is in use.", stats.memory_used as u64),
            ("index_memory_bytes", "Indexes in memory or mapped.", stats.index_memory as u64),
            ("broker_connections", "Open connections.", read(&counters.connections)),
            (
                "broker_buffered_bytes",
                "How much of buffered.max.bytes is in use.",
                node.buffers.used() as u64,
            ),
            (
                "broker_group_members",
                "Clients that are in a group.",
                node.groups.member_count() as u64,
            ),
        ] {
            out.encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&(value as i64))?;
        }
        histogram(
            &mut out,
            "append_seconds",
            "From admission to acknowledgement.",
            &stats.append_latency,
        )?;
        histogram(
            &mut out,
            "sync_seconds",
            "From submitting a sync to its completion.",
            &stats.sync_latency,
        )?;

        let mut family = out.encode_descriptor(
            "broker_requests",
            "Requests received.",
            None,
            MetricType::Counter,
        )?;
        for (api, count) in APIS.iter().zip(&counters.requests) {
            family
                .encode_family(&[("api", format!("{:?}", api.key))])?
                .encode_counter::<NoLabelSet, _, u64>(&read(count), None)?;
        }
        let partitions = Vec::from_iter(node.engine.topics().iter().flat_map(Topic::partitions));
        for (name, help, is_end) in [
            ("start_offset", "A partition's first offset.", false),
            ("end_offset", "The offset after a partition's last record.", true),
        ] {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for partition in &partitions {
                let Ok(offsets) = partition.offsets() else { continue };
                let labels = [
                    ("topic", partition.topic().name().to_owned()),
                    ("partition", partition.index().to_string()),
                ];
                family
                    .encode_family(&labels)?
                    .encode_gauge(&(if is_end { offsets.end } else { offsets.start } as i64))?;
            }
        }
        Ok(())
    }
}

pub fn render(node: Arc<Node>) -> String {
    let (mut registry, mut page) = (Registry::with_prefix("uringlog"), String::new());
    registry.register_collector(Box::new(Figures(node)));
    let _a_string_cannot_fail = text::encode(&mut page, &registry);
    page
}

/// Answers one request.
pub async fn serve(node: Arc<Node>, socket: TcpStream) {
    let answer = |request: Request<_>| {
        let mut response = Response::new(String::new());
        if request.uri().path() == "/metrics" {
            *response.body_mut() = render(Arc::clone(&node));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(OPEN_METRICS));
        } else {
            *response.status_mut() = StatusCode::NOT_FOUND;
        }
        std::future::ready(Ok::<_, Infallible>(response))
    };
    let scrape = http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(socket), service_fn(answer));
    let _only_the_scraper_suffers = tokio::time::timeout(LONGEST_SCRAPE, scrape).await;
}
