//! One client's faults and sloth are its own.

use std::io::{Read, Write};

use uringlog::{Record, TopicConfig, Wait};

use crate::messages::*;
use crate::rig::*;

fn with(settings: &[(&str, &str)]) -> Rig {
    Rig::with(config(settings), TopicConfig::default())
}

fn with_little_memory() -> Rig {
    with(&[("socket.request.max.bytes", "1048576"), ("buffered.max.bytes", "1MiB")])
}

#[test]
fn a_malformed_request_closes_its_connection_alone() {
    let rig = with(&[("socket.request.max.bytes", "1024")]);
    let mut bystander = rig.client();
    let faults = [
        framed(b""),
        b"GET / HTTP/1.1\r\n\r\n".into(),
        vec![0, 0, 4, 1],
        vec![0xff; 4],
        // An unknown request, an unknown version, and Metadata with a huge array in both forms.
        framed(&[0, 99, 0, 0, 0, 0, 0, 1, 0, 0]),
        framed(&[0, 3, 0, 99, 0, 0, 0, 1, 0, 0]),
        framed(&[0, 3, 0, 1, 0, 0, 0, 1, 0, 0, 0x7f, 0xff, 0xff, 0xff]),
        framed(&[0, 3, 0, 9, 0, 0, 0, 1, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f]),
    ];
    for fault in &faults {
        let mut client = rig.client();
        client.stream.write_all(fault).unwrap();
        client.assert_closed();
        assert_eq!(bystander.topics(), [TOPIC]);
    }
    eventually(|| rig.metric("broker_dropped_connections_total") == faults.len() as u64);
}

#[test]
fn a_connection_over_the_limit_is_closed_until_another_ends() {
    let rig = with(&[("max.connections", "1")]);
    let mut first = rig.client();
    first.send(12, &patient_fetch(0));
    rig.client().assert_closed();
    drop(first);
    eventually(|| rig.metric("broker_connections") == 0);
    assert_eq!(rig.client().topics(), [TOPIC]);
}

#[test]
fn an_idle_connection_is_closed_even_in_the_middle_of_a_request() {
    let rig = with(&[("connections.max.idle.ms", "50")]);
    let mut halting = rig.client();
    halting.stream.write_all(&[0, 0, 0, 9, 0]).unwrap();
    rig.client().assert_closed();
    halting.assert_closed();
}

#[test]
fn a_slow_sender_holds_up_no_small_request_and_loses_its_memory_to_a_large_one() {
    let rig = with_little_memory();
    let large = || produce(plain(&[&"x".repeat(900_000)]));
    let (mut claimant, mut slow, mut other) = (rig.client(), rig.client(), rig.client());
    let frame = slow.frame(12, &large());
    claimant.stream.write_all(&frame[..100]).unwrap();
    slow.stream.write_all(&frame[..100_000]).unwrap();
    eventually(|| rig.metric("broker_buffered_bytes") > 800_000);
    assert_eq!(other.produce(plain(&["small"])), Ok(0));
    assert_eq!(rig.metric("broker_dropped_connections_total"), 0);

    assert_eq!(offset_of(other.ask(12, &large())), Ok(1));
    slow.assert_closed();
    eventually(|| rig.metric("broker_buffered_bytes") == 0);
}

#[test]
fn a_client_that_reads_nothing_holds_up_no_other_reader() {
    let rig = with_little_memory();
    let value = vec![0; 600_000];
    rig.partition().append(Record::new(&value)).wait().unwrap();
    let mut deaf = rig.client();
    (0..200).for_each(|_| deaf.send(12, &fetch(0)));
    let mut other = rig.client();
    eventually(|| {
        assert!(records(other.ask(12, &fetch(0))).len() > value.len());
        assert!(rig.metric("broker_buffered_bytes") <= 1 << 20);
        rig.metric("broker_dropped_connections_total") == 1
    });
    let mut heard = Vec::new();
    let _or_reset = deaf.stream.read_to_end(&mut heard);
    assert!(heard.len() < 200 * value.len());
}

#[test]
fn many_eager_clients_share_little_memory_and_none_is_dropped() {
    let settings = [
        ("socket.request.max.bytes", "1048576"),
        ("buffered.max.bytes", "1048576"),
        ("num.network.threads", "3"),
    ];
    let (rig, value) = (with(&settings), "x".repeat(400_000));
    std::thread::scope(|scope| {
        for id in 0..6 {
            let (mut client, value) = (rig.client(), &value);
            scope.spawn(move || {
                for sequence in 0..5 {
                    let offset = client.produce(batch((id, 0, sequence), 0, &[value])).unwrap();
                    assert!(records(client.ask(12, &fetch(offset))).len() > value.len());
                }
            });
        }
    });
    assert_eq!(rig.partition().offsets().unwrap(), 0..30);
}

#[test]
fn a_request_that_is_read_ahead_cannot_keep_the_memory_that_the_response_before_it_needs() {
    let rig = with_little_memory();
    let mut greedy = rig.client();
    greedy.send(12, &patient_fetch(0));
    greedy.send(12, &produce(plain(&[&"x".repeat(900_000)])));
    eventually(|| rig.metric("broker_buffered_bytes") > 800_000);
    rig.partition().append(Record::new(&vec![0; 600_000])).wait().unwrap();
    greedy.assert_closed();
    assert!(records(rig.client().ask(12, &fetch(0))).len() > 600_000);
}
