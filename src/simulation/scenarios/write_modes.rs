//! Which of a pipeline's writes go past the page cache.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::rig::{Rig, is_on_segment, rigs};
use crate::io::{Op, OpenMode};
use crate::partition::write_load::BulkThreshold;
use crate::{EngineConfig, Partition, Record, Seek, WriteMode};

/// Appends 100 kB twenty times, `pause` apart. Says whether the segment was then open for direct writes.
fn ends_direct(rig: &Rig, partition: &Partition, pause: Duration, opened: &Mutex<bool>) -> bool {
    for _ in 0..20 {
        rig.run(partition.append(Record::new(&[7; 100_000]))).unwrap();
        rig.run(rig.sleep(pause));
    }
    *opened.lock().unwrap()
}

#[test]
fn by_default_only_a_bulk_load_that_nobody_reads_is_direct_and_a_mode_that_is_set_always_holds() {
    let modes = [
        (None, [false, true, false, true, false]),
        (Some(WriteMode::Direct), [true; 5]),
        (Some(WriteMode::Buffered), [false; 5]),
    ];
    for (mode, expected) in modes {
        for mut rig in rigs(0..1) {
            let config = EngineConfig::default().journal_bytes(0);
            rig.config = mode.into_iter().fold(config, EngineConfig::write_mode);
            rig.config.bulk_threshold = BulkThreshold { bytes_per_second: 1 << 20, burst: 300_000 };
            rig.topic = rig.topic.segment_bytes(1 << 30).preallocate(false);
            let opened = Arc::new(Mutex::new(false));
            let seen = Arc::clone(&opened);
            rig.plan(move |op| {
                if let Op::Open { mode: OpenMode::Write { direct }, .. } = op
                    && is_on_segment(op)
                {
                    *seen.lock().unwrap() = *direct;
                }
                None
            });
            let (_engine, partition) = rig.open();
            let (slow, fast) = (Duration::from_millis(700), Duration::ZERO);
            let mut found = Vec::from(
                [slow, fast, slow, fast].map(|pause| ends_direct(&rig, &partition, pause, &opened)),
            );
            let mut follower = rig.run(partition.reader(Seek::Latest)).unwrap();
            assert!(rig.run(follower.next()).unwrap().is_none());
            found.push(ends_direct(&rig, &partition, fast, &opened));
            assert_eq!(found, expected, "{mode:?}");

            rig.cut_power();
            assert_eq!(rig.open().1.offsets().unwrap(), 0..100);
        }
    }
}
