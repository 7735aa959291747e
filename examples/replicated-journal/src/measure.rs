//! Times appends, as clients see them.

use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use axum::http::Method;
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use serde_json::Value;

use crate::http::Http;

const VALUE_LEN: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Any node's address.
    #[arg(long, default_value = "127.0.0.1:7101")]
    to: String,
    /// How many clients there are. Each waits for one append before it sends the next.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=512))]
    clients: u16,
    /// For how long they append.
    #[arg(long, default_value = "5s")]
    duration: humantime::Duration,
}

pub async fn run(args: Args) -> Result<()> {
    let http = Http::new("measure");
    let status: Value = http.call(Method::GET, &format!("http://{}/status", args.to), &()).await?;
    let leader = status["members"][status["leader"].to_string()].as_str();
    let leader = leader.context("that node knows no leader")?;
    let began = Instant::now();
    let run_client = async |client| {
        let mut latencies = Histogram::<u64>::new(3)?;
        // The clock keeps the sequence above that of an earlier run.
        for sequence in UNIX_EPOCH.elapsed()?.as_micros().. {
            let url =
                format!("http://{leader}/records?client=measure-{client}&sequence={sequence}");
            let sent = Instant::now();
            let response = http.send(Method::POST, &url, vec![b'x'; VALUE_LEN]).await?;
            ensure!(response.status().is_success(), "an append failed: {}", response.status());
            latencies.record(sent.elapsed().as_micros().try_into()?)?;
            if began.elapsed() >= *args.duration {
                break;
            }
        }
        Ok(latencies)
    };
    let all: Histogram<u64> =
        try_join_all((0..args.clients).map(run_client)).await?.into_iter().sum();
    let at = |quantile| Duration::from_micros(all.value_at_quantile(quantile));
    println!(
        "{:.0} appends a second; p50 {:?}, p99 {:?}, p99.9 {:?}",
        all.len() as f64 / began.elapsed().as_secs_f64(),
        at(0.5),
        at(0.99),
        at(0.999)
    );
    Ok(())
}
