//! An order journal in an axum service, with a clean shutdown.
//!
//! ```sh
//! cargo run --example order_journal -- data 127.0.0.1:3000
//! curl -d paid localhost:3000/orders/17      # {"partition":0,"offset":0}, once it is on disk
//! curl localhost:3000/journal/0/0            # partition 0, from offset 0
//! ```

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use uringlog::{Engine, EngineConfig, Error, Record, Seek, Topic, TopicConfig};

const PAGE_LEN: usize = 100;

type Reply = Result<Json<Value>, (StatusCode, String)>;

fn refusal(error: Error) -> (StatusCode, String) {
    let status = match error {
        Error::UnknownPartition { .. } | Error::OffsetOutOfRange { .. } => StatusCode::NOT_FOUND,
        Error::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
        // It may be in the journal, so a client that tries again may record it twice.
        Error::OutcomeUnknown { .. } => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, error.to_string())
}

/// The key keeps an order's events in one partition, and so in order. Requests share syncs.
async fn record(State(orders): State<Topic>, Path(id): Path<String>, event: String) -> Reply {
    let at = orders.append(Record::new(&event).key(&id)).await.map_err(refusal)?;
    Ok(Json(json!({"partition": at.partition, "offset": at.offset})))
}

async fn page(State(orders): State<Topic>, Path((partition, from)): Path<(u32, u64)>) -> Reply {
    let partition = orders.partition(partition).map_err(refusal)?;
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

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = std::env::args().nth(1).ok_or("usage: order_journal DIR [ADDRESS]")?;
    let address = std::env::args().nth(2).unwrap_or("127.0.0.1:3000".into());

    // Opening blocks while it recovers, so do it before serving.
    let engine = Engine::open(dir, EngineConfig::default())?;
    let config = TopicConfig::default().partitions(4).retention(None);
    let orders = engine.topic_or_create("orders", config).await?;

    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let routes = Router::new()
        .route("/orders/{id}", post(record))
        .route("/journal/{partition}/{from}", get(page))
        .with_state(orders);
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    let served = axum::serve(listener, routes).with_graceful_shutdown(stop).await;

    // The last request has been answered. Closing reports what dropping could only log.
    engine.close().await?;
    println!("closed cleanly");
    Ok(served?)
}
