//! SIGKILL under an idempotent producer, each time with a batch stored but not acknowledged.

use std::net::TcpListener;
use std::process::Command;

use uringlog::{Partition, Wait};

use crate::endpoint::Endpoint;
use crate::java::kafka_tool;
use crate::process::Process;
use crate::python::confluent;
use crate::relay::relay;
use crate::support::entry::{Entry, replay};
use crate::support::waiting::HANG;

/// About 1.2 MB of batches.
const RECORDS: u32 = 90_000;
const KILL_AT_BYTES: [usize; 3] = [100_000, 400_000, 700_000];

fn numbers(partition: &Partition) -> Vec<u32> {
    let number = |entry: Entry| String::from_utf8(entry.value.unwrap()).unwrap().parse().unwrap();
    replay(partition).into_iter().map(number).collect()
}

/// The producer must send the numbers below [`RECORDS`], in order, to the address given.
fn survives_kills(producer: impl FnOnce(&str) -> Command) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let front = listener.local_addr().unwrap().to_string();
    let mut endpoint = Endpoint::started(&["--advertise", &front, "--set", "num.partitions=3"]);
    let losses = relay(listener, endpoint.address.clone(), &KILL_AT_BYTES);
    let mut producer = Process::start(&mut producer(&front));
    for _ in KILL_AT_BYTES {
        losses.recv_timeout(HANG).expect("the producer got no further");
        endpoint.kill();
        endpoint.start();
    }
    assert!(producer.wait().success());
    endpoint.stop();

    let engine = endpoint.embed();
    let stored = Vec::from_iter(engine.topic("t").unwrap().partitions().iter().map(numbers));
    engine.close().wait().unwrap();
    for partition in &stored {
        assert_eq!(partition.windows(2).find(|it| it[0] >= it[1]), None, "doubled or reordered");
    }
    let mut all = stored.concat();
    all.sort_unstable();
    assert!(all.iter().copied().eq(0..RECORDS), "{} of {RECORDS} are stored", all.len());
}

#[test]
#[ignore = "needs Java and Maven"]
fn nothing_is_lost_or_doubled_under_the_java_producer() {
    // Unlike the console producer, this tool changes none of the client's defaults.
    let arguments =
        format!("--topic t --payload-monotonic --num-records {RECORDS} --throughput -1");
    survives_kills(|address| kafka_tool("ProducerPerformance", address, &arguments));
}

#[test]
#[ignore = "needs Python"]
fn nothing_is_lost_or_doubled_under_confluent_kafka() {
    let arguments = format!("produce-numbers t --count {RECORDS} -X enable.idempotence=true");
    survives_kills(|address| confluent(address, &arguments));
}
