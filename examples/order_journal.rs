//! An order gateway whose only store is the log.
//!
//! ```sh
//! cargo run --example order_journal -- data 127.0.0.1:3000
//! curl -d paid localhost:3000/orders/17      # {"partition":0,"offset":0}, once it is on disk
//! curl localhost:3000/journal/0/0            # partition 0, from offset 0
//! curl localhost:3000/ready localhost:3000/metrics
//! curl -X POST localhost:3000/backup         # to data.backup, which opens as `data` does
//! ```
//!
//! ```text
//! request --+-> orders --> projector --+-> shipments
//!           `-> ledger                 `-> outbox --> relay --> standard output
//! ```
//!
//! Each fork is one atomic append, so a crash leaves no order without its ledger entry, and no order
//! shipped twice. The relay leaves the log, and so can only send each message at least once.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use uringlog::{
    AtomicAppend, BackupConfig, ConsumerConfig, Engine, EngineConfig, Error, Partition, Record,
    Seek, Topic, TopicConfig,
};

const PAGE_LEN: usize = 100;
/// An order's key and event together. With this, a batch of orders fits one atomic append twice over.
const LARGEST_ORDER: usize = 1024;

type Reply<T = Json<Value>> = Result<T, (StatusCode, String)>;

#[derive(Clone)]
struct Gateway {
    engine: Engine,
    orders: Topic,
    ledger: Partition,
    backup_dir: String,
}

fn refusal(error: Error) -> (StatusCode, String) {
    let status = match error {
        Error::UnknownPartition { .. } | Error::OffsetOutOfRange { .. } => StatusCode::NOT_FOUND,
        // It may be in the journal, so a client that tries again may record it twice.
        Error::OutcomeUnknown { .. } => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, error.to_string())
}

/// The key keeps an order's events in one partition, and so in order. Requests share syncs.
async fn record(State(gateway): State<Gateway>, Path(id): Path<String>, event: String) -> Reply {
    if id.len() + event.len() > LARGEST_ORDER {
        return Err((StatusCode::PAYLOAD_TOO_LARGE, format!("over {LARGEST_ORDER} bytes")));
    }
    let Gateway { engine, orders, ledger, .. } = gateway;
    let partition = orders.partition(orders.partition_for_key(&id)).map_err(refusal)?;
    let (order, mut both) = (Record::new(&event).key(&id), AtomicAppend::new());
    both.append(&partition, order).append(&ledger, order);
    let at = engine.append_atomic(&both).await.map_err(refusal)?[0];
    Ok(Json(json!({"partition": at.partition, "offset": at.offset})))
}

async fn page(State(gateway): State<Gateway>, Path((partition, from)): Path<(u32, u64)>) -> Reply {
    let partition = gateway.orders.partition(partition).map_err(refusal)?;
    let mut reader = partition.reader(Seek::Offset(from)).await.map_err(refusal)?;
    let mut events = Vec::new();
    while events.len() < PAGE_LEN
        && let Some(batch) = reader.next().await.map_err(refusal)?
    {
        events.extend(batch.records().map(|record| {
            let [order, event] =
                [record.key(), record.value()].map(|it| it.map(String::from_utf8_lossy));
            json!({"offset": record.offset(), "order": order, "event": event})
        }));
    }
    Ok(Json(json!({"events": events, "next": reader.position()})))
}

async fn ready(State(gateway): State<Gateway>) -> (StatusCode, String) {
    let health = gateway.engine.health();
    let status =
        if health.takes_appends() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, health.problems.iter().map(|problem| format!("{problem}\n")).collect())
}

async fn metrics(State(gateway): State<Gateway>) -> Reply<String> {
    Ok(gateway.engine.stats_with_lag().await.map_err(refusal)?.to_prometheus())
}

async fn backup(State(gateway): State<Gateway>) -> Reply {
    let backup = gateway.engine.backup(&gateway.backup_dir, BackupConfig::default(), |_| ());
    let report = backup.await.map_err(refusal)?;
    Ok(Json(json!({"bytes": report.bytes, "copied": report.copied_bytes})))
}

/// Makes a shipment and a message of each order, exactly once: the commit is stored with them.
async fn project(engine: Engine, shipments: Partition, outbox: Partition) -> uringlog::Result<()> {
    let mut orders =
        engine.consumer(&["orders"], ConsumerConfig::default().group("projector")).await?;
    loop {
        let (deliveries, mut work) = (orders.poll_many_or_wait(50).await?, AtomicAppend::new());
        for delivery in &deliveries {
            for order in delivery.records() {
                work.append(&shipments, order.into()).append(&outbox, order.into());
            }
            work.commit_delivery(delivery);
        }
        // The outbox is full until the relay catches up.
        while let Err(error) = engine.append_atomic(&work).await {
            if !error.is_retriable() || error.is_outcome_unknown() {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Stands for sending each message to another system. Retention frees what it has committed.
async fn relay(engine: Engine) -> uringlog::Result<()> {
    let config =
        ConsumerConfig::default().group("relay").commit_interval(Duration::from_millis(200));
    let mut outbox = engine.consumer(&["outbox"], config).await?;
    loop {
        for message in outbox.poll_or_wait().await?.records() {
            println!("sent {:?}", String::from_utf8_lossy(message.key().unwrap_or_default()));
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = std::env::args().nth(1).ok_or("usage: order_journal DIR [ADDRESS]")?;
    let address = std::env::args().nth(2).unwrap_or("127.0.0.1:3000".into());

    let engine = Engine::open_async(&dir, EngineConfig::default()).await?;
    let for_ever = TopicConfig::default().retention(None);
    let until_sent = TopicConfig::default()
        .retention(Some(Duration::ZERO))
        .retention_groups(&["relay"])
        .partition_max_bytes(Some(64 << 20));
    let orders = engine.topic_or_create("orders", for_ever.clone().partitions(4)).await?;
    let ledger = engine.topic_or_create("ledger", for_ever.clone()).await?.partition(0)?;
    let shipments = engine.topic_or_create("shipments", for_ever).await?.partition(0)?;
    let outbox = engine.topic_or_create("outbox", until_sent).await?.partition(0)?;

    let backup_dir = format!("{}.backup", dir.trim_end_matches('/'));
    let routes = Router::new()
        .route("/orders/{id}", post(record))
        .route("/journal/{partition}/{from}", get(page))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .route("/backup", post(backup))
        .with_state(Gateway { engine: engine.clone(), orders, ledger, backup_dir });
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    // The projector and the relay end only by failing, and can be dropped at any point.
    let outcome: Result<(), Box<dyn std::error::Error>> = tokio::select! {
        served = axum::serve(listener, routes).with_graceful_shutdown(stop) => served.map_err(Box::from),
        failed = project(engine.clone(), shipments, outbox) => failed.map_err(Box::from),
        failed = relay(engine.clone()) => failed.map_err(Box::from),
    };

    // Closing reports what dropping could only log.
    engine.close().await?;
    println!("closed cleanly");
    outcome
}
