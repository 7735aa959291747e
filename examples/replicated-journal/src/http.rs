//! An HTTP client that keeps its connections.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::{Body, Bytes, to_bytes};
use axum::http::{Method, Request, Response, header};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// It is longer than a node takes to give up on an append.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Http {
    client: Client<HttpConnector, Body>,
    user_agent: String,
}

impl Http {
    pub fn new(user_agent: &str) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).build(connector);
        Self { client, user_agent: user_agent.into() }
    }

    pub async fn send(&self, method: Method, url: &str, body: Vec<u8>) -> Result<Response<Bytes>> {
        let request = Request::builder().method(method).uri(url);
        let request = request.header(header::USER_AGENT, &self.user_agent).body(body.into())?;
        let exchange = async {
            let (head, body) = self.client.request(request).await?.into_parts();
            anyhow::Ok(Response::from_parts(head, to_bytes(Body::new(body), usize::MAX).await?))
        };
        let response = tokio::time::timeout(TIMEOUT, exchange).await.map_err(anyhow::Error::from);
        response.flatten().with_context(|| format!("no answer from {url}"))
    }

    /// Sends JSON, and fails unless the answer is a success in JSON.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        url: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let response = self.send(method, url, serde_json::to_vec(body)?).await?;
        let (status, body) = (response.status(), response.body());
        ensure!(status.is_success(), "{url}: {status}: {}", String::from_utf8_lossy(body));
        Ok(serde_json::from_slice(body)?)
    }
}
