//! The same requests go to Kafka and to the endpoint, at the oldest and the newest version that the
//! endpoint offers, and the answers are compared field by field.

#[allow(dead_code, reason = "shared with the broker's tests")]
#[path = "../../../broker/tests/protocol/batches.rs"]
mod batches;
#[allow(dead_code, reason = "shared with the broker's tests")]
#[path = "../../../broker/tests/protocol/client.rs"]
mod client;
#[allow(dead_code, reason = "shared with the other interop tests")]
#[path = "../endpoint.rs"]
mod endpoint;
#[path = "../java.rs"]
mod java;
#[allow(dead_code, reason = "shared with the other interop tests")]
#[path = "../kafka.rs"]
mod kafka;
#[allow(dead_code, reason = "shared with the other interop tests")]
#[path = "../process.rs"]
mod process;
#[path = "../../support/mod.rs"]
mod support;

mod admin;
mod differences;
mod fields;
mod groups;
mod random;
mod records;
mod side;

use std::collections::BTreeSet;

use differences::{KEPT, explain};
use side::Side;

const SEEDS: u64 = 6;

#[test]
#[ignore = "needs Java and Maven: runs Kafka's broker"]
fn the_endpoint_answers_as_kafka_does_but_for_the_listed_differences() {
    // The tests' batches are dated far ahead.
    let [mut kafka] =
        kafka::Broker::cluster(&format!("log.message.timestamp.after.max.ms={}\n", i64::MAX));
    kafka.start();
    let endpoint = endpoint::Endpoint::started(&[]);
    let offered = Side::offers(&endpoint.address);

    let (mut unexplained, mut used, mut asked) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for is_newest in [false, true] {
        let [theirs, ours] = [&kafka.address, &endpoint.address].map(|address| {
            let mut side = Side::connect(address, &offered, is_newest);
            records::all(&mut side);
            admin::all(&mut side);
            groups::all(&mut side);
            (0..SEEDS).for_each(|seed| random::calls(&mut side, seed));
            side.transcript
        });
        assert_eq!(theirs.len(), ours.len());
        for (theirs, ours) in theirs.iter().zip(&ours) {
            asked.insert((ours.key as i16, is_newest));
            for field in BTreeSet::from_iter(theirs.fields.keys().chain(ours.fields.keys())) {
                let values =
                    [theirs, ours].map(|it| it.fields.get(field).map_or("absent", String::as_str));
                let place = format!("{:?} v{} ({}) {field}", ours.key, ours.version, ours.case);
                match explain(&place, values) {
                    _ if values[0] == values[1] => {}
                    Some(difference) => drop(used.insert(difference)),
                    None => unexplained
                        .push(format!("{place}: Kafka {:.90}, ours {:.90}", values[0], values[1])),
                }
            }
        }
    }
    assert!(
        unexplained.is_empty(),
        "{} differences:\n{}",
        unexplained.len(),
        unexplained.join("\n")
    );
    let stale = KEPT.iter().enumerate().filter(|(index, _)| !used.contains(index));
    assert_eq!(
        Vec::from_iter(stale.map(|(_, difference)| difference.what)),
        [""; 0],
        "no longer differences"
    );
    let unasked = offered
        .keys()
        .flat_map(|&key| [(key, false), (key, true)])
        .filter(|it| !asked.contains(it));
    assert_eq!(Vec::from_iter(unasked), [], "requests that no case covers");
}

#[test]
fn the_manual_lists_every_difference_with_its_reason() {
    let manual = include_str!("../../../docs/broker.md");
    for difference in KEPT {
        let row = format!("| {} | {} |", difference.what, difference.why);
        assert!(manual.contains(&row), "{row}");
    }
}
