//! Clients that append without pause, and retry until they are acknowledged.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::http::Http;
use crate::nodes::{HANG, until};

const CLIENTS: usize = 6;

#[derive(Default)]
pub struct Load {
    pub addresses: Mutex<Vec<String>>,
    /// By offset, each record as a node should serve it.
    pub acknowledged: Mutex<BTreeMap<u64, Value>>,
    is_over: AtomicBool,
    /// How many sets of clients there have been. Each set has names of its own.
    runs: AtomicUsize,
}

impl Load {
    pub fn start(self: &Arc<Self>) -> JoinSet<()> {
        let first = CLIENTS * self.runs.fetch_add(1, Relaxed);
        self.is_over.store(false, Relaxed);
        (first..first + CLIENTS).map(|client| Arc::clone(self).run_client(client)).collect()
    }

    /// Each client first sees its last append through, so no outcome is left unknown.
    pub async fn stop(&self, clients: JoinSet<()>) {
        self.is_over.store(true, Relaxed);
        tokio::time::timeout(HANG, clients.join_all()).await.unwrap();
    }

    /// The offset after the last acknowledged record.
    pub fn end(&self) -> u64 {
        self.acknowledged.lock().unwrap().keys().last().map_or(0, |last| last + 1)
    }

    pub async fn until_more(&self, count: usize) {
        let len = || self.acknowledged.lock().unwrap().len();
        let wanted = len() + count;
        until("appends are acknowledged", async || (len() >= wanted).then_some(())).await
    }

    async fn run_client(self: Arc<Self>, number: usize) {
        let (http, client, mut turn) = (Http::new("test"), format!("client-{number}"), number);
        for sequence in (0..).take_while(|_| !self.is_over.load(Relaxed)) {
            let value = format!("\"{client}\"\n{sequence} ü");
            let mut send = async || loop {
                let addresses = self.addresses.lock().unwrap().clone();
                let node = &addresses[turn % addresses.len()];
                let url = format!("http://{node}/records?client={client}&sequence={sequence}");
                let post = || http.send(Method::POST, &url, value.clone().into());
                // Some appends are sent twice at once, as when a client gives up too soon.
                let (response, twin) = match sequence % 5 {
                    0 => tokio::join!(post(), async { post().await.ok() }),
                    _ => (post().await, None),
                };
                match response.as_ref().map(|it| it.status()) {
                    Ok(StatusCode::OK) => {
                        let body = response.unwrap().into_body();
                        assert!(twin.is_none_or(|it| it.status() != 200 || *it.body() == body));
                        return serde_json::from_slice::<Value>(&body).unwrap()["offset"]
                            .as_u64()
                            .unwrap();
                    }
                    Ok(StatusCode::TEMPORARY_REDIRECT | StatusCode::SERVICE_UNAVAILABLE)
                    | Err(_) => {}
                    Ok(_) => panic!("{response:?}"),
                }
                turn += 1;
                tokio::time::sleep(Duration::from_millis(10)).await;
            };
            let offset = send().await;
            let record =
                json!({ "offset": offset, "client": client, "sequence": sequence, "value": value });
            let other = self.acknowledged.lock().unwrap().insert(offset, record);
            assert_eq!(other, None, "an offset was acknowledged twice");
        }
    }
}
