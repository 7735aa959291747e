//! One cluster under load, through each fault in turn.

use std::fs;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use serde_json::{Value, json};
use uringlog::{Engine, EngineConfig, Seek};

use crate::load::Load;
use crate::nodes::{Nodes, until};

/// Every node has exactly the acknowledged records from `start` on, and no other.
async fn assert_all_agree(nodes: &Nodes, load: &Load, start: u64) {
    let expected =
        Vec::from_iter(load.acknowledged.lock().unwrap().range(start..).map(|(_, it)| it.clone()));
    assert!(expected.len() >= 100);
    let end = load.end();
    for id in nodes.running().into_keys() {
        let served = nodes.records(id, end).await;
        let difference = served.iter().zip(&expected).find(|(served, expected)| served != expected);
        assert_eq!((difference, served.len()), (None, expected.len()), "on node {id}");
    }
}

async fn under_load(nodes: &mut Nodes, load: &Arc<Load>, fault: impl AsyncFnOnce(&mut Nodes)) {
    *load.addresses.lock().unwrap() = nodes.running().into_values().collect();
    let clients = load.start();
    load.until_more(150).await;
    fault(nodes).await;
    *load.addresses.lock().unwrap() = nodes.running().into_values().collect();
    load.until_more(150).await;
    load.stop(clients).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledged_record_is_lost_or_doubled_and_all_copies_agree() {
    let (mut nodes, load) = (Nodes::new(), Arc::new(Load::default()));
    for id in 1..=3 {
        nodes.start(id).await;
    }
    let formed =
        nodes.http.call::<Value>(Method::POST, &nodes.url(1, "/members"), &nodes.running()).await;
    formed.unwrap();

    under_load(&mut nodes, &load, async |nodes| {
        let leader = nodes.leader().await;
        nodes.kill(leader).await;
        load.until_more(150).await;
        nodes.start(leader).await;
    })
    .await;
    assert_all_agree(&nodes, &load, 0).await;

    // A leader that is cut off takes appends into its log, acknowledges none, and later drops them.
    let mut deposed = 0;
    under_load(&mut nodes, &load, async |nodes| {
        deposed = nodes.leader().await;
        nodes.cut_off.send_replace(Some(deposed));
        let url = nodes.url(deposed, "/records?client=alone&sequence=1");
        let alone = nodes.http.send(Method::POST, &url, "never stored".into()).await.unwrap();
        assert_eq!(alone.status(), StatusCode::SERVICE_UNAVAILABLE);
        load.until_more(150).await;
        assert!(nodes.get(deposed, "/status").await["end"].as_u64().unwrap() < load.end());
        nodes.cut_off.send_replace(None);
    })
    .await;
    assert_all_agree(&nodes, &load, 0).await;
    let engine = Engine::open_read_only(nodes.dir(deposed), EngineConfig::default()).unwrap();
    let log = engine.topic(&format!("journal-{deposed}")).unwrap().partition(0).unwrap();
    assert!(log.epoch() > 0, "its log was never truncated");
    drop((log, engine));

    let start = load.end() - 100;
    under_load(&mut nodes, &load, async |nodes| {
        nodes.ask_leader(Method::DELETE, &format!("/records?before={start}"), &()).await;
        for id in 1..=3 {
            let is_purged =
                async || (nodes.get(id, "/status").await["purged_below"] == start).then_some(());
            until("the log is purged", is_purged).await;
        }
        let lost = nodes.leader().await;
        nodes.kill(lost).await;
        fs::remove_dir_all(nodes.dir(lost)).unwrap();
        nodes.start(4).await;
        // A slip: the address is another member's, which refuses what is meant for node 4.
        let mut mistyped = nodes.running();
        mistyped.insert(4, mistyped.values().next().unwrap().clone());
        let (url, body) =
            (nodes.url(nodes.leader().await, "/members"), serde_json::to_vec(&mistyped).unwrap());
        let refusal = nodes.http.send(Method::PUT, &url, body).await.unwrap();
        assert!(!refusal.status().is_success(), "{refusal:?}");
        nodes.ask_leader(Method::PUT, "/members", &nodes.running()).await;
    })
    .await;
    assert_all_agree(&nodes, &load, start).await;
    let gone = nodes
        .http
        .send(Method::GET, &nodes.url(4, &format!("/records/{}", start - 1)), vec![])
        .await;
    assert_eq!(gone.unwrap().status(), StatusCode::GONE);

    // All at once. Then the new node must vote, since one of the others stays down.
    under_load(&mut nodes, &load, async |nodes| {
        let ids = Vec::from_iter(nodes.running().into_keys());
        for &id in &ids {
            nodes.kill(id).await;
        }
        for &id in &ids[1..] {
            nodes.start(id).await;
        }
        load.until_more(50).await;
        nodes.start(ids[0]).await;
    })
    .await;
    assert_all_agree(&nodes, &load, start).await;
    assert_eq!(nodes.get(4, "/status").await["members"], json!(nodes.running()));

    // The topics themselves are the same too.
    let (end, mut topics) = (load.end(), Vec::new());
    for id in nodes.running().into_keys() {
        let engine = Engine::open_read_only(nodes.dir(id), EngineConfig::default()).unwrap();
        let log = engine.topic(&format!("journal-{id}")).unwrap().partition(0).unwrap();
        // A node can apply an entry before its own copy is written.
        let has_all =
            async || (log.reader(Seek::Latest).await.ok()?.position() >= end).then_some(());
        until("the topic has every entry", has_all).await;
        let (mut reader, mut values) = (log.reader(Seek::Earliest).await.unwrap(), Vec::new());
        while let Some(batch) = reader.next().await.unwrap() {
            let records = batch.records().filter(|it| it.offset() < end);
            values.extend(records.map(|it| (it.offset(), it.value().unwrap().to_vec())));
        }
        assert!(values.iter().map(|(offset, _)| *offset).eq(start..end));
        topics.push(values);
    }
    assert!(topics.len() == 3 && topics.iter().all(|values| *values == topics[0]));
}
