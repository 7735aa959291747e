//! The commands that the manual gives, and the requests that are refused.

use std::process::Stdio;

use axum::http::Method;
use tokio::io::{AsyncBufReadExt, BufReader};
use uringlog::{Engine, EngineConfig};

use crate::http::Http;
use crate::nodes::{program, scratch_dir, until};

#[tokio::test]
async fn one_command_starts_three_nodes_that_stop_with_it() {
    let (dir, http) = (scratch_dir(), Http::new("test"));
    let mut cluster =
        program().args(["cluster", "--port", "0", "--dir"]).arg(dir.path()).spawn().unwrap();
    let (mut lines, mut urls) =
        (BufReader::new(cluster.stdout.take().unwrap()).lines(), Vec::new());
    let leader = loop {
        let line = lines.next_line().await.unwrap().expect("the cluster has stopped");
        match line.split_once(", at ") {
            Some((_, url)) => urls.push(url.to_owned()),
            None => break line.split(' ').nth(1).unwrap().parse::<usize>().unwrap() - 1,
        }
    };
    assert_eq!(urls.len(), 3);
    let (leader, follower) = (&urls[leader], &urls[(leader + 1) % 3]);
    let ask = async |request: &str, node: &str, body: &[u8]| {
        let (method, path) = request.split_once(' ').unwrap();
        let (method, url) = (method.parse::<Method>().unwrap(), format!("{node}{path}"));
        let response = http.send(method, &url, body.into()).await.unwrap();
        let location =
            response.headers().get("location").map_or(&response.body()[..], |it| it.as_bytes());
        format!("{} {}", response.status().as_u16(), String::from_utf8_lossy(location))
    };

    let (path, append) =
        ("/records?client=a%26b&sequence=5", "POST /records?client=a%26b&sequence=5");
    assert_eq!(ask(append, follower, b"paid").await, format!("307 {leader}{path}"));
    let stored = ask(append, leader, b"paid").await;
    let offset = stored.strip_prefix(r#"200 {"offset":"#).unwrap().trim_end_matches('}');
    assert_eq!(ask(append, leader, b"paid").await, stored);
    let read = format!("GET /records/{offset}");
    until("the follower has it", async || {
        (ask(&read, follower, b"").await == "200 paid").then_some(())
    })
    .await;

    let long_name = format!("POST /records?sequence=1&client={}", "c".repeat(65));
    for (request, body, expected) in [
        (append, &b"shipped"[..], "409 this is no retry"),
        ("POST /records?client=a%26b&sequence=4", b"paid", "409 this is no retry"),
        (
            "POST /records?client=c",
            b"x",
            "400 Failed to deserialize query string: missing field `sequence`",
        ),
        (
            "POST /records?client=c&sequence=1",
            b"\xff",
            "400 Request body didn't contain valid UTF-8",
        ),
        ("POST /records?client=c&sequence=1", &[b'x'; 65_537], "413"),
        (&long_name, b"x", "400 client takes 1 to 64 bytes"),
        ("GET /records/0", b"", "404 that offset is not a record's"),
        ("GET /records/18446744073709551615", b"", "404 this node has no such offset yet"),
        ("DELETE /records?before=1000", b"", "400 the journal ends at"),
        ("POST /members", br#"{"1":"127.0.0.1:1"}"#, "409 this node is in a cluster"),
        ("PUT /members", b"\xef\xbb\xbf{\"1\":\"127.0.0.1:1\"}\r\n", "409 node 1 is at"),
        ("PUT /members", br#"{"9":"a/b"}"#, "400 expected members"),
        ("PUT /members", b"{}", "400 expected members"),
        ("POST /raft/9", b"{}", "400 this is node"),
    ] {
        let answer = ask(request, leader, body).await;
        assert!(answer.starts_with(expected), "{request}: {answer}");
    }
    assert_eq!(ask(&read, leader, b"").await, "200 paid");

    let to = follower.strip_prefix("http://").unwrap();
    let measured =
        program().args(["measure", "--duration", "50ms", "--clients", "2", "--to", to]).output();
    assert!(
        String::from_utf8(measured.await.unwrap().stdout)
            .unwrap()
            .contains("appends a second; p50")
    );

    cluster.kill().await.unwrap();
    for id in 1..=3 {
        let dir = dir.path().join(format!("node-{id}"));
        until("the node stops", async || Engine::open(&dir, EngineConfig::default()).ok()).await;
    }
    let mut wrong = program();
    wrong
        .args(["node", "--id", "2", "--listen", "127.0.0.1:0", "--dir"])
        .arg(dir.path().join("node-1"));
    let said = wrong.stderr(Stdio::piped()).output().await.unwrap().stderr;
    assert!(String::from_utf8(said).unwrap().contains("the directory is node 1's"));
}
