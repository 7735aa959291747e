//! Atomic appends across two shards, and a projector that commits with its output, under kills and power
//! cuts.

use std::thread;

use uringlog::{AtomicAppend, ConsumerConfig, Engine, Partition, Record, TopicConfig, Wait};

use crate::rig::image::{FileSystem, Image};
use crate::rig::setups::{EVERY_SETUP, on_each_with_children};
use crate::support::child::{Child, tell_parent};
use crate::support::entry::replay;
use crate::support::site::{Site, close};

/// For each set-up.
const CRASHES: usize = 12;

fn open(site: &Site) -> (Engine, [Partition; 3]) {
    let engine = site.open_with(site.config().shards(2));
    let config = TopicConfig::default().segment_bytes(50_000);
    let first = |name| engine.topic_or_create(name, config.clone()).wait()?.partition(0);
    let partitions = ["orders", "ledger", "projection"].map(|name| first(name).unwrap());
    (engine, partitions)
}

/// Each thread ends at its first error, which a power cut gives.
fn work_until_killed(site: &Site) {
    let (engine, [orders, ledger, projection]) = open(site);
    let sell = || -> uringlog::Result<()> {
        loop {
            let (id, mut sale) = (fastrand::u64(..).to_string(), AtomicAppend::new());
            sale.append(&orders, Record::new(&id)).append(&ledger, Record::new(&id));
            engine.append_atomic(&sale).wait()?;
            tell_parent(&id);
        }
    };
    let project = || -> uringlog::Result<()> {
        let mut consumer =
            engine.consumer(&["orders"], ConsumerConfig::default().group("g")).wait()?;
        loop {
            let (deliveries, mut work) =
                (consumer.poll_many_or_wait(100).wait()?, AtomicAppend::new());
            for delivery in &deliveries {
                delivery.records().for_each(|order| _ = work.append(&projection, order.into()));
                work.commit_delivery(delivery);
            }
            engine.append_atomic(&work).wait()?;
        }
    };
    thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(sell)));
        scope.spawn(project);
        loop {
            thread::park();
        }
    })
}

fn crash_repeatedly(site: &Site, image: Option<&Image>) {
    let mut projected = 0;
    for _ in 0..CRASHES {
        let mut child = Child::start(site);
        let next_id = |_| child.next_message().expect("the child ended by itself").into_bytes();
        let acknowledged = Vec::from_iter((0..fastrand::usize(1..400)).map(next_id));
        image.inspect(|image| image.cut_power());
        child.kill();
        image.inspect(|image| image.remount());

        let (engine, partitions) = open(site);
        let values =
            |partition| Vec::from_iter(replay(partition).into_iter().map(|it| it.value.unwrap()));
        let [orders, ledger, projection] = partitions.each_ref().map(values);
        assert!(orders == ledger, "{} orders, {} entries", orders.len(), ledger.len());
        assert!(acknowledged.iter().all(|id| orders.contains(id)), "an order is lost");
        let commits = engine.group("g").unwrap().committed().wait().unwrap();
        projected = commits.first().map_or(0, |commit| commit.offset as usize);
        assert!(
            projection == orders[..projected],
            "{} projected, {projected} committed",
            projection.len()
        );
        close(&engine);
    }
    assert!(projected > 0);
}

#[test]
#[ignore = "slow"]
fn no_kill_splits_an_atomic_append() {
    on_each_with_children(
        &EVERY_SETUP,
        |site: &Site| crash_repeatedly(site, None),
        work_until_killed,
    );
}

fn cut_repeatedly(file_system: FileSystem) {
    let parent = move |site: &Site| {
        let image = Image::new(site, file_system, 1 << 30);
        crash_repeatedly(&image.site, Some(&image));
    };
    on_each_with_children(&EVERY_SETUP, parent, work_until_killed);
}

#[test]
#[ignore = "needs root, to mount images"]
fn no_power_cut_splits_an_atomic_append_on_ext4() {
    cut_repeatedly(FileSystem::Ext4);
}

#[test]
#[ignore = "needs root, to mount images"]
fn no_power_cut_splits_an_atomic_append_on_xfs() {
    cut_repeatedly(FileSystem::Xfs);
}
