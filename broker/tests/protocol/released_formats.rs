//! What the endpoint of release 2 stored, which every later release must go on from.
//!
//! **Never rewrite a fixture.** `URINGLOG_WRITE_FIXTURE=DIR` makes the last test leave what it writes in `DIR`.

use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError::OutOfOrderSequenceNumber;
use uringlog::{Engine, Record, TopicConfig, Wait};
use uringlog_broker::Broker;

use crate::messages::*;
use crate::rig::*;
use crate::tree::{copy_to_fixture, copy_tree, fixture_checksum};

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2")
}

fn numbered(producer: i64, sequence: i32) -> Vec<u8> {
    batch((producer, 0, sequence), 0, &[&format!("{producer}/{sequence}")])
}

/// Only the checkpoint knows producer 7, whose batches are deleted. Until the endpoint closes, only the
/// log knows producer 8.
fn write() -> Rig {
    let rig = Rig::with(config(&[]), TopicConfig::default().retention(None).preallocate(false));
    (0..3).for_each(|it| assert_eq!(rig.client().produce(numbered(7, it)), Ok(it.into())));
    let rig = rig.restart();
    rig.partition().truncate_before(3).wait().unwrap();
    (0..2).for_each(|it| assert_eq!(rig.client().produce(numbered(8, it)), Ok((3 + it).into())));
    rig
}

/// Producers expire after a day, so this dates them anew, by the layout in docs/format.md.
fn renew_producers(engine: &Engine) {
    let checkpoints = engine.topic("__uringlog_producers").unwrap().partition(0).unwrap();
    let last = checkpoints.fetch(checkpoints.offsets().unwrap().end - 1).wait().unwrap().unwrap();
    let (mut value, mut producer) = (last.value().unwrap().to_vec(), 10);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    while producer < value.len() {
        value[producer + 14..][..8].copy_from_slice(&now.to_be_bytes());
        producer += 24 + 16 * usize::from(value[producer + 23]);
    }
    checkpoints.append(Record::new(&value).key(last.key().unwrap())).wait().unwrap();
}

fn check(original: &Path) {
    let dir = scratch_dir();
    copy_tree(original, dir.path());
    let engine = open(dir.path());
    renew_producers(&engine);
    let rig = Rig { broker: Broker::start(&engine, config(&[])).unwrap(), engine, dir };
    let mut client = rig.client();
    assert_eq!(client.produce(numbered(7, 1)), Ok(1));
    assert_eq!(client.produce(numbered(8, 1)), Ok(4));
    assert_eq!(client.produce(numbered(8, 3)), Err(OutOfOrderSequenceNumber.code()));
    assert_eq!((client.produce(numbered(7, 3)), client.produce(numbered(8, 2))), (Ok(5), Ok(6)));
    let rig = rig.restart();
    assert_eq!(rig.client().produce(numbered(7, 3)), Ok(5));
    assert_eq!(values(&rig.partition()), ["8/0", "8/1", "7/3", "8/2"]);
}

/// The second was copied while the endpoint was running.
#[test]
fn producers_go_on_from_a_closed_and_a_killed_directory() {
    ["closed", "killed"].iter().for_each(|state| check(&fixtures().join(state)));
    assert_eq!(fixture_checksum(&fixtures()), 3346933319, "a fixture has changed");
}

#[test]
fn what_this_release_writes_passes_the_same_check() {
    let rig = write();
    copy_to_fixture(rig.dir.path(), || {
        rig.broker.close().wait().unwrap();
        rig.engine.close().wait().unwrap();
    });
    check(rig.dir.path());
}
