//! The manual's TLS settings, topics that Kafka would refuse, and the death of MirrorMaker itself.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;
use uringlog::{Record, TopicConfig, Wait};

use crate::endpoint::Endpoint;
use crate::feed::Feed;
use crate::kafka::Broker;
use crate::kcat::kcat;
use crate::mirror_maker::{MirrorMaker, await_mirror};
use crate::process::Process;

/// For a cluster of one node. The last two only shorten the test.
const ONE_NODE: &str = "replication.factor=1\ncheckpoints.topic.replication.factor=1\n\
    offset-syncs.topic.replication.factor=1\nheartbeats.topic.replication.factor=1\n\
    offset.storage.replication.factor=1\nstatus.storage.replication.factor=1\n\
    config.storage.replication.factor=1\noffset.flush.interval.ms=2000\nscheduled.rebalance.max.delay.ms=0\n";

/// Empty until the topic is there.
fn values(address: &str, topic: &str) -> Vec<u64> {
    // kcat ends at the first empty answer, which a live topic never gives to a fetch that waits.
    let arguments = format!("-C -t {topic} -e -X fetch.wait.max.ms=0");
    let mut reader = Process::start(&mut kcat(address, &arguments));
    reader.wait();
    reader.out().lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn over_tls_no_record_is_lost_when_mirror_maker_is_killed_or_a_clock_is_wrong() {
    let maker = MirrorMaker::alone();
    let [mut target] = Broker::cluster("auto.create.topics.enable=false\n");
    target.start();

    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let files = [
        ("cert.pem", identity.cert.pem()),
        ("key.pem", identity.signing_key.serialize_pem()),
        ("users", "mirror=secret".into()),
    ];
    let [cert, key, users] = files.map(|(name, text)| {
        fs::write(maker.home().join(name), text).unwrap();
        maker.home().join(name).display().to_string()
    });
    let mut source = Endpoint::new(&["--tls-cert", &cert, "--tls-key", &key, "--users", &users]);
    let engine = source.embed();
    let config = TopicConfig::default().segment_bytes(64 << 10).retention_groups(&["billing"]);
    let odd = engine.create_topic("odd", config).wait().unwrap();
    let now = odd.append(Record::new("0")).wait().unwrap().timestamp;
    odd.append(Record::new("1").timestamp(now + 2 * 3_600_000)).wait().unwrap();
    engine.create_topic("orders", TopicConfig::default()).wait().unwrap();
    engine.close().wait().unwrap();
    source.start();

    let manual = include_str!("../../../docs/mirroring.md");
    let tls = manual.split("```properties\n").nth(1).unwrap().split("```").next().unwrap();
    maker.configure(&source.address, &target.address, &format!("{tls}{ONE_NODE}"));
    let login = "-X security.protocol=SASL_SSL -X sasl.mechanism=PLAIN -X sasl.username=mirror -X sasl.password=secret";
    let feed =
        Feed::start(&source.address, "orders", &format!("{login} -X ssl.ca.location={cert}"));

    let mut mirror = maker.start();
    await_mirror(&mut mirror, "both topics are copied", || {
        values(&target.address, "odd") == [0, 1] && !values(&target.address, "orders").is_empty()
    });
    mirror.end_with(Signal::KILL);
    let at_the_kill = values(&target.address, "orders").into_iter().max();
    let mut mirror = maker.start();
    await_mirror(&mut mirror, "newer records arrive", || {
        values(&target.address, "orders").into_iter().max() > at_the_kill
    });
    let sent = feed.finish();
    await_mirror(&mut mirror, "the copy catches up", || {
        values(&target.address, "orders").last() == Some(&(sent - 1))
    });

    // Records may come again, but their first comings are in order, with none missing.
    let (mut copy, mut seen) = (values(&target.address, "orders"), BTreeSet::new());
    println!("{} of {sent} records came twice", copy.len() as u64 - sent);
    copy.retain(|&value| seen.insert(value));
    assert!(copy.into_iter().eq(0..sent));
}
