//! Emptying a log so that it starts above its end, under power cuts and faults.

use libc::{EIO, EMFILE, ENOSPC};

use super::rig::{Rig, append, cut_at_each_step, file_names, log_dir, read_all, rigs};
use crate::io::sim::Fault;
use crate::{Error, Partition};

/// Appends until the log has grown past where it was to start, and checks it after a power cut.
fn check_goes_on(rig: &Rig, partition: &Partition) {
    let offsets = partition.offsets().unwrap();
    assert!(offsets == (0..25) || offsets == (32..32), "{offsets:?}");
    rig.run(append(partition, offsets.end..50)).unwrap();
    rig.run(partition.maintain()).unwrap();
    rig.cut_power();
    let read = rig.run(read_all(&rig.open().1)).unwrap();
    assert_eq!(read, Vec::from_iter((offsets.start..50).map(|n| (n, n))));
    let first = format!("{:020}", offsets.start);
    assert!(file_names(rig, &log_dir()).iter().all(|name| *name >= first));
}

#[test]
fn after_a_power_cut_at_any_step_the_log_is_whole_or_at_its_new_start() {
    cut_at_each_step(
        |rig| rig.fill(25),
        async |_, log| log.start_at(32).await.unwrap(),
        |rig, finished| {
            let verified = rig.run(rig.launch(&rig.config, 1).verify()).unwrap();
            assert!(verified.is_sound(), "{verified:?}");
            let (_engine, partition) = rig.open();
            assert!(!finished || partition.offsets().unwrap() == (32..32));
            assert_eq!(partition.epoch(), 0);
            check_goes_on(rig, &partition);
        },
    );
}

#[test]
fn after_a_fault_at_any_step_the_log_is_whole_or_at_its_new_start() {
    for (errno, faults) in [(EIO, 1), (EMFILE, 1), (ENOSPC, 1), (EMFILE, 3)] {
        for step in 0.. {
            let rig = rigs(step..step + 1).next().unwrap();
            rig.fill(25);
            let (_engine, mut partition) = rig.open();
            let mut steps = 0..;
            rig.plan(move |_| {
                (step..step + faults).contains(&steps.next()?).then_some(Fault::Fail(errno))
            });
            let outcome = rig.run(partition.start_at(32));
            rig.heal();
            if rig.machine().failed_operations == 0 {
                assert!(outcome.is_ok() && step > 10);
                break;
            }
            let _reopened;
            match outcome {
                Ok(()) => assert_eq!(partition.offsets().unwrap(), 32..32),
                Err(Error::Io { .. }) => {}
                Err(Error::Fenced { .. }) => {
                    rig.kill();
                    (_reopened, partition) = rig.open();
                }
                Err(other) => panic!("{other}"),
            }
            check_goes_on(&rig, &partition);
        }
    }
}

#[test]
fn the_journal_does_not_bring_back_what_was_dropped() {
    for mut rig in rigs(0..5) {
        rig.topic = rig.topic.segment_bytes(1 << 20);
        let (_engine, partition) = rig.open();
        let start = rig.start_journal(&partition) + 1;
        rig.run(partition.start_at(start)).unwrap();
        let end = rig.start_journal(&partition);
        rig.cut_power();
        assert_eq!(rig.numbers(&rig.open().1), Vec::from_iter(start..end));
    }
}
