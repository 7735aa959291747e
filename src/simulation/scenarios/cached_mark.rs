//! A mark's last advance may be only in the page cache after a kill, and opening does not sync it.

use std::time::Duration;

use futures_lite::future::or;

use super::rig::{HOUR, Rig, append, log_dir, rigs, segment_file};
use crate::format::mark::Mark;
use crate::format::names::{MARK_FILE, SegmentFile};
use crate::io::sim::Fault;
use crate::units::Offset;

/// Runs `work`, and kills the process in the mark's sync that follows the first `syncs`.
fn kill_in_marks_sync(rig: &Rig, mut syncs: u32, work: impl Future<Output = ()>) {
    rig.plan(move |op| {
        let is_marks = op.is_sync() && op.describe().1.ends_with(MARK_FILE);
        let is_held = is_marks && syncs == 0;
        syncs = syncs.saturating_sub(is_marks.into());
        is_held.then_some(Fault::Delay(HOUR))
    });
    let work_and_wait = async {
        work.await;
        std::future::pending().await
    };
    rig.run(or(work_and_wait, rig.sleep(Duration::from_secs(60))));
    rig.kill();
    rig.heal();
}

fn mark(rig: &Rig) -> Mark {
    Mark::decode_file(&rig.machine().contents(&log_dir().join(MARK_FILE)).unwrap()).unwrap()
}

#[test]
fn a_truncation_back_to_the_synced_mark_raises_the_epoch() {
    let mut truncated = 0;
    for (operations, mut rig) in (0..40).cycle().zip(rigs(0..60)) {
        rig.config = rig.config.journal_bytes(0);
        rig.fill(5);
        let (_engine, partition) = rig.open();
        rig.run(partition.truncate_from(2)).unwrap();
        kill_in_marks_sync(&rig, 0, async { append(&partition, 2..3).await.unwrap() });
        assert_eq!(mark(&rig).durable.offset, Offset(3));

        let (_engine, partition) = rig.open();
        let epoch = partition.epoch();
        rig.run_for(operations, partition.truncate_from(2));
        rig.cut_power();
        let (_engine, partition) = rig.open();
        if partition.offsets().unwrap().end == 2 {
            assert_eq!(partition.reused_since(epoch), Some(2));
            truncated += 1;
        }
    }
    assert!(truncated > 0);
}

#[test]
fn retention_keeps_the_segment_that_the_synced_mark_is_in() {
    for rig in rigs(0..10) {
        rig.fill(5);
        let (_engine, partition) = rig.open();
        // The start offset takes two syncs, and the third moves the mark to the new segment.
        kill_in_marks_sync(&rig, 2, async { drop(partition.truncate_before(5).await) });
        let exists = |base| rig.machine().contents(&segment_file(SegmentFile::Log, base)).is_some();
        assert!(mark(&rig).durable.segment == Offset(5) && exists(0));

        let _reopened = rig.open();
        rig.run(rig.sleep(HOUR));
        assert!(!exists(0));
        rig.cut_power();
        assert_eq!(mark(&rig).durable.segment, Offset(5));
    }
}
