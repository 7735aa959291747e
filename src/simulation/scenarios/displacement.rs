//! When a writer looks for its segment, and what it acknowledges meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::rig::{HOUR, append, rigs, send};
use crate::io::Op;
use crate::io::sim::Fault;
use crate::{AckLevel, Error};

const SECOND: Duration = Duration::from_secs(1);

fn is_watch(op: &Op) -> bool {
    matches!(op, Op::Watch { .. })
}

#[test]
fn an_append_long_after_its_segment_was_displaced_is_not_acknowledged() {
    for (rig, pause) in rigs(0..8).zip([SECOND, SECOND, HOUR].into_iter().cycle()) {
        let (_engine, partition) = rig.open();
        rig.run(append(&partition, 0..2)).unwrap();
        rig.plan(|op| is_watch(op).then_some(Fault::Fail(libc::ESTALE)));
        rig.run(rig.sleep(pause));
        assert!(rig.run(append(&partition, 2..3)).is_err());
        assert!(matches!(rig.run(append(&partition, 2..3)), Err(Error::Fenced { .. })));
        assert_eq!(partition.offsets().unwrap(), 0..2);
    }
}

#[test]
fn a_flush_long_after_its_segment_was_displaced_fails() {
    for mut rig in rigs(0..8) {
        rig.topic = rig.topic.clone().set("flush.ms", "60000").unwrap();
        let (_engine, partition) = rig.open();
        let mut producer = partition.producer().ack_level(AckLevel::Written);
        rig.run(send(&mut producer, 0..1).remove(0)).unwrap();
        rig.plan(|op| is_watch(op).then_some(Fault::Fail(libc::ESTALE)));
        rig.run(rig.sleep(SECOND));
        assert!(rig.run(producer.flush()).is_err());
    }
}

#[test]
fn a_slow_or_failing_look_holds_up_no_append_for_ever() {
    for fault in [Fault::Delay(5 * SECOND), Fault::Fail(libc::EIO)] {
        for rig in rigs(0..4) {
            let (_engine, partition) = rig.open();
            rig.plan(move |op| is_watch(op).then_some(fault));
            for n in 0..25 {
                rig.run(append(&partition, n..n + 1)).unwrap();
                rig.run(rig.sleep(SECOND));
            }
            assert_eq!(rig.survivors(), 25);
        }
    }
}

#[test]
fn a_busy_writer_looks_twice_a_second_and_an_idle_one_never() {
    for mut rig in rigs(0..2) {
        rig.topic = rig.topic.clone().segment_bytes(1 << 20);
        let (_engine, partition) = rig.open();
        rig.run(append(&partition, 0..1)).unwrap();
        let looks = Arc::new(AtomicU64::new(0));
        let counted = Arc::clone(&looks);
        rig.plan(move |op| {
            counted.fetch_add(is_watch(op).into(), Ordering::Relaxed);
            None
        });
        let started = rig.machine().now;
        rig.run(append(&partition, 1..1000)).unwrap();
        let half_seconds = (rig.machine().now - started).as_millis() as u64 / 500;
        assert!((1..=half_seconds + 1).contains(&looks.swap(0, Ordering::Relaxed)));
        rig.run(rig.sleep(HOUR));
        assert_eq!(looks.load(Ordering::Relaxed), 0);
    }
}
