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
use uringlog::Stats;

use crate::node::Node;
use crate::wire::APIS;

const LONGEST_SCRAPE: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

struct Figures(Arc<Node>);

impl fmt::Debug for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Figures")
    }
}

impl Collector for Figures {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let node = &self.0;
        let (counters, read) = (&node.counters, |counter: &AtomicU64| counter.load(Relaxed));
        for (name, help, value) in [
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
        Ok(())
    }
}

/// Without the groups' lag, which takes a wait.
pub fn render(node: Arc<Node>) -> String {
    let stats = node.engine.stats();
    render_with(node, &stats)
}

fn render_with(node: Arc<Node>, stats: &Stats) -> String {
    let (mut registry, mut page) = (Registry::with_prefix("uringlog"), String::new());
    registry.register_collector(Box::new(Figures(node)));
    let _a_string_cannot_fail = text::encode_registry(&mut page, &registry);
    page + &stats.to_prometheus()
}

/// Answers one request.
pub async fn serve(node: Arc<Node>, socket: TcpStream) {
    let answer = async |request: Request<_>| {
        let mut response = Response::new(String::new());
        if request.uri().path() == "/metrics" {
            // The other figures matter all the more when the commits cannot be read.
            let stats = node.engine.stats_with_lag().await.unwrap_or_else(|_| node.engine.stats());
            *response.body_mut() = render_with(Arc::clone(&node), &stats);
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(OPEN_METRICS));
        } else {
            *response.status_mut() = StatusCode::NOT_FOUND;
        }
        Ok::<_, Infallible>(response)
    };
    let scrape = http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(socket), service_fn(answer));
    let _only_the_scraper_suffers = tokio::time::timeout(LONGEST_SCRAPE, scrape).await;
}
