//! Power cuts at every step.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::select_all;

use super::rig::{append, log_dir, rigs, send, value};
use crate::format::mark::Mark;
use crate::format::names::MARK_FILE;
use crate::{AckLevel, Record};

#[test]
fn a_cut_just_after_any_acknowledgement_of_fifty_appenders_spares_it_and_all_before() {
    for (acknowledgements, rig) in (1..).zip(rigs(0..50)) {
        let (_engine, partition) = rig.open();
        let (sent, values) = (Cell::new(0), (0..200).map(value).collect::<Vec<_>>());
        let appender = async |delay| {
            rig.sleep(Duration::from_micros(delay)).await;
            partition.append(Record::new(&values[sent.replace(sent.get() + 1)])).await.unwrap()
        };
        let promised = rig.run(async {
            let mut appenders: Vec<_> = (0..50).map(|n| Box::pin(appender(40 * n))).collect();
            let mut promised = 0;
            for _ in 0..acknowledgements {
                let (at, _, others) = select_all(appenders).await;
                (promised, appenders) = (promised.max(at.offset + 1), others);
                appenders.push(Box::pin(appender(0)));
            }
            promised
        });
        assert!(rig.survivors() >= promised);
    }
}

#[test]
fn a_cut_at_any_step_of_creating_writing_rolling_and_closing_loses_nothing_acknowledged() {
    for operations in 0.. {
        let mut finished = true;
        for rig in rigs(3 * operations..3 * operations + 3) {
            let acknowledged = Cell::new(0);
            let life = async {
                let (engine, partition) = rig.start().await.unwrap();
                for n in 0..25 {
                    append(&partition, n..n + 1).await.unwrap();
                    acknowledged.set(n + 1);
                }
                engine.close().await.unwrap();
            };
            finished &= rig.run_for(operations, life).is_some();
            assert!(rig.survivors() >= acknowledged.get(), "after {operations} operations");
        }
        if finished {
            return assert!(operations > 100);
        }
    }
}

#[test]
fn a_clean_close_is_not_trusted_after_a_cut_at_any_step_of_the_next_open_and_append() {
    for operations in 0.. {
        let mut finished = true;
        for rig in rigs(3 * operations..3 * operations + 3) {
            rig.fill(15);
            let life = async { append(&rig.start().await.unwrap().1, 15..16).await.unwrap() };
            let is_acknowledged = rig.run_for(operations, life).is_some();
            finished &= is_acknowledged;
            let survivors = rig.survivors();
            assert!(survivors >= 15 + u64::from(is_acknowledged));

            rig.kill();
            rig.run(append(&rig.open().1, survivors..30)).unwrap();
            assert_eq!(rig.survivors(), 30);
        }
        if finished {
            return assert!(operations > 10);
        }
    }
}

#[test]
fn what_an_open_adopts_from_a_killed_process_survives_a_cut() {
    for rig in rigs(0..20) {
        let mut producer = rig.open().1.producer().ack_level(AckLevel::Written);
        rig.run(send(&mut producer, 0..8).pop().unwrap()).unwrap();
        rig.kill();
        assert_eq!(rig.open().1.offsets().unwrap(), 0..8);
        assert_eq!(rig.survivors(), 8);
    }
}

#[test]
fn a_cut_takes_records_that_were_only_written_until_flush_ms_has_passed() {
    let survivors_after = |wait| {
        let survivors = rigs(0..20).map(|rig| {
            let mut producer = rig.open().1.producer().ack_level(AckLevel::Written);
            rig.run(send(&mut producer, 0..8).pop().unwrap()).unwrap();
            rig.run(rig.sleep(wait));
            rig.survivors()
        });
        survivors.min()
    };
    assert_eq!(survivors_after(Duration::from_millis(900)), Some(0));
    assert_eq!(survivors_after(Duration::from_millis(1100)), Some(8));
}

#[test]
fn the_mark_never_leads_the_syncs_and_trails_them_by_under_a_second() {
    for mut rig in rigs(0..5) {
        rig.topic = rig.topic.flush_interval(Duration::from_secs(60));
        let (_engine, partition) = rig.open();
        let marked = || {
            let bytes = rig.machine().contents(&log_dir().join(MARK_FILE)).unwrap();
            Mark::decode_file(&bytes).unwrap().durable.offset.get()
        };
        rig.run(append(&partition, 0..3)).unwrap();
        let mut producer = partition.producer().ack_level(AckLevel::Written);
        rig.run(send(&mut producer, 3..6).pop().unwrap()).unwrap();
        rig.run(rig.sleep(Duration::from_secs(1)));
        assert_eq!(marked(), 3);
        rig.run(rig.sleep(Duration::from_secs(10)));
        assert_eq!(marked(), 3);
    }
}
