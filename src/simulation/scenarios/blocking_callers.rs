//! Which thread makes a commit.

use std::pin::pin;
use std::time::Duration;

use futures_lite::future::poll_once;
use futures_util::future::join_all;

use super::rig::{Rig, append, is_on_journal, rigs};
use crate::io::sim::Fault;
use crate::sync::as_blocking_caller;
use crate::{Engine, Error, Partition, Record};

fn in_journal() -> impl Iterator<Item = (Rig, Engine, Partition, u64)> {
    rigs(0..4).map(|mut rig| {
        rig.topic = rig.topic.segment_bytes(1 << 20);
        let (engine, partition) = rig.open();
        let next = rig.start_journal(&partition);
        // The first blocking caller wakes the shard, which may get there first.
        block_on(&rig, append(&partition, next..next + 1)).unwrap();
        rig.run(rig.sleep(Duration::from_millis(1)));
        rig.machine().callers_writes = 0;
        (rig, engine, partition, next + 1)
    })
}

fn block_on<T>(rig: &Rig, future: impl Future<Output = T>) -> T {
    rig.run(as_blocking_caller(pin!(future)))
}

#[test]
fn a_blocking_caller_commits_for_itself_and_an_async_one_never_does() {
    for (rig, _engine, partition, first) in in_journal() {
        block_on(&rig, append(&partition, first..first + 20)).unwrap();
        assert!(rig.machine().callers_writes >= 19);
        rig.machine().callers_writes = 0;
        rig.run(append(&partition, first + 20..first + 40)).unwrap();
        assert_eq!(rig.machine().callers_writes, 0);
        assert_eq!(rig.survivors(), first + 40);
    }
}

#[test]
fn appends_that_a_blocking_caller_joins_share_one_commit() {
    for (rig, engine, partition, _) in in_journal() {
        let before = engine.stats().syncs;
        let appended =
            block_on(&rig, join_all((0..10).map(|_| partition.append(Record::new("x")))));
        assert!(appended.iter().all(Result::is_ok));
        assert_eq!(engine.stats().syncs - before, 1);
        block_on(&rig, partition.append(Record::new("x"))).unwrap();
        assert_eq!(rig.machine().callers_writes, 2, "the smaller group was held back for more");
    }
}

#[test]
fn an_append_that_a_blocking_caller_gives_up_on_is_still_stored() {
    for (rig, _engine, partition, first) in in_journal() {
        assert!(block_on(&rig, poll_once(append(&partition, first..first + 1))).is_none());
        rig.run(rig.sleep(Duration::from_millis(100)));
        assert_eq!(rig.survivors(), first + 1);
    }
}

#[test]
fn a_callers_failed_write_leaves_its_append_in_doubt() {
    for (rig, _engine, partition, first) in in_journal() {
        rig.once(Fault::Fail(libc::EIO), |op| op.is_sync() && is_on_journal(op));
        let outcome = block_on(&rig, append(&partition, first..first + 1));
        assert!(matches!(outcome, Err(Error::OutcomeUnknown { .. })), "{outcome:?}");
        assert!((first..=first + 1).contains(&rig.survivors()));
    }
}
